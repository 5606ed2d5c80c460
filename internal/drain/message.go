package drain

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/drain/consent"
	"github.com/capi-interlock/interlock/internal/lib/text"
)

const (
	maxNames      = 3
	maxObstacles  = 4
	maxErrorBytes = 300
)

func (p *pass) message() string {
	parts := p.obstacles
	if extra := len(parts) - maxObstacles; extra > 0 {
		parts = append(parts[:maxObstacles], fmt.Sprintf("%d more obstacles", extra))
	}
	parts = append(parts, p.waits...)

	return cmp.Or(strings.Join(parts, "; "), "pods are being evicted")
}

// describeCompleting names the pods that Cluster API's wait-completed leaves to finish, by their owners if they have any.
func describeCompleting(pods []*corev1.Pod) string {
	var names []string
	for _, pod := range pods {
		name := "pod " + nameOf(pod)
		if owner := (consent.Wait{Pod: pod}).Owner(); owner != "" {
			name = owner + " (" + name + ")"
		}
		names = append(names, name)
	}
	return "waiting for " + text.List(names, maxNames) + " to finish, with no deadline"
}

func nameOf(obj client.Object) string { return client.ObjectKeyFromObject(obj).String() }

func byName(a, b *corev1.Pod) int { return strings.Compare(nameOf(a), nameOf(b)) }

func podNames(pods []*corev1.Pod) string {
	if len(pods) == 1 {
		return "pod " + nameOf(pods[0])
	}
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = nameOf(pod)
	}
	return "pods " + text.List(names, maxNames)
}

func shorten(message string) string {
	return text.Truncate(strings.Join(strings.Fields(message), " "), maxErrorBytes)
}
