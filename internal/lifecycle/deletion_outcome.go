package lifecycle

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/lib/text"
)

// setOutcome is the only place where a drain's outcome changes. An empty reason withdraws it.
func (d *deletion) setOutcome(reason, message string) {
	switch {
	case reason != "":
		d.notes = append(d.notes, DrainFinished{reason, d.Now.Sub(cmp.Or(d.progress.DrainStartedAt.Time, d.Now))})
	case d.deletionDrain().finished():
		d.setCondition(interlockv1.DrainingSucceededCondition, metav1.ConditionFalse, interlockv1.DrainingReason, "The Node is no longer cordoned and empty")
	}
	d.progress.Outcome, d.progress.OutcomeMessage = reason, text.Truncate(message, maxMessage/4)
	if d.progress.OutcomeAt = d.timestamp(); reason == "" {
		d.progress.OutcomeAt = metav1.Time{}
	}
}

// restartDrain withdraws an outcome that is no longer true, and restarts the drain's timeout.
//
// If the Node is silent, the later steps have to wait for the next reconcile. While the outcome is stored,
// waitForSilentNode passes over this Node, and does not count it among the silent ones.
func (d *deletion) restartDrain() *stepResult {
	d.setOutcome("", "")
	d.progress.DrainStartedAt = d.timestamp()
	d.noteLatePods()
	if d.silence().MayBeAlive() {
		return &stepResult{hold: unchanged}
	}
	return nil
}

// finishWithPodsLeft also has Cluster API skip its own drain, which would wait out the same timeout a second time.
func (d *deletion) finishWithPodsLeft(reason, message string) {
	d.setOutcome(reason, message)
	d.skipClusterAPIDrain()
}

// abandonPods also has Cluster API skip its wait for volumes, which stay attached for as long as the pods run.
func (d *deletion) abandonPods(message string) {
	d.finishWithPodsLeft(interlockv1.DrainAbandonedReason, message)
	d.record.Add(d.machine, clusterv1.ExcludeWaitForNodeVolumeDetachAnnotation, "true")
}

func (d *deletion) skipClusterAPIDrain() {
	d.record.Add(d.machine, clusterv1.ExcludeNodeDrainingAnnotation, "true")
}

// skipsClusterAPIDrain is true after skipClusterAPIDrain.
func (d *deletion) skipsClusterAPIDrain() bool {
	return slices.Contains(d.record.Added, clusterv1.ExcludeNodeDrainingAnnotation)
}

// userSkipsDrain is true if a user, and not skipClusterAPIDrain, has annotated the Machine to skip its drain.
func (d *deletion) userSkipsDrain() bool {
	return metav1.HasAnnotation(d.machine.ObjectMeta, clusterv1.ExcludeNodeDrainingAnnotation) && !d.skipsClusterAPIDrain() && d.Rules.Drain.By != interlockv1.DrainByExternal
}

func (d *deletion) finishAsReleased() {
	if !d.deletionDrain().finished() {
		d.setOutcome(interlockv1.DrainReleasedReason, "A hook was removed by hand before the Node was seen empty")
	}
}

// finishIfExempt gives an outcome to a drain that cannot or must not happen.
func (d *deletion) finishIfExempt() *stepResult {
	if d.deletionDrain().finished() {
		return nil
	}
	outcome, message, s := d.exemption()
	if outcome != "" {
		d.setOutcome(outcome, message)
	}
	return s
}

// exemption returns the outcome for a Node that is not to be drained, or "".
func (d *deletion) exemption() (outcome, message string, s *stepResult) {
	switch {
	case d.Teardown:
		return interlockv1.ClusterDeletingReason, "The Node was not checked, because the Cluster or its control plane is being deleted", nil
	case d.userSkipsDrain():
		return interlockv1.DrainSkippedReason, "The Machine has the annotation " + clusterv1.ExcludeNodeDrainingAnnotation, nil
	case d.Node.Err.is(Syncing):
		return "", "", failed(d.Node.Err)
	case d.hasNoNode():
		return interlockv1.NoNodeReason, "The Machine has no Node", nil
	case !d.nodeIsGone():
		return "", "", nil
	}
	// The watch may be stale, so read the Node live. If that shows it alive, the next Step does not get here.
	if s := d.refreshNode(); s != nil {
		return "", "", s
	}
	if d.node == nil {
		return interlockv1.NodeDeadReason, "Node " + inspect.NodeName(d.machine, d.record) + " no longer exists", nil
	}
	return interlockv1.NodeDeadReason,
		"Node " + d.node.Name + " has been unreachable since " + text.Time(d.silence().Since) + ", so its pods cannot be confirmed gone", nil
}

// hasNoNode needs more than a missing nodeRef, because a Node can take pods before Cluster API sets that. While the
// workload cluster cannot be read, passed gates or a started drain show that there is a Node.
func (d *deletion) hasNoNode() bool {
	if d.node != nil || d.machine.Status.NodeRef.IsDefined() {
		return false
	}
	seen := d.record.Served || conditions.IsTrue(d.machine, interlockv1.NodeReadyPlusPlusCondition) || d.deletionDrain().started()
	return d.Node.Err == nil || !seen
}

// reportDrain sets DrainingSucceeded, unless a pass of the drain has set it.
func (d *deletion) reportDrain(hold *Hold) {
	const condition = interlockv1.DrainingSucceededCondition
	switch state := d.deletionDrain(); {
	case state.finished():
		d.setCondition(condition, statusOf(state == drainSucceeded), d.progress.Outcome, d.progress.OutcomeMessage)
	case hold != nil && hold.Reason == interlockv1.WaitingForClusterAPIReason:
		d.setCondition(condition, metav1.ConditionFalse, interlockv1.DrainingReason,
			"Cluster API drains the Node, and Interlock then checks that it is empty. "+conditions.GetMessage(d.machine, clusterv1.MachineDeletingCondition))
	case state == drainRunning:
		// Keep what the last pass has set.
	case d.record.Maintenance != nil && d.inService():
		// The condition is still about the maintenance's drain.
	case d.progress.DrainHook || d.blocksTermination():
		d.setCondition(condition, metav1.ConditionFalse, interlockv1.DrainNotStartedReason, "")
	}
}
