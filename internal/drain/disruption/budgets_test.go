package disruption

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestRefusing(t *testing.T) {
	type budget = policyv1.PodDisruptionBudget
	type pod = corev1.Pod
	unready := func(p *pod) { p.Status.Conditions = nil }
	for name, tc := range map[string]struct {
		budget  func(*budget)
		pod     func(*pod)
		twice   bool
		refused int
	}{
		"no disruption is allowed":        {refused: 1},
		"one is":                          {budget: func(b *budget) { b.Status.DisruptionsAllowed = 1 }},
		"another namespace":               {budget: func(b *budget) { b.Namespace = "other" }},
		"other labels":                    {pod: func(p *pod) { p.Labels = nil }},
		"no selector selects nothing":     {budget: func(b *budget) { b.Spec.Selector = nil }},
		"an empty one selects all":        {budget: func(b *budget) { b.Spec.Selector = &metav1.LabelSelector{} }, refused: 1},
		"two budgets always refuse":       {budget: func(b *budget) { b.Status.DisruptionsAllowed = 1 }, twice: true, refused: 2},
		"a pending pod":                   {pod: func(p *pod) { p.Status.Phase = corev1.PodPending }, twice: true},
		"a terminating pod":               {pod: func(p *pod) { p.DeletionTimestamp = new(metav1.Now()) }},
		"unready, the budget unmet":       {pod: unready, refused: 1},
		"unready, the budget met":         {pod: unready, budget: func(b *budget) { b.Status.CurrentHealthy = 2 }},
		"ready, the budget only just met": {budget: func(b *budget) { b.Status.CurrentHealthy = 2 }, refused: 1},
		"unready, and AlwaysAllow":        {pod: unready, budget: func(b *budget) { b.Spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow) }},
	} {
		t.Run(name, func(t *testing.T) {
			meta := metav1.ObjectMeta{Namespace: "shop", Labels: map[string]string{"app": "web"}}
			b, p := budget{ObjectMeta: meta}, &pod{ObjectMeta: meta}
			b.Spec.Selector, b.Status = &metav1.LabelSelector{MatchLabels: meta.Labels}, policyv1.PodDisruptionBudgetStatus{DesiredHealthy: 2, CurrentHealthy: 1}
			p.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
			if tc.budget != nil {
				tc.budget(&b)
			}
			if tc.pod != nil {
				tc.pod(p)
			}
			budgets := Budgets{b}
			if tc.twice {
				budgets = append(budgets, b)
			}
			NewWithT(t).Expect(budgets.Refusing(p)).To(HaveLen(tc.refused))
		})
	}
}
