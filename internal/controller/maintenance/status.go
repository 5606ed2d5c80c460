package maintenance

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/state"
	"github.com/capi-interlock/interlock/internal/text"
)

// progress is how far one request has come.
type progress struct {
	ready, stalled  bool
	reason, message string
	// outOfService is set from when the Machine serves the request until it has returned from it.
	outOfService bool
	startedAt    metav1.Time
}

// progressOf reads the request's progress from its Machine, which may be nil.
func progressOf(request *interlockv1.MachineMaintenance, machine *clusterv1.Machine, now time.Time) progress {
	if machine == nil {
		return progress{stalled: true, reason: interlockv1.MachineNotFoundReason, message: "spec.machineName: there is no Machine " + request.Spec.MachineName}
	}
	record, _ := state.Read[state.Machine](machine)
	serving := record.Maintenance != nil && slices.Contains(record.Maintenance.Requests, request.Name)
	wanted := request.Spec.Cordons() && request.DeletionTimestamp.IsZero()
	switch start := request.Spec.StartTime; {
	case !machine.DeletionTimestamp.IsZero() && (!serving || !policy.HasHook(machine, interlockv1.WaitForReplacementAnnotation)):
		return progress{stalled: true, reason: interlockv1.MachineDeletingReason, message: "The Machine is being deleted"}
	case serving:
		p := servingProgress(request, machine, record.Maintenance.Returning || !wanted)
		p.outOfService, p.startedAt = true, record.Maintenance.StartedAt
		return p
	case !wanted:
		return progress{ready: true, reason: interlockv1.InServiceReason, message: "The request asks for nothing"}
	case start != nil && start.After(now):
		return progress{reason: interlockv1.ScheduledReason, message: "It starts at " + text.Time(start.Time)}
	default:
		return waitingProgress(machine)
	}
}

func servingProgress(request *interlockv1.MachineMaintenance, machine *clusterv1.Machine, returning bool) progress {
	drained := conditions.Get(machine, interlockv1.DrainingSucceededCondition)
	switch {
	case returning:
		return progress{reason: interlockv1.ReturningReason,
			message: "The Node is uncordoned once its gates pass again. " + conditions.GetMessage(machine, interlockv1.NodeReadyPlusPlusCondition)}
	case !request.Spec.Drains() && conditions.GetReason(machine, interlockv1.SchedulableCondition) == interlockv1.InMaintenanceReason:
		return progress{ready: true, reason: interlockv1.CordonedReason, message: "The Node is cordoned"}
	case !request.Spec.Drains() || drained == nil:
		return waitingProgress(machine)
	default:
		return progress{
			ready:   drained.Status == metav1.ConditionTrue || drained.Reason == interlockv1.PartiallyDrainedReason,
			stalled: drained.Reason == interlockv1.DrainTimedOutReason,
			reason:  drained.Reason, message: drained.Message,
		}
	}
}

func waitingProgress(machine *clusterv1.Machine) progress {
	if held := conditions.Get(machine, interlockv1.HeldCondition); held != nil && held.Status == metav1.ConditionTrue {
		return progress{reason: held.Reason, message: held.Message}
	}
	return progress{reason: interlockv1.ProgressingReason, message: "Waiting for the Machine to leave service. A paused one does not"}
}

// writeTo sets the request's status, and returns when time alone changes it.
func (p progress) writeTo(request *interlockv1.MachineMaintenance, now time.Time) (recheckAt time.Time) {
	status := &request.Status
	set := func(conditionType string, holds bool, reason, message string) {
		condition := metav1.Condition{
			Type: conditionType, Status: metav1.ConditionFalse, Reason: reason, Message: message,
			ObservedGeneration: request.Generation, LastTransitionTime: metav1.NewTime(now),
		}
		if holds {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	status.ObservedGeneration, status.StartedAt = request.Generation, nil
	set(interlockv1.ReadyCondition, p.ready, p.reason, p.message)
	set(interlockv1.StalledCondition, p.stalled, p.reason, "")
	if start := request.Spec.StartTime; start != nil {
		recheckAt = start.Time
	}

	overdue, reason, message := false, interlockv1.OnTimeReason, ""
	if p.outOfService {
		status.StartedAt = &p.startedAt
		if expected := request.Spec.ExpectedDurationSeconds; expected != nil {
			recheckAt = p.startedAt.Add(time.Duration(*expected) * time.Second)
			message = "Expected back at " + text.Time(recheckAt)
			if overdue = !now.Before(recheckAt); overdue {
				reason = interlockv1.OverdueReason
			}
		}
	}
	set(interlockv1.OverdueCondition, overdue, reason, message)
	return recheckAt
}
