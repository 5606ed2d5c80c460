package e2e

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func TestANodeLeavesLoadBalancersBeforeItsPods(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	policy := e.newPolicy("workers", withDrain(interlockv1.Drain{LeaveLoadBalancersSeconds: new(int32(3600))}))
	a, b := e.servingMachine("a"), e.servingMachine("b")
	app := e.singleOn(a, "web")
	e.must(app.SetBudget(e.ctx, 0))
	beExcluded := HaveField("Labels", HaveKey(corev1.LabelNodeExcludeBalancers))

	request := e.newMaintenance("firmware", a, fullDrain())
	e.Eventually(latest(e, request)).Should(notBeOutOfService(interlockv1.DrainBlockedReason))
	e.Expect(e.node(a)()).NotTo(beExcluded, "that would cut the pod off despite its budget")

	e.must(app.SetBudget(e.ctx, 1))
	e.Eventually(e.node(a)).Should(And(beExcluded, haveCondition(interlockv1.DrainingSucceededCondition, metav1.ConditionFalse, interlockv1.LeavingLoadBalancersReason)))
	e.Consistently(e.podsOf(app), 2*time.Second).Should(ConsistOf(beOn(a)))
	e.must(e.Management.Edit(e.ctx, policy, func() { policy.Spec.Drain.LeaveLoadBalancersSeconds = new(int32(5)) }))
	e.Eventually(e.node(a)).Should(And(beExcluded, haveCondition(interlockv1.DrainingSucceededCondition, metav1.ConditionTrue, interlockv1.DrainedReason)))
	e.endMaintenance(request)
	e.Eventually(e.node(a)).Should(And(Satisfy(sandbox.Serving), Not(beExcluded),
		haveCondition(interlockv1.RunnableCondition, metav1.ConditionTrue, ""),
		HaveField("Status.Conditions", Not(ContainElement(HaveField("Type", BeEquivalentTo(interlockv1.DrainingSucceededCondition)))))))

	t.Log("someone else's label stays")
	e.must(e.EditNode(e.ctx, b, func(node *corev1.Node) { node.Labels[corev1.LabelNodeExcludeBalancers] = "" }))
	request = e.newMaintenance("disks", b, fullDrain())
	e.Eventually(latest(e, request)).Should(beOutOfService())
	e.endMaintenance(request)
	e.Expect(e.node(b)()).To(And(Satisfy(sandbox.Serving), beExcluded))
}
