package machine

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/metrics"
	"github.com/capi-interlock/interlock/internal/text"
	"github.com/capi-interlock/interlock/internal/workload"
)

// settleIfExempt settles a drain that cannot or must not happen.
func (r *Reconciler) settleIfExempt(ctx context.Context, d *deletion) error {
	if d.progress.Outcome != "" {
		return nil
	}
	switch {
	case d.teardown:
		d.settle(interlockv1.ClusterDeletingReason, "The Node was not checked, because the Cluster or its control plane is being deleted")
		return nil
	case metav1.HasAnnotation(d.machine.ObjectMeta, clusterv1.ExcludeNodeDrainingAnnotation) && d.rules.Drain.By != interlockv1.DrainByExternal:
		d.settle(interlockv1.DrainSkippedReason, "The Machine has the annotation "+clusterv1.ExcludeNodeDrainingAnnotation)
		return nil
	case errors.Is(d.nodeErr, workload.ErrSyncing):
		return d.nodeErr
	case d.hasNoNode():
		d.settle(interlockv1.NoNodeReason, "The Machine never had a Node")
		return nil
	case !r.nodeIsGone(d.scope):
		return nil
	}

	// A stale watch must not pronounce a Node dead.
	if err := d.refreshNode(ctx); err != nil || !r.nodeIsGone(d.scope) {
		return err
	}
	if d.node == nil {
		d.settle(interlockv1.NodeDeadReason, "Node "+d.machine.Status.NodeRef.Name+" no longer exists")
	} else {
		d.settle(interlockv1.NodeDeadReason, "Node "+d.node.Name+" has been unreachable since "+
			text.Time(fleet.DiesAt(d.node, 0))+", so its pods cannot be confirmed gone")
	}
	return nil
}

// hasNoNode does not go by the missing nodeRef alone: a Node is found by its provider ID, and may be opened to pods
// before Cluster API names it. A drain that has started remembers that after NodeReadyPlusPlus has gone Unknown.
func (d *deletion) hasNoNode() bool {
	if d.node != nil || d.machine.Status.NodeRef.IsDefined() {
		return false
	}
	seen := conditions.IsTrue(d.machine, interlockv1.NodeReadyPlusPlusCondition) || !d.progress.DrainStartedAt.IsZero()
	return d.nodeErr == nil || !seen
}

// nodeIsGone reports whether the Node is known to be missing or dead, and wakes the Machine when it would be.
func (r *Reconciler) nodeIsGone(s *scope) bool {
	if s.node == nil {
		return s.nodeErr == nil
	}
	deadAfter := r.NodeDeadAfter
	if d := s.record.Deletion; d != nil && d.Cause == interlockv1.CauseRemediation {
		// The MachineHealthCheck has done the waiting.
		deadAfter = 0
	}
	diesAt := fleet.DiesAt(s.node, deadAfter)
	if diesAt.After(s.now) {
		s.recheck(diesAt)
		return false
	}
	return !diesAt.IsZero()
}

func (d *deletion) drained() bool {
	return slices.Contains([]string{interlockv1.DrainedReason, interlockv1.DrainedByForceReason}, d.progress.Outcome)
}

func (d *deletion) settle(reason, message string) {
	d.progress.Outcome, d.progress.OutcomeMessage = reason, text.Truncate(message, maxMessage/4)
	started := d.progress.DrainStartedAt.Time
	if started.IsZero() {
		started = d.now
	}
	d.after(func() { metrics.DrainFinished(reason, d.now.Sub(started)) })
}

// settleWithPodsLeft also keeps Cluster API from draining, and so from waiting out the same timeout a second time.
func (d *deletion) settleWithPodsLeft(reason, message string) {
	d.settle(reason, message)
	d.record.Add(d.machine, clusterv1.ExcludeNodeDrainingAnnotation, "true")
}

func (d *deletion) settleReleased() {
	if d.progress.Outcome == "" {
		d.settle(interlockv1.DrainReleasedReason, "A hook was removed by hand before the Node was seen empty")
	}
}

// reopen withdraws a success that is no longer true, and starts the clock again.
func (d *deletion) reopen() {
	d.progress.Outcome, d.progress.OutcomeMessage, d.progress.DrainStartedAt = "", "", d.drainStamp()
}

// reportDrain sets DrainingSucceeded where no pass of this reconcile has.
func (d *deletion) reportDrain() {
	const condition = interlockv1.DrainingSucceededCondition
	switch {
	case d.progress.Outcome != "":
		d.setCondition(condition, reconciling.StatusOf(d.drained()), d.progress.Outcome, d.progress.OutcomeMessage)
	case d.held != nil && d.held.reason == interlockv1.WaitingForClusterAPIReason:
		d.setCondition(condition, metav1.ConditionFalse, interlockv1.DrainingReason,
			"Cluster API drains, and Interlock checks after it. "+conditions.GetMessage(d.machine, clusterv1.MachineDeletingCondition))
	case !d.progress.DrainStartedAt.IsZero(), d.record.Maintenance != nil && d.inService():
	case d.progress.DrainHook || len(d.hooksIn(interlockv1.PhasePreTerminate)) > 0:
		d.setCondition(condition, metav1.ConditionFalse, interlockv1.DrainNotStartedReason, "")
	}
}
