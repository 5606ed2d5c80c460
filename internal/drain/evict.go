package drain

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/cluster-api/controllers/noderefutil"
	capidrain "sigs.k8s.io/cluster-api/core/reconcilers/machine/drain"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var errSkipped = errors.New("not yet tried")

// evict is a pass in the modes Observe, DryRun and Evict. due and plan are from planEvictions.
func (p *pass) evict(ctx context.Context, pods, due []*corev1.Pod, plan capidrain.EvictionResult) error {
	// As with kubectl, one refused pod stops the whole drain.
	if p.Maintenance != nil {
		if vetoed, err := p.blockedByKubectlFilters(ctx, slices.Concat(due, plan.PodsToTriggerEvictionLater)); vetoed || err != nil {
			return err
		}
	}
	p.reportRecreated(pods)
	due, later, staying := p.splitOffWaiting(due, plan.PodsToTriggerEvictionLater)

	switch p.Mode {
	case Observe:
		budgets, err := p.budgetsOf(ctx, due)
		if err != nil {
			return err
		}
		running := p.reportBudgets(due, budgets, false)
		p.waitFor(slices.DeleteFunc(running, p.isRecreated), "still to be evicted")
		p.reportProgress(plan)
		return nil
	case DryRun:
		if evictFirst, err := p.rehearse(ctx, due, later, staying); !evictFirst || err != nil {
			p.reportProgress(plan)
			return err
		}
		return p.evictDue(ctx, pods, due)
	default:
		if err := p.startSuccessors(ctx, due); err != nil {
			return err
		}
		return p.evictDue(ctx, pods, due)
	}
}

func (p *pass) evictDue(ctx context.Context, pods, due []*corev1.Pod) error {
	stillRefused, err := p.stillRefused(ctx, due)
	if err != nil {
		return err
	}
	evict, err := p.workload.Evictor()
	if err != nil {
		return err
	}
	needed, err := p.neededForTraffic(ctx, due)
	if err != nil {
		return err
	}
	stays := func(pod *corev1.Pod) bool {
		return p.hasToStay(pod) || p.surge.keeps(pod) || slices.ContainsFunc(needed, func(other *corev1.Pod) bool { return nameOf(other) == nameOf(pod) })
	}
	p.Attempts.retain(due)
	refusals := map[*corev1.Pod]error{}
	result, err := p.runEvictions(ctx, pods, func(ctx context.Context, pod *corev1.Pod, eviction *policyv1.Eviction) error {
		if p.deferRecreated(pod) || stays(pod) {
			return errSkipped
		}
		if err := stillRefused[nameOf(pod)]; err != nil {
			refusals[pod] = err
			return err
		}
		err := p.attempt(ctx, evict, pod, eviction)
		if client.IgnoreNotFound(err) != nil && !errors.Is(err, errUnanswered) {
			refusals[pod] = err
		}
		if why := p.surge.skipped[nameOf(pod)]; why != "" && refusals[pod] == nil && !slices.Contains(p.report.Unsurged, why) {
			p.report.Unsurged = append(p.report.Unsurged, why)
		}
		return err
	})
	if err != nil {
		return err
	}
	refused := slices.Collect(maps.Keys(refusals))
	budgets, err := p.budgetsOf(ctx, refused)
	if err != nil {
		return err
	}
	p.reportRefusals(refusals, budgets)
	p.reportSkipped(refused)
	p.reportProgress(result)

	var unreached []*corev1.Pod
	for _, failed := range result.PodsFailedEviction {
		for _, pod := range failed {
			if refusals[pod] == nil && !p.isRecreated(pod) && !stays(pod) {
				unreached = append(unreached, pod)
			}
		}
	}
	p.waitFor(unreached, "still to be evicted")
	if len(unreached)+len(result.PodsNotFound) > 0 {
		p.recheckBy(p.Now.Add(time.Second))
	}
	return p.noteIfCutOffInVain(ctx, refused, budgets)
}

func (p *pass) reportProgress(result capidrain.EvictionResult) {
	leaving := "terminating"
	if noderefutil.IsNodeUnreachable(p.Node) {
		leaving = "terminating, which the unreachable Node cannot confirm"
	}
	// Recreated pods are left out: their names keep changing, and reportRecreated has covered them.
	p.waitFor(slices.DeleteFunc(result.PodsDeletionTimestampSet, p.isRecreated), leaving)
	if completing := slices.DeleteFunc(result.PodsToWaitCompletedNow, p.hasToStay); len(completing) > 0 {
		p.waits = append(p.waits, describeCompleting(completing))
	}
	p.waitFor(slices.DeleteFunc(slices.Concat(result.PodsToTriggerEvictionLater, result.PodsToWaitCompletedLater), p.hasToStay), "later in the drain order")
}
