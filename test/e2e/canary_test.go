package e2e

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/plugin/view"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func TestCanaryHaltsAnImageThatCrashesTheApp(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withOwnManager)
	policy := e.newPolicy("workers", withGates(agentGate(e.newAgent("cni"))), withCanary(), withSurge)
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 2, Instance: bornTainted()})
	e.fragileOnEach(old...)
	outages := e.watchOutages()

	e.must(pool.SetImage(e.ctx, sandbox.CrashingImage))
	bad, first := e.newMachineIn(pool, old...), e.deletingMachine()
	app := "on-" + first[len(first)-5:]
	e.Expect(e.admin().interlock("wait", e.Name, "--timeout", "4m")).To(exitWith(1,
		interlockv1.RolloutHaltedReason, "Deployment "+e.Namespace+"/"+app, "pod "+app+"-", "on Node "+bad))
	isHalted := func() {
		e.t.Helper()
		e.Eventually(e.machine(first)).Should(beHeld(interlockv1.RolloutHaltedReason, bad))
		e.Eventually(e.servingNodes(pool)).Should(ConsistOf(old))
		e.Eventually(e.Workload.Pods).WithArguments(e.ctx, client.InNamespace(e.Namespace), client.MatchingLabels{sandbox.AppLabel: app}).Should(bePutBack(first))
	}
	isHalted()
	e.Eventually(e.machine(bad)).Should(haveCondition(interlockv1.SchedulableCondition, metav1.ConditionFalse, interlockv1.ClosedReason))
	e.Expect(e.node(bad)()).To(beClosedByRollout())
	e.Eventually(latest(e, policy)).Should(And(beHalted(app), Not(haveCompleted()), haveHealth(degraded)))
	e.Expect(e.admin().interlock("status")).To(exitWith(0, "halted", "Canary step 1 of 1", "Check workloads: Failed", "Closed"))
	e.Expect(e.admin().interlock("plan", e.Name)).To(exitWith(1, "Blockers: 1", "waits now: check workloads has halted", "a soak of 5m"))
	e.Expect(e.admin().suggestion(first, "retry")).To(ContainSubstring("machinedeployment/workers"))

	e.Expect(e.admin().paste("kubectl get machinerollouts -n " + e.Namespace)).To(exitWith(0, "workers", "1/1", interlockv1.RolloutHaltedReason))

	t.Log("the halt outlasts its manager and a kubectl replace of the Cluster, though its evidence is gone")
	e.manager.Kill()
	cluster := e.Object()
	e.must(e.Management.Edit(e.ctx, cluster, func() { cluster.Annotations = nil }))
	e.eraseHeld(first)
	e.must(e.manager.Start(e.ctx))
	isHalted()
	e.Consistently(e.servingNodes(pool)).Should(ConsistOf(old))

	t.Log("a retry finds the same")
	e.Expect(e.admin().interlock("retry", "workers")).To(exitWith(0, "Retried MachineDeployment workers"))
	e.Eventually(e.machine(first)).Should(beHeld(interlockv1.SurgingReason))
	isHalted()
	e.Expect(e.Terminations()).To(BeEmpty())

	t.Log("a rollback waits for no step")
	e.must(pool.SetImage(e.ctx, sandbox.OldImage))
	e.Expect(e.admin().interlock("wait", e.Name, "--timeout", "4m")).To(exitWith(0))
	e.Expect(e.Terminations()).To(And(HaveEach(beDrained()), ConsistOf(HaveField("Name", first), HaveField("Name", bad))))
	e.Expect(e.servingNodes(pool)()).To(HaveLen(2))
	e.Expect(outages.Downtime()).To(BeEmpty())
	e.Eventually(latest(e, policy)).Should(haveCompleted())
}

// Without surge the pod is evicted, and only the record knows that it was Ready.
func TestAFixAfterAHaltWaitsForItsStepsButTheBadNodesDoNot(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	policy := e.newPolicy("workers", withCanary(soakAfter(1, 3600)))
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 2, Instance: bornTainted()})
	e.fragileOnEach(old...)

	e.must(pool.SetImage(e.ctx, sandbox.CrashingImage))
	e.Eventually(latest(e, policy)).Should(beHalted("was Ready before its Node was drained"))
	e.Eventually(e.nodesOf(sandbox.CrashingImage)).Should(ConsistOf(beClosedByRollout()))
	e.Eventually(e.servingNodes(pool)).Should(ConsistOf(old))
	e.Eventually(e.appPods).Should(beReadyOn(2, old...))
	e.Expect(e.Terminations()).To(BeEmpty())
	e.Eventually(func() outcome { return e.admin().interlock("why", "workers") }).Should(exitWith(0, "none of those that failed is left"))
	e.Expect(e.admin().paste(e.admin().suggestion(e.deletingMachine(), "get events"))).To(exitWith(0))

	t.Log("the halt comes back from its Machines if its MachineRollout is lost")
	e.Eventually(pool.Machines).WithArguments(e.ctx).Should(ContainElement(
		HaveField("Annotations", HaveKeyWithValue(interlockv1.StateAnnotation, ContainSubstring(`"halt":`)))))
	lost, err := e.rolloutOf(pool)()
	e.must(err)
	e.must(e.Management.Delete(e.ctx, lost))
	e.Eventually(e.rolloutOf(pool)).Should(And(HaveField("UID", Not(Equal(lost.UID))), HaveField("Halt", lost.Halt)))

	e.must(e.Management.Edit(e.ctx, policy, func() { policy.Spec.Replacement.Freezes = freezeUntil(farOff) }))
	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	e.Eventually(e.nodesOf(sandbox.CrashingImage), rolloutTimeout).Should(BeEmpty())
	e.Expect(e.machineThat(beHeld(interlockv1.WaitingForWindowReason))).To(BeElementOf(old))

	e.must(e.Management.Edit(e.ctx, policy, func() { policy.Spec.Replacement.Freezes = nil }))
	e.Eventually(latest(e, policy)).Should(And(haveRolloutWaiting(interlockv1.SoakingReason, "soaks until"), Not(haveCompleted())))
	// The moved pods have to stay Ready for 10 seconds first.
	e.Eventually(func() outcome { return e.admin().interlock("status") }).WithPolling(3 * time.Second).Should(exitWith(0, "soak ░", "of 60m", "Check workloads: Passed"))
	e.Expect(e.admin().interlock("retry", e.Name)).To(exitWith(2, "is halted"))
	e.Expect(e.operatorWith("viewer", "promoter").interlock("promote", e.Name)).To(exitWith(0, "Promoted MachineDeployment workers"))
	e.Eventually(latest(e, policy)).Should(haveCompleted())
	e.Expect(e.Terminations()).To(And(HaveLen(3), HaveEach(beDrained())))
}

func TestOverrulingAHaltTakesAnAnswer(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	policy := e.newPolicy("workers", withCanary(soakAfter(1, 3600), pauseAfter(2)))
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 2, Instance: bornTainted()})
	// Both Nodes have a pod of the one app, so that the second drain finds nothing new.
	app, err := e.NewApp(e.ctx, "web", 4, sandbox.Fragile)
	e.must(err)
	e.must(app.WaitReady(e.ctx))
	e.must(pool.SetImage(e.ctx, sandbox.CrashingImage))
	e.Eventually(latest(e, policy)).Should(beHalted("/web"))

	e.Expect(e.admin().interlock("promote", "workers")).To(exitWith(1, "check workloads: Failed", "/web", "--overrule skips the question"))
	e.Expect(e.admin().typing("n\n", "promote", e.Name)).To(exitWith(1, "Nothing was changed"))
	e.Consistently(e.rolloutOf(pool)).Should(HaveField("Halt", Not(BeNil())))

	e.Expect(e.admin().interlock("promote", "workers", "--overrule", "--reason", "web is retired")).To(exitWith(0, "Promoted MachineDeployment workers"))
	e.Eventually(e.eventNotes(e.Name)).Should(ContainElement(ContainSubstring("web is retired, by ")))
	e.Expect(e.machineThat(beStandingBy(interlockv1.WaitingForPromotionReason))).To(BeElementOf(old))
	e.Eventually(func() outcome { return e.admin().interlock("status") }).WithPolling(3 * time.Second).Should(
		exitWith(0, interlockv1.WaitingForPromotionReason, "Check workloads: Overruled", "/web"))

	t.Log("a pause overrules nothing, so it asks nothing")
	e.Expect(e.admin().interlock("promote", "workers")).To(exitWith(0))
	e.Eventually(latest(e, policy)).Should(haveCompleted())
}

func TestCanaryStepsRaiseNoFalseAlarm(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withOwnManager)
	// The soak is long enough for three readings and more.
	policy := e.newPolicy("workers", withCanary(soakAfter(1, 40), pauseAfter(2)))
	// With this maxUnavailable Cluster API deletes all old Machines at once. With less, how many it deletes depends on
	// how many new ones it happens to see become Available together.
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 3, MaxSurge: 3, MaxUnavailable: 3, Instance: bornTainted()})
	crashing := func(d *appsv1.Deployment) {
		metav1.SetMetaDataAnnotation(&d.Spec.Template.ObjectMeta, sandbox.ContainersAnnotation, string(sandbox.Crashing))
	}
	_, err := e.NewApp(e.ctx, "broken", 3, crashing)
	e.must(err)
	rolling, steady := e.runningApp("rolling", 3), e.runningApp("steady", 3)

	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	e.Eventually(latest(e, policy)).Should(haveRolloutWaiting(interlockv1.SoakingReason, "step 1 of 2 soaks until"))
	soak := asJSON[view.Status](e.admin(), "status").Clusters[0].Pools[0].Canary
	e.must(e.Workload.Edit(e.ctx, rolling.Deployment, func() { crashing(rolling.Deployment) }))
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: "job"}, Spec: batchv1.JobSpec{Template: e.PodTemplate("job")}}
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyOnFailure
	metav1.SetMetaDataAnnotation(&job.Spec.Template.ObjectMeta, sandbox.ContainersAnnotation, string(sandbox.Crashing))
	e.must(e.Workload.Create(e.ctx, job))
	var moved []corev1.Pod
	e.Eventually(e.podsOf(steady)).Should(ContainElement(And(HaveField("Spec.NodeName", Not(BeElementOf(old))), HaveField("Status.Phase", corev1.PodRunning)), &moved))
	e.must(e.Workload.EditStatus(e.ctx, &moved[0], func() {
		c := &moved[0].Status.ContainerStatuses[0]
		c.RestartCount, c.LastTerminationState.Terminated = 1, &corev1.ContainerStateTerminated{ExitCode: 1, FinishedAt: metav1.Now()}
	}))

	t.Log("a new manager keeps the soak's end")
	e.manager.Kill()
	e.must(e.manager.Start(e.ctx))
	e.Eventually(latest(e, policy)).Should(haveRolloutWaiting(interlockv1.WaitingForPromotionReason, "step 2 of 2"))
	e.Eventually(e.Terminations).Should(HaveExactElements(HaveField("Time", BeTemporally(">=", soak.SoakUntil.Time))))
	e.machineThat(beStandingBy(interlockv1.WaitingForPromotionReason))
	last := e.machineThat(And(beHeld(interlockv1.WaitingForPromotionReason), Not(beStandingBy(interlockv1.WaitingForPromotionReason))))
	e.Consistently(e.node(last)).Should(Satisfy(sandbox.Serving))

	e.Expect(e.operatorWith("editor").interlock("promote", "workers")).To(exitWith(2, "forbidden"))

	e.Expect(e.admin().paste(e.admin().suggestion(last, "promote"))).To(exitWith(0))
	e.Eventually(latest(e, policy)).Should(haveCompleted())
	e.Expect(e.eventNotes(e.Name)()).NotTo(ContainElement(HavePrefix(interlockv1.RolloutHaltedReason)))
}

func TestCanaryUnderAClusterClass(t *testing.T) {
	t.Parallel()
	e := newEnv(t, inSandbox(kubeadmSandbox), withOwnWorkload, withCluster(sandbox.TopologyCluster("v1.34.3", 1)))
	policy := e.newPolicy("workers", withCanary(soakAfter(1, 5)), withSurge)
	e.must(e.NewClass(e.ctx, bornTainted()))
	var workers []clusterv1.Machine
	e.Eventually(e.Machines, rolloutTimeout).WithArguments(e.ctx).Should(ContainElement(havePassed(), &workers))
	e.fragileOnEach(workers[0].Name)
	outages := e.watchOutages()

	instance := bornTainted()
	instance.Image = sandbox.CrashingImage
	e.must(e.SetClassImage(e.ctx, instance))
	e.Eventually(latest(e, policy), rolloutTimeout).Should(beHalted("is Ready on other Nodes"))
	e.Eventually(e.node(workers[0].Name)).Should(Satisfy(sandbox.Serving))

	instance.Image = sandbox.OldImage
	e.must(e.SetClassImage(e.ctx, instance))
	e.Eventually(latest(e, policy), rolloutTimeout).Should(haveCompleted())
	e.Expect(e.nodesOf(sandbox.CrashingImage)()).To(BeEmpty())
	e.Expect(e.Terminations()).To(And(HaveLen(2), HaveEach(beDrained())))
	e.Expect(outages.Downtime()).To(BeEmpty())
}

func TestCanaryOfAControlPlane(t *testing.T) {
	t.Parallel()
	e, members := newControlPlaneEnv(t, 2)
	e.must(e.Management.Edit(e.ctx, e.policy, func() { withCanary(soakAfter(1, 3600))(&e.policy.Spec) }))
	app, err := e.NewApp(e.ctx, "operator", 2, sandbox.Fragile, func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: "node-role.kubernetes.io/control-plane", Operator: corev1.TolerationOpExists}}
	})
	e.must(err)
	e.must(app.WaitReady(e.ctx))

	e.must(e.controlPlane.SetImage(e.ctx, sandbox.CrashingImage))
	e.Eventually(latest(e.env, e.policy), rolloutTimeout).Should(beHalted("KubeadmControlPlane", "/operator"))
	kept := members[1]
	e.Eventually(e.machine(kept)).Should(And(notBeDeleting(), beHeld(interlockv1.RolloutHaltedReason)))
	e.Expect(e.tryDelete(kept)).To(MatchError(ContainSubstring("has halted the rollout")))

	e.must(e.controlPlane.SetImage(e.ctx, sandbox.OldImage))
	e.Expect(e.settledMembers()).To(ContainElement(kept))
	e.must(app.WaitReady(e.ctx))
	e.Eventually(latest(e.env, e.policy)).Should(haveCompleted())
	e.Expect(e.Terminations()).To(HaveEach(beDrained()))
}
