package hook

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/record"
)

const (
	running  = interlockv1.HookRunningReason
	failed   = interlockv1.HookFailedReason
	notFound = interlockv1.HookNotFoundReason
)

var everyCause = append([]interlockv1.DeletionCause{interlockv1.CauseClusterDeletion}, defaultRunOn...)

func TestJobRunsOnceWhateverIsLost(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newRig(t, script(interlockv1.RunInWorkload))
		runs, finished := 0, false
		for i := 0; !finished; i++ {
			r.Expect(i).To(BeNumerically("<", 500), "seed %d never ends", seed)
			r.clock.Step(50 * time.Millisecond)
			switch random.IntN(4) {
			case 0:
				r.restart()
			case 1:
				r.try()
			case 2:
				finished = r.step().Done
			case 3:
				if jobs := r.jobs(); len(jobs) > 0 && len(jobs[0].Status.Conditions) == 0 {
					runs++
					r.exit(0, "")
				}
			}
		}
		r.Expect(runs).To(Equal(1), "seed %d", seed)
		r.Expect(r.jobs()).To(BeEmpty(), "seed %d", seed)
		r.workload.err = errors.New("gone")
		r.Expect(r.settle()).To(done(record.HookSucceeded))
	}
}

func TestAnnouncedAttemptIsTriedHoweverLate(t *testing.T) {
	r := newRig(t, script(interlockv1.RunInManagement))
	r.Hook.Spec.OnFailure = interlockv1.FailureContinue
	r.step()
	r.Expect(r.jobs()).To(BeEmpty())
	r.Expect(r.after(time.Hour)).To(held(running, "timeout at 2026-03-01T13:01:00Z"))
	r.Expect(r.jobs()).To(HaveLen(1))
}

func TestHeldFailureIsRetried(t *testing.T) {
	for name, retry := range map[string]func(*rig){
		"by annotation":        func(r *rig) { r.Machine.Annotations[interlockv1.RetryAnnotation] = "2" },
		"by a new script":      func(r *rig) { r.Hook.Spec.Script.Source = "fixed" },
		"by a changed timeout": func(r *rig) { r.Hook.Spec.TimeoutSeconds = 90 },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, script(interlockv1.RunInManagement))
			r.Machine.Annotations[interlockv1.RetryAnnotation] = "1"
			r.settle()
			first := r.job().Name
			r.exit(3, "pool\x1b[2J is\nbusy")
			r.Expect(r.settle()).To(held(failed, "exit code 3: pool [2J is busy"))
			r.Expect(r.after(time.Hour)).To(held(failed, "exit code 3"))
			r.Expect(r.job().Name).To(Equal(first), "the failed Job stays for its logs")

			retry(r)
			r.Expect(r.settle()).To(held(running, "the attempt before failed"))
			r.Expect(r.job().Name).NotTo(Equal(first))
			r.exit(0, "")
			r.Expect(r.settle()).To(done(record.HookSucceeded))
			r.Expect(r.jobs()).To(BeEmpty())
		})
	}
}

func TestOnlyANewActionReplacesARunningJob(t *testing.T) {
	r := newRig(t, script(interlockv1.RunInManagement))
	r.settle()
	first := r.job().Name
	r.Hook.Spec.TimeoutSeconds = 120
	r.Machine.Annotations[interlockv1.RetryAnnotation] = "now"
	r.Expect(r.after(90 * time.Second)).To(held(running, first))
	r.Hook.Spec.Script.Image = "alpine"
	r.settle()
	r.Expect(r.job().Name).NotTo(Equal(first))
}

func TestWhoHoldsPastTheTimeout(t *testing.T) {
	for name, tc := range map[string]struct {
		set   func(*rig)
		holds bool
	}{
		"Hold":             {func(*rig) {}, true},
		"Continue":         {func(r *rig) { r.Hook.Spec.OnFailure = interlockv1.FailureContinue }, false},
		"remediation":      {func(r *rig) { r.Cause = interlockv1.CauseRemediation }, false},
		"Cluster deletion": {func(r *rig) { r.Cause = interlockv1.CauseClusterDeletion }, false},
		"Cluster gone":     {func(r *rig) { r.Cluster = nil }, false},
		"post-terminate":   {func(r *rig) { r.Phase = interlockv1.PhasePostTerminate }, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, script(interlockv1.RunInManagement))
			r.Hook.Spec.RunOn = everyCause
			tc.set(r)
			r.settle()
			progress := r.after(59 * time.Second)
			r.Expect(progress).To(held(running, "timeout at 2026-03-01T12:01:00Z"))
			r.Expect(progress.RecheckAt).To(BeTemporally("==", r.clock.Now().Add(time.Second)))
			if progress = r.after(time.Second); tc.holds {
				r.Expect(progress).To(held(failed, "timed out after 60s"))
			} else {
				r.Expect(progress).To(done(record.HookFailed))
				r.Hook = nil
				r.Expect(r.settle()).To(done(record.HookFailed), "what was let go is not held again")
			}
			r.Expect(r.jobs()).To(BeEmpty(), "a Job that timed out is stopped")
		})
	}
}

func TestEarlyFailureOfARemediationHoldsUntilTheTimeout(t *testing.T) {
	r := newRig(t, script(interlockv1.RunInManagement))
	r.Cause = interlockv1.CauseRemediation
	r.settle()
	r.exit(1, "")
	progress := r.settle()
	r.Expect(progress).To(held(failed, "moves on regardless at 2026-03-01T12:01:00Z"))
	r.clock.SetTime(progress.RecheckAt)
	r.Expect(r.settle()).To(done(record.HookFailed))
}

func TestMissingHook(t *testing.T) {
	r := newRig(t, script(interlockv1.RunInManagement))
	hook := r.Hook
	r.Hook = nil
	r.settle()
	r.Expect(r.after(24 * time.Hour)).To(held(notFound, "MachineHook team/retire does not exist"))
	r.Hook = hook
	r.Expect(r.settle()).To(held(running, "timeout at 2026-03-02"))

	r = newRig(t, script(interlockv1.RunInManagement))
	r.Hook, r.Cause = nil, interlockv1.CauseRemediation
	r.Expect(r.settle().RecheckAt).To(BeTemporally("==", r.clock.Now().Add(defaultTimeout)))
	r.Expect(r.after(defaultTimeout)).To(done(record.HookSkipped))

	r = newRig(t, script(interlockv1.RunInManagement))
	r.Hook, r.Cause = nil, interlockv1.CauseClusterDeletion
	r.Expect(r.settle()).To(done(record.HookSkipped))
}

func TestRunOn(t *testing.T) {
	r := newRig(t, script(interlockv1.RunInManagement))
	r.Hook.Spec.RunOn = []interlockv1.DeletionCause{interlockv1.CauseRollout}
	r.Expect(r.step()).To(done(record.HookSkipped))
	r.Expect(r.jobs()).To(BeEmpty())

	r = newRig(t, script(interlockv1.RunInManagement))
	r.Hook.Spec.RunOn, r.Cause = []interlockv1.DeletionCause{interlockv1.CauseRollout}, interlockv1.CauseExpiry
	r.Expect(r.settle()).To(held(running, "Job team/retire-"), "what a rollout needs, an expiry needs too")

	r = newRig(t, script(interlockv1.RunInManagement))
	r.Hook.Spec.RunOn, r.Cause = []interlockv1.DeletionCause{interlockv1.CauseExpiry}, interlockv1.CauseRollout
	r.Expect(r.step()).To(done(record.HookSkipped))

	r = newRig(t, script(interlockv1.RunInManagement))
	r.Expect(r.settle()).To(held(running, "Job team/retire-"))
	r.Cluster.DeletionTimestamp = &metav1.Time{Time: r.clock.Now()}
	r.Expect(r.settle()).To(done(record.HookSkipped), "a teardown overtakes the deletion's first cause")
	r.Expect(r.jobs()).To(BeEmpty())
}

func TestUnreachableWorkloadCluster(t *testing.T) {
	r := newRig(t, script(interlockv1.RunInWorkload))
	r.settle()
	r.Expect(r.workload.watched).To(ContainElement("kube-system/jobs"))
	r.exit(0, "")
	r.workload.err = errors.New("unreachable")
	r.Expect(r.after(time.Hour)).To(held(running, "cannot be reached"))
	r.workload.err = nil
	r.Expect(r.settle()).To(done(record.HookSucceeded), "a success that was out of sight still counts")

	r = newRig(t, script(interlockv1.RunInWorkload))
	r.Hook.Spec.RunOn, r.Cause, r.workload.err = everyCause, interlockv1.CauseClusterDeletion, errors.New("unreachable")
	r.Expect(r.settle().Done).To(BeFalse())
	r.Expect(r.after(teardownGracePeriod)).To(done(record.HookSkipped))
}

func TestDeadNode(t *testing.T) {
	wait := func(expression string) interlockv1.MachineHookSpec {
		return interlockv1.MachineHookSpec{Wait: &interlockv1.WaitHook{Expression: expression}}
	}
	for name, tc := range map[string]struct {
		spec interlockv1.MachineHookSpec
		want record.HookResult
	}{
		"script on the Node":        {script(interlockv1.RunOnNode), record.HookSkipped},
		"script elsewhere":          {script(interlockv1.RunInWorkload), ""},
		"wait on the Node":          {wait(`node.metadata.name == "x"`), record.HookSkipped},
		"wait for the Node to go":   {wait(`node == null`), record.HookSucceeded},
		"wait that only says node":  {wait(`machine.metadata.name == "node"`), ""},
		"wait that does not parse ": {wait(`machine.(`), record.HookFailed},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, tc.spec)
			r.Node, r.NodeDead = nil, true
			r.Expect(r.settle().Run.Result).To(Equal(tc.want))
		})
	}

	r := newRig(t, wait(`node == null`))
	r.Node = nil
	r.Expect(r.settle()).To(held(running, "the Node cannot be read"))
}

func TestApproval(t *testing.T) {
	const key = interlockv1.ApproveAnnotationPrefix + "/retire"
	spec := interlockv1.MachineHookSpec{Approval: &interlockv1.ApprovalHook{Message: "check the rack"}}
	r := newRig(t, spec)
	r.Machine.Annotations[key] = "ops"
	r.Expect(r.step()).To(And(done(record.HookSucceeded), HaveField("Run.Message", "approved: ops")))

	r = newRig(t, spec)
	r.Machine.Annotations[key] = "False"
	r.Expect(r.settle()).To(held(interlockv1.WaitingForApprovalReason, "check the rack"))
	r.Expect(r.after(time.Hour)).To(held(interlockv1.WaitingForApprovalReason, key))
	r.Run.Result, r.Run.TimedOut = record.HookFailed, true
	r.Expect(r.settle()).To(held(interlockv1.WaitingForApprovalReason, key), "an earlier release has timed it out")
	r.Machine.Annotations[key] = "ops"
	r.Expect(r.settle()).To(done(record.HookSucceeded), "a late approval counts")

	for _, bound := range []func(*rig){
		func(r *rig) { r.Hook.Spec.OnFailure = interlockv1.FailureContinue },
		func(r *rig) { r.Cause = interlockv1.CauseRemediation },
	} {
		r = newRig(t, spec)
		bound(r)
		r.settle()
		r.Expect(r.after(time.Minute)).To(done(record.HookFailed))
	}
}

func TestReadinessIsTriedUntilItPasses(t *testing.T) {
	r := newRig(t, script(interlockv1.RunOnNode))
	r.Phase, r.Cause, r.Scope, r.Hook.Spec.OnFailure = interlockv1.PhaseReadiness, "", "a", interlockv1.FailureContinue
	r.settle()
	r.exit(1, "no GPU")
	r.Expect(r.settle()).To(held(failed, "no GPU. It runs again at 2026-03-01T12:00:02Z"))
	r.Expect(r.after(2 * time.Second)).To(held(running, "no GPU"))
	r.NodeDead = true
	r.Expect(r.after(time.Minute)).To(held(failed, "timed out"))
	r.Expect(r.after(3 * time.Second).Reason).To(Equal(failed))
	r.Expect(r.after(time.Second).Reason).To(Equal(running))
	r.exit(0, "")
	r.Expect(r.settle()).To(done(record.HookSucceeded))

	r.Scope = "b"
	r.Expect(r.settle().Done).To(BeFalse())
	r.Expect(r.runner.Abandon(t.Context(), r.Request)).To(Succeed())
	r.Expect(r.jobs()).To(BeEmpty())
}
