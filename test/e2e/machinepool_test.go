package e2e

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func TestMachinePoolMachines(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	policy := e.newPolicy("workers", withGates(agentGate(e.newAgent("cni"))), func(spec *interlockv1.LifecyclePolicySpec) {
		spec.Replacement.Freezes = []interlockv1.Freeze{{From: metav1.NewTime(time.Now().Add(-time.Hour)), Until: metav1.NewTime(time.Now().Add(time.Hour))}}
	})
	pool, err := e.NewMachinePool(e.ctx, "workers", 1)
	e.must(err)
	instance := bornTainted()
	old, err := pool.Launch(e.ctx, instance)
	e.must(err)
	app := e.runningApp("web", 1)
	e.Eventually(e.machine(old)).Should(And(havePassed(), HaveField("Spec.Version", Not(BeEmpty()))))

	instance.Image = sandbox.BadImage
	replacement, err := pool.Launch(e.ctx, instance)
	e.must(err)
	e.Eventually(e.machine(replacement)).Should(And(
		failGates(`"cni"`, "CrashLoopBackOff"), haveCondition(clusterv1.MachineAvailableCondition, metav1.ConditionFalse, "")))
	e.Expect(e.node(replacement)()).To(haveTaint(interlockv1.NotReadyTaint))

	e.must(e.DeleteMachine(e.ctx, old))
	e.Eventually(e.machine(old)).Should(beHeld(interlockv1.WaitingForReplacementReason, replacement))
	e.Consistently(e.node(old), 3*time.Second).Should(Satisfy(sandbox.Serving))

	e.must(e.SetAgents(e.ctx, replacement, sandbox.Running))
	e.Expect(e.terminated(old)).To(beDrained())
	e.must(app.WaitReady(e.ctx))

	t.Log("only a Machine of another version waits for the window, and none for a replacement that is not in sight")
	object := pool.Object()
	e.must(e.Management.Edit(e.ctx, object, func() { object.Spec.Template.Spec.Version = "v1.34.4" }))
	e.must(e.DeleteMachine(e.ctx, replacement))
	e.Eventually(e.machine(replacement)).Should(beHeld(interlockv1.WaitingForWindowReason))
	e.must(e.Management.Edit(e.ctx, policy, func() { policy.Spec.Replacement.Freezes = nil }))
	e.Expect(e.terminated(replacement)).To(beDrained())
}
