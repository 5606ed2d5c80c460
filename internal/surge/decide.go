package surge

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kubectl/pkg/util/podutils"
	"k8s.io/utils/ptr"

	"github.com/capi-interlock/interlock/internal/disruption"
	"github.com/capi-interlock/interlock/internal/wake"
)

// Workload is a Deployment with its pods.
type Workload struct {
	*appsv1.Deployment
	// Pods has those of all its revisions, and those that are out. None is terminating or finished.
	Pods []*corev1.Pod
}

// Step is what a drain should do about one pod.
type Step int

// The steps.
const (
	// Evict is for a pod that needs no successor, or has one.
	Evict Step = iota
	// Start takes the pod out.
	Start
	// AwaitSuccessor is for a pod that is out.
	AwaitSuccessor
	// AwaitAllowance is for a pod that needs a successor while its Deployment's maxSurge is used up.
	AwaitAllowance
	// Follow is AwaitAllowance behind a pod that has its successor, and only has to be evicted.
	Follow
	// Undo puts the pod back, because its Deployment wants no successor any more.
	Undo
)

// Next decides for a pod on a draining Node. closed says whether a Node is cordoned, as that one is. Of two drains
// that share a Deployment, each has cordoned before it looks, so at least one sees that the other's pods are going.
func (w *Workload) Next(pod *corev1.Pod, budgets disruption.Budgets, closed func(node string) bool, now time.Time) Step {
	if IsOut(pod) {
		switch {
		case w.replicas() == 0:
			// Its budget would never allow an eviction, but its ReplicaSet can delete it.
			return Undo
		case !isReady(pod), w.hasSuccessor(pod, now):
			return Evict
		case w.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
			return Undo
		default:
			return AwaitSuccessor
		}
	}
	if !isReady(pod) || w.replicas() == 0 {
		return Evict
	}
	servesElsewhere := slices.ContainsFunc(w.Pods, func(other *corev1.Pod) bool { return isReady(other) && !closed(other.Spec.NodeName) })
	switch {
	case servesElsewhere && !w.BudgetNeedsSurge(pod, budgets):
		return Evict
	case max(w.count(isIn), w.replicas())+len(w.Pods)-w.count(isIn) < w.replicas()+w.maxSurge():
		return Start
	case slices.ContainsFunc(w.Pods, func(other *corev1.Pod) bool { return IsOut(other) && w.hasSuccessor(other, now) }):
		return Follow
	default:
		return AwaitAllowance
	}
}

// BudgetNeedsSurge reports whether the pod's budget refuses although no replica is missing, and one more would do.
func (w *Workload) BudgetNeedsSurge(pod *corev1.Pod, budgets disruption.Budgets) bool {
	refusing := budgets.Refusing(pod)
	return len(refusing) == 1 && w.count(isReady) >= w.replicas() && refusing[0].Status.CurrentHealthy >= refusing[0].Status.DesiredHealthy
}

// hasSuccessor goes by a count, since a successor may itself be replaced, scaled away or of another revision.
func (w *Workload) hasSuccessor(pod *corev1.Pod, now time.Time) bool {
	n, _ := noteOf(pod)
	return w.count(func(other *corev1.Pod) bool {
		return isIn(other) && podutils.IsPodAvailable(other, w.Spec.MinReadySeconds, metav1.NewTime(now))
	}) >= min(max(n.Ready, 1), w.replicas())
}

// NextAvailable is when a Ready pod will have been so for minReadySeconds, or zero.
func (w *Workload) NextAvailable(now time.Time) (at time.Time) {
	for _, pod := range w.Pods {
		for _, c := range pod.Status.Conditions {
			if c.Type == corev1.PodReady && isReady(pod) && !podutils.IsPodAvailable(pod, w.Spec.MinReadySeconds, metav1.NewTime(now)) {
				at = wake.Earliest(at, c.LastTransitionTime.Add(time.Duration(w.Spec.MinReadySeconds+1)*time.Second))
			}
		}
	}
	return at
}

func (w *Workload) replicas() int { return int(ptr.Deref(w.Spec.Replicas, 1)) }

func (w *Workload) maxSurge() int {
	update := w.Spec.Strategy.RollingUpdate
	if update == nil {
		return 0
	}
	// The API server has checked and defaulted it.
	n, _ := intstr.GetScaledValueFromIntOrPercent(update.MaxSurge, w.replicas(), true)
	return n
}

func (w *Workload) count(matches func(*corev1.Pod) bool) (n int) {
	for _, pod := range w.Pods {
		if matches(pod) {
			n++
		}
	}
	return n
}

func isReady(pod *corev1.Pod) bool { return podutils.IsPodReady(pod) }

func isIn(pod *corev1.Pod) bool { return !IsOut(pod) }
