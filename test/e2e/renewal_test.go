package e2e

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
	simv1 "github.com/capi-interlock/interlock/test/sandbox/sim/v1alpha1"
)

// expiresAfterAMinute is the least maximum age.
func expiresAfterAMinute(spec *interlockv1.LifecyclePolicySpec) {
	spec.Replacement.MaxAgeSeconds = new(int32(60))
}

func (e *env) editPolicy(policy *interlockv1.LifecyclePolicy, change policyChange) {
	e.t.Helper()
	e.must(e.Management.Edit(e.ctx, policy, func() { change(&policy.Spec) }))
}

// replacedFirst waits until the Machine's instance has ended, and checks meanwhile that so many of the pool's Nodes serve.
func (e *env) replacedFirst(pool *sandbox.Pool, name string, serving int) {
	e.t.Helper()
	e.Eventually(func() bool {
		e.Expect(e.servingNodes(pool)()).To(WithTransform(func(nodes []string) int { return len(nodes) }, BeNumerically(">=", serving)))
		return e.InstanceRunning(name)
	}).WithTimeout(rolloutTimeout).Should(BeFalse())
	e.Expect(e.terminated(name)).To(beDrained())
}

func TestReplaceNeedsNoPolicy(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 1})
	app := e.runningApp("web", 1)
	_, exited := e.admin().background("replace", old[0], "--reason", "bad disk", "--wait", "--timeout", "2m")
	e.replacedFirst(pool, old[0], 1)
	e.Expect(exited()).To(BeZero())
	e.must(app.WaitReady(e.ctx))
	e.Eventually(e.history).Should(ConsistOf(And(HaveField("Cause", "Manual"), HaveField("Reason", HavePrefix("bad disk, by ")))))
	e.Expect(e.machine(e.settled(pool)[0])()).To(HaveField("Annotations", Not(HaveKey(interlockv1.DrainAnnotation))))
}

func TestReplaceWaitsForAPauseAndForPodsButForNoFreeze(t *testing.T) {
	t.Parallel()
	e, pool, name := poolOfOne(t, sandbox.Instance{}, withReplacement(interlockv1.Replacement{Freezes: freezeUntil(farOff)}))
	e.must(e.EditNode(e.ctx, name, func(node *corev1.Node) { node.Labels[interlockv1.ExcludeUpgradesLabel] = "true" }))
	pod := e.askingPodOn(name, "db", drainWindow, tonight())
	e.Expect(e.admin().interlock("pause", e.Name)).To(exitWith(0))
	e.Expect(e.admin().interlock("replace", name)).To(exitWith(0))
	e.Eventually(e.machine(name)).Should(And(beHeld(interlockv1.PausedReason), notBeDeleting()))

	e.Expect(e.admin().interlock("unpause", e.Name)).To(exitWith(0))
	e.Eventually(e.machine(name)).Should(waitForPods("/db"))
	e.annotateInWorkload(pod, drainWindow, anyTime)
	e.replacedFirst(pool, name, 1)
}

func TestAKeptNodeIsReplacedAndLeftAsItIs(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	pool, old, _ := e.adoptedPool(sandbox.PoolOptions{Replicas: 2}, withReplacement(interlockv1.Replacement{MaxConcurrentDrains: oneDrain}))
	kept := old[0]
	evidence := e.askingPodOn(kept, "evidence", doNotDisrupt, "false")
	e.Expect(e.admin().interlock("replace", kept, "--keep", "--reason", "INC-7", "--wait", "--timeout", "2m")).To(exitWith(0))
	e.Expect(e.node(kept)()).To(HaveField("Spec.Unschedulable", true))

	t.Log("it holds no slot, and no rollout")
	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	e.terminated(old[1])
	e.Expect(e.admin().interlock("wait", e.Name, "--timeout", "2m")).To(exitWith(0))
	e.Expect(e.pod(evidence)()).To(Satisfy(sandbox.PodReady))
	e.Expect(e.toldTo(evidence.Name)()).To(BeEmpty())

	e.Expect(e.fixes(kept)[0]).To(ContainSubstring("interlock release " + kept))
	e.Expect(e.admin().interlock("release", kept, "--yes")).To(exitWith(0))
	e.Expect(e.terminated(kept)).To(beDrained())
}

func TestNodesAreRenewedByAge(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 3})
	excluded, tenant, plain := old[0], old[1], old[2]
	e.must(e.EditNode(e.ctx, excluded, func(node *corev1.Node) { node.Labels[interlockv1.ExcludeUpgradesLabel] = "true" }))
	pod := e.askingPodOn(tenant, "db", drainWindow, tonight())
	// Its runOn is the default, which does not name Expiry.
	endpoint := e.newHookEndpoint(httptest.NewServer, http.StatusOK)
	e.newMachineHook("evacuate", endpoint.spec())
	policy := e.newPolicy("workers", withReplacement(interlockv1.Replacement{Freezes: freezeUntil(farOff)}), withCanary(pauseAfter(1)), expiresAfterAMinute,
		func(spec *interlockv1.LifecyclePolicySpec) {
			spec.Mode, spec.Hooks.PreDrain = interlockv1.ModeDryRun, []interlockv1.HookName{"evacuate"}
		})
	e.Eventually(latest(e, policy)).Should(HaveField("Status.Waiting", And(HaveLen(3), HaveEach(HaveField("Message", MatchRegexp("would (have )?expired? at 2"))))))
	e.Expect(e.admin().interlock("plan").Stdout).To(Or(ContainSubstring("expires in the hour from"), ContainSubstring("past maxAgeSeconds")))

	t.Log("a freeze deletes nothing")
	e.editPolicy(policy, func(spec *interlockv1.LifecyclePolicySpec) { spec.Mode = interlockv1.ModeEnforce })
	e.Eventually(pool.Machines).WithArguments(e.ctx).Should(And(HaveEach(And(notBeDeleting(), beHeld(""))), ContainElement(beHeld(interlockv1.WaitingForWindowReason))))
	e.Expect(e.admin().interlock("status").Stdout).To(MatchRegexp(`oldest Node \w+ \(limit 60s\)`))

	t.Log("then they go one at a time, with no canary, and a pod's window holds up no other")
	e.editPolicy(policy, func(spec *interlockv1.LifecyclePolicySpec) { spec.Replacement.Freezes = nil })
	e.replacedFirst(pool, plain, 3)
	e.Eventually(e.machine(tenant)).Should(waitForPods("/db"))
	e.Expect(e.machine(excluded)()).To(And(notBeDeleting(), beHeld(interlockv1.RenewalPendingReason, interlockv1.ExcludeUpgradesLabel)))
	e.annotateInWorkload(pod, drainWindow, anyTime)
	e.replacedFirst(pool, tenant, 3)
	e.Expect(endpoint.calls()).NotTo(BeEmpty())
	e.Eventually(e.history).Should(ContainElement(And(HaveField("Machine", plain), HaveField("Cause", "Expiry"), HaveField("Reason", HavePrefix("it had run since")))))
}

func TestARenewalThatGetsNoReplacementStallsItsPolicy(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	pool, old, policy := e.adoptedPool(sandbox.PoolOptions{Replicas: 2})
	t.Log("without its template, the pool can make no Machine")
	e.must(e.Management.DeleteAllOf(e.ctx, &simv1.SimMachineTemplate{}, client.InNamespace(e.Namespace)))
	e.editPolicy(policy, func(spec *interlockv1.LifecyclePolicySpec) {
		expiresAfterAMinute(spec)
		spec.Readiness.TimeoutSeconds = new(int32(5))
	})
	first := e.deletingMachine()
	e.Eventually(latest(e, policy)).Should(haveCondition(interlockv1.StalledCondition, metav1.ConditionTrue, interlockv1.WaitingForReplacementReason, first))
	e.Expect(e.servingNodes(pool)()).To(ConsistOf(old))
	second := strings.Replace(old[0]+old[1], first, "", 1)
	e.Eventually(e.machine(second)).Should(And(notBeDeleting(), beHeld(interlockv1.RenewalPendingReason, "is stable")))

	t.Log("one command ends the wait, and the pool that is short renews no more")
	e.Expect(e.admin().paste(e.admin().suggestion(first, "interlock release") + " --yes")).To(exitWith(0))
	e.Expect(e.terminated(first)).To(beDrained())
	e.Consistently(e.machine(second), 3*time.Second).Should(notBeDeleting())
}

func TestWhoMayAskForAReplacement(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withOwnManager)
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 1})
	standalone := e.servingMachine("standalone")
	e.manager.Kill()
	const needsDelete, notInTemplates = "takes the right to delete", "must not be in a Machine template"
	editor := e.operatorWith("editor")
	e.Expect(editor.interlock("replace", old[0])).To(exitWith(2, needsDelete))
	e.Expect(e.admin().interlock("replace", standalone)).To(exitWith(1, "no owner"))

	e.Expect(pool.Edit(e.ctx, func(d *clusterv1.MachineDeployment) {
		d.Spec.Template.Annotations = map[string]string{interlockv1.ReplaceAnnotation: "always"}
	})).To(MatchError(ContainSubstring(notInTemplates)))
	cluster := e.Object()
	e.must(e.Management.Get(e.ctx, e.Key(), cluster))
	cluster.Spec.Topology = clusterv1.Topology{ClassRef: clusterv1.ClusterClassRef{Name: "class"}, Version: "v1.34.0"}
	cluster.Spec.Topology.Workers.MachineDeployments = []clusterv1.MachineDeploymentTopology{{
		Class: "workers", Name: "workers", Metadata: clusterv1.ObjectMeta{Annotations: map[string]string{interlockv1.ReplaceAnnotation: ""}},
	}}
	e.Expect(e.Management.Update(e.ctx, cluster, client.DryRunAll)).To(MatchError(ContainSubstring(notInTemplates)))

	t.Log("once it is there, the editor can change the Machine in other ways, and take it back")
	e.Expect(e.admin().interlock("replace", old[0])).To(exitWith(0))
	annotate := "kubectl annotate machine " + old[0] + " -n " + e.Namespace + " --overwrite "
	e.Expect(editor.paste(annotate + "example.com/note=x")).To(exitWith(0))
	e.Expect(editor.paste(annotate + interlockv1.ReplaceAnnotation + "=someone-else")).To(exitWith(1, needsDelete))
	e.Expect(editor.paste(annotate + interlockv1.ReplaceAnnotation + "-")).To(exitWith(0))
	e.must(e.manager.Start(e.ctx))
}

func TestALoneControlPlaneMemberIsNotReplaced(t *testing.T) {
	t.Parallel()
	e, members := newControlPlaneEnv(t, 1)
	e.Expect(e.admin().interlock("replace", members[0])).To(exitWith(1, "spec.rollout.after"))
	e.setMachineAnnotation(members[0], interlockv1.ReplaceAnnotation, "by hand")
	e.Eventually(e.machine(members[0])).Should(And(notBeDeleting(), beHeld(interlockv1.RenewalRefusedReason, "spec.rollout.after")))
	e.Expect(e.controlPlane.Edit(e.ctx, func(kcp *controlplanev1.KubeadmControlPlane) {
		kcp.Spec.MachineTemplate.ObjectMeta.Annotations = map[string]string{interlockv1.ReplaceAnnotation: "always"}
	})).To(MatchError(ContainSubstring("must not be in a Machine template")))
}
