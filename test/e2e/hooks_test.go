package e2e

import (
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func TestHooksOfEveryKindRunInOrder(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	calls := e.newHookEndpoint(httptest.NewServer, http.StatusOK)
	e.newMachineHook("z-evacuate", e.scriptSpec(interlockv1.RunInManagement))
	e.newMachineHook("m-sign-off", approvalSpec())
	e.newMachineHook("a-by-hand", interlockv1.MachineHookSpec{Wait: &interlockv1.WaitHook{Expression: `node.metadata.labels["idle"] == "true"`}})
	e.newMachineHook("wipe", interlockv1.MachineHookSpec{Job: &interlockv1.JobHook{
		JobPlacement: interlockv1.JobPlacement{RunIn: interlockv1.RunOnNode, Namespace: e.Namespace},
		Template:     batchv1.JobTemplateSpec{Spec: batchv1.JobSpec{Template: e.PodTemplate("wipe")}},
	}})
	e.newMachineHook("rollouts-only", calls.spec(), func(spec *interlockv1.MachineHookSpec) {
		spec.RunOn = []interlockv1.DeletionCause{interlockv1.CauseRollout}
	})
	e.newMachineHook("audit", calls.spec())
	e.newPolicy("workers", func(spec *interlockv1.LifecyclePolicySpec) {
		spec.Hooks = interlockv1.Hooks{
			PreDrain:      []interlockv1.HookName{"z-evacuate", "m-sign-off"},
			PreTerminate:  []interlockv1.HookName{"rollouts-only", "wipe"},
			PostTerminate: []interlockv1.HookName{"audit"},
		}
	})
	name := e.servingMachine("a", interlockv1.PhasePreDrain.Annotation("a-by-hand"))
	// Someone else's hook, under the name of a MachineHook.
	foreign := interlockv1.PhasePreTerminate.Annotation("audit")
	e.setMachineAnnotation(name, foreign, "backup-operator")
	app := e.runningApp("web", 1)
	e.must(e.DeleteMachine(e.ctx, name))

	pod := e.hookPod(e.Management, "z-evacuate")
	e.Expect(environmentOf(pod)).To(And(
		HaveKeyWithValue("INTERLOCK_CLUSTER", e.Name), HaveKeyWithValue("INTERLOCK_MACHINE", name), HaveKeyWithValue("INTERLOCK_NODE", name),
		HaveKeyWithValue("INTERLOCK_PROVIDER_ID", HaveSuffix("/"+name)), HaveKeyWithValue("INTERLOCK_ADDRESSES", Not(BeEmpty())),
		HaveKeyWithValue("INTERLOCK_PHASE", "PreDrain"), HaveKeyWithValue("INTERLOCK_CAUSE", "Manual")))
	e.must(e.Management.EndPod(e.ctx, pod, 3, "2 replicas are rebuilding"))
	e.Eventually(e.machine(name)).Should(beHeld(interlockv1.HookFailedReason, "z-evacuate", "exit code 3: 2 replicas are rebuilding"))
	e.setMachineAnnotation(name, interlockv1.RetryAnnotation, "1")
	e.must(e.Management.EndPod(e.ctx, e.hookPod(e.Management, "z-evacuate"), 0, ""))

	e.Eventually(e.machine(name)).Should(beHeld(interlockv1.WaitingForApprovalReason, "m-sign-off"))
	e.Expect(e.hookJobs(e.Management)()).To(BeEmpty())
	e.approveHook(name, "m-sign-off")
	e.Eventually(e.machine(name)).Should(beHeld(interlockv1.HookRunningReason, "a-by-hand"))
	e.Expect(e.node(name)()).To(HaveField("Spec.Unschedulable", false))
	e.Expect(app.ReadyPods(e.ctx)).To(Equal(1))
	e.must(e.EditNode(e.ctx, name, func(node *corev1.Node) {
		node.Labels["idle"] = "true"
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "example.com/retiring", Effect: corev1.TaintEffectNoSchedule})
	}))

	pod = e.hookPod(e.Workload.APIServer, "wipe")
	e.Expect(e.PodsOn(e.ctx, name)).To(ConsistOf(HaveField("Name", pod.Name)))
	e.Expect(environmentOf(pod)).To(HaveKeyWithValue("INTERLOCK_DRAIN_OUTCOME", interlockv1.DrainedReason))
	e.must(e.Workload.EndPod(e.ctx, pod, 0, ""))
	e.Eventually(e.machine(name)).Should(And(beHeld(interlockv1.WaitingForOtherHooksReason), HaveField("Annotations", HaveKeyWithValue(foreign, "backup-operator"))))
	e.Expect(e.hookJobs(e.Workload.APIServer)()).To(BeEmpty())
	e.Expect(calls.calls()).To(BeEmpty())

	e.dropMachineAnnotation(name, foreign)
	e.Expect(e.terminated(name)).To(beDrained())
	e.Expect(calls.calls()).To(ConsistOf(And(HaveField("InstanceRunning", false), HaveField("Body", And(
		HaveKeyWithValue("hook", "audit"), HaveKeyWithValue("phase", "PostTerminate"), HaveKeyWithValue("node", name),
		HaveKeyWithValue("drainOutcome", interlockv1.DrainedReason))))))
}

func TestHTTPHookByAnnotationAlone(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	slow := e.newHookEndpoint(httptest.NewServer, hang)
	cmdb := e.newHookEndpoint(httptest.NewTLSServer,
		http.StatusAccepted, http.StatusTooManyRequests, http.StatusServiceUnavailable, http.StatusConflict, http.StatusNoContent)
	e.newMachineHook("slow", slow.spec())
	waiting := e.servingMachine("waiting", interlockv1.PhasePreTerminate.Annotation("slow"))
	name := e.servingMachine("a")
	e.setMachineAnnotation(name, interlockv1.PhasePreTerminate.Annotation("deregister"), interlockv1.Owner)
	e.must(e.DeleteMachine(e.ctx, waiting))
	e.must(e.DeleteMachine(e.ctx, name))
	e.Eventually(slow.calls).ShouldNot(BeEmpty())

	e.Eventually(e.machine(name)).Should(beHeld(interlockv1.HookNotFoundReason, e.Namespace+"/deregister"))
	e.create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "cmdb"}, Data: map[string][]byte{
		"url": []byte(cmdb.URL), "Authorization": []byte("Bearer opensesame\n"),
		"ca.crt": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cmdb.Certificate().Raw}),
	}})
	hook := e.newMachineHook("deregister", interlockv1.MachineHookSpec{HTTP: &interlockv1.HTTPHook{SecretName: "cmdb"}})
	e.Eventually(e.machine(name)).Should(beHeld(interlockv1.HookFailedReason, "409 Conflict"))
	e.Expect(e.InstanceRunning(name)).To(BeTrue())

	e.must(e.Management.Edit(e.ctx, hook, func() { hook.Spec.TimeoutSeconds++ }))
	e.Expect(e.terminated(name)).To(beDrained())
	calls := cmdb.calls()
	e.Expect(calls).To(And(HaveLen(5), HaveEach(And(
		HaveField("Key", And(Not(BeEmpty()), Equal(calls[0].Key))), HaveField("Authorization", "Bearer opensesame"), HaveField("InstanceRunning", true)))))
	e.Expect(calls[2].At.Sub(calls[1].At)).To(BeNumerically(">=", 4*time.Second), "Retry-After")
	e.Expect(slow.calls()[0].Key).NotTo(Equal(calls[0].Key))
	e.Expect(e.machine(waiting)()).To(beHeld(interlockv1.HookRunningReason, "slow"))
}

func TestHookTimeoutsAndTheManualOverride(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newMachineHook("a-continues", e.scriptSpec(interlockv1.RunInManagement), hookTimeout(2), func(spec *interlockv1.MachineHookSpec) {
		spec.OnFailure = interlockv1.FailureContinue
	})
	e.newMachineHook("b-approved-early", approvalSpec())
	e.newMachineHook("c-holds", e.scriptSpec(interlockv1.RunInManagement), hookTimeout(2))
	e.newMachineHook("d-fails", e.scriptSpec(interlockv1.RunInManagement))
	e.newMachineHook("e-runs", e.scriptSpec(interlockv1.RunInManagement))
	e.newMachineHook("f-after", e.scriptSpec(interlockv1.RunInManagement), hookTimeout(2))
	preDrain := interlockv1.PhasePreDrain.Annotation
	name := e.servingMachine("a", preDrain("a-continues"), preDrain("b-approved-early"), preDrain("c-holds"), preDrain("d-fails"), preDrain("e-runs"),
		interlockv1.PhasePostTerminate.Annotation("f-after"))
	e.approveHook(name, "b-approved-early")
	e.Eventually(e.machine(name)).Should(HaveField("Finalizers", ContainElement(interlockv1.PostTerminateFinalizer)))
	e.must(e.DeleteMachine(e.ctx, name))

	e.Eventually(e.machine(name)).Should(beHeld(interlockv1.HookFailedReason, "c-holds", "timed out after 2s", preDrain("c-holds")))
	e.Eventually(e.hookJobs(e.Management)).Should(BeEmpty())
	e.dropMachineAnnotation(name, preDrain("c-holds"))

	e.must(e.Management.EndPod(e.ctx, e.hookPod(e.Management, "d-fails"), 1, ""))
	e.Eventually(e.machine(name)).Should(beHeld(interlockv1.HookFailedReason, "d-fails"))
	e.dropMachineAnnotation(name, preDrain("d-fails"))

	e.hookPod(e.Management, "e-runs")
	e.dropMachineAnnotation(name, preDrain("e-runs"))
	// The post-terminate hook never ends, and says Hold.
	e.terminated(name)
	e.Expect(e.hookJobs(e.Management)()).To(BeEmpty())
}

func TestCustomCheckFailsThenHangsThenPasses(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newMachineHook("smoke", e.scriptSpec(interlockv1.RunOnNode), hookTimeout(15))
	e.newPolicy("workers", withGates(interlockv1.Gate{Name: "smoke", Hook: "smoke"}))
	name := e.newMachineIn(e.newPool(sandbox.PoolOptions{Replicas: 1, Instance: bornTainted()}))

	first := e.hookPod(e.Workload.APIServer, "smoke")
	e.Expect(first.Spec.NodeName).To(Equal(name))
	e.Expect(environmentOf(first)).To(HaveKeyWithValue("INTERLOCK_PHASE", "Readiness"))
	// On a busy machine an attempt can time out before it is ended, so each poll ends whichever one runs.
	exiting := func(code int32, message string) func() (*clusterv1.Machine, error) {
		return func() (*clusterv1.Machine, error) {
			pods, err := e.PodsOn(e.ctx, name)
			for i := range pods {
				if pods[i].Status.Phase == corev1.PodRunning {
					err = errors.Join(err, e.Workload.APIServer.EndPod(e.ctx, &pods[i], code, message))
				}
			}
			if err != nil {
				return nil, err
			}
			return e.Machine(e.ctx, name)
		}
	}
	e.Eventually(exiting(1, "GPU 3 is missing")).Should(failGates("exit code 1: GPU 3 is missing"))
	e.Eventually(e.machine(name)).Should(failGates("timed out after 15s"))
	e.Expect(e.node(name)()).To(haveTaint(interlockv1.NotReadyTaint))
	e.Eventually(exiting(0, "")).Should(havePassed())
	e.Expect(e.node(name)()).NotTo(haveTaint(interlockv1.NotReadyTaint))
	e.Eventually(e.hookJobs(e.Workload.APIServer)).Should(BeEmpty())
}

func TestDeadNodeWithAVolumeIsRemediatedInAClosedWindow(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	stuck := e.newHookEndpoint(httptest.NewServer, hang)
	e.newMachineHook("on-node", e.scriptSpec(interlockv1.RunOnNode))
	e.newMachineHook("stuck", stuck.spec(), hookTimeout(5))
	e.newPolicy("workers", func(spec *interlockv1.LifecyclePolicySpec) {
		spec.Replacement.Freezes = []interlockv1.Freeze{{From: metav1.NewTime(time.Now().Add(-time.Hour)), Until: metav1.NewTime(time.Now().Add(time.Hour))}}
		spec.Drain.WaitForWorkloads = new(true)
		spec.Hooks = interlockv1.Hooks{PreDrain: []interlockv1.HookName{"on-node"}, PreTerminate: []interlockv1.HookName{"stuck"}}
	})
	pool, names := e.runningPool(sandbox.PoolOptions{Replicas: 1})
	e.runningApp("db", 1)
	e.must(e.EditNodeStatus(e.ctx, names[0], func(node *corev1.Node) {
		node.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/csi/disk.example.com^vol-1", DevicePath: "/dev/sdb"}}
	}))
	e.must(e.StopKubeletSince(e.ctx, names[0], metav1.NewTime(time.Now().Add(-time.Hour))))
	_, err := pool.NewHealthCheck(e.ctx)
	e.must(err)

	e.Expect(e.terminated(names[0]).Machine).To(notDrained(interlockv1.NodeDeadReason))
	e.Expect(stuck.calls()).To(ConsistOf(HaveField("Body", And(
		HaveKeyWithValue("cause", "Remediation"), HaveKeyWithValue("drainOutcome", interlockv1.NodeDeadReason)))))
	e.Expect(e.hookJobs(e.Workload.APIServer)()).To(BeEmpty())
}

func TestHooksThroughAnOutageARestartAndATeardown(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withOwnManager, withOwnWorkload)
	polled := e.newHookEndpoint(httptest.NewServer, http.StatusAccepted)
	e.newMachineHook("a-passes", e.scriptSpec(interlockv1.RunInWorkload))
	e.newMachineHook("b-polled", polled.spec())
	e.newMachineHook("c-waits", e.scriptSpec(interlockv1.RunInWorkload), alsoOnClusterDeletion)
	preTerminate := interlockv1.PhasePreTerminate.Annotation
	name := e.servingMachine("a", preTerminate("a-passes"), preTerminate("b-polled"), preTerminate("c-waits"))
	e.servingMachine("runs-the-jobs")
	e.must(e.DeleteMachine(e.ctx, name))
	e.must(e.Workload.EndPod(e.ctx, e.hookPod(e.Workload.APIServer, "a-passes"), 0, ""))
	e.Eventually(polled.calls).ShouldNot(BeEmpty())

	e.Workload.Process.Kill()
	e.manager.Kill()
	before := len(polled.calls())
	e.must(e.manager.Start(e.ctx))
	e.Eventually(func() int { return len(polled.calls()) }).Should(BeNumerically(">", before))
	e.Expect(polled.calls()).To(HaveEach(HaveField("Key", polled.calls()[0].Key)))

	e.must(e.Workload.Process.Start(e.ctx))
	e.dropMachineAnnotation(name, preTerminate("b-polled"))
	e.Eventually(e.hookJobs(e.Workload.APIServer)).ShouldNot(BeEmpty())
	e.Expect(e.hookJobs(e.Workload.APIServer)()).To(ConsistOf(HavePrefix("c-waits-")), "the hook that passed does not run again")

	e.Workload.Process.Kill()
	e.must(e.Management.Delete(e.ctx, e.Object()))
	e.terminated(name)
}

func TestTerminatingNamespaceStrandsNoHook(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newMachineHook("running", e.scriptSpec(interlockv1.RunInManagement), alsoOnClusterDeletion)
	// A finalizer keeps this one around when no Job can be created any more.
	lingering := &interlockv1.MachineHook{ObjectMeta: metav1.ObjectMeta{Name: "lingering", Finalizers: []string{"example.com/keep"}}}
	lingering.Spec = e.scriptSpec(interlockv1.RunInManagement)
	alsoOnClusterDeletion(&lingering.Spec)
	e.create(lingering)
	name := e.servingMachine("a", interlockv1.PhasePreDrain.Annotation("running"), interlockv1.PhasePreTerminate.Annotation("lingering"),
		interlockv1.PhasePostTerminate.Annotation("missing"))
	e.must(e.DeleteMachine(e.ctx, name))
	e.hookPod(e.Management, "running")

	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}}
	e.must(e.Management.Delete(e.ctx, namespace))
	e.gone(&clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: name}})
	e.must(e.Management.Edit(e.ctx, lingering, func() { lingering.Finalizers = nil }))
	e.gone(namespace)
}
