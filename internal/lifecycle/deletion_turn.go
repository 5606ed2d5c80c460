package lifecycle

import (
	"cmp"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/policy"
)

// waitForTurn implements the hook interlock-wait-for-replacement: the Node keeps serving until the board lets it go.
func (d *deletion) waitForTurn() *stepResult {
	if !d.hasHook(interlockv1.WaitForReplacementAnnotation) {
		return nil
	}
	if d.Teardown || d.stage() == stage.Terminated || (d.mayGoWhileUnreachable() && !inspect.IsKept(d.machine)) {
		d.removeHook(interlockv1.WaitForReplacementAnnotation)
		return nil
	}
	if d.Node.Err != nil {
		return failed(d.Node.Err)
	}
	decision, s := d.decision(planner.AsksForTurn)
	if s != nil {
		return s
	}
	if decision.Go {
		if decision.OverCap {
			d.warningEvent(interlockv1.TooManyExcludedReason, "It is replaced despite its exclusion, because its pool has as many excluded Machines as exclude.max allows")
		}
		if d.progress.Unreplaced = decision.Unreplaced; decision.Unreplaced {
			d.warningEvent("GoingBeforeReplacement", "%s can make no replacement until this Machine is gone, so it goes first", d.Board.Owner)
		}
		d.recordIfExpedited()
		// The turn comes with a slot, also if a maintenance had given its own up.
		d.record.Pods.GaveUpSlot = false
		d.removeHook(interlockv1.WaitForReplacementAnnotation)
		return nil
	}
	if decision.SetAside != stage.NotAside {
		d.setAside(decision.SetAside)
	}
	hold := holdFromDecision(decision)
	switch {
	case inspect.IsKept(d.machine):
		if d.node != nil {
			s = d.cordon()
		}
	case decision.Reason == interlockv1.ExcludedReason && d.Rules.Replacement.Exclusion.UntilEmpty:
		s = d.waitUntilEmpty(hold)
	default:
		s = d.stopEmptying()
	}
	return cmp.Or(s, &stepResult{hold: hold})
}

// mayGoWhileUnreachable is true for a Machine that is being remediated or has no Node while the workload cluster is
// unreachable. It must not wait for that cluster's API, because its replacement may be what brings the API back.
func (d *deletion) mayGoWhileUnreachable() bool {
	return d.Node.Err.is(Unreachable) && (inspect.IsGivenUp(d.machine, d.record) || d.hasNoNode())
}

// waitUntilEmpty cordons an excluded Node, and ends the exclusion once something else has moved its pods.
func (d *deletion) waitUntilEmpty(hold *Hold) *stepResult {
	if d.node == nil {
		return nil
	}
	if s := d.cordon(); s != nil {
		return s
	}
	report, s := d.observePods(d.machine.DeletionTimestamp.Time)
	if s == nil {
		d.progress.Emptied = report.Empty
		hold.Message += ", or move its pods: " + report.Message
	}
	return s
}

// stopEmptying uncordons a Node that untilEmpty had cordoned, if it is no longer to be emptied and has to keep serving.
// One that was kept stays cordoned.
func (d *deletion) stopEmptying() *stepResult {
	if stage.AsideOf(d.record) != stage.ForExclusion || d.progress.Emptied || d.record.Maintenance != nil || policy.AsksToBeReplaced(d.machine) {
		return nil
	}
	return d.uncordon()
}
