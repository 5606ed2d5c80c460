package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// kubeadmSandbox has the kubeadm providers. Each of its Clusters needs a workload cluster of its own.
var kubeadmSandbox = lazySandbox(sandbox.Options{Kubeadm: true, NoWorkload: true})

// clusterctlDeleteForMove is what clusterctl move puts on an object before it deletes it from the source.
const clusterctlDeleteForMove = "clusterctl.cluster.x-k8s.io/delete-for-move"

// controlPlaneEnv is a Cluster with a KubeadmControlPlane, under a policy with an agent as its gate.
type controlPlaneEnv struct {
	*env
	controlPlane *sandbox.ControlPlane
	policy       *interlockv1.LifecyclePolicy
	agent        *sandbox.Agent
}

func newControlPlaneEnv(t *testing.T, replicas int32) (e controlPlaneEnv, members []string) {
	t.Helper()
	e.env = newEnv(t, inSandbox(kubeadmSandbox), withOwnWorkload, withCluster(sandbox.ClusterOptions{NoControlPlane: true}))
	e.agent = e.newAgent("cni")
	e.policy = e.newPolicy("control-plane", withGates(agentGate(e.agent)), func(spec *interlockv1.LifecyclePolicySpec) {
		spec.MachineSelector.MatchLabels[sandbox.PoolLabel] = "control-plane"
	})
	var err error
	e.controlPlane, err = e.NewControlPlane(e.ctx, sandbox.ControlPlaneOptions{Replicas: replicas, Instance: bornTainted()})
	e.must(err)
	return e, e.settledMembers()
}

// members lists the control plane's Machines, oldest first.
func (e controlPlaneEnv) members() (names []string, err error) {
	machines, err := e.controlPlane.Machines(e.ctx)
	slices.SortStableFunc(machines, func(a, b clusterv1.Machine) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, machine := range machines {
		names = append(names, machine.Name)
	}
	return names, err
}

func (e controlPlaneEnv) settledMembers() []string {
	e.t.Helper()
	e.Eventually(e.controlPlane.Settled).WithArguments(e.ctx).WithTimeout(4 * time.Minute).Should(Succeed())
	names, err := e.members()
	e.must(err)
	return names
}

func (e controlPlaneEnv) newMember(known ...string) string {
	e.t.Helper()
	var others []string
	e.Eventually(e.members).Should(ContainElement(Not(BeElementOf(known)), &others))
	return others[0]
}

// refusals counts how often the control plane's manager has logged that it could not delete a member.
func (e controlPlaneEnv) refusals() (int, error) {
	processes := e.Sandbox.Processes()
	manager := processes[slices.IndexFunc(processes, func(p *sandbox.Process) bool { return p.Name == "kubeadm-control-plane-manager" })]
	log, err := os.ReadFile(manager.LogPath)
	count := 0
	for line := range strings.Lines(string(log)) {
		if strings.Contains(line, "Failed to delete control plane machine") && strings.Contains(line, e.Namespace) {
			count++
		}
	}
	return count, err
}

// awaitRefusals waits until the control plane has asked for a deletion so many more times, in vain.
func (e controlPlaneEnv) awaitRefusals(more int) {
	e.t.Helper()
	before, err := e.refusals()
	e.must(err)
	e.Eventually(func() (int, error) {
		// Any change to the control plane has it try again without waiting.
		e.must(e.controlPlane.Edit(e.ctx, func(kcp *controlplanev1.KubeadmControlPlane) {
			kcp.Annotations["example.com/poke"] = fmt.Sprint(time.Now().UnixNano())
		}))
		return e.refusals()
	}).Should(BeNumerically(">=", before+more))
}

func (e controlPlaneEnv) tryDelete(name string) error {
	return e.Management.Delete(e.ctx, &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: name}}, client.DryRunAll)
}

func (e controlPlaneEnv) setFrozen(frozen bool) {
	e.t.Helper()
	e.must(e.Management.Edit(e.ctx, e.policy, func() {
		e.policy.Spec.Replacement.Freezes = nil
		if frozen {
			e.policy.Spec.Replacement.Freezes = []interlockv1.Freeze{{
				From: metav1.NewTime(time.Now().Add(-time.Hour)), Until: metav1.NewTime(time.Now().Add(time.Hour)),
			}}
		}
	}))
	e.Eventually(latest(e.env, e.policy)).Should(HaveField("Status.ObservedGeneration", e.policy.Generation))
}

func notBeDeleting() types.GomegaMatcher { return HaveField("DeletionTimestamp", BeNil()) }

func TestBadControlPlaneImageCostsNoMember(t *testing.T) {
	t.Parallel()
	e, members := newControlPlaneEnv(t, 1)
	old := members[0]
	stallOn := func(image string, known ...string) string {
		t.Helper()
		e.must(e.controlPlane.SetImage(e.ctx, image))
		bad := e.newMember(known...)
		e.Eventually(e.machine(old)).Should(beHeld(interlockv1.WaitingForReplacementReason, bad, "CrashLoopBackOff"))
		e.awaitRefusals(1)
		e.Expect(e.machine(old)()).To(notBeDeleting())
		e.Expect(e.node(old)()).To(HaveField("Spec.Unschedulable", false))
		return bad
	}

	bad := stallOn(sandbox.BadImage, old)
	e.Eventually(latest(e.env, e.controlPlane.Object())).Should(haveHealth(progressing))
	refused := MatchError(And(ContainSubstring(bad), ContainSubstring(clusterv1.DeleteMachineAnnotation)))
	e.Expect(e.tryDelete(old)).To(refused)

	t.Log("the webhook makes way for clusterctl move and delete-machine, but not for a pause")
	cluster := e.Object()
	e.must(e.Management.Edit(e.ctx, cluster, func() { cluster.Spec.Paused = new(true) }))
	e.Eventually(latest(e.env, e.controlPlane.Object())).Should(HaveField("Status.Conditions", ContainElement(And(
		HaveField("Type", clusterv1.PausedCondition), HaveField("Status", metav1.ConditionTrue)))))
	for _, annotation := range []string{clusterctlDeleteForMove, clusterv1.DeleteMachineAnnotation} {
		e.must(e.EditMachine(e.ctx, old, func(m *clusterv1.Machine) { m.Annotations[annotation] = "" }))
		e.Expect(e.tryDelete(old)).To(Succeed(), annotation)
		e.must(e.EditMachine(e.ctx, old, func(m *clusterv1.Machine) { delete(m.Annotations, annotation) }))
	}
	e.Expect(e.tryDelete(old)).To(refused)
	e.must(e.Management.Edit(e.ctx, cluster, func() { cluster.Spec.Paused = nil }))

	t.Log("a new image removes the bad member, although the control plane by itself would take the oldest")
	worse := stallOn(sandbox.BadImage+"-too", old, bad)
	e.Expect(e.members()).To(ConsistOf(old, worse))

	t.Log("so does a rollback")
	e.must(e.controlPlane.SetImage(e.ctx, sandbox.OldImage))
	e.Expect(e.settledMembers()).To(ConsistOf(old))
	e.Eventually(e.machine(old)).ShouldNot(beHeld(""))
	e.Eventually(latest(e.env, e.controlPlane.Object())).Should(haveHealth(healthy))
	e.Eventually(e.historyEvents).Should(HaveExactElements(
		happened("RolloutStarted", HaveField("To.Infrastructure", HaveSuffix(sandbox.BadImage))), happened("RolloutStarted", fromTo(sandbox.BadImage, sandbox.BadImage+"-too")),
		happened("RolloutStarted", fromTo(sandbox.BadImage+"-too", sandbox.OldImage)), happened("RolloutFinished")))

	t.Log("a teardown goes ahead")
	e.setFrozen(true)
	e.must(e.controlPlane.SetImage(e.ctx, sandbox.GoodImage))
	e.Eventually(e.machine(old)).Should(beHeld(""))
	e.must(e.Management.Delete(e.ctx, cluster))
	e.gone(cluster)
	e.Expect(e.InstanceRunning(old)).To(BeFalse())
}

func TestControlPlaneInAClosedWindow(t *testing.T) {
	t.Parallel()
	e, old := newControlPlaneEnv(t, 2)
	_, err := e.controlPlane.NewHealthCheck(e.ctx, func(check *clusterv1.MachineHealthCheck) {
		check.Spec.Checks.UnhealthyNodeConditions = []clusterv1.UnhealthyNodeCondition{
			{Type: "DiskFailing", Status: corev1.ConditionTrue, TimeoutSeconds: new(int32(1))},
		}
	})
	e.must(err)
	e.setFrozen(true)
	e.must(e.controlPlane.SetImage(e.ctx, sandbox.BadImage))
	first := e.newMember(old...)
	e.Eventually(e.machine(old[0])).Should(beHeld(interlockv1.WaitingForReplacementReason, first, "CrashLoopBackOff"))
	e.must(e.agent.Fix(e.ctx))
	e.Eventually(e.machine(first)).Should(havePassed())
	for _, name := range old {
		e.Eventually(e.machine(name)).Should(And(beHeld(interlockv1.WaitingForWindowReason), notBeDeleting()))
	}

	// With external etcd, Cluster API v1.14.2 defers every remediation: it finds no etcd members to check. So the
	// unhealthy member is the oldest, which the rollout is asking to delete. Interlock sees the same either way.
	t.Log("an unhealthy member is neither refused nor held")
	e.must(e.SetNodeCondition(e.ctx, old[0], corev1.NodeCondition{Type: "DiskFailing", Status: corev1.ConditionTrue}))
	e.Expect(e.terminated(old[0])).To(beDrained())
	second := e.newMember(old[0], old[1], first)
	e.Eventually(e.machine(second)).Should(havePassed())
	last := old[1]

	t.Log("the webhook guards only outdated members")
	e.Expect(e.tryDelete(first)).To(Succeed())
	e.Expect(e.tryDelete(last)).To(MatchError(ContainSubstring("window")))

	t.Log("but in a pause it guards all")
	e.Expect(e.admin().interlock("pause", e.Name, "--reason", "INC-7")).To(exitWith(0))
	e.Expect(e.tryDelete(first)).To(MatchError(ContainSubstring("INC-7")))
	e.Expect(e.admin().interlock("unpause", e.Name)).To(exitWith(0))

	t.Log("when the window opens the control plane goes on, without waiting out its back-off")
	e.create(&interlockv1.MachineHook{
		ObjectMeta: metav1.ObjectMeta{Name: "sign-off"}, Spec: interlockv1.MachineHookSpec{Approval: &interlockv1.ApprovalHook{}},
	})
	signOff := interlockv1.PhasePreTerminate.Annotation("sign-off")
	e.must(e.EditMachine(e.ctx, last, func(m *clusterv1.Machine) { m.Annotations[signOff] = interlockv1.Owner }))
	// The back-off is 5 ms, doubled with each refusal: after 17 it is longer than any wait in this test.
	e.awaitRefusals(17)
	e.Consistently(e.machine(last), 3*time.Second).Should(notBeDeleting())
	e.setFrozen(false)
	e.Eventually(e.machine(last)).Should(beHeld(interlockv1.WaitingForApprovalReason))

	t.Log("kcp-cleanup runs last")
	e.Consistently(e.machine(last), 3*time.Second).Should(HaveField("Annotations", HaveKey(controlplanev1.PreTerminateHookCleanupAnnotation)))
	e.must(e.EditMachine(e.ctx, last, func(m *clusterv1.Machine) { m.Annotations[interlockv1.ApproveAnnotationPrefix+"/sign-off"] = "test" }))
	e.Expect(e.terminated(last)).To(beDrained())
	e.Expect(e.settledMembers()).To(ConsistOf(first, second))
}
