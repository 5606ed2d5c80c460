package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// The manager is dead each time the world changes, so it must find every step from the clusters alone.
func TestManagerKilledAtEachWait(t *testing.T) {
	t.Parallel()
	const otherHook = clusterv1.PreTerminateDeleteHookAnnotationPrefix + "/backup"
	e := newEnv(t, withOwnManager)
	agent := e.newAgent("cni")
	e.newPolicy("workers", withGates(agentGate(agent)))
	pool, names := e.runningPool(sandbox.PoolOptions{Replicas: 1, Instance: bornTainted()})
	old := names[0]
	app := e.runningApp("web", 1)
	e.must(app.SetBudget(e.ctx, 0))
	e.must(e.EditMachine(e.ctx, old, func(m *clusterv1.Machine) { m.Annotations[otherHook] = "someone-else" }))
	whileDead := func(change func()) {
		e.manager.Kill()
		change()
		e.must(e.manager.Start(e.ctx))
	}

	// With no webhook the new Machine gets no readiness gate, so Cluster API takes it for good and deletes the old one.
	var replacement string
	whileDead(func() {
		e.must(pool.SetImage(e.ctx, sandbox.BadImage))
		replacement = e.newMachineIn(pool, old)
		e.Eventually(e.machine(old)).Should(HaveField("DeletionTimestamp", Not(BeNil())))
	})
	e.Eventually(e.machine(replacement)).Should(failGates(`"cni"`))
	e.Eventually(e.machine(old)).Should(beHeld(interlockv1.WaitingForReplacementReason, replacement))

	whileDead(func() { e.eraseHeld(old) })
	e.Eventually(e.machine(old)).Should(beHeld(interlockv1.WaitingForReplacementReason, replacement))
	e.Consistently(e.servingNodes(pool)).Should(ConsistOf(old))

	whileDead(func() { e.must(e.SetAgents(e.ctx, replacement, sandbox.Running)) })
	e.Eventually(e.machine(old)).Should(beHeld(interlockv1.DrainBlockedReason, e.Namespace+"/web"))
	e.Expect(e.servingNodes(pool)()).To(ConsistOf(replacement))

	whileDead(func() { e.must(app.SetBudget(e.ctx, 1)) })
	e.Eventually(e.machine(old)).Should(haveCondition(clusterv1.MachineDeletingCondition, metav1.ConditionTrue, clusterv1.MachineDeletingWaitingForPreTerminateHookReason))

	// A pod slips onto the drained Node, which the last look must find. Its finalizer keeps it there when evicted.
	var late *corev1.Pod
	whileDead(func() {
		late = e.barePodOn(old, "late", func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/linger"} })
		e.must(e.EditMachine(e.ctx, old, func(m *clusterv1.Machine) { delete(m.Annotations, otherHook) }))
	})
	e.Eventually(e.machine(old)).Should(haveCondition(interlockv1.HeldCondition, metav1.ConditionTrue, "", e.Namespace+"/late"))
	e.Consistently(e.InstanceRunning, 3*time.Second).WithArguments(old).Should(BeTrue())
	e.must(e.Workload.Edit(e.ctx, late, func() { late.Finalizers = nil }))
	e.Expect(e.terminated(old)).To(beDrained())
	e.Expect(e.settled(pool)).To(ConsistOf(replacement))
	e.must(app.WaitReady(e.ctx))
}

// The manager dies the moment that each of its writes to a Machine is seen, which is often in the middle of a step.
func TestManagerKilledAfterEachStep(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withOwnManager)
	e.newPolicy("workers", withGates(agentGate(e.newAgent("cni"))))
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 2, MaxSurge: 1, MaxUnavailable: 1, Instance: bornTainted()})
	app := e.runningApp("web", 2)

	changes, err := e.Management.Watch(e.ctx, &clusterv1.MachineList{}, client.InNamespace(e.Namespace), client.MatchingLabels{sandbox.PoolLabel: pool.Name})
	e.must(err)
	defer changes.Stop()
	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))

	kills, seen := 0, map[string]bool{}
	deadline := time.After(5 * time.Minute)
	for pool.Settled(e.ctx) != nil {
		select {
		case change, open := <-changes.ResultChan():
			e.Expect(open).To(BeTrue(), "the watch ended")
			machine, ok := change.Object.(*clusterv1.Machine)
			e.Expect(ok).To(BeTrue(), "the watch failed: %v", change.Object)
			// Killing once for each step, and not again when it is repeated, lets the manager make progress.
			if step := interlockStep(machine); !seen[step] {
				seen[step] = true
				if change.Type == watch.Modified {
					e.must(e.manager.Restart(e.ctx))
					kills++
				}
			}
		case <-time.After(time.Second):
		case <-deadline:
			t.Fatalf("the rollout is stuck after %d kills: %v", kills, pool.Settled(e.ctx))
		}
		serving, err := e.servingNodes(pool)()
		e.must(err)
		e.Expect(len(serving)).To(BeNumerically(">=", len(old)), "a Node was given up before its replacement passed")
	}

	e.Expect(kills).To(BeNumerically(">=", 4))
	e.Expect(e.Terminations()).To(And(HaveLen(len(old)), HaveEach(And(HaveField("Name", BeElementOf(old)), beDrained()))))
	e.must(app.WaitReady(e.ctx))
}

func TestDrainOutlastsAWorkloadOutage(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withOwnWorkload)
	e.newPolicy("workers")
	name, app := e.blockedDrain(sandbox.PoolOptions{NodeDrainTimeoutSeconds: 1})

	e.Workload.Process.Kill()
	e.Eventually(e.machine(name)).Should(haveCondition(interlockv1.DrainingSucceededCondition, metav1.ConditionUnknown, interlockv1.WorkloadUnreachableReason))
	e.Consistently(e.InstanceRunning).WithArguments(name).Should(BeTrue())

	e.must(e.Workload.Process.Start(e.ctx))
	e.must(app.SetBudget(e.ctx, 1))
	e.Expect(e.terminated(name)).To(beDrained())
}

// interlockStep sums up how far Interlock has brought a Machine.
func interlockStep(machine *clusterv1.Machine) string {
	step := []string{machine.Name}
	for _, hook := range []string{interlockv1.WaitForReplacementAnnotation, interlockv1.DrainAnnotation, interlockv1.WaitForDrainAnnotation} {
		step = append(step, machine.Annotations[hook])
	}
	for _, c := range machine.Status.Conditions {
		if slices.Contains([]string{interlockv1.NodeReadyPlusPlusCondition, interlockv1.HeldCondition, interlockv1.DrainingSucceededCondition}, c.Type) {
			step = append(step, fmt.Sprint(c.Type, c.Status, c.Reason))
		}
	}
	return strings.Join(step, ",")
}
