package lifecycle

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// waitForDrainPermission answers whether a Machine that has had its turn may drain now. It returns nil if it may.
//
// A rollout's canary can stop a drain at any time. A pause and the board can keep it from starting. (A pause during a
// drain is handled in drain, because it also applies to maintenance.)
func (d *deletion) waitForDrainPermission() *stepResult {
	state := d.deletionDrain()
	if state.finished() && !d.canReopen() {
		return nil
	}

	switch verdict := d.Rollout; {
	case d.losesItsTurn():
		return d.giveTurnBack()
	case !verdict.Known, verdict.Drain == rollout.MayDrain, verdict.Drain == rollout.DrainAndStandBy, verdict.Drain == rollout.GiveTurnBack:
	case d.Teardown, d.mayGoWhileUnreachable():
	case verdict.Why.Reason != "":
		return holding(verdict.Why.Reason, verdict.Why.Message)
	default:
		// The rollout is about to record this turn.
		return &stepResult{hold: unchanged}
	}
	if state.started() {
		return nil
	}

	if s := d.holdIfPaused(); s != nil {
		return s
	}
	// A drain that will be skipped needs no answer from the board.
	if outcome, _, s := d.exemption(); s != nil || outcome != "" || !d.turnMayBeStale() {
		return s
	}
	if d.Node.Err != nil {
		return failed(d.Node.Err)
	}
	decision, s := d.decision(planner.AsksToCordon)
	if s != nil || decision.Go {
		return s
	}
	return &stepResult{hold: holdFromDecision(decision)}
}

// turnMayBeStale is true if the drain does not follow the turn at once. While hooks ran, the replacement may have
// broken or the window closed. A turn that a person gave, by removing the hook, is never checked again.
func (d *deletion) turnMayBeStale() bool {
	justGiven := policy.HasHook(d.Machine, interlockv1.WaitForReplacementAnnotation)
	cordoned := d.node != nil && metav1.HasAnnotation(d.node.ObjectMeta, interlockv1.CordonAnnotation) && d.record.Maintenance == nil
	return !justGiven && !cordoned && !d.record.Pods.GaveUpSlot && inspect.AwaitsCordon(d.machine, d.record) && d.stage() != stage.Terminated && !d.mayGoWhileUnreachable()
}

// losesItsTurn is true if the rollout wants the Node back in service, and it is not too late for that. A halt does not
// take back a turn that a person gave by removing the hook.
func (d *deletion) losesItsTurn() bool {
	return d.Rollout.Drain == rollout.GiveTurnBack && !d.Teardown && !d.mayGoWhileUnreachable() &&
		d.hasHook(interlockv1.DrainAnnotation) && d.removedByInterlock(interlockv1.WaitForReplacementAnnotation) &&
		(!d.deletionDrain().finished() || d.canReopen())
}

// giveTurnBack puts the Node back in service, so that pods have somewhere to run. The Machine then waits like any other.
func (d *deletion) giveTurnBack() *stepResult {
	if d.Node.Err != nil {
		return failed(d.Node.Err)
	}
	if d.record.Maintenance == nil {
		if s := d.uncordon(); s != nil {
			return s
		}
	}
	d.setOutcome("", "")
	d.rerunHooks()
	d.record.TakeBack(d.machine, clusterv1.ExcludeNodeDrainingAnnotation)
	const hook = interlockv1.WaitForReplacementAnnotation
	metav1.SetMetaDataAnnotation(&d.machine.ObjectMeta, hook, interlockv1.Owner)
	p := d.progress
	p.Removed = slices.DeleteFunc(p.Removed, func(key string) bool { return key == hook })
	p.DrainStartedAt, p.NoRoomSince, p.Unreplaced, p.Workloads, p.Displacing, p.StuckOn = metav1.Time{}, metav1.Time{}, false, nil, nil, nil
	p.StandsBy = false
	pods := d.record.Pods
	d.record.Pods = record.Pods{NoticeOf: pods.NoticeOf, NoticedAt: pods.NoticedAt, GaveUpSlot: pods.GaveUpSlot && d.record.Maintenance != nil}
	d.warningEvent("DrainStopped", "The drain is stopped, and this Node takes pods again: %s", d.Rollout.Why.Message)
	return &stepResult{hold: unchanged}
}
