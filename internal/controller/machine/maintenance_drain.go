package machine

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/drain"
)

// maintenancePass is what one pass found for one request.
type maintenancePass struct {
	request  *interlockv1.MachineMaintenance
	timedOut bool
	report   drain.Report
}

// drainForMaintenance makes one pass for each request, so that one that is stuck does not keep the others' pods.
func (r *Reconciler) drainForMaintenance(ctx context.Context, s *scope, drains []interlockv1.MachineMaintenance) error {
	started := s.record.Maintenance.DrainStartedAt.Time
	var passes []maintenancePass
	for i := range drains {
		pass := maintenancePass{request: &drains[i]}
		request := drain.Request{Mode: drain.Evict, StartedAt: started, Maintenance: &pass.request.Spec.Drain}
		if deadline := evictionDeadline(pass.request, started); deadline.After(s.now) {
			s.recheck(deadline)
		} else if !deadline.IsZero() {
			pass.timedOut, request.Mode = true, drain.Observe
		}
		var err error
		if pass.report, err = r.drainPass(ctx, s, request); err != nil {
			w := waitOnError(err)
			s.setCondition(interlockv1.DrainingSucceededCondition, metav1.ConditionUnknown, w.reason, w.message)
			return err
		}
		passes = append(passes, pass)
	}
	reason, message := summarizeMaintenance(passes)
	s.setCondition(interlockv1.DrainingSucceededCondition, reconciling.StatusOf(reason == interlockv1.DrainedReason), reason, message)
	return nil
}

// evictionDeadline is zero if there is none. A request that joins a drain under way gets all of its own time.
func evictionDeadline(request *interlockv1.MachineMaintenance, started time.Time) time.Time {
	limit := request.Spec.Drain.DeadlineSeconds
	if limit == nil {
		return time.Time{}
	}
	for _, due := range []*metav1.Time{&request.CreationTimestamp, request.Spec.StartTime} {
		if due != nil && due.After(started) {
			started = due.Time
		}
	}
	// The start is stored in whole seconds, so one more keeps the deadline from coming early.
	return started.Add(time.Duration(*limit)*time.Second + time.Second)
}

// summarizeMaintenance gives the reason and message of DrainingSucceeded: those of the first unfinished pass, if any.
func summarizeMaintenance(passes []maintenancePass) (reason, message string) {
	reason, message = interlockv1.PartiallyDrainedReason, "The pods of the podSelector are gone. Others were left running"
	for _, pass := range passes {
		switch selector := pass.request.Spec.Drain.PodSelector; {
		case pass.report.Empty:
			if selector == nil || len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
				reason, message = interlockv1.DrainedReason, pass.report.Message
			}
		case pass.timedOut:
			return interlockv1.DrainTimedOutReason, fmt.Sprintf(
				"%s. To go on evicting, raise drain.deadlineSeconds of MachineMaintenance %s", pass.report.Message, pass.request.Name)
		case pass.report.Blocked:
			return interlockv1.DrainBlockedReason, pass.report.Message
		default:
			return interlockv1.DrainingReason, pass.report.Message
		}
	}
	return reason, message
}
