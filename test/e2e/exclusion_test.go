package e2e

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func withReplacement(replacement interlockv1.Replacement) func(*interlockv1.LifecyclePolicySpec) {
	return func(spec *interlockv1.LifecyclePolicySpec) { spec.Replacement = replacement }
}

// beSetAside matches a Machine that the Cluster has taken over from its MachineSet.
func beSetAside() types.GomegaMatcher {
	return And(
		HaveField("OwnerReferences", ContainElement(And(HaveField("Kind", clusterv1.ClusterKind), HaveField("Controller", HaveValue(BeTrue()))))),
		HaveField("Labels", Not(HaveKey(clusterv1.MachineSetNameLabel))),
	)
}

// rollOut starts a rollout, and waits until Cluster API and the policy both say that it is complete.
func (e *env) rollOut(pool *sandbox.Pool, image string, policy *interlockv1.LifecyclePolicy) {
	e.t.Helper()
	e.must(pool.SetImage(e.ctx, image))
	e.Eventually(func(g Gomega) {
		deployment, err := latest(e, pool.Object())()
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(deployment.Status.ObservedGeneration).To(Equal(deployment.Generation))
		g.Expect(deployment.Status.Conditions).To(ContainElement(And(
			HaveField("Type", clusterv1.RollingOutCondition), HaveField("Status", metav1.ConditionFalse))))
		machines, err := pool.Machines(e.ctx)
		g.Expect(machines, err).To(HaveEach(Or(beHeld(interlockv1.ExcludedReason), And(havePassed(), HaveField("Status.NodeInfo.OSImage", image)))))
		g.Expect(latest(e, policy)()).To(haveCompleted())
	}).WithTimeout(4 * time.Minute).Should(Succeed())
}

func TestExcludedMachinesOutlastRollouts(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	policy := e.newPolicy("workers", withReplacement(interlockv1.Replacement{Exclude: interlockv1.Exclusion{
		NodeSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"tenant": "acme"}}, Cordoned: new(true),
	}}))
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 3})
	labelled, selected, cordoned := old[0], old[1], old[2]
	app := e.runningApp("web", 3)
	pods, err := app.Pods(e.ctx)
	e.must(err)
	e.must(e.EditNode(e.ctx, labelled, func(node *corev1.Node) { node.Labels[interlockv1.ExcludeUpgradesLabel] = "true" }))
	e.must(e.EditNode(e.ctx, selected, func(node *corev1.Node) { node.Labels["tenant"] = "acme" }))
	e.must(e.EditNode(e.ctx, cordoned, func(node *corev1.Node) { node.Spec.Unschedulable = true }))

	e.rollOut(pool, sandbox.GoodImage, policy)
	e.Expect(e.machine(labelled)()).To(And(beSetAside(), beHeld(interlockv1.ExcludedReason, interlockv1.ExcludeUpgradesLabel)))
	e.Expect(e.machine(selected)()).To(And(beSetAside(), beHeld(interlockv1.ExcludedReason, "tenant=acme")))
	e.Expect(e.machine(cordoned)()).To(And(beSetAside(), beHeld(interlockv1.ExcludedReason, "uncordon")))
	e.Expect(e.Terminations()).To(BeEmpty())
	e.Eventually(latest(e, policy)).Should(e.haveProgress(pool, interlockv1.RolloutStatus{Desired: 3, New: 3, Passed: 3, Excluded: 3, Complete: true}))

	t.Log("they outlast a scale-down and the next rollout too")
	e.must(pool.Scale(e.ctx, 1))
	e.rollOut(pool, "v3", policy)
	e.Expect(e.Terminations()).To(HaveEach(And(HaveField("Image", sandbox.GoodImage), beDrained())))
	e.Expect(e.servingNodes(pool)()).To(And(HaveLen(3), ContainElements(labelled, selected)))
	e.Expect(app.Pods(e.ctx)).To(ConsistOf(HaveField("UID", pods[0].UID), HaveField("UID", pods[1].UID), HaveField("UID", pods[2].UID)))

	t.Log("each way to end an exclusion ends just that one")
	e.must(e.EditNode(e.ctx, labelled, func(node *corev1.Node) { delete(node.Labels, interlockv1.ExcludeUpgradesLabel) }))
	e.Expect(e.terminated(labelled)).To(beDrained())
	e.Expect(e.machine(selected)()).To(beHeld(interlockv1.ExcludedReason))
	e.must(e.EditMachine(e.ctx, selected, func(m *clusterv1.Machine) { m.Annotations[clusterv1.DeleteMachineAnnotation] = "" }))
	e.Expect(e.terminated(selected)).To(beDrained())
	e.Expect(e.machine(cordoned)()).To(beHeld(interlockv1.ExcludedReason))
	e.must(e.StopKubeletSince(e.ctx, cordoned, metav1.NewTime(time.Now().Add(-time.Hour))))
	e.Expect(e.terminated(cordoned).Machine).To(notDrained(interlockv1.NodeDeadReason))
	e.settled(pool)
}

func TestExclusionUntilEmpty(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	policy := e.newPolicy("workers", withReplacement(interlockv1.Replacement{Exclude: interlockv1.Exclusion{UntilEmpty: new(true)}}))
	pool, names := e.runningPool(sandbox.PoolOptions{Replicas: 1})
	old := names[0]
	pods, err := e.runningApp("web", 1).Pods(e.ctx)
	e.must(err)
	e.must(e.EditMachine(e.ctx, old, func(m *clusterv1.Machine) { m.Labels[interlockv1.ExcludeUpgradesLabel] = "true" }))

	e.rollOut(pool, sandbox.GoodImage, policy)
	e.Eventually(e.machine(old)).Should(beHeld(interlockv1.ExcludedReason, "move its pods", pods[0].Name))
	e.Expect(e.node(old)()).To(HaveField("Spec.Unschedulable", true))

	t.Log("the cordon lasts as long as the policy asks for it")
	for _, untilEmpty := range []bool{false, true} {
		e.must(e.Management.Edit(e.ctx, policy, func() { policy.Spec.Replacement.Exclude.UntilEmpty = &untilEmpty }))
		e.Eventually(e.node(old)).Should(HaveField("Spec.Unschedulable", untilEmpty))
	}
	e.Consistently(e.PodsOn, 3*time.Second).WithArguments(e.ctx, old).Should(ConsistOf(HaveField("DeletionTimestamp", BeNil())))

	e.must(e.Workload.Delete(e.ctx, &pods[0]))
	e.Expect(e.terminated(old)).To(beDrained())
}
