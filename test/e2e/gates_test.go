package e2e

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// The gates of two policies add up, and the Machine says at each step which one it waits for.
func TestGatesOnTheNodeKeepPodsOff(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	timeout := func(seconds int32) func(*interlockv1.LifecyclePolicySpec) {
		return func(spec *interlockv1.LifecyclePolicySpec) { spec.Readiness.TimeoutSeconds = &seconds }
	}
	first := e.newPolicy("first", timeout(1), withGates(
		vettedGate,
		interlockv1.Gate{Name: "audited", MatchAnnotations: map[string]string{"example.com/audit": "done"}},
		interlockv1.Gate{Name: "kernel", NodeCondition: &interlockv1.NodeConditionGate{Type: "KernelDeadlock", Status: corev1.ConditionFalse}},
	))
	second := e.newPolicy("second", timeout(900), withGates(
		interlockv1.Gate{Name: "disks", CSIDriver: "disk.example.com"},
		interlockv1.Gate{Name: "gpus", Expression: `node.status.allocatable['nvidia.com/gpu'] == '8' && machine.spec.clusterName == cluster.metadata.name`},
	))
	podsNode := e.podWaitingFor("a")
	name := e.loneWorker("a", bornTainted())
	machine := e.machine(name)
	setGPUs := func(count string) {
		e.must(e.EditNodeStatus(e.ctx, name, func(n *corev1.Node) { n.Status.Allocatable["nvidia.com/gpu"] = resource.MustParse(count) }))
	}

	e.Eventually(machine).Should(failGates(
		`gate "vetted": the Node lacks label example.com/vetted="true"`,
		`gate "audited": the Node lacks annotation example.com/audit="done"`,
		`gate "kernel": the Node has no condition KernelDeadlock`,
		`gate "disks": CSI driver disk.example.com has not registered`,
		`gate "gpus": the expression failed: no such key: nvidia.com/gpu`,
	))
	for _, policy := range []*interlockv1.LifecyclePolicy{first, second} {
		e.Eventually(latest(e, policy)).Should(haveCondition(interlockv1.ConflictingCondition, metav1.ConditionTrue, "", "timeoutSeconds is 1 in first but 900 in second: 900 applies"))
	}
	e.vet(name)
	e.must(e.EditNode(e.ctx, name, func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, "example.com/audit", "done") }))
	e.must(e.SetNodeCondition(e.ctx, name, corev1.NodeCondition{Type: "KernelDeadlock", Status: corev1.ConditionTrue, Reason: "Hung"}))
	setGPUs("7")
	e.Eventually(machine).Should(And(failGates("KernelDeadlock is True, not False (Hung)", "is false"), Not(failGates("vetted")), Not(failGates("audited"))))

	e.must(e.SetNodeCondition(e.ctx, name, corev1.NodeCondition{Type: "KernelDeadlock", Status: corev1.ConditionFalse}))
	setGPUs("8")
	e.Eventually(machine).Should(And(failGates("disks"), Not(failGates("kernel")), Not(failGates("gpus"))))
	e.Expect(machine()).NotTo(haveCondition(clusterv1.MachineAvailableCondition, metav1.ConditionTrue, ""))
	e.Expect(podsNode()).To(BeEmpty())

	e.must(e.Workload.Create(e.ctx, &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "disk.example.com", NodeID: name}}},
	}))
	e.Eventually(machine).Should(And(havePassed(), haveCondition(clusterv1.MachineAvailableCondition, metav1.ConditionTrue, "")))
	e.Eventually(e.node(name)).Should(And(havePassed(), beUntainted()))
	e.Eventually(podsNode).Should(Equal(name))
}

func TestDaemonSetGates(t *testing.T) {
	t.Parallel()
	e := newEnv(t, workersOnly)
	absent := interlockv1.DaemonSetGate{Namespace: e.Namespace, Name: "absent", Optional: true}
	byLabel := interlockv1.DaemonSetGate{Namespace: e.Namespace, Selector: &metav1.LabelSelector{MatchLabels: map[string]string{sandbox.AppLabel: "cni"}}}
	e.newPolicy("workers", withGates(
		interlockv1.Gate{Name: "extra", DaemonSet: &absent},
		interlockv1.Gate{Name: "network", DaemonSet: &byLabel},
		interlockv1.Gate{Name: "driver", DaemonSet: &interlockv1.DaemonSetGate{Namespace: e.Namespace, Name: "gpu"}},
		interlockv1.Gate{Name: "critical", CriticalPods: &interlockv1.CriticalPodsGate{}},
	))
	agent := func(name string, change func(*corev1.PodSpec)) *sandbox.Agent {
		agent, err := e.NewAgent(e.ctx, name, func(ds *appsv1.DaemonSet) { change(&ds.Spec.Template.Spec) })
		e.must(err)
		return agent
	}
	proxy := agent("proxy", func(pod *corev1.PodSpec) { pod.PriorityClassName, pod.Tolerations = "system-node-critical", nil })
	agent("elsewhere", func(pod *corev1.PodSpec) {
		pod.PriorityClassName, pod.NodeSelector["os"] = "system-node-critical", "other"
	})
	instance := bornTainted()
	instance.Image = sandbox.BadImage
	name := e.loneWorker("a", instance)
	machine := e.machine(name)

	e.Eventually(machine).Should(And(Not(failGates("extra")), Not(failGates("elsewhere")), failGates(
		"no DaemonSet in "+e.Namespace+" matches selector app=cni",
		"DaemonSet "+e.Namespace+"/gpu does not exist",
		"/proxy cannot start its pod: it needs the toleration {key: "+interlockv1.NotReadyTaint+", operator: Exists, effect: NoSchedule}",
	)))

	cni := e.newAgent("cni")
	agent("gpu", func(pod *corev1.PodSpec) { pod.NodeSelector["gpu"] = "true" })
	e.must(e.Workload.Edit(e.ctx, proxy.DaemonSet, func() {
		proxy.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: interlockv1.NotReadyTaint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}}
	}))
	e.Eventually(machine).Should(failGates(`"network": pod `+e.Namespace+"/cni-", `"critical": pod `+e.Namespace+"/proxy-",
		"is in CrashLoopBackOff", "/gpu does not target the Node"))

	e.must(e.SetAgents(e.ctx, name, sandbox.Running))
	e.Eventually(machine).Should(And(failGates(`"driver"`), Not(failGates("network")), Not(failGates("critical"))))
	e.must(e.EditNode(e.ctx, name, func(n *corev1.Node) { n.Labels["gpu"] = "true" }))
	e.Eventually(machine).Should(havePassed())
	e.Eventually(e.node(name)).Should(havePassed())

	// Under Bootstrap, pods that crash or roll after the pass change nothing.
	history := e.nodeHistory()
	e.must(e.SetAgents(e.ctx, name, sandbox.Crashing))
	e.must(cni.Fix(e.ctx))
	e.Eventually(e.PodsOn).WithArguments(e.ctx, name).Should(And(
		ContainElement(HaveField("Labels", And(HaveKeyWithValue(sandbox.AppLabel, "cni"), HaveKeyWithValue("pod-template-generation", "2")))),
		HaveEach(WithTransform(func(pod corev1.Pod) bool { return sandbox.PodReady(&pod) }, BeFalse())),
	))
	e.Consistently(machine, 2*time.Second).Should(havePassed())
	e.Expect(history()).To(HaveEach(And(havePassed(), beUntainted())))
}

func TestGatesRunAgain(t *testing.T) {
	t.Parallel()
	e := newEnv(t, workersOnly)
	e.newPolicy("workers", withGates(vettedGate))
	name := e.loneWorker("a", bornTainted())
	passOnce := func() {
		t.Helper()
		e.Eventually(e.machine(name)).Should(failGates("vetted"))
		e.Eventually(e.node(name)).Should(haveTaint(interlockv1.NotReadyTaint))
		e.vet(name)
		e.Eventually(e.machine(name)).Should(havePassed())
		e.Expect(e.node(name)()).To(beUntainted())
		e.must(e.EditNode(e.ctx, name, func(n *corev1.Node) { delete(n.Labels, vettedLabel) }))
	}
	passOnce()

	t.Log("after the Node registers again under its name")
	e.must(e.ReregisterNode(e.ctx, name))
	passOnce()

	t.Log("after an in-place update")
	e.must(e.EditMachine(e.ctx, name, func(m *clusterv1.Machine) { m.Annotations[clusterv1.UpdateInProgressAnnotation] = "" }))
	e.Eventually(e.machine(name)).Should(notPass(interlockv1.UpdatingReason))
	e.must(e.EditMachine(e.ctx, name, func(m *clusterv1.Machine) { delete(m.Annotations, clusterv1.UpdateInProgressAnnotation) }))
	passOnce()

	t.Log("after a change of version, until a person waives them")
	e.must(e.EditMachine(e.ctx, name, func(m *clusterv1.Machine) { m.Spec.Version = "v1.34.4" }))
	e.Eventually(e.machine(name)).Should(failGates("vetted"))
	e.must(e.EditMachine(e.ctx, name, func(m *clusterv1.Machine) { m.Annotations[interlockv1.WaiveGatesAnnotation] = "" }))
	e.Eventually(e.machine(name)).Should(And(havePassed(), HaveField("Annotations", Not(HaveKey(interlockv1.WaiveGatesAnnotation)))))
	e.Expect(e.node(name)()).To(beUntainted())
}

// A policy and the reporter of its condition arrive together on Nodes that are serving.
func TestServingNodesAreAdoptedAfterADryRun(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	available := haveCondition(clusterv1.MachineAvailableCondition, metav1.ConditionTrue, "")
	reported, silent := e.loneWorker("a", sandbox.Instance{}), e.loneWorker("b", sandbox.Instance{})
	e.Eventually(e.Machines).WithArguments(e.ctx).Should(HaveEach(available))
	history := e.nodeHistory()

	policy := e.newPolicy("workers", withGates(interlockv1.Gate{Name: "agent", NodeCondition: &interlockv1.NodeConditionGate{Type: "AgentUp"}}),
		func(spec *interlockv1.LifecyclePolicySpec) {
			spec.Mode, spec.Readiness.Enforcement, spec.Readiness.DampingSeconds = interlockv1.ModeDryRun, interlockv1.EnforcementContinuous, new(int32(0))
		})
	e.Eventually(latest(e, policy)).Should(And(
		haveCondition(interlockv1.ReadyCondition, metav1.ConditionTrue, interlockv1.DryRunReason),
		HaveField("Status.Machines", int32(2)),
		HaveField("Status.Waiting", ContainElement(HaveField("Message", ContainSubstring("no condition AgentUp")))),
	))
	e.Eventually(e.eventNotes(policy.Name)).Should(ContainElement(ContainSubstring(interlockv1.DryRunReason)))
	e.Expect(e.Machines(e.ctx)).To(HaveEach(And(HaveField("Annotations", BeEmpty()), HaveField("Spec.ReadinessGates", BeEmpty()), Not(havePassed()))))
	e.Expect(e.Nodes(e.ctx)).To(HaveEach(HaveField("Annotations", Not(HaveKey(interlockv1.StateAnnotation)))))

	e.must(e.Management.Edit(e.ctx, policy, func() { policy.Spec.Mode = interlockv1.ModeEnforce }))
	e.must(e.SetNodeCondition(e.ctx, reported, corev1.NodeCondition{Type: "AgentUp", Status: corev1.ConditionTrue}))
	e.Eventually(e.machine(reported)).Should(havePassed())
	e.Eventually(e.machine(silent)).Should(haveCondition(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionTrue, interlockv1.AdoptedReason, "no condition AgentUp"))
	e.Eventually(latest(e, policy)).Should(And(
		haveCondition(interlockv1.ReadyCondition, metav1.ConditionTrue, interlockv1.SettledReason), HaveField("Status.Passed", int32(2))))
	e.Consistently(e.Machines, 2*time.Second).WithArguments(e.ctx).Should(HaveEach(available))
	e.Expect(history()).To(HaveEach(beUntainted()))
}
