package drain

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// evictionTimeout is the API server's own. An admission webhook may hang for 30 seconds and then fail open.
	evictionTimeout = time.Minute
	// evictionPatience is how long a pass waits for answers, in all. It then sends its other evictions at once, and a
	// later pass picks their answers up.
	evictionPatience = time.Second
)

var errUnanswered = errors.New("the eviction has yet to be answered")

// Evictor sends one request, and does not repeat it.
type Evictor = func(context.Context, *policyv1.Eviction) error

// Attempts has the evictions whose answer no pass has seen, by pod name.
type Attempts map[string]chan error

// keep forgets the attempts on all other pods.
func (a Attempts) keep(pods []*corev1.Pod) {
	maps.DeleteFunc(a, func(name string, _ chan error) bool {
		return !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return nameOf(pod) == name })
	})
}

// attempt evicts the pod, unless that is under way. It returns errUnanswered rather than keep a worker waiting.
func (p *pass) attempt(ctx context.Context, evict Evictor, pod *corev1.Pod, eviction *policyv1.Eviction) error {
	answer, underWay := p.Attempts[nameOf(pod)]
	if !underWay {
		answer = make(chan error, 1)
		p.Attempts[nameOf(pod)] = answer
		if eviction.DeleteOptions == nil {
			eviction.DeleteOptions = &metav1.DeleteOptions{}
		}
		// A namesake may take the pod's place on another Node.
		eviction.Namespace, eviction.Name, eviction.DeleteOptions.Preconditions = pod.Namespace, pod.Name, metav1.NewUIDPreconditions(string(pod.UID))
		go func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), evictionTimeout)
			defer cancel()
			answer <- evict(ctx, eviction)
		}()
	}
	if p.patienceEnds.IsZero() {
		p.patienceEnds = time.Now().Add(evictionPatience)
	}
	var err error
	switch {
	case len(answer) > 0:
		err = <-answer
	case underWay:
		return errUnanswered
	default:
		select {
		case err = <-answer:
		case <-time.After(time.Until(p.patienceEnds)):
			return errUnanswered
		}
	}
	delete(p.Attempts, nameOf(pod))
	if apierrors.IsConflict(err) {
		// The pod has changed or been replaced. The next pass sees which.
		return errUnanswered
	}
	return err
}
