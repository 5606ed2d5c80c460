package machine

import (
	"context"
	"fmt"
	"slices"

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
	if len(drains) == 0 {
		conditions.Delete(s.machine, interlockv1.DrainingSucceededCondition)
	}
	if len(s.maintenances) == 0 {
		s.followReturn()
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
		if !decision.Go && decision.Reason == "" {
			// The request has been withdrawn, and the cache's news of that brings another reconcile.
			return errStop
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
	draining := hadSlot && len(drains) > 0
	served := map[string]int64{}
	for _, request := range s.maintenances {
		if draining || !request.Spec.Drains() {
			served[request.Name] = request.Generation
		}
	}
	s.record.Maintenance.Served = served
	if !draining {
		return nil
	}
	return r.drainForMaintenance(ctx, s, drains)
}

// followReturn starts a new round of gates, and gives a Node that fails to come back to its MachineHealthCheck.
func (s *scope) followReturn() {
	m := s.record.Maintenance
	if m == nil {
		return
	}
	if !m.Returning {
		m.Returning, m.ReturningSince, m.Served = true, s.drainStamp(), nil
		s.record.Round++
	}
	if deadline := m.ReturningSince.Add(s.rules.Readiness.Timeout); s.now.Before(deadline) {
		s.recheck(deadline)
		return
	}
	m.GivenUp = true
	s.record.TakeBack(s.machine, clusterv1.MachineSkipRemediationAnnotation)
}

// describeMaintenances names the requests and their reasons.
func describeMaintenances(requests []interlockv1.MachineMaintenance) string {
	var parts []string
	for _, request := range requests {
		if reason := request.Spec.Reason; reason != "" {
			parts = append(parts, fmt.Sprintf("%s (%q)", request.Name, text.Truncate(reason, 200)))
		} else {
			parts = append(parts, request.Name)
		}
	}
	return "MachineMaintenance " + text.List(parts, 3)
}

func (r *Reconciler) recordMaintenance(ctx context.Context, s *scope, draining bool) {
	var names []string
	for _, request := range s.maintenances {
		names = append(names, request.Name)
	}
	m := s.record.Maintenance
	if m == nil || m.Returning {
		m = &state.Maintenance{StartedAt: s.drainStamp()}
		r.note(ctx, s, "MaintenanceStarted", "Out of service for %s", describeMaintenances(s.maintenances))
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

// endMaintenance puts the Node back in service once its gates have passed again. It also lifts a cordon of
// Interlock's that nothing asks for, as after a clusterctl move.
func (r *Reconciler) endMaintenance(ctx context.Context, s *scope) error {
	m := s.record.Maintenance
	if !s.inService() || s.nodeErr != nil || (m == nil && s.deleting()) || (m != nil && !m.Returning) {
		return nil
	}
	if m != nil && !s.mayReturn() {
		return nil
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

// mayReturn waits for the return to be stored, so that DrainingSucceeded is gone before the cordon is.
func (s *scope) mayReturn() bool {
	stored, _ := state.Read[state.Machine](s.original)
	if stored.Maintenance == nil || !stored.Maintenance.Returning || s.node == nil || !readiness.IsReady(s.node) {
		return false
	}
	return !readiness.RecordOf(s.node, readiness.ScopeOf(s.machine, s.record, s.node)).PassedAt.Time.IsZero()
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
