package lifecycle

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/fleet/fleettest"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/planner/board"
	"github.com/capi-interlock/interlock/internal/record"
)

const (
	turnHook     = interlockv1.WaitForReplacementAnnotation
	drainHook    = interlockv1.DrainAnnotation
	instanceHook = interlockv1.WaitForDrainAnnotation
)

func deleted(s *scene) { s.Machine.DeletionTimestamp = new(metav1.NewTime(s.Now)) }

func boardSays(decision planner.Decision) act {
	return func(s *scene) {
		decision.Question = max(decision.Question, planner.AsksForTurn)
		s.Board = board.Answer{Cause: interlockv1.CauseRollout, Outdated: true, Owner: fleettest.Workers, Decision: decision}
	}
}

func remediated(s *scene)     { s.Board.Cause = interlockv1.CauseRemediation }
func tornDown(s *scene)       { s.Teardown = true }
func clusterAPIDone(s *scene) { atPreTerminate(s.Machine, s.Now) }
func instanceEnded(s *scene)  { controllerutil.RemoveFinalizer(s.Machine, clusterv1.MachineFinalizer) }
func controlPlane(s *scene)   { s.Machine.Labels[clusterv1.MachineControlPlaneLabel] = "" }

func moved(s *scene) {
	s.Machine.DeletionTimestamp, s.Machine.Status.Conditions, s.Board = nil, nil, board.Answer{}
}

func limitedTo(seconds int32, onTimeout interlockv1.DrainTimeoutAction) act {
	return func(s *scene) {
		s.Machine.Spec.Deletion.NodeDrainTimeoutSeconds, s.spec.Drain.OnTimeout = &seconds, onTimeout
	}
}

func drainedBy(drainer interlockv1.Drainer) act { return func(s *scene) { s.spec.Drain.By = drainer } }

func frozenFor(d time.Duration) act {
	return func(s *scene) {
		s.spec.Replacement.Freezes = []interlockv1.Freeze{{From: metav1.NewTime(s.Now), Until: metav1.NewTime(s.Now.Add(d))}}
	}
}

func withHooks(hooks interlockv1.Hooks) act { return func(s *scene) { s.spec.Hooks = hooks } }

var (
	awaitsReplacement = boardSays(planner.Decision{Reason: interlockv1.WaitingForReplacementReason, Message: "new has not passed", WaitsFor: "new"})
	excluded          = boardSays(planner.Decision{Reason: interlockv1.ExcludedReason, SetAside: stage.ForExclusion})
	letGo             = boardSays(planner.Decision{Go: true})
	mayCordon         = boardSays(planner.Decision{Question: planner.AsksToCordon, Go: true})

	podsLeft    = withPods(drain.Report{Message: "2 pods are left", Workloads: []record.WorkloadRef{{Name: "web"}}})
	podsBlocked = withPods(drain.Report{Blocked: true, Message: "budget web"})
	podsGone    = withPods(drain.Report{Empty: true})

	// Each of these ends just before a reconcile.
	waiting  = all(serving, deleted, awaitsReplacement)
	hasTurn  = all(serving, deleted, letGo)
	draining = all(hasTurn, podsLeft, reconciled)
	emptied  = all(hasTurn, reconciled, clusterAPIDone)

	released = And(notHeld(interlockv1.ReleasedReason), lacks(instanceHook))
)

func drainIs(want string, messageParts ...string) types.GomegaMatcher {
	return reports(interlockv1.DrainingSucceededCondition, want, messageParts...)
}

func TestTurn(t *testing.T) {
	harmful := func(s *scene) { s.Board.Decision.Warning = "sick is not replaced" }
	othersHook := annotated(interlockv1.PhasePreDrain.Annotation("backup"), someoneElse)
	untilEmpty := withPolicy(func(spec *interlockv1.LifecyclePolicySpec) { spec.Replacement.Exclude.UntilEmpty = new(true) })
	runStories(t, map[string]story{
		"the board is asked, and Held does not flap meanwhile": when(serving, deleted).
			expect(asksBoard, notHeld(interlockv1.NotHeldReason), recordField("Deletion", BeNil())),
		"the board's error is reported": when(serving, deleted, func(s *scene) { s.BoardErr = &EffectError{Message: "no answer"} }).
			expect(heldFor(interlockv1.RetryingReason, "no answer")),
		"a held Node is guarded from the autoscaler": when(waiting).
			expect(nodeField("Annotations", HaveKeyWithValue(interlockv1.AutoscalerScaleDownDisabledAnnotation, "true"))),
		"a hold says since when and for what, and costs no call": when(waiting, podsAllow, reconciled, after(time.Hour)).expect(
			heldFor(interlockv1.WaitingForReplacementReason, "since 2026-03-06T12:00:00Z", "new has not passed"), recordField("WaitsFor", "new"),
			makes(), HaveField("Looks", BeEmpty()), HaveField("Events", BeEmpty()), drainIs("False DrainNotStarted")),
		"a hold that harms others warns": when(waiting, reconciled, harmful).
			expect(tells("HoldBlocksRemediation"), heldFor(interlockv1.WaitingForReplacementReason, "new has not passed. sick is not replaced")),
		"but not at each reconcile":             when(waiting, harmful, reconciled, after(time.Hour)).expect(HaveField("Events", BeEmpty())),
		"a grant is claimed on a live read":     when(hasTurn, podsLeft).expect(HaveField("Looks", Equal([]string{"ReadNode", "ClaimGrant", "ReadPeers", "CheckFit"})), lacks(turnHook)),
		"a grant that is withdrawn is not used": when(hasTurn, answering(ClaimGrant{}, false)).expect(has(turnHook), asksBoard, makes()),
		"a slot for maintenance is no turn": when(serving, deleted, boardSays(planner.Decision{Question: planner.AsksForSlot, Go: true})).
			expect(has(turnHook), asksBoard),
		"going before the replacement is told": when(serving, deleted, boardSays(planner.Decision{Go: true, Unreplaced: true})).
			expect(tells("GoingBeforeReplacement")),
		"another owner's pre-drain hook comes first": when(hasTurn, othersHook).
			expect(heldFor(interlockv1.WaitingForOtherHooksReason, "backup"), has(turnHook), makes("WriteNode")),
		"unless Cluster API has passed it by": when(hasTurn, othersHook, clusterAPIDone).expect(released),
		"an outage holds":                     when(hasTurn, cutOff).expect(heldFor(interlockv1.WorkloadUnreachableReason), has(turnHook)),
		"also an unhealthy Machine": when(waiting, cutOff, withCondition(clusterv1.MachineHealthCheckSucceededCondition, metav1.ConditionFalse, "Unhealthy")).
			expect(has(turnHook)),
		"but not one that is being remediated": when(waiting, remediated, cutOff, withCondition(clusterv1.MachineHealthCheckSucceededCondition, metav1.ConditionFalse, "Unhealthy")).
			expect(lacks(turnHook), has(instanceHook)),
		"a teardown waits for nothing": when(serving, deleted, tornDown, othersHook).
			expect(released, lacks(turnHook), lacks(drainHook), drainIs("False ClusterDeleting"), makes()),
		"a damaged record holds, and is left as it is": when(hasTurn, annotated(interlockv1.StateAnnotation, "{")).
			expect(heldFor(interlockv1.StateDamagedReason), machineField("Annotations", HaveKeyWithValue(interlockv1.StateAnnotation, "{")), makes()),

		"an excluded Machine is set aside": when(serving, deleted, excluded).expect(
			heldFor(interlockv1.ExcludedReason), tells("SetAside"), makes("WriteNode"),
			machineField("Labels", Equal(map[string]string{"pool": "workers"})), machineField("OwnerReferences", ConsistOf(HaveField("Kind", "Cluster")))),
		"the user's labels come back with its turn": when(serving, deleted, excluded, func(s *scene) { s.Board.SelectorKeys = []string{"pool"} }, reconciled, letGo).
			expect(machineField("Labels", Equal(map[string]string{"pool": "workers"}))),
		"untilEmpty cordons and evicts nothing": when(untilEmpty, serving, deleted, excluded, podsLeft).
			expect(makes("Cordon", "WriteNode"), heldFor(interlockv1.ExcludedReason, "2 pods are left")),
		"untilEmpty ends with the last pod":  when(untilEmpty, serving, deleted, excluded).expect(recordField("Deletion.Emptied", true)),
		"its cordon goes with the exclusion": when(untilEmpty, serving, deleted, excluded, podsLeft, reconciled, awaitsReplacement).expect(makes("Uncordon")),

		"a move undoes a deletion": when(draining, moved).
			expect(tells("DeletionUndone"), has(turnHook), makes("Uncordon"), recordField("Deletion", BeNil())),
		"one that was set aside is deleted again": when(serving, deleted, excluded, reconciled, moved).expect(makes("WriteNode", "Delete")),
	})
}

func TestHooksOfADeletion(t *testing.T) {
	hooks := withHooks(interlockv1.Hooks{
		PreDrain: []interlockv1.HookName{"zeta", "alpha"}, PreTerminate: []interlockv1.HookName{"wipe"}, PostTerminate: []interlockv1.HookName{"announce"},
	})
	alphaRuns := hookHolds("alpha", interlockv1.HookRunningReason)
	drained := all(hooks, hasTurn, reconciled, mayCordon, reconciled)
	afterHooks := all(hooks, hasTurn, alphaRuns, reconciled, hookHolds("alpha", ""))
	othersHook := annotated(interlockv1.PhasePreTerminate.Annotation("backup"), someoneElse)
	finalized := machineField("Finalizers", Not(ContainElement(interlockv1.PostTerminateFinalizer)))
	runStories(t, map[string]story{
		"none runs before the turn":      when(hooks, waiting, reconciled).expect(makes()),
		"they run in the policy's order": when(hooks, hasTurn).expect(makes("hook zeta", "hook alpha")),
		"one that is not over holds": when(hooks, hasTurn, hookHolds("zeta", interlockv1.WaitingForApprovalReason)).
			expect(makes("hook zeta"), heldFor(interlockv1.WaitingForApprovalReason), recordField("WaitsFor", "zeta")),
		"one that is over is not run again": when(hooks, hasTurn, alphaRuns, reconciled).expect(makes("hook alpha")),
		"one that a person removes is stopped": when(hooks, hasTurn, alphaRuns, reconciled, mayCordon, podsLeft, without(interlockv1.PhasePreDrain.Annotation("alpha"))).
			expect(makes("AbandonHook", "Cordon", "Evict"), tells("HookSkipped")),
		"after them the board is asked again": when(afterHooks).expect(asksBoard, makes("hook alpha")),
		"and may hold the drain": when(afterHooks, boardSays(planner.Decision{Question: planner.AsksToCordon, Reason: interlockv1.WaitingForWindowReason})).
			expect(heldFor(interlockv1.WaitingForWindowReason), makes("hook alpha")),
		"or let it start":                         when(afterHooks, mayCordon, podsLeft).expect(makes("hook alpha", "Cordon", "Evict")),
		"but not after a turn that a person gave": when(waiting, reconciled, frozenFor(time.Hour), without(turnHook)).expect(makes("Cordon", "Evict")),
		"nor a drain that has begun":              when(draining, frozenFor(time.Hour)).expect(makes("Evict")),

		"pre-terminate hooks wait for Cluster API": when(drained).expect(notHeld(interlockv1.WaitingForClusterAPIReason), makes()),
		"the Node is looked at after them":         when(drained, clusterAPIDone).expect(makes("hook wipe"), HaveField("Looks", ContainElement("ObservePods")), released),
		"and after another owner's":                when(emptied, othersHook).expect(heldFor(interlockv1.WaitingForOtherHooksReason, "backup")),
		"but for a control plane's":                when(controlPlane, emptied, othersHook).expect(released),
		"post-terminate hooks wait for the end":    when(drained, clusterAPIDone, reconciled).expect(makes(), Not(finalized)),
		"their results are stored":                 when(drained, clusterAPIDone, reconciled, instanceEnded).expect(makes("hook announce"), Not(finalized)),
		"before the Machine goes":                  when(drained, clusterAPIDone, reconciled, instanceEnded, reconciled).expect(makes(), finalized),
		"hooks that Cluster API passed by are skipped": when(hooks, neverHadNode, reconciled, deleted, awaitsReplacement, instanceEnded).
			expect(makes("hook announce"), released),
	})
}

func TestOutcomeOfADrain(t *testing.T) {
	timedOut := func(onTimeout interlockv1.DrainTimeoutAction) act {
		return all(limitedTo(60, onTimeout), draining, after(61*time.Second))
	}
	external := all(drainedBy(interlockv1.DrainByExternal), hasTurn, podsLeft)
	awaitingWorkloads := all(withPolicy(func(spec *interlockv1.LifecyclePolicySpec) { spec.Drain.WaitForWorkloads = new(true) }),
		draining, podsGone, reconciled, clusterAPIDone)
	shortfall := answering(CheckWorkloads{}, drain.Shortfall{Message: "web has 0 of 1"})
	skipsOwnDrain := has(clusterv1.ExcludeNodeDrainingAnnotation)
	finishedPods := withPods(drain.Report{Empty: true, Finished: true})
	foundByProviderID := func(s *scene) { s.Machine.Status.NodeRef.Name = "" }
	runStories(t, map[string]story{
		"under way": when(hasTurn, podsLeft).expect(makes("Cordon", "Evict"), heldFor(interlockv1.DrainingReason), drainIs("False Draining"), has(drainHook)),
		"blocked":   when(hasTurn, podsBlocked).expect(heldFor(interlockv1.DrainBlockedReason, "budget web"), drainIs("False DrainBlocked")),
		"empty":     when(draining, podsGone).expect(drainIs("True Drained"), lacks(drainHook), has(instanceHook)),
		"unknown":   when(draining, cutOff).expect(drainIs("Unknown WorkloadUnreachable"), has(drainHook)),
		"released":  when(draining, without(drainHook, instanceHook)).expect(drainIs("False DrainReleased"), makes()),
		"skipped":   when(hasTurn, annotated(clusterv1.ExcludeNodeDrainingAnnotation, "")).expect(drainIs("False DrainSkipped"), makes()),

		"the limit wakes it":  when(limitedTo(60, ""), draining).expect(wakesIn(61 * time.Second)),
		"timed out, and held": when(timedOut(interlockv1.DrainTimeoutHold)).expect(heldFor(interlockv1.DrainTimedOutReason), makes("Evict")),
		"timed out, given up": when(timedOut(interlockv1.DrainTimeoutProceed)).expect(drainIs("False DrainAbandoned"), skipsOwnDrain),
		"given up unchecked":  when(timedOut(interlockv1.DrainTimeoutProceed), cutOff).expect(drainIs("False DrainAbandoned", "could not be checked")),
		"timed out, forced":   when(timedOut(interlockv1.DrainTimeoutForce), podsGone).expect(makes("Force"), drainIs("True DrainedByForce")),
		"force is not enough": when(timedOut(interlockv1.DrainTimeoutForce), withPods(drain.Report{Unremovable: true})).expect(drainIs("False DrainAbandoned")),
		"a remediation is never held past its limit": when(limitedTo(60, interlockv1.DrainTimeoutHold), hasTurn, remediated, podsLeft, reconciled, after(time.Hour)).
			expect(drainIs("False DrainAbandoned")),

		"an outside drainer is waited for": when(external).expect(makes("Cordon"), heldFor(interlockv1.WaitingForExternalDrainReason)),
		"its word is no success": when(external, annotated(interlockv1.DrainCompleteAnnotation, "True")).
			expect(drainIs("False DrainReportedComplete"), skipsOwnDrain),
		"Cluster API's drain is left to it": when(drainedBy(interlockv1.DrainByClusterAPI), hasTurn, podsLeft).expect(makes("Cordon"), lacks(drainHook)),
		"and finished after it":             when(drainedBy(interlockv1.DrainByClusterAPI), draining, clusterAPIDone).expect(makes("Evict"), has(instanceHook)),

		"a pod that came back is evicted": when(emptied, podsLeft).expect(makes("Evict"), drainIs("False Draining"), has(instanceHook)),
		"also if Cluster API finds it first": when(emptied, after(time.Hour), podsLeft, func(s *scene) { drainedByClusterAPI(s.Machine) }).
			expect(heldFor(interlockv1.DrainingReason, "2 pods"), recordField("Deletion.DrainStartedAt.Time", BeTemporally("==", fleettest.Noon.Add(time.Hour)))),
		"a cordon that was lifted":               when(emptied, withNode(uncordonedByUs)).expect(makes("Cordon", "Evict"), drainIs("True Drained"), released),
		"no last look, no release":               when(emptied, cutOff).expect(heldFor(interlockv1.WorkloadUnreachableReason), has(instanceHook)),
		"emptied and then shut down":             when(emptied, goesSilent, after(time.Hour)).expect(drainIs("True Drained"), released),
		"emptied, and then its Node was deleted": when(emptied, nodeDeleted).expect(drainIs("True Drained"), released),
		"but a live read shows it back, with pods": when(emptied, nodeDeleted, podsLeft, answering(ReadNode{}, &NodeView{Node: newNode("m", time.Time{})})).
			expect(has(instanceHook), drainIs("False Draining")),
		"Cluster API's drain is kept off finished pods": when(hasTurn, finishedPods).expect(drainIs("True Drained"), skipsOwnDrain),
		"and only off those":                            when(hasTurn).expect(Not(skipsOwnDrain)),
		"also once it is draining": when(drainedBy(interlockv1.DrainByClusterAPI), draining, finishedPods, func(s *scene) { drainedByClusterAPI(s.Machine) }).
			expect(skipsOwnDrain),
		"which is no leave to skip a pod that came back": when(hasTurn, finishedPods, reconciled, clusterAPIDone, podsLeft).expect(makes("Evict"), has(instanceHook)),
		"workloads are waited for":                       when(awaitingWorkloads, shortfall).expect(heldFor(interlockv1.WaitingForWorkloadsReason, "web has 0 of 1")),
		"until they are Ready":                           when(awaitingWorkloads).expect(released),

		"silent, not yet dead":          when(draining, goesSilent, after(time.Minute)).expect(heldFor(interlockv1.DrainingReason), wakesIn(4*time.Minute)),
		"dead":                          when(draining, goesSilent, after(5*time.Minute)).expect(drainIs("False NodeDead", "unreachable since")),
		"dead at once in a remediation": when(hasTurn, remediated, goesSilent).expect(drainIs("False NodeDead")),
		"dead only in the watch": when(draining, nodeDeleted, reconciled, after(time.Hour), func(s *scene) {
			s.then(answering(ReadNode{}, &NodeView{Node: newNode("m", s.Now, cordonedByUs)}))
		}).expect(heldFor(interlockv1.DrainingReason)),
		"no Node":                  when(neverHadNode, hasTurn).expect(drainIs("False NoNode")),
		"no nodeRef, never passed": when(foundByProviderID, agentFails, waiting, cutOff).expect(drainIs("False NoNode")),
		"no nodeRef, but passed":   when(foundByProviderID, waiting, cutOff).expect(drainIs("False DrainNotStarted"), has(turnHook)),
		"no nodeRef, but in its drain": when(foundByProviderID, draining, cutOff,
			withCondition(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionUnknown, interlockv1.WorkloadUnreachableReason)).
			expect(drainIs("Unknown WorkloadUnreachable")),
	})
}

// Run stores what Step returns with an effect before it carries that effect out.
func TestWhatComesWithAnEffectSaysWhy(t *testing.T) {
	g := NewWithT(t)
	s := newScene(t).then(withHooks(interlockv1.Hooks{PreDrain: []interlockv1.HookName{"evacuate"}}), hasTurn, podsLeft)
	before := s.then(reconciled, mayCordon, reconciled).beforeWrite
	g.Expect(before["hook evacuate"]).To(lacks(turnHook))
	g.Expect(before["Cordon"]).To(recordField("Hooks", ConsistOf(HaveField("Result", record.HookSucceeded))))
	g.Expect(before["Evict"]).To(recordField("Deletion.DrainStartedAt", Not(BeZero())))
}

func TestGuardControlPlane(t *testing.T) {
	const mark = clusterv1.DeleteMachineAnnotation
	outdated := all(controlPlane, withCondition(clusterv1.MachineUpToDateCondition, metav1.ConditionFalse, clusterv1.MachineNotUpToDateReason))
	upToDate := withCondition(clusterv1.MachineUpToDateCondition, metav1.ConditionTrue, clusterv1.MachineUpToDateReason)
	says := func(decision planner.Decision) act {
		decision.Question = planner.AsksToBeDeleted
		return boardSays(decision)
	}
	runStories(t, map[string]story{
		"it may go":   when(outdated, serving, says(planner.Decision{Go: true})).expect(notHeld(interlockv1.ReplaceableReason), has(turnHook), lacks(mark)),
		"it must not": when(outdated, serving, says(planner.Decision{Reason: interlockv1.WaitingForWindowReason})).expect(heldFor(interlockv1.WaitingForWindowReason)),
		"maintenance": when(outdated, serving, says(planner.Decision{Go: true}), cordonAsked).expect(heldFor(interlockv1.InMaintenanceReason)),

		"one that never passed goes first": when(outdated, agentFails).expect(has(mark)),
		"passed after all":                 when(outdated, agentFails, reconciled, agentRunsAgain, reconciled).expect(lacks(mark)),
		"up to date again":                 when(outdated, agentFails, reconciled, upToDate).expect(lacks(mark)),
		"a person's mark stays":            when(outdated, annotated(mark, "yes"), serving).expect(has(mark)),
		"also when it is up to date":       when(outdated, annotated(mark, "yes"), agentFails, reconciled, upToDate).expect(has(mark)),
	})
}
