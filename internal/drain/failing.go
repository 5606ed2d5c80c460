package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubectl/pkg/util/podutils"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/wake"
)

const (
	// startPatience is how long a pod that has not crashed may take to be Ready before it counts as failing.
	startPatience = 5 * time.Minute
	// maxFailingNodes bounds the record. Each that is replaced makes room for another.
	maxFailingNodes = 20
)

// Failing is about the pods on other Nodes that a drain waits for, and that show no sign of getting Ready.
type Failing struct {
	// Nodes are where they are, sorted.
	Nodes []string
	// Example names the first of them, and is empty if there is none.
	Example string
	// RecheckAt is when one that is starting will count.
	RecheckAt time.Time
}

func (f *Failing) add(drained *corev1.Node, now time.Time, pods ...*corev1.Pod) {
	for _, pod := range pods {
		if pod.Spec.NodeName == "" || pod.Spec.NodeName == drained.Name || finished(pod) || terminating(pod) || podutils.IsPodReady(pod) {
			continue
		}
		if overdue := pod.CreationTimestamp.Add(startPatience); !hasRestarted(pod) && now.Before(overdue) {
			f.RecheckAt = wake.Earliest(f.RecheckAt, overdue)
			continue
		}
		if f.Example == "" {
			f.Example = fmt.Sprintf("pod %s is failing on Node %s", nameOf(pod), pod.Spec.NodeName)
		}
		if at, known := slices.BinarySearch(f.Nodes, pod.Spec.NodeName); !known && len(f.Nodes) < maxFailingNodes {
			f.Nodes = slices.Insert(f.Nodes, at, pod.Spec.NodeName)
		}
	}
}

func hasRestarted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses),
		func(c corev1.ContainerStatus) bool { return c.RestartCount > 0 })
}

// findFailing looks among the pods that have used up the budgets that block the drain.
func (p *pass) findFailing(ctx context.Context) error {
	for _, budget := range p.spent {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil {
			return err
		}
		p.workload.Watch(podResource, budget.Namespace, selector.String(), "")
		pods := &corev1.PodList{}
		if err := p.view.Client.List(ctx, pods, client.InNamespace(budget.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
			return fmt.Errorf("listing the pods of PodDisruptionBudget %s: %w", nameOf(&budget), err)
		}
		for i := range pods.Items {
			p.report.Failing.add(p.Node, p.Now, &pods.Items[i])
		}
	}
	p.recheckBy(p.report.Failing.RecheckAt)
	if example := p.report.Failing.Example; example != "" {
		p.waits = slices.Insert(p.waits, 0, example)
	}
	return nil
}

// noteIfSpent keeps a blocking budget that lacks healthy pods. One that allows nothing by design is no pod's fault.
func (p *pass) noteIfSpent(budget policyv1.PodDisruptionBudget) {
	known := slices.ContainsFunc(p.spent, func(other policyv1.PodDisruptionBudget) bool { return nameOf(&other) == nameOf(&budget) })
	if !known && budget.Status.CurrentHealthy < budget.Status.ExpectedPods {
		p.spent = append(p.spent, budget)
	}
}
