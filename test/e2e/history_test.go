package e2e

import (
	"net/http"
	"net/http/httptest"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/plugin/view"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func (e *env) history() []view.Past {
	return asJSON[view.History](e.admin(), "history", e.Name).Entries
}

func (e *env) historyEvents() []view.PastEvent {
	return asJSON[view.History](e.admin(), "history", e.Name).Events
}

func happened(what string, more ...types.GomegaMatcher) types.GomegaMatcher {
	return And(append(more, HaveField("What", what))...)
}

func fromTo(from, to string) types.GomegaMatcher {
	return And(HaveField("From.Infrastructure", HaveSuffix(from)), HaveField("To.Infrastructure", HaveSuffix(to)), HaveField("To.Version", Not(BeEmpty())))
}

func TestTheHistoryAnswersAnAuditAndStatusTellsTheEnd(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withOwnManager)
	policy := e.newPolicy("workers", withCanary(soakAfter(1, 3600)))
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 2, Instance: bornTainted()})
	onCall := e.operatorWith("viewer", "promoter")
	status := func() outcome { return onCall.interlock("status") }

	e.Expect(onCall.interlock("pause", e.Name, "--reason", "INC-7")).To(exitWith(0))
	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	e.machineThat(beHeld(interlockv1.PausedReason))
	e.Expect(status().Stdout).NotTo(ContainSubstring(" left, "), "nobody knows when a pause ends")

	t.Log("a new manager repeats nothing, and catches up with what it has missed")
	e.Eventually(e.historyEvents).Should(HaveLen(2))
	e.manager.Kill()
	e.Expect(onCall.interlock("unpause", e.Name)).To(exitWith(0))
	e.must(e.manager.Start(e.ctx))
	e.Eventually(latest(e, policy)).Should(haveRolloutWaiting(interlockv1.SoakingReason, "soaks until"))
	e.Eventually(status).Should(exitWith(0, "2 left, not before "), "only the soak is known")

	t.Log("once a Machine has gone, its times are known")
	e.Expect(onCall.interlock("pause", e.Name)).To(exitWith(0))
	e.must(e.Management.Edit(e.ctx, policy, func() {
		policy.Spec.Replacement.Canary.Steps = append(policy.Spec.Replacement.Canary.Steps, soakAfter(2, 1800))
	}))
	e.Expect(onCall.interlock("unpause", e.Name)).To(exitWith(0))
	e.Eventually(latest(e, policy)).Should(haveRolloutWaiting(interlockv1.SoakingReason, "step 1 of 2"))
	e.Expect(onCall.interlock("promote", "workers", "--reason", "looks fine")).To(exitWith(0))
	e.Eventually(status).Should(exitWith(0, "1 left, about 30 min"))

	e.Expect(onCall.interlock("expedite", e.Name, "--for", "1h", "--reason", "CVE-1")).To(exitWith(0))
	e.settled(pool)
	byOnCall := func(reason string) types.GomegaMatcher { return HaveField("Reason", HavePrefix(reason+", by viewer")) }
	e.Eventually(e.historyEvents).Should(HaveExactElements(
		happened("Paused", byOnCall("INC-7")), happened("RolloutStarted", fromTo(sandbox.OldImage, sandbox.GoodImage)), happened("Unpaused"),
		happened("Paused"), happened("Unpaused"), happened("RolloutPromoted", byOnCall("looks fine")), happened("Expedited", byOnCall("CVE-1")),
		happened("RolloutFinished", fromTo(sandbox.OldImage, sandbox.GoodImage))))
	e.Eventually(e.history).Should(And(HaveLen(2), HaveEach(And(
		HaveField("Machine", BeElementOf(old)), HaveField("Pool.Name", "workers"), fromTo(sandbox.OldImage, sandbox.GoodImage)))))
	e.Expect(onCall.interlock("history", "--since", "1d")).To(exitWith(0, "TIME (UTC)", "Removed: Rollout", "RolloutFinished", "CVE-1, by viewer"))
	e.Expect(onCall.interlock("history", "--since", "2999-01-01")).To(exitWith(0, "No history"))
	e.Expect(latest(e, e.Object())()).To(HaveField("Annotations", Not(HaveKey(interlockv1.RequestReasonAnnotation))))
	e.Expect(e.eventNotes(e.Name)()).NotTo(ContainElement(HavePrefix("ChangeProven")), "no wave is set")
}

func TestWhyOffersTheLogOfAPodThatHaltedARollout(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	policy := e.newPolicy("workers", withCanary(soakAfter(1, 3600)))
	pool, _ := e.runningPool(sandbox.PoolOptions{Replicas: 1, Instance: bornTainted()})
	// A halt leaves a pod that tolerates its taint where it is.
	app, err := e.NewApp(e.ctx, "tolerant", 1, sandbox.Fragile, func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: interlockv1.RolloutTaint, Operator: corev1.TolerationOpExists}}
	})
	e.must(err)
	e.must(app.WaitReady(e.ctx))

	e.must(pool.SetImage(e.ctx, sandbox.CrashingImage))
	e.Eventually(latest(e, policy)).Should(beHalted("/tolerant"))
	e.Eventually(func() outcome { return e.admin().interlock("why", "workers") }).Should(exitWith(0, "has halted the rollout", "Pod "+e.Namespace+"/tolerant-", "-- logs tolerant-"))
	e.Eventually(e.historyEvents).Should(ContainElement(happened("RolloutHalted", HaveField("Message", And(ContainSubstring("/tolerant"), Not(ContainSubstring("To go on")))))))
}

func TestWhatBecameOfAMachine(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withNoManager)
	manager := e.startManager(sandbox.InterlockOptions{LeaderElect: true})
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}}
	e.must(e.Management.Edit(e.ctx, namespace, func() { namespace.Labels["pod-security.kubernetes.io/enforce"] = "restricted" }))
	audit := e.newHookEndpoint(httptest.NewServer, http.StatusAccepted)
	e.newMachineHook("audit", audit.spec(), func(spec *interlockv1.MachineHookSpec) { spec.HTTP.SuccessCodes = []int32{http.StatusAccepted} })
	e.newMachineHook("backup", e.scriptSpec(interlockv1.RunInManagement), func(spec *interlockv1.MachineHookSpec) { spec.OnFailure = interlockv1.FailureContinue })
	e.newMachineHook("sign-off", approvalSpec())
	e.newPolicy("workers", func(spec *interlockv1.LifecyclePolicySpec) {
		spec.Hooks = interlockv1.Hooks{PreDrain: []interlockv1.HookName{"backup", "sign-off"}, PostTerminate: []interlockv1.HookName{"audit"}}
	})
	name, viewer := e.servingMachine("a"), e.operatorWith("viewer")
	e.must(e.DeleteMachine(e.ctx, name))

	t.Log("the script's pod is admitted under the restricted level")
	e.must(e.Management.EndPod(e.ctx, e.hookPod(e.Management, "backup"), 3, "disk full"))
	e.Eventually(e.machine(name)).Should(beHeld(interlockv1.WaitingForApprovalReason))
	e.Expect(e.admin().interlock("release", name, "--hook", "sign-off", "--reason", "INC-7", "-y")).To(exitWith(0))
	e.terminated(name)
	e.Expect(audit.calls()).To(ConsistOf(HaveField("Body", HaveKeyWithValue("timeline", ContainElement(
		And(HaveKeyWithValue("step", interlockv1.WaitingForApprovalReason), HaveKey("seconds")))))))

	e.Eventually(e.history).Should(ConsistOf(And(HaveField("Machine", name), HaveField("Cause", "Manual"), HaveField("Drain.Outcome", "Drained"),
		HaveField("Hooks", HaveExactElements(HaveField("Result", "Failed"), HaveField("Result", "Skipped"), HaveField("Result", "Succeeded"))))))
	e.Expect(viewer.interlock("history")).To(exitWith(0, name, "hook backup failed; Removed PreDrain/sign-off: INC-7, by "))
	e.Expect(viewer.interlock("why", "node/"+name)).To(exitWith(0, "Gone for", "WaitingForApproval: sign-off", "exit code 3: disk full", "INC-7"))
	e.Expect(viewer.interlock("why", "absent")).To(exitWith(2, "no history has it"))
	jobs, err := e.hookJobs(e.Management)()
	e.Expect(jobs, err).To(HaveLen(1))
	e.Expect(viewer.suggestion(name, "logs")).To(ContainSubstring(jobs[0]))

	e.Expect(e.admin().interlock("status").Stdout).NotTo(ContainSubstring("MANAGER DOWN"))
	manager.Terminate()
	e.Eventually(func() outcome { return e.admin().interlock("status") }).Should(exitWith(0, "MANAGER DOWN"))

	t.Log("the history goes with its Cluster")
	e.must(e.Management.Delete(e.ctx, e.Object()))
	e.gone(&interlockv1.MachineHistory{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: e.Name}})
}
