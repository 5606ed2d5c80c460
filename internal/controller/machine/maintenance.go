package machine

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/state"
	"github.com/capi-interlock/interlock/internal/text"
)

// beginMaintenance takes the Machine as far out of service as its MachineMaintenances ask. When none is left it
// starts the round of gates that endMaintenance waits for.
func (r *Reconciler) beginMaintenance(ctx context.Context, s *scope) error {
	if !s.inService() || (s.deleting() && (s.record.Maintenance == nil || s.damage != nil)) {
		return nil
	}
	drains := slices.DeleteFunc(slices.Clone(s.maintenances), func(m interlockv1.MachineMaintenance) bool { return !m.Spec.Drains() })
	if len(drains) == 0 && !s.deleting() {
		conditions.Delete(s.machine, interlockv1.DrainingSucceededCondition)
	}
	if len(s.maintenances) == 0 {
		if m := s.record.Maintenance; m != nil && !m.Returning {
			m.Returning = true
			s.record.Round++
			conditions.Delete(s.machine, interlockv1.DrainingSucceededCondition)
		}
		return nil
	}

	hadSlot := s.record.Maintenance != nil && !s.record.Maintenance.DrainStartedAt.IsZero()
	hasSlot := hadSlot
	if len(drains) > 0 && !hadSlot && !s.deleting() {
		decision, _, err := r.decideFirmly(ctx, s)
		if err != nil {
			s.hold(waitOnError(err))
			return err
		}
		if hasSlot = decision.Go; !hasSlot {
			s.hold(r.waitOn(ctx, s, decision))
		}
	}
	// A request that waits for its slot does not cordon meanwhile, or the budget would not protect capacity.
	if !hasSlot && len(drains) == len(s.maintenances) && s.record.Maintenance == nil {
		return nil
	}
	r.recordMaintenance(ctx, s, hasSlot && len(drains) > 0)

	if s.node == nil {
		return s.nodeErr
	}
	if err := s.guardFromAutoscaler(ctx, true); err != nil {
		return err
	}
	if err := s.changeNode(ctx, drain.Cordon); err != nil {
		return err
	}
	// A slot is stored before it is used.
	if !hadSlot || len(drains) == 0 {
		return nil
	}
	return r.drainForMaintenance(ctx, s, drains)
}

func (r *Reconciler) recordMaintenance(ctx context.Context, s *scope, draining bool) {
	var names []string
	for _, request := range s.maintenances {
		names = append(names, request.Name)
	}
	m := s.record.Maintenance
	if m == nil || m.Returning {
		m = &state.Maintenance{StartedAt: s.drainStamp()}
		r.note(ctx, s, "MaintenanceStarted", "Out of service for MachineMaintenance %s", text.List(names, 3))
	}
	m.Requests = names
	switch {
	case !draining:
		m.DrainStartedAt = metav1.Time{}
	case m.DrainStartedAt.IsZero():
		m.DrainStartedAt = s.drainStamp()
	}
	s.record.Maintenance = m
	s.record.Add(s.machine, clusterv1.MachineSkipRemediationAnnotation, "")
}

func (r *Reconciler) drainForMaintenance(ctx context.Context, s *scope, drains []interlockv1.MachineMaintenance) error {
	const condition = interlockv1.DrainingSucceededCondition
	started, whole := s.record.Maintenance.DrainStartedAt.Time, false
	for _, request := range drains {
		options, mode := request.Spec.Drain, drain.Evict
		if options.DeadlineSeconds != nil {
			if deadline := started.Add(time.Duration(*options.DeadlineSeconds+1) * time.Second); s.now.Before(deadline) {
				s.recheck(deadline)
			} else {
				mode = drain.Observe
			}
		}
		report, err := r.drainPass(ctx, s, drain.Request{Mode: mode, StartedAt: started, Maintenance: &options})
		switch {
		case err != nil:
			w := waitOnError(err)
			s.setCondition(condition, metav1.ConditionUnknown, w.reason, w.message)
			return err
		case report.Empty:
			whole = whole || options.PodSelector == nil
			continue
		case mode == drain.Observe:
			s.setCondition(condition, metav1.ConditionFalse, interlockv1.DrainTimedOutReason,
				fmt.Sprintf("%s. To go on evicting, raise drain.deadlineSeconds of MachineMaintenance %s", report.Message, request.Name))
		case report.Blocked:
			s.setCondition(condition, metav1.ConditionFalse, interlockv1.DrainBlockedReason, report.Message)
		default:
			s.setCondition(condition, metav1.ConditionFalse, interlockv1.DrainingReason, report.Message)
		}
		return nil
	}
	if whole {
		s.setCondition(condition, metav1.ConditionTrue, interlockv1.DrainedReason, "Node "+s.node.Name+" is cordoned and empty")
	} else {
		s.setCondition(condition, metav1.ConditionFalse, interlockv1.PartiallyDrainedReason, "The pods of the podSelector are gone. Others were left running")
	}
	return nil
}

// endMaintenance puts the Node back in service once its gates have passed again. It also lifts a cordon of
// Interlock's that nothing asks for, as after a clusterctl move.
func (r *Reconciler) endMaintenance(ctx context.Context, s *scope) error {
	m := s.record.Maintenance
	if !s.inService() || s.nodeErr != nil || (m == nil && s.deleting()) || (m != nil && !m.Returning) {
		return nil
	}
	if m != nil {
		if s.node == nil || !readiness.IsReady(s.node) ||
			readiness.RecordOf(s.node, readiness.ScopeOf(s.machine, s.record, s.node)).PassedAt.Time.IsZero() {
			return nil
		}
	}
	if s.node != nil && metav1.HasAnnotation(s.node.ObjectMeta, interlockv1.CordonAnnotation) {
		if err := s.changeNode(ctx, drain.Uncordon); err != nil {
			return err
		}
	}
	if s.node != nil {
		if err := s.guardFromAutoscaler(ctx, false); err != nil {
			return err
		}
	}
	if m != nil {
		s.record.Maintenance = nil
		s.record.TakeBack(s.machine, clusterv1.MachineSkipRemediationAnnotation)
		r.note(ctx, s, "MaintenanceEnded", "The gates have passed again, and the Machine is back in service")
	}
	return nil
}

// guardFromAutoscaler disables scale-down of the Node, or takes that back if it was Interlock's doing.
func (s *scope) guardFromAutoscaler(ctx context.Context, guard bool) error {
	ours := metav1.HasAnnotation(s.node.ObjectMeta, interlockv1.ScaleDownGuardAnnotation)
	if guard && s.node.Annotations[interlockv1.AutoscalerScaleDownDisabledAnnotation] == "true" || !guard && !ours {
		return nil
	}
	node := s.node.DeepCopy()
	for _, key := range []string{interlockv1.AutoscalerScaleDownDisabledAnnotation, interlockv1.ScaleDownGuardAnnotation} {
		if guard {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, "true")
		} else {
			delete(node.Annotations, key)
		}
	}
	return s.patchNode(ctx, node)
}
