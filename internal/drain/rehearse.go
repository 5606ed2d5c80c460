package drain

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/drain/disruption"
	"github.com/capi-interlock/interlock/internal/drain/surge"
	"github.com/capi-interlock/interlock/internal/lib/safely"
)

const (
	// dryRunTimeout limits the dry runs. A timeout points to a slow webhook, and does not count as a refusal.
	dryRunTimeout = 5 * time.Second
	// rehearsalTimeout is how long a refused eviction can delay the drain if no load balancer sends traffic to the pod.
	// Some operators allow an eviction only after the Node's other pods have gone, or after a real attempt.
	rehearsalTimeout = 5 * time.Minute
)

// rehearse checks whether the evictions would be allowed. It includes the pods that are later in the drain order,
// because all pods lose their traffic when the Node leaves its load balancers. evictFirst is set if they would be, but
// one of the pods has to get its traffic until then, or is among those that are staying for now.
func (p *pass) rehearse(ctx context.Context, due, later, staying []*corev1.Pod) (evictFirst bool, _ error) {
	pods := slices.Concat(due, later)
	if err := p.startSuccessors(ctx, pods); err != nil {
		return false, err
	}
	awaited := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return p.surge.keeps(pod) && p.surge.steps[nameOf(pod)] != surge.AwaitEviction
	})
	pods = slices.DeleteFunc(pods, p.surge.keeps)
	budgets, err := p.budgetsOf(ctx, pods)
	if err != nil {
		return false, err
	}
	allowed := p.reportBudgets(pods, budgets, false)
	refused := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return slices.Contains(allowed, pod) })
	p.reportSkipped(refused)
	if awaited || len(due) == 0 {
		return false, nil
	}

	traffic, err := p.loadTraffic(ctx, slices.Concat(pods, staying))
	if err != nil || len(p.awaitOtherDrains(traffic, allowed)) > 0 {
		return false, err
	}
	denied, err := p.dryRun(ctx, allowed)
	if err != nil {
		return false, err
	}
	if refused = append(refused, denied...); len(refused) > 0 {
		p.waits = append(p.waits, "the Node stays in load balancers until all its pods can be evicted")
		if until := p.StartedAt.Add(rehearsalTimeout); p.Now.Before(until) {
			p.recheckBy(until)
			return false, nil
		}
	}
	if slices.ContainsFunc(refused, traffic.IsExposed) {
		return false, nil
	}
	evictFirst = slices.ContainsFunc(staying, traffic.DependsOnItsNode) ||
		slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return traffic.CostOf(pod) != disruption.Bearable })
	p.report.DryRunPassed = !evictFirst
	return evictFirst, nil
}

// dryRun returns, and reports, the pods whose eviction the API server would refuse.
func (p *pass) dryRun(ctx context.Context, pods []*corev1.Pod) (denied []*corev1.Pod, err error) {
	evict, err := p.workload.Evictor()
	if err != nil {
		return nil, err
	}
	dryRuns, cancel := context.WithTimeout(ctx, dryRunTimeout)
	defer cancel()
	answers := make([]error, len(pods))
	var asking sync.WaitGroup
	for i, pod := range pods {
		asking.Go(func() {
			eviction := &policyv1.Eviction{
				ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
				DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
			}
			answers[i] = safely.Run(ctx, func() error { return evict(dryRuns, eviction) })
		})
	}
	asking.Wait()
	var first error
	for i, answer := range answers {
		if client.IgnoreNotFound(answer) != nil && !errors.Is(answer, context.DeadlineExceeded) {
			if denied = append(denied, pods[i]); first == nil {
				first = answer
			}
		}
	}
	if first != nil {
		p.block("cannot evict %s: %s", podNames(denied), shorten(first.Error()))
		p.recheckBy(p.Now.Add(errorRecheck))
	}
	return denied, ctx.Err()
}
