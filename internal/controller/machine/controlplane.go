package machine

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
)

// guardControlPlane says in Held whether an outdated control-plane Machine may be deleted, which the webhook
// enforces. A change of that condition also wakes the control plane, so it does not wait out its back-off.
func (r *Reconciler) guardControlPlane(ctx context.Context, s *scope) error {
	if s.deleting() || s.clusterDeleting() {
		return nil
	}
	if !fleet.IsCandidate(s.original) {
		s.record.TakeBack(s.machine, clusterv1.DeleteMachineAnnotation)
		return nil
	}
	if s.nodeErr != nil {
		s.hold(waitOnError(s.nodeErr))
		return s.nodeErr
	}

	// After a fix every member is outdated, and the control plane would pick the oldest: a good one.
	if fleet.NeverPassed(s.machine, s.record, s.node) {
		s.record.Add(s.machine, clusterv1.DeleteMachineAnnotation, interlockv1.Owner)
	} else {
		s.record.TakeBack(s.machine, clusterv1.DeleteMachineAnnotation)
	}

	if len(s.maintenances) > 0 {
		// The planner's answer for such a Machine may be about its drain slot, and is no leave to delete it.
		s.hold(&wait{reason: interlockv1.InMaintenanceReason, message: "the Machine is in maintenance. To go on, end its MachineMaintenance"})
		return nil
	}
	switch decision, _, err := r.decide(ctx, s); {
	case err != nil:
		s.hold(waitOnError(err))
		return err
	case decision.Go:
		s.hold(&wait{reason: interlockv1.ReplaceableReason, message: "The control plane may delete this Machine", notOurs: true})
	default:
		s.hold(r.waitOn(ctx, s, decision))
	}
	return nil
}
