package e2e

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// The same rollout without Interlock loses all three Nodes: see TestSandbox in test/sandbox.
func TestBadImageStopsTheRollout(t *testing.T) {
	t.Parallel()
	strategies := []struct {
		surge, unavailable int32
		survivors          int
	}{
		{surge: 1, unavailable: 0, survivors: 3},
		{surge: 1, unavailable: 1, survivors: 3},
		{surge: 0, unavailable: 1, survivors: 2},
	}
	recoveries := map[string]func(*env, *sandbox.Agent, *sandbox.Pool) error{
		"fix the agent": func(e *env, agent *sandbox.Agent, _ *sandbox.Pool) error { return agent.Fix(e.ctx) },
		"roll back": func(e *env, _ *sandbox.Agent, pool *sandbox.Pool) error {
			return pool.SetImage(e.ctx, sandbox.OldImage)
		},
		"roll forward": func(e *env, _ *sandbox.Agent, pool *sandbox.Pool) error {
			return pool.SetImage(e.ctx, sandbox.GoodImage)
		},
	}
	for _, strategy := range strategies {
		for recovery, apply := range recoveries {
			t.Run(fmt.Sprintf("surge %d unavailable %d %s", strategy.surge, strategy.unavailable, recovery), func(t *testing.T) {
				t.Parallel()
				e := newEnv(t)
				agent := e.newAgent("cni")
				e.newPolicy("workers", withGates(agentGate(agent)))
				pool, old := e.runningPool(sandbox.PoolOptions{
					Replicas: 3, MaxSurge: strategy.surge, MaxUnavailable: strategy.unavailable, Instance: bornTainted(),
				})
				app := e.runningApp("web", 3)

				e.must(pool.SetImage(e.ctx, sandbox.BadImage))
				bad := e.newMachineIn(pool, old...)
				e.Eventually(e.machine(bad)).Should(failGates(`"cni"`, "CrashLoopBackOff"))
				if strategy.surge > 0 && strategy.unavailable > 0 {
					e.Eventually(pool.Machines).WithArguments(e.ctx).Should(ContainElement(beHeld(interlockv1.WaitingForReplacementReason, bad)))
				}
				e.Consistently(e.servingNodes(pool)).Should(And(HaveLen(strategy.survivors), HaveEach(BeElementOf(old))))
				e.Expect(e.Terminations()).To(HaveLen(3 - strategy.survivors))
				e.Expect(app.ReadyPods(e.ctx)).To(Equal(3))

				e.must(apply(e, agent, pool))
				machines := e.settled(pool)
				e.Expect(e.servingNodes(pool)()).To(ConsistOf(machines))
				e.must(app.WaitReady(e.ctx))
				e.Expect(e.Terminations()).To(HaveEach(beDrained()))
			})
		}
	}
}

func TestNoPodLandsBeforeTheGatesPass(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	agent := e.newAgent("cni")
	e.newPolicy("workers", withGates(
		agentGate(agent),
		interlockv1.Gate{Name: "hardened", MatchLabels: map[string]string{"example.com/hardened": "true"}},
		interlockv1.Gate{Name: "kernel", NodeCondition: &interlockv1.NodeConditionGate{Type: "KernelDeadlock", Status: corev1.ConditionFalse}},
	))
	// The pods are waiting before the Node exists, so the scheduler would use the briefest gap.
	app, err := e.NewApp(e.ctx, "web", 2)
	e.must(err)
	e.Eventually(app.Pods).WithArguments(e.ctx).Should(HaveLen(2))
	unbound := And(HaveLen(2), HaveEach(HaveField("Spec.NodeName", "")))

	instance := bornTainted()
	instance.Image = sandbox.BadImage
	pool := e.newPool(sandbox.PoolOptions{Replicas: 1, Instance: instance})
	name := e.newMachineIn(pool)
	e.Eventually(e.machine(name)).Should(failGates(`"cni"`, "CrashLoopBackOff"))
	e.Expect(app.Pods(e.ctx)).To(unbound)

	e.must(e.SetAgents(e.ctx, name, sandbox.Running))
	e.Eventually(e.machine(name)).Should(And(failGates(`"hardened"`), Not(failGates(`"cni"`))))
	e.Expect(app.Pods(e.ctx)).To(unbound)

	e.must(e.EditNode(e.ctx, name, func(node *corev1.Node) { node.Labels["example.com/hardened"] = "true" }))
	e.Eventually(e.machine(name)).Should(And(failGates(`"kernel"`), Not(failGates(`"hardened"`))))
	e.Consistently(app.Pods).WithArguments(e.ctx).Should(unbound)
	e.Expect(e.node(name)()).To(And(haveTaint(interlockv1.NotReadyTaint), Not(havePassed())))
	e.Expect(e.machine(name)()).To(haveCondition(clusterv1.MachineAvailableCondition, metav1.ConditionFalse, ""))

	e.must(e.SetNodeCondition(e.ctx, name, corev1.NodeCondition{Type: "KernelDeadlock", Status: corev1.ConditionFalse}))
	e.must(app.WaitReady(e.ctx))
	e.settled(pool)
	e.Eventually(e.node(name)).Should(And(havePassed(), Not(haveTaint(interlockv1.NotReadyTaint))))
	e.Expect(e.machine(name)()).To(havePassed())
}

func TestRunningMachinesAreAdoptedAndGivenBack(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	pool, names := e.runningPool(sandbox.PoolOptions{Replicas: 2})
	undisturbed := func(g Gomega) {
		g.Expect(e.servingNodes(pool)()).To(ConsistOf(names))
		g.Expect(pool.Settled(e.ctx)).To(Succeed())
	}
	governed := And(
		HaveField("Annotations", HaveKey(interlockv1.DrainAnnotation)),
		HaveField("Spec.ReadinessGates", ContainElement(HaveField("ConditionType", interlockv1.NodeReadyPlusPlusCondition))),
		haveCondition(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionTrue, interlockv1.AdoptedReason, `"hardened"`),
	)
	givenBack := And(
		HaveField("Annotations", Not(HaveKey(ContainSubstring("interlock")))),
		HaveField("Spec.ReadinessGates", BeEmpty()),
		HaveField("Status.Conditions", Not(ContainElement(HaveField("Type", interlockv1.NodeReadyPlusPlusCondition)))),
	)

	policy := e.newPolicy("workers", withGates(interlockv1.Gate{Name: "hardened", MatchLabels: map[string]string{"example.com/hardened": "true"}}))
	e.Consistently(undisturbed).Should(Succeed())
	e.Eventually(pool.Machines).WithArguments(e.ctx).Should(HaveEach(governed))

	e.must(e.EditMachine(e.ctx, names[0], func(m *clusterv1.Machine) { m.Labels["opt-out"] = "true" }))
	e.must(e.Management.Edit(e.ctx, policy, func() {
		policy.Spec.MachineSelector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: "opt-out", Operator: metav1.LabelSelectorOpDoesNotExist}}
	}))
	e.Eventually(e.machine(names[0])).Should(givenBack)
	e.Expect(e.machine(names[1])()).To(governed)

	e.must(e.Management.Delete(e.ctx, policy))
	e.gone(policy)
	e.Eventually(pool.Machines).WithArguments(e.ctx).Should(HaveEach(givenBack))
	e.Consistently(undisturbed).Should(Succeed())
}

func TestOnlySelectingPoliciesApply(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withCluster(sandbox.ClusterOptions{Labels: map[string]string{"env": "prod"}}))
	for _, environment := range []string{"prod", "staging"} {
		e.newPolicy(environment, withGates(interlockv1.Gate{Name: environment, MatchLabels: map[string]string{"example.com/never": "true"}}),
			func(spec *interlockv1.LifecyclePolicySpec) {
				spec.ClusterSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"env": environment}}
			})
	}
	selected := e.newMachineIn(e.newPool(sandbox.PoolOptions{Replicas: 1}))
	_, others := e.runningPool(sandbox.PoolOptions{Name: "others", Replicas: 1})

	e.Eventually(e.machine(selected)).Should(And(failGates(`"prod"`), Not(failGates(`"staging"`))))
	e.Expect(e.machine(others[0])()).To(And(
		HaveField("Annotations", Not(HaveKey(ContainSubstring("interlock")))), HaveField("Spec.ReadinessGates", BeEmpty())))
}
