package e2e

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// The set, the policy and a MachineDrainRule all go by one label, which the Machine loses when it is set aside.
func TestStandaloneMachineSet(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers", replacingFirst, signedOff)
	template, err := e.NewMachineTemplate(e.ctx, bornTainted())
	e.must(err)
	selector := metav1.LabelSelector{MatchLabels: map[string]string{sandbox.PoolLabel: "workers"}}
	e.create(
		&clusterv1.MachineSet{ObjectMeta: metav1.ObjectMeta{Name: e.Name + "-set"}, Spec: clusterv1.MachineSetSpec{
			ClusterName: e.Name, Replicas: new(int32(1)), Selector: selector,
			Template: clusterv1.MachineTemplateSpec{ObjectMeta: clusterv1.ObjectMeta{Labels: selector.MatchLabels}, Spec: e.MachineSpec(template)},
		}},
		&clusterv1.MachineDrainRule{ObjectMeta: metav1.ObjectMeta{Name: "skip"}, Spec: clusterv1.MachineDrainRuleSpec{
			Drain:    clusterv1.MachineDrainRuleDrainConfig{Behavior: clusterv1.MachineDrainRuleDrainBehaviorSkip},
			Machines: []clusterv1.MachineDrainRuleMachineSelector{{Selector: &selector}},
		}},
	)
	pool := &sandbox.Pool{Group: sandbox.Group{Name: "workers", Cluster: e.Cluster}}
	old := e.newMachineIn(pool)
	e.signOff(old)
	e.runningApp("skipped", 1)

	e.must(e.DeleteMachine(e.ctx, old))
	replacement := e.newMachineIn(pool, old)
	e.Eventually(e.machine(old)).Should(And(beSetAside(), awaitSignOffOf(replacement), HaveField("Labels", Not(HaveKey(sandbox.PoolLabel)))))
	e.Expect(e.node(old)()).To(Satisfy(sandbox.Serving))

	e.signOff(replacement)
	e.Expect(e.terminated(old)).To(And(
		HaveField("Machine", beSetAside()), HaveField("Cordoned()", true), HaveField("Casualties()", ConsistOf(ContainSubstring("/skipped-")))))
	e.Expect(e.machineNames(pool)()).To(ConsistOf(replacement))
}

// Nobody replaces a standalone Machine, so nothing that is about replacements holds it. The budget does.
func TestStandaloneMachines(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers", withReplacement(interlockv1.Replacement{ReplaceFirst: new(true), MaxConcurrentDrains: oneDrain, Freezes: freezeUntil(farOff)}))
	var names []string
	for _, name := range []string{"a", "b"} {
		machine, err := e.NewMachine(e.ctx, sandbox.MachineOptions{
			Name: name, Annotations: map[string]string{backupHook: "someone-else"},
			Labels: map[string]string{sandbox.PoolLabel: "workers", interlockv1.ExcludeUpgradesLabel: "true"},
		})
		e.must(err)
		names = append(names, machine.Name)
	}
	for _, name := range names {
		e.Eventually(e.machine(name)).Should(havePassed())
	}
	e.runningApp("web", 2)

	e.must(e.DeleteMachine(e.ctx, names[0]))
	e.must(e.DeleteMachine(e.ctx, names[1]))
	e.Eventually(e.machine(names[1])).Should(beHeld(interlockv1.WaitingForDrainSlotReason, names[0]))
	for _, name := range names {
		e.finishBackup(name)
		e.Expect(e.terminated(name)).To(beDrained())
	}
}
