package e2e

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func TestTheReplacementIsCheckedAgainBeforeTheCordon(t *testing.T) {
	t.Parallel()
	readyIs := func(status corev1.ConditionStatus) func(*env, string) {
		return func(e *env, node string) {
			e.must(e.SetNodeCondition(e.ctx, node, corev1.NodeCondition{Type: corev1.NodeReady, Status: status}))
		}
	}
	for name, tc := range map[string]struct {
		spoil, repair func(e *env, replacement string)
		problem       string
	}{
		"not Ready": {readyIs(corev1.ConditionFalse), readyIs(corev1.ConditionTrue), "is not Ready"},
		"gate edited": {func(e *env, _ string) {
			policy := &interlockv1.LifecyclePolicy{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: "workers"}}
			e.must(e.Management.Edit(e.ctx, policy, func() { policy.Spec.Readiness.Gates[0].MatchLabels = vettedGate.MatchLabels }))
			e.Eventually(latest(e, policy)).Should(HaveField("Status.ObservedGeneration", policy.Generation))
		}, (*env).vet, vettedLabel},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newEnv(t)
			e.newMachineHook("change", approvalSpec())
			pool, names, _ := e.adoptedPool(sandbox.PoolOptions{Replicas: 1}, signedOff, func(spec *interlockv1.LifecyclePolicySpec) {
				spec.Hooks.PreDrain = []interlockv1.HookName{"change"}
			})
			old := names[0]
			e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
			replacement := e.newMachineIn(pool, old)
			e.signOff(replacement)
			e.Eventually(e.machine(old)).Should(beHeld(interlockv1.WaitingForApprovalReason))

			tc.spoil(e, replacement)
			e.approveHook(old, "change")
			e.Eventually(e.machine(old)).Should(beHeld(interlockv1.WaitingForReplacementReason, replacement, tc.problem))
			e.Expect(e.node(old)()).To(Satisfy(sandbox.Serving))
			tc.repair(e, replacement)
			e.Expect(e.terminated(old)).To(beDrained())
		})
	}
}

func TestANodeThatTheAutoscalerTakesIsNoReplacement(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	policy := e.newPolicy("workers", withReplacement(interlockv1.Replacement{Freezes: freezeUntil(farOff)}))
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 2})
	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	replacement := e.newMachineIn(pool, old...)
	e.Eventually(pool.Machines).WithArguments(e.ctx).Should(ContainElement(awaitOpeningAt(farOff)))

	e.must(e.EditNode(e.ctx, replacement, func(node *corev1.Node) { node.Spec.Unschedulable = true }))
	e.setMachineAnnotation(replacement, clusterv1.DeleteMachineAnnotation, "")
	e.must(pool.Scale(e.ctx, 1))
	e.must(e.Management.Edit(e.ctx, policy, func() { policy.Spec.Replacement.Freezes = nil }))
	e.Eventually(e.Terminations).ShouldNot(BeEmpty(), "the pool can spare one")
	e.Eventually(pool.Machines).WithArguments(e.ctx).Should(ContainElement(beHeld(interlockv1.WaitingForReplacementReason, replacement, "marked to go")))
	e.Consistently(e.servingNodes(pool), 2*time.Second).ShouldNot(BeEmpty())

	e.must(e.DeleteMachine(e.ctx, replacement))
	e.Expect(e.settled(pool)).To(ConsistOf(Not(BeElementOf(append(old, replacement)))))
}

func TestARenameKeepsAHookGate(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newMachineHook("smoke", approvalSpec())
	smoke := withGates(interlockv1.Gate{Name: "smoke", Hook: "smoke"})
	pool, names, policy := e.adoptedPool(sandbox.PoolOptions{Replicas: 1, MaxSurge: 1, MaxUnavailable: 1}, smoke)
	old := names[0]
	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	replacement := e.newMachineIn(pool, old)
	awaitTheHook := beHeld(interlockv1.WaitingForReplacementReason, replacement, "smoke")
	e.Eventually(e.machine(old)).Should(awaitTheHook)

	e.must(e.Management.Delete(e.ctx, policy))
	e.Eventually(e.machine(replacement)).Should(HaveField("Spec.ReadinessGates", BeEmpty()))
	e.newPolicy("renamed", smoke)
	e.Eventually(e.machine(replacement)).Should(havePassed())
	e.Consistently(e.node(old), 3*time.Second).Should(Satisfy(sandbox.Serving))
	e.Expect(e.machine(old)()).To(awaitTheHook)

	e.approveHook(replacement, "smoke")
	e.Expect(e.terminated(old)).To(beDrained())
}

func TestAnotherInstancesNodeIsLeftAlone(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers")
	name, namesake := e.servingMachine("a"), e.handMadeNode("a", e.providerIDOf("another"))
	e.must(e.Workload.Delete(e.ctx, namesake.DeepCopy()))
	e.must(e.Workload.Create(e.ctx, namesake))
	pod := e.barePodOn(name, "theirs")
	e.setMachineAnnotation(name, clusterv1.DeleteMachineAnnotation, "")
	e.must(e.DeleteMachine(e.ctx, name))
	e.Eventually(e.machine(name)).Should(beHeld(interlockv1.NodeNameTakenReason, "status.nodeRef"))

	e.Expect(e.admin().paste(e.admin().suggestion(name, "nodeRef"))).To(exitWith(0))
	e.terminated(name)
	e.Expect(e.node(name)()).To(And(HaveField("UID", namesake.UID), HaveField("Spec.Unschedulable", false)))
	e.Expect(e.PodsOn(e.ctx, name)).To(ConsistOf(HaveField("UID", pod.UID)))
}

func TestANodeThatIsBrieflyNotReadyIsAdopted(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	name := e.servingMachine("a")
	node, err := e.Node(e.ctx, name)
	e.must(err)
	e.must(e.SetNodeCondition(e.ctx, name, corev1.NodeCondition{
		Type: corev1.NodeReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.NewTime(node.CreationTimestamp.Add(time.Second)),
	}))
	history := e.nodeHistory()
	e.newPolicy("workers", withGates(vettedGate))
	e.Eventually(e.node(name)).Should(HaveField("Annotations", HaveKey(interlockv1.StateAnnotation)))
	e.must(e.StartKubelet(e.ctx, name))
	e.Eventually(e.machine(name)).Should(haveCondition(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionTrue, interlockv1.AdoptedReason))
	e.Expect(history()).To(HaveEach(beUntainted()))
}
