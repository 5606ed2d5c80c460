package lifecycle

import (
	"cmp"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/inspect"
	"github.com/capi-interlock/interlock/internal/replacement"
	"github.com/capi-interlock/interlock/internal/stage"
)

// waitForTurn serves the hook interlock-wait-for-replacement: the Node serves on until the board lets it go.
func (d *deletion) waitForTurn() *stop {
	if !d.hasHook(interlockv1.WaitForReplacementAnnotation) {
		return nil
	}
	if d.Teardown || d.stage() == stage.Terminated || d.goesWithoutWorkloadCluster() {
		d.lift(interlockv1.WaitForReplacementAnnotation)
		return nil
	}
	if d.Node.Trouble != nil {
		return troubled(d.Node.Trouble)
	}
	decision, s := d.decision(replacement.AsksForTurn)
	if s != nil {
		return s
	}
	if decision.Go {
		if decision.Unreplaced {
			d.warn("GoingBeforeReplacement", "%s can make no replacement until this Machine is gone, so it goes first", d.Board.Owner)
		}
		d.lift(interlockv1.WaitForReplacementAnnotation)
		return nil
	}
	if decision.SetAside != replacement.NotAside {
		d.setAside(decision.SetAside == replacement.ForExclusion)
	}
	hold := d.holdBy(decision)
	if decision.Reason == interlockv1.ExcludedReason && d.Rules.Replacement.Exclusion.UntilEmpty {
		s = d.waitUntilEmpty(hold)
	} else {
		s = d.stopEmptying()
	}
	return cmp.Or(s, &stop{hold: hold})
}

// goesWithoutWorkloadCluster is for a Machine that has nothing to protect. Its replacement may be what brings the
// workload cluster's API back, so it cannot wait for that.
func (d *deletion) goesWithoutWorkloadCluster() bool {
	return d.Node.Trouble.is(Unreachable) && (inspect.IsUnhealthy(d.machine) || d.hasNoNode())
}

// waitUntilEmpty cordons an excluded Node, and ends the exclusion once something else has moved its pods.
func (d *deletion) waitUntilEmpty(hold *Hold) *stop {
	if d.node == nil {
		return nil
	}
	if s := d.cordon(); s != nil {
		return s
	}
	report, s := d.look(d.machine.DeletionTimestamp.Time)
	if s == nil {
		d.progress.Emptied = report.Empty
		hold.Message += ", or move its pods: " + report.Message
	}
	return s
}

// stopEmptying lifts the cordon of untilEmpty from a Node that is no longer to be emptied, but has to serve on.
func (d *deletion) stopEmptying() *stop {
	if replacement.AsideOf(d.record) != replacement.ForExclusion || d.progress.Emptied || d.record.Maintenance != nil {
		return nil
	}
	return d.uncordon()
}
