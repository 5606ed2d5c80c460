package lifecycle

import (
	"sigs.k8s.io/cluster-api/util"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// canReopen reports whether a drained Node is one that a canary may put back in service. A turn that a person gave, by
// removing the hook, is not the canary's to take back.
func (d *deletion) canReopen() bool {
	return d.deletionDrain() == drainSucceeded && d.isOfCanary() && !d.Teardown && !d.nodeIsGone() &&
		d.removedByInterlock(interlockv1.WaitForReplacementAnnotation)
}

// stillStandsBy is true of a Machine that was last seen standing by, unless its step has passed or its Node is uncordoned.
func (d *deletion) stillStandsBy() bool {
	return d.progress.StandsBy && d.Rollout.Drain != rollout.MayDrain && d.deletionDrain() == drainSucceeded && !d.uncordoned()
}

// standBy keeps the drain hook on a drained Machine until its pods have shown that the new Nodes work. Without that hook
// Cluster API goes on, and never waits for the Node's volumes again, so the Node could not take its pods back.
func (d *deletion) standBy() *stepResult {
	if !d.Rollout.Known && d.progress.StandsBy && !d.Teardown {
		// A new manager is about to give its verdict.
		return &stepResult{hold: unchanged}
	}
	if !d.canReopen() {
		return nil
	}
	if s := d.waitForWorkloads(); s != nil {
		return s
	}
	if d.Rollout.Drain != rollout.DrainAndStandBy {
		return nil
	}
	d.standsBy = true
	return holding(d.Rollout.Why.Reason, "it is drained, and keeps its instance in case its pods have to come back: "+d.Rollout.Why.Message)
}

// keepInstanceWhileHalted holds a Machine that was past its drain hook at a halt, unless its owner needs it gone.
func (d *deletion) keepInstanceWhileHalted() *stepResult {
	halted := d.Rollout.Drain == rollout.GiveTurnBack && d.Rollout.Why.Reason == interlockv1.RolloutHaltedReason
	if !halted || !d.canReopen() || !d.blocksTermination() || d.progress.Unreplaced || util.IsControlPlaneMachine(d.machine) {
		return nil
	}
	d.standsBy = true
	return holding(interlockv1.RolloutHaltedReason, "its drain cannot be undone, but it keeps its instance: "+d.Rollout.Why.Message)
}

// isOfCanary goes by the verdict too, since a canary for some of a pool's Machines holds for all.
func (d *deletion) isOfCanary() bool {
	return len(d.Rules.Replacement.Steps) > 0 || (d.Rollout.Known && d.Rollout.Drain != rollout.MayDrain)
}
