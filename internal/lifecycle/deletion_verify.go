package lifecycle

import (
	"fmt"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/record"
)

// verifyDrain sets the outcome if drainNode did not: Cluster API did the drain, or pods have come back to the Node.
func (d *deletion) verifyDrain() *stepResult {
	if !d.blocksTermination() {
		if d.progress.DrainHook || d.deletionDrain() == drainRunning {
			d.finishAsReleased()
		}
		return nil
	}
	if s := d.restartIfUncordoned(); s != nil {
		return s
	}
	if s := d.drainIfNodeCameBack(); s != nil {
		return s
	}
	if s := d.finishIfExempt(); s != nil || d.deletionDrain().finished() {
		return s
	}
	d.adoptDrainStart()
	return d.continueDrain()
}

func (d *deletion) restartIfUncordoned() *stepResult {
	if d.deletionDrain() == drainSucceeded && d.uncordoned() {
		return d.restartDrain()
	}
	return nil
}

func (d *deletion) uncordoned() bool { return d.node != nil && !d.node.Spec.Unschedulable }

// drainIfNodeCameBack restarts the drain of a Node that counted as dead and reports again. A Node that cannot be read
// still counts as dead.
func (d *deletion) drainIfNodeCameBack() *stepResult {
	if d.progress.Outcome != interlockv1.NodeDeadReason || d.Teardown {
		return nil
	}
	if s := d.refreshNode(); s.needsEffect() {
		return s
	}
	if d.node != nil && d.silence().Since.IsZero() {
		return d.restartDrain()
	}
	return nil
}

func (d *deletion) waitForWorkloads() *stepResult {
	if len(d.progress.Workloads) == 0 || !d.blocksTermination() {
		return nil
	}
	givenUp := d.drainTimedOut() && d.onDrainTimeout() != interlockv1.DrainTimeoutHold
	if d.Rules.Drain.WaitForWorkloads && d.deletionDrain() == drainSucceeded && !d.Teardown && !givenUp && !d.nodeIsGone() {
		if s := d.waitUntilReady(d.progress.Workloads); s != nil {
			return s
		}
	}
	d.progress.Workloads = nil
	return nil
}

// waitUntilReady holds the Machine until these workloads are Ready on other Nodes.
func (d *deletion) waitUntilReady(workloads []record.WorkloadRef) *stepResult {
	if d.Node.Err != nil {
		return failed(d.Node.Err)
	}
	started := d.progress.DrainStartedAt.Time
	shortfall, s := ask(d.lifecycle, CheckWorkloads{Workloads: workloads, Since: started})
	if s != nil || shortfall.Message == "" {
		return s
	}
	d.stuckOn = shortfall.Failing.Nodes
	d.requeueAt(shortfall.RecheckAt)
	return holding(interlockv1.WaitingForWorkloadsReason, fmt.Sprintf(
		"After the drain that began at %s, %s. To go on, fix that or roll back. Turning off the policy's drain.waitForWorkloads ends the instance regardless", text.Time(started), shortfall.Message))
}

// drainLatePods looks at a drained Node again, and drains it again if pods have landed there.
func (d *deletion) drainLatePods() *stepResult {
	if d.deletionDrain() == drainSucceeded && !d.nodeIsGone() {
		if d.Node.Err != nil {
			return failed(d.Node.Err)
		}
		report, s := d.observePods(d.Now)
		if s != nil || report.Empty {
			return s
		}
		if s := d.restartDrain(); s != nil {
			return s
		}
	}
	return d.verifyDrain()
}

// finalCheck removes the pre-terminate hooks if the Node is still cordoned and empty, and otherwise drains it again. A
// Node that was emptied and has since been shut down, as a pre-terminate hook may do, still counts as drained.
func (d *deletion) finalCheck() *stepResult {
	due := d.blocksTermination() && d.deletionDrain() == drainSucceeded && !d.sawEmpty && !d.Teardown
	if due && d.nodeIsGone() {
		// It may have registered again since the watch last heard of it.
		if s := d.refreshNode(); s != nil {
			return s
		}
	}
	if due && !d.nodeIsGone() {
		if s := d.drainLatePods(); s != nil {
			return s
		}
		if s := d.waitForVolumes(); s != nil {
			return s
		}
	}
	for _, key := range d.hooksIn(interlockv1.PhasePreTerminate) {
		d.removeHook(key)
	}
	return nil
}
