package machine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/replacement"
	"github.com/capi-interlock/interlock/internal/text"
	"github.com/capi-interlock/interlock/internal/workload"
)

// drainNode serves interlock-drain.
func (r *Reconciler) drainNode(ctx context.Context, d *deletion) (*wait, error) {
	if !d.hasHook(interlockv1.DrainAnnotation) {
		if d.progress.DrainHook && !slices.Contains(d.progress.Removed, interlockv1.DrainAnnotation) {
			d.settleReleased()
		}
		return r.followClusterAPI(ctx, d)
	}
	if err := r.settleIfExempt(ctx, d); err != nil {
		return nil, err
	}
	if d.progress.Outcome == "" && d.progress.DrainStartedAt.IsZero() {
		if w := d.waitForWindow(); w != nil {
			return w, nil
		}
		if w, err := r.startDrain(ctx, d); w != nil || err != nil {
			return w, err
		}
	}
	if d.progress.Outcome == "" && d.rules.Drain.By != interlockv1.DrainByClusterAPI {
		if w, err := r.pursueDrain(ctx, d); w != nil || err != nil {
			return w, err
		}
	}
	d.lift(interlockv1.DrainAnnotation)
	return nil, nil
}

// followClusterAPI says what blocks Cluster API's own drain. That drain also finds pods when one came back after
// Interlock's, whose success then no longer stands. The outcome is left to settleDrain.
func (r *Reconciler) followClusterAPI(ctx context.Context, d *deletion) (*wait, error) {
	draining := conditions.GetReason(d.machine, clusterv1.MachineDeletingCondition) == clusterv1.MachineDeletingDrainingNodeReason
	settledWithPods := d.progress.Outcome != "" && !d.drained()
	if !draining || settledWithPods || d.teardown || d.node == nil || len(d.hooksIn(interlockv1.PhasePreTerminate)) == 0 {
		return nil, nil
	}
	d.adoptDrainStart()
	report, err := r.drainPass(ctx, d.scope, drain.Request{Mode: drain.Observe, StartedAt: d.progress.DrainStartedAt.Time})
	if err != nil || report.Empty {
		return nil, err
	}
	d.progress.Outcome, d.progress.OutcomeMessage = "", ""
	if !report.Blocked {
		return nil, nil
	}
	return d.unfinished(interlockv1.DrainBlockedReason, report.Message), nil
}

// adoptDrainStart starts the clock of a drain that Interlock did not begin.
func (d *deletion) adoptDrainStart() {
	if !d.progress.DrainStartedAt.IsZero() {
		return
	}
	d.progress.DrainStartedAt = d.drainStamp()
	if status := d.machine.Status.Deletion; status != nil && !status.NodeDrainStartTime.IsZero() {
		d.progress.DrainStartedAt = status.NodeDrainStartTime
	}
}

// waitForWindow is for hooks that outlast the window in which the Machine had its turn. One that a person let
// past its turn is not held again.
func (d *deletion) waitForWindow() *wait {
	if !d.progress.Outdated || !slices.Contains(d.progress.Removed, interlockv1.WaitForReplacementAnnotation) ||
		fleet.IsUnhealthy(d.machine) || fleet.NeverPassed(d.machine, d.record, d.node) {
		return nil
	}
	held := replacement.WaitForWindow(d.rules.Replacement.Schedules, d.now)
	if held == nil {
		return nil
	}
	d.recheck(held.RecheckAt)
	return &wait{reason: held.Reason, message: held.Message}
}

// startDrain starts the clock. The workloads to wait for are stored before any pod is evicted, while they can be seen.
func (r *Reconciler) startDrain(ctx context.Context, d *deletion) (*wait, error) {
	if !d.rules.Drain.WaitForWorkloads || d.node == nil {
		d.progress.DrainStartedAt = d.drainStamp()
		return nil, nil
	}
	if err := d.changeNode(ctx, drain.Cordon); err != nil {
		return nil, err
	}
	report, err := r.drainPass(ctx, d.scope, drain.Request{Mode: drain.Observe, StartedAt: d.now})
	if err != nil {
		return nil, err
	}
	d.progress.DrainStartedAt, d.progress.Workloads = d.drainStamp(), report.Workloads
	return d.unfinished(interlockv1.DrainingReason, "Node "+d.node.Name+" is cordoned"), nil
}

// drainStamp is now as the record will hold it, so that messages read the same before and after it is stored.
func (s *scope) drainStamp() metav1.Time { return s.stamp().Rfc3339Copy() }

// settleDrain sees to the outcome where the drain hook did not: Cluster API drained, or the Node filled again.
func (r *Reconciler) settleDrain(ctx context.Context, d *deletion) (*wait, error) {
	if len(d.hooksIn(interlockv1.PhasePreTerminate)) == 0 {
		if d.progress.DrainHook || !d.progress.DrainStartedAt.IsZero() {
			d.settleReleased()
		}
		return nil, nil
	}
	if d.drained() && d.node != nil && !d.node.Spec.Unschedulable {
		d.reopen()
	}
	if err := r.settleIfExempt(ctx, d); err != nil || d.progress.Outcome != "" {
		return nil, err
	}
	d.adoptDrainStart()
	return r.pursueDrain(ctx, d)
}

// pursueDrain makes one pass, and settles the outcome if that ends the drain.
func (r *Reconciler) pursueDrain(ctx context.Context, d *deletion) (*wait, error) {
	timedOut, onTimeout := d.drainTimedOut(), d.onDrainTimeout()
	external := d.rules.Drain.By == interlockv1.DrainByExternal
	mode := drain.Evict
	switch {
	case timedOut && onTimeout == interlockv1.DrainTimeoutForce:
		mode = drain.Force
	case external:
		mode = drain.Observe
	}

	report, err := drain.Report{}, d.nodeErr
	if err == nil {
		err = d.changeNode(ctx, drain.Cordon)
	}
	if err == nil {
		report, err = r.drainPass(ctx, d.scope, drain.Request{Mode: mode, StartedAt: d.progress.DrainStartedAt.Time})
	}
	giveUp := timedOut && onTimeout == interlockv1.DrainTimeoutProceed
	switch {
	case err != nil && giveUp && waitOnError(err).reason == interlockv1.WorkloadUnreachableReason:
		d.settleWithPodsLeft(interlockv1.DrainAbandonedReason, "The drain timed out unchecked: "+workload.ErrUnreachable.Error())
	case err != nil:
		if !errors.Is(err, workload.ErrSyncing) {
			w := waitOnError(err)
			d.setCondition(interlockv1.DrainingSucceededCondition, metav1.ConditionUnknown, w.reason, w.message)
		}
		return nil, err
	case report.Empty:
		reason := interlockv1.DrainedReason
		if mode == drain.Force {
			reason = interlockv1.DrainedByForceReason
		}
		d.sawEmpty = true
		d.settle(reason, report.Message)
	case external && (reportsComplete(d.node) || reportsComplete(d.machine)):
		d.settleWithPodsLeft(interlockv1.DrainReportedCompleteReason, "The outside drainer reported completion with pods left: "+report.Message)
	case giveUp || report.Unremovable:
		d.settleWithPodsLeft(interlockv1.DrainAbandonedReason, "The drain timed out and was given up: "+report.Message)
	default:
		return d.describeDrain(report, timedOut && mode != drain.Force, mode == drain.Observe), nil
	}
	return nil, nil
}

func (d *deletion) describeDrain(report drain.Report, timedOut, external bool) *wait {
	switch {
	case external:
		return d.unfinished(interlockv1.WaitingForExternalDrainReason, fmt.Sprintf(
			"%s. It ends when the Node is empty, or is annotated %s=true", report.Message, interlockv1.DrainCompleteAnnotation))
	case timedOut:
		return d.unfinished(interlockv1.DrainTimedOutReason, report.Message+". The drain has timed out, and onTimeout Hold keeps the instance until it ends")
	case report.Blocked:
		return d.unfinished(interlockv1.DrainBlockedReason, report.Message)
	default:
		return d.unfinished(interlockv1.DrainingReason, report.Message)
	}
}

func (d *deletion) unfinished(reason, message string) *wait {
	d.setCondition(interlockv1.DrainingSucceededCondition, metav1.ConditionFalse, reason, message)
	return &wait{reason: reason, message: text.Truncate(message, maxMessage/2)}
}

func (r *Reconciler) drainPass(ctx context.Context, s *scope, request drain.Request) (drain.Report, error) {
	request.Cluster, request.Machine, request.Node, request.Now = s.cluster, s.machine, s.node, s.now
	report, err := drain.Pass(ctx, r.Client, s.workload, request)
	s.recheck(report.RecheckAt)
	return report, err
}

func reportsComplete(object metav1.Object) bool {
	return strings.EqualFold(object.GetAnnotations()[interlockv1.DrainCompleteAnnotation], "true")
}

// drainTimedOut also wakes the Machine when it will have.
func (d *deletion) drainTimedOut() bool {
	limit := ptr.Deref(d.machine.Spec.Deletion.NodeDrainTimeoutSeconds, 0)
	if limit <= 0 {
		return false
	}
	// The start is stored in whole seconds, so one more keeps the timeout from coming early.
	deadline := d.progress.DrainStartedAt.Add(time.Duration(limit+1) * time.Second)
	if d.now.Before(deadline) {
		d.recheck(deadline)
		return false
	}
	return true
}

func (d *deletion) onDrainTimeout() interlockv1.DrainTimeoutAction {
	if d.progress.Cause == interlockv1.CauseRemediation && d.rules.Drain.OnTimeout == interlockv1.DrainTimeoutHold {
		return interlockv1.DrainTimeoutProceed
	}
	return d.rules.Drain.OnTimeout
}
