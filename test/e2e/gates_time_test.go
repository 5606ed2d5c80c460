package e2e

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func TestTimeoutHoldsAndGatesMustBeStable(t *testing.T) {
	t.Parallel()
	e := newEnv(t, workersOnly)
	policy := e.newPolicy("workers", withGates(vettedGate), func(spec *interlockv1.LifecyclePolicySpec) {
		spec.Readiness.TimeoutSeconds, spec.Readiness.StableForSeconds = new(int32(3)), new(int32(3600))
	})
	name := e.loneWorker("a", bornTainted())
	timedOut := notPass(interlockv1.GatesTimedOutReason, "vetted", interlockv1.WaiveGatesAnnotation)
	e.Eventually(e.machine(name)).Should(timedOut)
	e.Eventually(latest(e, policy)).Should(And(
		haveCondition(interlockv1.StalledCondition, metav1.ConditionTrue, interlockv1.GatesTimedOutReason, name),
		HaveField("Status.Pending", int32(1)),
		HaveField("Status.Waiting", ConsistOf(HaveField("Machine", name))),
	))
	table, err := exec.CommandContext(e.ctx, sandbox.Tool("kubectl"), "--kubeconfig", e.Management.Kubeconfig, "--cache-dir", t.TempDir(),
		"--namespace", e.Namespace, "get", "lifecyclepolicies").Output()
	e.must(err)
	e.Expect(string(table)).To(MatchRegexp(`MODE +MACHINES +PASSED +PENDING +HELD .*\nworkers +Enforce +1 +0 +1 +0 .* GatesTimedOut`))

	e.vet(name)
	e.Eventually(e.machine(name)).Should(notPass(interlockv1.StabilizingReason))
	e.must(e.EditNode(e.ctx, name, func(n *corev1.Node) { delete(n.Labels, vettedLabel) }))
	e.Eventually(e.machine(name)).Should(timedOut)
	e.must(e.Management.Edit(e.ctx, policy, func() { policy.Spec.Readiness.StableForSeconds = new(int32(3)) }))

	// The break has started the clock again.
	vetted := time.Now()
	e.vet(name)
	e.Eventually(e.node(name)).Should(beUntainted())
	e.Expect(time.Since(vetted)).To(BeNumerically(">=", 3*time.Second))
	e.Eventually(latest(e, policy)).Should(And(
		haveCondition(interlockv1.ReadyCondition, metav1.ConditionTrue, ""),
		Not(haveCondition(interlockv1.StalledCondition, metav1.ConditionTrue, "")),
	))
}

func TestRemediationStopsOnABadImage(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers", withGates(vettedGate), func(spec *interlockv1.LifecyclePolicySpec) {
		spec.Readiness.TimeoutSeconds, spec.Readiness.MaxRemediations = new(int32(2)), new(int32(2))
		spec.Readiness.OnTimeout = interlockv1.ReadinessTimeoutRemediate
	})
	pool := e.newPool(sandbox.PoolOptions{Replicas: 1, Instance: bornTainted()})
	first := e.newMachineIn(pool)
	e.Eventually(e.machine(first)).Should(notPass(interlockv1.GatesTimedOutReason, "MachineHealthCheck"))
	e.Expect(e.machine(first)()).To(HaveField("Annotations", Not(HaveKey(clusterv1.RemediateMachineAnnotation))))

	e.create(&clusterv1.MachineHealthCheck{
		ObjectMeta: metav1.ObjectMeta{Name: "workers"},
		Spec: clusterv1.MachineHealthCheckSpec{
			ClusterName: e.Name,
			Selector:    metav1.LabelSelector{MatchLabels: map[string]string{sandbox.PoolLabel: "workers"}},
		},
	})
	remediated := HaveField("Machine", haveCondition(clusterv1.MachineHealthCheckSucceededCondition, metav1.ConditionFalse,
		clusterv1.MachineHealthCheckHasRemediateAnnotationReason))
	second := e.newMachineIn(pool, first)
	third := e.newMachineIn(pool, first, second)
	e.Eventually(e.machine(third)).Should(notPass(interlockv1.GatesTimedOutReason, "maxRemediations"))
	e.Consistently(e.machine(third), 3*time.Second).Should(HaveField("Annotations", Not(HaveKey(clusterv1.RemediateMachineAnnotation))))
	e.Expect(e.Terminations()).To(HaveExactElements(remediated, remediated))

	clusterRecord := HaveField("Annotations", HaveKeyWithValue(interlockv1.StateAnnotation, ContainSubstring("remediations")))
	e.Expect(latest(e, e.Object())()).To(clusterRecord)
	e.vet(third)
	e.Eventually(latest(e, e.Object())).ShouldNot(clusterRecord, "a pass ends the streak")
}

func continuous(dampingSeconds int32) func(*interlockv1.LifecyclePolicySpec) {
	return func(spec *interlockv1.LifecyclePolicySpec) {
		spec.Readiness.Enforcement, spec.Readiness.DampingSeconds = interlockv1.EnforcementContinuous, &dampingSeconds
	}
}

func TestContinuousEnforcement(t *testing.T) {
	t.Parallel()
	e := newEnv(t, workersOnly)
	cni := e.newAgent("cni")
	policy := e.newPolicy("workers", withGates(agentGate(cni)), continuous(3600), func(spec *interlockv1.LifecyclePolicySpec) {
		spec.Readiness.MaxDegraded = new(intstr.FromString("50%"))
	})
	var names []string
	for i := range 2 {
		names = append(names, e.loneWorker(fmt.Sprint(i), bornTainted()))
	}
	allPassed := func() {
		t.Helper()
		e.Eventually(e.Machines).WithArguments(e.ctx).Should(HaveEach(havePassed()))
	}
	failing := HaveField("Annotations", HaveKeyWithValue(interlockv1.StateAnnotation, ContainSubstring("failingSince")))
	allPassed()
	history := e.nodeHistory()

	t.Log("a flap shorter than the damping taints nothing")
	e.must(e.SetAgents(e.ctx, names[0], sandbox.Crashing))
	e.Eventually(e.node(names[0])).Should(failing)
	e.must(e.SetAgents(e.ctx, names[0], sandbox.Running))
	e.Eventually(e.node(names[0])).ShouldNot(failing)

	t.Log("nor does a rolling update, even with no damping and a slow pod")
	e.must(e.Management.Edit(e.ctx, policy, func() { continuous(0)(&policy.Spec) }))
	e.Eventually(latest(e, policy)).Should(HaveField("Status.ObservedGeneration", policy.Generation))
	e.must(e.SetAgents(e.ctx, names[1], sandbox.Starting))
	e.must(cni.Fix(e.ctx))
	e.Eventually(e.node(names[1])).Should(failing)
	e.Consistently(e.machine(names[1]), 2*time.Second).Should(havePassed())
	e.must(e.SetAgents(e.ctx, names[1], sandbox.Running))
	e.Eventually(func() (appsv1.DaemonSetStatus, error) {
		err := e.Workload.Get(e.ctx, client.ObjectKeyFromObject(cni), cni.DaemonSet)
		return cni.Status, err
	}).Should(And(HaveField("UpdatedNumberScheduled", int32(2)), HaveField("NumberReady", int32(2))))
	e.Expect(history()).To(HaveEach(beUntainted()))

	t.Log("a DaemonSet that breaks everywhere taints only half of the Nodes")
	history = e.nodeHistory()
	e.must(e.Workload.Delete(e.ctx, cni.DaemonSet))
	e.Eventually(e.Machines).WithArguments(e.ctx).Should(HaveEach(notPass(interlockv1.DegradedReason, "does not exist")))
	e.Eventually(latest(e, policy)).Should(HaveField("Status.Degraded", int32(2)))
	e.Expect(e.Machines(e.ctx)).To(ContainElement(notPass(interlockv1.DegradedReason, "maxDegraded")))
	everTainted := map[string]bool{}
	for _, node := range history() {
		if sandbox.HasTaint(node, interlockv1.DegradedTaint) {
			everTainted[node.Name] = true
		}
	}
	e.Expect(everTainted).To(HaveLen(1))

	e.newAgent("cni")
	allPassed()
	e.Expect(e.Nodes(e.ctx)).To(HaveEach(beUntainted()))
}

func TestSilentReporterFailsItsGateByTimer(t *testing.T) {
	t.Parallel()
	e := newEnv(t, workersOnly)
	gate := &interlockv1.NodeConditionGate{Type: "KernelDeadlock", Status: corev1.ConditionFalse, MaxAgeSeconds: new(int32(600))}
	e.newPolicy("workers", withGates(interlockv1.Gate{Name: "kernel", NodeCondition: gate}), continuous(0))
	name := e.loneWorker("a", bornTainted())
	report := func(age time.Duration) {
		e.must(e.SetNodeCondition(e.ctx, name, corev1.NodeCondition{
			Type: "KernelDeadlock", Status: corev1.ConditionFalse, LastHeartbeatTime: metav1.NewTime(time.Now().Add(-age)),
		}))
	}
	e.Eventually(e.machine(name)).Should(failGates("kernel"))
	report(0)
	e.Eventually(e.machine(name)).Should(havePassed())

	report(594 * time.Second)
	e.Eventually(e.machine(name)).Should(notPass(interlockv1.DegradedReason, "more than 600 seconds ago"))
	e.Expect(e.node(name)()).To(haveTaint(interlockv1.DegradedTaint))

	report(0)
	e.Eventually(e.node(name)).Should(And(havePassed(), beUntainted()))
}
