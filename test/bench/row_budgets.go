package main

import (
	"context"
	"errors"
	"fmt"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// budgets blocks the drains of a few Nodes with two PodDisruptionBudgets, and counts the evictions that a change to
// one of those, or to a third, brings.
func (b *bench) budgets(ctx context.Context) ([]result, error) {
	const nodes, webPods, databasePods = 5, 160, 3
	f, err := b.newFleet(ctx, "budgets")
	if err != nil {
		return nil, err
	}
	defer f.stop()
	l, m, err := f.startOutdated(ctx, nodes)
	if err != nil {
		return nil, err
	}
	database, unrelated := newBudget(f.namespace, "database"), newBudget(f.namespace, "unrelated")
	for _, budget := range []*policyv1.PodDisruptionBudget{newBudget(f.namespace, "web"), database, unrelated} {
		if err := f.workload.Create(ctx, budget); err != nil {
			return nil, err
		}
		if err := f.allowDisruptions(ctx, budget, 0); err != nil {
			return nil, err
		}
	}
	if err := forEach(ctx, webPods+databasePods, func(ctx context.Context, i int) error {
		pod := newAppPod(f.namespace, i, l.names[i%nodes])
		if i >= webPods {
			pod.Labels[sandbox.AppLabel] = database.Name
		}
		if err := f.workload.Create(ctx, pod); err != nil {
			return err
		}
		markReady(pod)
		return f.workload.Status().Update(ctx, pod)
	}); err != nil {
		return nil, err
	}

	first, err := m.spend(ctx, func() error { return l.deleteAll(ctx, interlockv1.DrainBlockedReason, nodes) })
	if err != nil {
		return nil, err
	}
	if first.evictions < webPods+databasePods {
		return nil, errUncounted
	}
	other, otherErr := m.spend(ctx, func() error { return f.allowDisruptions(ctx, unrelated, 1) })
	own, ownErr := m.spend(ctx, func() error { return f.allowDisruptions(ctx, database, databasePods) })
	if own.evictions < databasePods {
		ownErr = errors.Join(ownErr, errors.New("the pods that their budget let go were not evicted"))
	}
	return []result{
		atMost(fmt.Sprintf("budgets: evictions after a change to an unrelated budget, with %d pods refused", webPods+databasePods), count(other.evictions), 0),
		atMost(fmt.Sprintf("budgets: evictions after the budget of %d of them lets them go", databasePods), count(own.evictions), databasePods),
	}, errors.Join(otherErr, ownErr)
}

func newBudget(namespace, app string) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: app},
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{sandbox.AppLabel: app}}, MinAvailable: new(intstr.FromInt32(1)),
		},
	}
}

// allowDisruptions writes the status that Kubernetes' disruption controller would.
func (f *fleet) allowDisruptions(ctx context.Context, budget *policyv1.PodDisruptionBudget, n int32) error {
	budget.Status = policyv1.PodDisruptionBudgetStatus{
		ObservedGeneration: budget.Generation, DisruptionsAllowed: n, CurrentHealthy: 1 + n, DesiredHealthy: 1, ExpectedPods: 1 + n,
	}
	return f.workload.Status().Update(ctx, budget)
}
