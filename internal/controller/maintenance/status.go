package maintenance

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/status/hold"
)

// progress is how far one request has come.
type progress struct {
	ready, stalled  bool
	reason, message string
	// outOfService is set from when the Machine starts this maintenance until it is back in service.
	outOfService bool
	startedAt    metav1.Time
}

// progressOf reads the request's progress from its Machine, which may be nil.
func progressOf(request *interlockv1.MachineMaintenance, machine *clusterv1.Machine, now time.Time) progress {
	if machine == nil {
		return progress{stalled: true, reason: interlockv1.MachineNotFoundReason, message: "spec.machineName: there is no Machine " + request.Spec.MachineName}
	}
	stored, _ := record.Read[record.Machine](machine)
	serving := stored.Maintenance != nil && slices.Contains(stored.Maintenance.Requests, request.Name)
	wanted := request.Spec.Cordons() && request.DeletionTimestamp.IsZero()
	switch start, at := request.Spec.StartTime, stage.Of(machine, false); {
	case at.HadTurn() || (at.Deleting() && !serving):
		return progress{stalled: true, reason: interlockv1.MachineDeletingReason, message: "The Machine is being deleted"}
	case serving:
		p := servingProgress(request, machine, stored.Maintenance, wanted)
		p.outOfService, p.startedAt = true, stored.Maintenance.StartedAt
		return p
	case !wanted:
		return progress{ready: true, reason: interlockv1.InServiceReason, message: "The request asks for neither a cordon nor a drain"}
	case start != nil && start.After(now):
		return progress{reason: interlockv1.ScheduledReason, message: "It starts at " + text.Time(start.Time)}
	default:
		return waitingProgress(machine)
	}
}

func servingProgress(request *interlockv1.MachineMaintenance, machine *clusterv1.Machine, record *record.Maintenance, wanted bool) progress {
	drained := conditions.Get(machine, interlockv1.DrainingSucceededCondition)
	switch {
	case record.Returning || !wanted:
		return returningProgress(machine, record)
	case record.Served[request.Name] != request.Generation:
		// The Machine's conditions are still about an earlier spec, or about other requests.
		return waitingProgress(machine)
	case !request.Spec.Drains() && conditions.GetReason(machine, interlockv1.SchedulableCondition) == interlockv1.PartialMaintenanceReason:
		return progress{ready: true, reason: interlockv1.PartialMaintenanceReason, message: conditions.GetMessage(machine, interlockv1.SchedulableCondition)}
	case !request.Spec.Drains():
		return progress{ready: true, reason: interlockv1.CordonedReason, message: "The Node is cordoned"}
	case drained == nil:
		return waitingProgress(machine)
	default:
		return progress{
			ready:   drained.Status == metav1.ConditionTrue || drained.Reason == interlockv1.PartiallyDrainedReason,
			stalled: drained.Reason == interlockv1.DrainTimedOutReason,
			reason:  drained.Reason, message: drained.Message,
		}
	}
}

func returningProgress(machine *clusterv1.Machine, record *record.Maintenance) progress {
	p := progress{reason: interlockv1.ReturningReason, message: "The Node goes back into service once its gates pass again"}
	if gates := conditions.Get(machine, interlockv1.NodeReadyPlusPlusCondition); gates != nil && gates.Status != metav1.ConditionTrue {
		p.message += ": " + gates.Message + ". To go on, fix that, annotate the Machine with " + interlockv1.WaiveGatesAnnotation + ", or delete it"
	}
	if record.GivenUp {
		p.stalled, p.reason = true, interlockv1.GatesTimedOutReason
	}
	return p
}

func waitingProgress(machine *clusterv1.Machine) progress {
	for _, conditionType := range []string{interlockv1.HeldCondition, interlockv1.NodeReadyPlusPlusCondition} {
		if c := conditions.Get(machine, conditionType); c != nil && (hold.Of(c.Reason).DelaysMaintenance || c.Reason == interlockv1.WaitingForNodeReason) {
			return progress{reason: c.Reason, message: c.Message}
		}
	}
	return progress{reason: interlockv1.ProgressingReason, message: "Waiting for the Machine to leave service. A paused one does not"}
}

// writeTo sets the request's status, and returns when the status will change although no object does.
func (p progress) writeTo(request *interlockv1.MachineMaintenance, now time.Time) (recheckAt time.Time) {
	status := &request.Status
	set := reconciling.ConditionSetter(&status.Conditions, request.Generation, now)
	status.ObservedGeneration, status.StartedAt = request.Generation, nil
	set(interlockv1.ReadyCondition, p.ready, p.reason, p.message)
	if p.stalled {
		set(interlockv1.StalledCondition, true, p.reason, p.message)
	} else {
		set(interlockv1.StalledCondition, false, p.reason, "")
	}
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
