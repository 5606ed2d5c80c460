package machine

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/state"
)

// write stores what the phases decided. Conditions go first, so that a readiness gate never precedes its condition
// and no hook is lifted before DrainingSucceeded says why. Every write is locked to the version that was read: a
// decision made on a stale Machine does not land.
func (r *Reconciler) write(ctx context.Context, s *scope) error {
	s.setHeldCondition()
	// A deleting Machine's damaged record is left for a person to see.
	if s.damage == nil || !s.deleting() {
		state.Write(s.machine, s.record)
	}

	stored, superseded := s.original, []string(nil)
	defer func() {
		r.memory.update(s.original, func(seen *sighting) { seen.superseded = superseded })
	}()
	advance := func(written *clusterv1.Machine) {
		if written.ResourceVersion != stored.ResourceVersion {
			superseded = append(superseded, stored.ResourceVersion)
		}
		stored = written
	}

	if !equality.Semantic.DeepEqual(ownConditions(stored), ownConditions(s.machine)) {
		patched := stored.DeepCopy()
		patched.Status.Conditions = s.machine.DeepCopy().Status.Conditions
		if err := r.Client.Status().Patch(ctx, patched, reconciling.LockedTo(stored)); err != nil {
			return client.IgnoreNotFound(fmt.Errorf("patching the Machine's conditions: %w", err))
		}
		advance(patched)
		r.announceTransitions(ctx, s)
	}

	patched := stored.DeepCopy()
	patched.Labels, patched.Annotations = s.machine.Labels, s.machine.Annotations
	patched.OwnerReferences, patched.Finalizers = s.machine.OwnerReferences, s.machine.Finalizers
	patched.Spec.ReadinessGates = s.machine.Spec.ReadinessGates
	if !equality.Semantic.DeepEqual(stored.ObjectMeta, patched.ObjectMeta) || !equality.Semantic.DeepEqual(stored.Spec, patched.Spec) {
		patched = patched.DeepCopy()
		if err := r.Client.Patch(ctx, patched, reconciling.LockedTo(stored)); err != nil {
			return client.IgnoreNotFound(fmt.Errorf("patching the Machine: %w", err))
		}
		advance(patched)
	}
	for _, effect := range s.afterWrite {
		effect()
	}

	var claimErr error
	if s.record.Unclaimed && !s.deleting() {
		if claimErr = r.claim(ctx, stored, s.record); claimErr == nil {
			superseded = append(superseded, stored.ResourceVersion)
		}
	}
	if err := s.writeNodeConditions(ctx); !apierrors.IsNotFound(err) {
		return errors.Join(claimErr, err)
	}
	return claimErr
}

func (r *Reconciler) event(ctx context.Context, machine *clusterv1.Machine, kind, reason, message string) {
	ctrl.LoggerFrom(ctx).Info(message, "reason", reason)
	reconciling.Event(r.Recorder, machine, kind, reason, message)
}

// note and warn record an event once the change that it tells of has been written, so that it is not repeated.
func (r *Reconciler) note(ctx context.Context, s *scope, reason, format string, args ...any) {
	s.after(func() { r.event(ctx, s.original, corev1.EventTypeNormal, reason, fmt.Sprintf(format, args...)) })
}

func (r *Reconciler) warn(ctx context.Context, s *scope, reason, format string, args ...any) {
	s.after(func() { r.event(ctx, s.original, corev1.EventTypeWarning, reason, fmt.Sprintf(format, args...)) })
}
