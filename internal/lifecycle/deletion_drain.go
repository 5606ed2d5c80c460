package lifecycle

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

// drainNode implements the hook interlock-drain.
func (d *deletion) drainNode() *stepResult {
	if !d.hasHook(interlockv1.DrainAnnotation) {
		if d.progress.DrainHook && !d.removedByInterlock(interlockv1.DrainAnnotation) {
			d.finishAsReleased()
		}
		return d.followClusterAPIDrain()
	}
	if s := d.waitForDrainPermission(); s != nil {
		return s
	}
	if s := d.restartIfUncordoned(); s != nil {
		return s
	}
	if s := d.finishIfExempt(); s != nil {
		return s
	}
	if d.deletionDrain() == drainNotStarted {
		if s := d.waitUntilAllPodsAllow(); s != nil {
			return s
		}
		if s := d.startDrain(); s != nil {
			return s
		}
	}
	if d.deletionDrain() == drainRunning && d.Rules.Drain.By != interlockv1.DrainByClusterAPI {
		if s := d.publishDisplacement(); s != nil {
			return s
		}
		if s := d.continueDrain(); s != nil {
			return s
		}
	}
	if s := d.standBy(); s != nil {
		return s
	}
	// Cluster API would evict a pod that has landed since the Node was seen empty, whatever that pod asks.
	if d.deletionDrain() == drainSucceeded && !d.sawEmpty && d.Rules.Drain.MaxPodWait > 0 {
		d.skipClusterAPIDrain()
	}
	// Cluster API's cordon would carry no mark, and so could not be lifted if a move undid the deletion.
	if d.node != nil && !d.Teardown && !metav1.HasAnnotation(d.machine.ObjectMeta, clusterv1.ExcludeNodeDrainingAnnotation) {
		if s := d.cordon(); s != nil {
			return s
		}
	}
	d.removeHook(interlockv1.DrainAnnotation)
	return nil
}

// startDrain records the start. It also records the workloads to wait for, while their pods are still on the Node.
func (d *deletion) startDrain() *stepResult {
	if s := d.recordDisplacement(); s != nil {
		return s
	}
	if d.Rules.Drain.WaitForWorkloads && d.node != nil {
		if s := d.cordon(); s != nil {
			return s
		}
		report, s := d.observePods(d.Now)
		if s != nil {
			return s
		}
		d.awaitWorkloads(report.Workloads)
	}
	d.progress.DrainStartedAt = d.timestamp()
	return nil
}

// awaitWorkloads adds to the workloads that waitForWorkloads waits for. A pod that lands late adds its own.
func (d *deletion) awaitWorkloads(workloads []record.WorkloadRef) {
	for _, workload := range workloads {
		if d.Rules.Drain.WaitForWorkloads && len(d.progress.Workloads) < drain.MaxWorkloads && !slices.Contains(d.progress.Workloads, workload) {
			d.progress.Workloads = append(d.progress.Workloads, workload)
		}
	}
}

// continueDrain makes one pass, and sets the outcome if that ends the drain.
func (d *deletion) continueDrain() *stepResult {
	timedOut, onTimeout := d.drainTimedOut(), d.onDrainTimeout()
	external := d.Rules.Drain.By == interlockv1.DrainByExternal
	giveUp := timedOut && onTimeout == interlockv1.DrainTimeoutProceed
	mode, success := drain.Evict, interlockv1.DrainedReason
	switch {
	case timedOut && onTimeout == interlockv1.DrainTimeoutForce:
		mode, success = drain.Force, interlockv1.DrainedByForceReason
	case external:
		mode = drain.Observe
	}
	prep := d.preparation()
	if giveUp || mode == drain.Force {
		prep = policy.DrainPreparation{}
	}

	report, s := firstReport(d.drain(prep, Pass{Mode: mode, StartedAt: d.progress.DrainStartedAt.Time}))
	d.stuckOn = report.Failing.Nodes
	if s == nil && !report.Empty {
		d.noteLatePods()
		d.awaitWorkloads(report.Workloads)
	}
	if report.Awaits {
		timedOut, giveUp = false, false
	}
	if s == nil && report.OnlyWaits && mode.MovesPods() && !giveUp {
		s = d.giveUpSlot(report)
	}
	if report.Unplaced {
		var peers fleet.Peers
		peers, s = ask(d.lifecycle, ReadPeers{})
		d.markStuckOnOtherTemplates(peers)
	}
	switch {
	case s != nil && giveUp && s.err.is(Unreachable):
		d.abandonPods("The drain timed out while the Node could not be checked: " + unreachable)
	case s != nil:
		return d.reportStoppedDrain(s)
	case report.Empty:
		d.sawEmpty = true
		d.setOutcome(success, report.Message)
		// Cluster API would evict finished pods, and wait for ever for one that has a finalizer or keeps coming back. And
		// it would evict a pod that lands late without the policy's preparation, or although that asks to stay.
		if report.Finished || prep.Surge || prep.LeaveLoadBalancersSeconds > 0 || !d.record.Pods.AwaitedSince.IsZero() {
			d.skipClusterAPIDrain()
		}
	case external && (reportsComplete(d.node) || reportsComplete(d.machine)):
		d.finishWithPodsLeft(interlockv1.DrainReportedCompleteReason, "The outside drainer reported completion with pods left: "+report.Message)
	case giveUp || report.Unremovable:
		d.abandonPods("The drain timed out and was given up: " + report.Message)
	case mode == drain.Observe:
		return d.unfinished(interlockv1.WaitingForExternalDrainReason, fmt.Sprintf(
			"%s. It ends when the Node is empty, or is annotated %s=true", report.Message, interlockv1.DrainCompleteAnnotation))
	case timedOut && mode != drain.Force:
		return d.unfinished(interlockv1.DrainTimedOutReason, report.Message+". The drain has timed out, and onTimeout Hold keeps the instance until it ends")
	default:
		return d.unfinished(progressOf(report))
	}
	return nil
}

// followClusterAPIDrain reports what blocks Cluster API's own drain. If pods have come back since Interlock drained the
// Node, it withdraws that success. verifyDrain sets the outcome.
func (d *deletion) followClusterAPIDrain() *stepResult {
	if !d.drainedByClusterAPI() || d.Teardown || d.node == nil {
		return nil
	}
	state := d.deletionDrain()
	if !d.blocksTermination() || state == drainStopped || state == drainSkipped {
		return d.observeClusterAPIDrain()
	}
	d.adoptDrainStart()
	startedAt := d.progress.DrainStartedAt
	if state == drainSucceeded {
		// Any pod that is found begins a new drain.
		startedAt = d.timestamp()
	}
	report, s := d.observePods(startedAt.Time)
	if s != nil {
		return s
	}
	if report.Empty {
		if report.Finished {
			d.skipClusterAPIDrain()
		}
		return nil
	}
	if state == drainSucceeded {
		if s := d.restartDrain(); s != nil {
			return s
		}
	}
	d.awaitWorkloads(report.Workloads)
	if d.preparation().Surge && d.removedByInterlock(interlockv1.DrainAnnotation) {
		// Surge was turned on since. Cluster API alone would never get past the budget of a single replica.
		return d.continueDrain()
	}
	d.stuckOn = report.Failing.Nodes
	switch {
	case report.Blocked:
		return d.unfinished(interlockv1.DrainBlockedReason, report.Message)
	case d.progress.DrainHook && d.Rules.Drain.By != interlockv1.DrainByClusterAPI:
		return d.unfinished(interlockv1.DrainingReason, report.Message)
	default:
		return nil
	}
}

func (l *lifecycle) drainedByClusterAPI() bool {
	return conditions.GetReason(l.machine, clusterv1.MachineDeletingCondition) == clusterv1.MachineDeletingDrainingNodeReason
}

// observeClusterAPIDrain follows a drain that Interlock no longer holds. Other Machines wait for this one, so if it
// blocks a rollback, it has to be set aside like any other, and it must not hang on a pod that has finished.
func (d *deletion) observeClusterAPIDrain() *stepResult {
	report, s := d.observePods(d.machine.DeletionTimestamp.Time)
	if s.needsEffect() {
		return s
	}
	if d.stuckOn = report.Failing.Nodes; report.Empty && report.Finished {
		d.skipClusterAPIDrain()
	}
	return nil
}

// adoptDrainStart records the start of a drain that Cluster API began.
func (d *deletion) adoptDrainStart() {
	if d.deletionDrain().started() {
		return
	}
	d.progress.DrainStartedAt = d.timestamp()
	if status := d.machine.Status.Deletion; status != nil && !status.NodeDrainStartTime.IsZero() {
		d.progress.DrainStartedAt = status.NodeDrainStartTime
	}
}

func (d *deletion) unfinished(reason, message string) *stepResult {
	return d.unfinishedDrain(d.progress.DrainStartedAt.Time, reason, message)
}

func reportsComplete(object metav1.Object) bool {
	return strings.EqualFold(object.GetAnnotations()[interlockv1.DrainCompleteAnnotation], "true")
}

// drainTimedOut reports whether nodeDrainTimeoutSeconds has run out. If not, it has the Machine requeued for then.
func (d *deletion) drainTimedOut() bool {
	limit := ptr.Deref(d.machine.Spec.Deletion.NodeDrainTimeoutSeconds, 0)
	return limit > 0 && d.reached(deadlineAfter(d.timeoutStart(d.progress.DrainStartedAt.Time), limit))
}

// onDrainTimeout returns the policy's onTimeout, except that a remediation is never held: its broken Node may never
// empty.
func (d *deletion) onDrainTimeout() interlockv1.DrainTimeoutAction {
	if d.isRemediation() && d.Rules.Drain.OnTimeout == interlockv1.DrainTimeoutHold {
		return interlockv1.DrainTimeoutProceed
	}
	return d.Rules.Drain.OnTimeout
}
