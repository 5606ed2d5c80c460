package drain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	maxNames      = 3
	maxObstacles  = 4
	maxErrorRunes = 300
)

func (p *pass) message() string {
	parts := p.obstacles
	if extra := len(parts) - maxObstacles; extra > 0 {
		parts = append(parts[:maxObstacles], fmt.Sprintf("%d more obstacles", extra))
	}
	parts = append(parts, p.waits...)

	lead := "Draining"
	if p.report.Blocked {
		lead = "Drain blocked, running"
	}
	if !p.StartedAt.IsZero() {
		lead += " since " + p.StartedAt.UTC().Format(time.RFC3339)
	}
	if len(parts) == 0 {
		return lead
	}
	return lead + ": " + strings.Join(parts, "; ")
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
	return "pods " + list(names)
}

// list is sorted and bounded, so that a message changes only when the facts do.
func list(names []string) string {
	names = slices.Sorted(slices.Values(names))
	if len(names) <= maxNames {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames], ", "), len(names)-maxNames)
}

func shorten(text string) string {
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) > maxErrorRunes {
		return string(runes[:maxErrorRunes]) + "..."
	}
	return string(runes)
}
