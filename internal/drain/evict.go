package drain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/cluster-api/controllers/noderefutil"
	capidrain "sigs.k8s.io/cluster-api/core/reconcilers/machine/drain"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/text"
)

// evictionTimeout cuts short client-go's own waiting when the API server answers an eviction with Retry-After.
const evictionTimeout = 3 * time.Second

var (
	budgetResource = policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets")
	errLeftAlone   = errors.New("left alone in this pass")
)

// evict is a pass in the modes Observe and Evict.
func (p *pass) evict(ctx context.Context, pods []*corev1.Pod) error {
	// A dry run tells whose turn it is, and which pods are only waited for.
	var due []*corev1.Pod
	plan, err := p.remove(ctx, pods, func(_ context.Context, pod *corev1.Pod, _ client.Object) error {
		due = append(due, pod)
		return errLeftAlone
	})
	if err != nil {
		return err
	}
	// As with kubectl, one refused pod stops the whole drain.
	if p.Maintenance != nil && p.vetoed(ctx, slices.Concat(due, plan.PodsToTriggerEvictionLater)) {
		return nil
	}
	p.reportReturning(pods)

	if p.Mode == Observe {
		due = slices.DeleteFunc(due, p.returning)
		budgets, err := p.budgetsOf(ctx, due)
		if err != nil {
			return err
		}
		running := p.reportBudgets(due, budgets, false)
		p.waitFor(running, "still to be evicted")
		p.reportProgress(plan)
		return nil
	}

	refusals := map[*corev1.Pod]error{}
	result, err := p.remove(ctx, pods, func(ctx context.Context, pod *corev1.Pod, eviction client.Object) error {
		if p.spareReturning(pod) {
			return errLeftAlone
		}
		ctx, cancel := context.WithTimeout(ctx, evictionTimeout)
		defer cancel()
		err := p.view.Client.SubResource("eviction").Create(ctx, pod, eviction)
		if client.IgnoreNotFound(err) != nil {
			refusals[pod] = err
		}
		return err
	})
	if err != nil {
		return err
	}
	budgets, err := p.budgetsOf(ctx, slices.Collect(maps.Keys(refusals)))
	if err != nil {
		return err
	}
	p.reportRefusals(refusals, budgets)
	p.reportProgress(result)

	var unreached []*corev1.Pod
	for _, failed := range result.PodsFailedEviction {
		for _, pod := range failed {
			if refusals[pod] == nil && !p.returning(pod) {
				unreached = append(unreached, pod)
			}
		}
	}
	p.waitFor(unreached, "still to be evicted")
	if len(unreached)+len(result.PodsNotFound) > 0 {
		p.recheckBy(p.Now.Add(time.Second))
	}
	return nil
}

func (p *pass) reportProgress(result capidrain.EvictionResult) {
	leaving := "terminating"
	if noderefutil.IsNodeUnreachable(p.Node) {
		leaving = "terminating, which the unreachable Node cannot confirm"
	}
	// The names of returning pods change with each round, and their obstacle already speaks for them.
	p.waitFor(slices.DeleteFunc(result.PodsDeletionTimestampSet, p.returning), leaving)
	p.waitFor(result.PodsToWaitCompletedNow, "left to complete")
	p.waitFor(slices.Concat(result.PodsToTriggerEvictionLater, result.PodsToWaitCompletedLater), "later in the drain order")
}

func (p *pass) reportRefusals(refusals map[*corev1.Pod]error, budgets budgets) {
	var byBudget, others []*corev1.Pod
	for pod, err := range refusals {
		// More than one budget is answered with a bare 500.
		if apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause) || len(budgets.covering(pod)) > 1 {
			byBudget = append(byBudget, pod)
		} else {
			others = append(others, pod)
		}
	}
	others = append(others, p.reportBudgets(byBudget, budgets, true)...)
	if len(others) == 0 {
		return
	}
	slices.SortFunc(others, byName)
	p.block("cannot evict %s: %s", podNames(others), shorten(refusals[others[0]].Error()))
	p.recheckBy(p.Now.Add(errorRecheck))
}

// reportBudgets names and watches the budgets that keep pods from being evicted, and returns the other pods. If the
// evictions were refused, a pod's budget is to blame even if it allows a disruption by now.
func (p *pass) reportBudgets(pods []*corev1.Pod, budgets budgets, refused bool) (others []*corev1.Pod) {
	blocked := map[string][]*corev1.Pod{}
	for _, pod := range pods {
		covering := budgets.covering(pod)
		if len(covering) > 0 {
			p.workload.Watch(budgetResource, pod.Namespace, "", "")
		}
		var obstacle string
		switch {
		case len(covering) > 1:
			obstacle = "PodDisruptionBudgets " + text.List(covering, maxNames) + " overlap, so Kubernetes refuses every eviction"
		case len(covering) == 1 && (refused || budgets[covering[0]].Status.DisruptionsAllowed == 0):
			obstacle = "PodDisruptionBudget " + covering[0] + " allows 0 disruptions"
		default:
			others = append(others, pod)
			continue
		}
		blocked[obstacle] = append(blocked[obstacle], pod)
	}
	for _, obstacle := range slices.Sorted(maps.Keys(blocked)) {
		p.block("%s (%s)", obstacle, podNames(blocked[obstacle]))
	}
	return others
}

// budgets are PodDisruptionBudgets by namespace/name.
type budgets map[string]*policyv1.PodDisruptionBudget

func (p *pass) budgetsOf(ctx context.Context, pods []*corev1.Pod) (budgets, error) {
	found, listed := budgets{}, map[string]bool{}
	for _, pod := range pods {
		if listed[pod.Namespace] {
			continue
		}
		listed[pod.Namespace] = true
		list := &policyv1.PodDisruptionBudgetList{}
		if err := p.view.Client.List(ctx, list, client.InNamespace(pod.Namespace)); err != nil {
			return nil, fmt.Errorf("listing the PodDisruptionBudgets of namespace %s: %w", pod.Namespace, err)
		}
		for i := range list.Items {
			found[nameOf(&list.Items[i])] = &list.Items[i]
		}
	}
	return found, nil
}

func (b budgets) covering(pod *corev1.Pod) []string {
	var names []string
	for name, budget := range b {
		if budget.Namespace != pod.Namespace {
			continue
		}
		if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil && selector.Matches(labels.Set(pod.Labels)) {
			names = append(names, name)
		}
	}
	return names
}
