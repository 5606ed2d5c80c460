package machine

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/state"
	"github.com/capi-interlock/interlock/internal/text"
	"github.com/capi-interlock/interlock/internal/workload"
)

// deletion is a deleting Machine's scope.
type deletion struct {
	*scope
	progress *state.Deletion
	// teardown is set when the Cluster or its control plane is going as a whole.
	teardown bool
	// sawEmpty is set when this very reconcile found the Node cordoned and empty.
	sawEmpty bool
}

// reconcileDeletion goes down the waits of a deletion and stops at the first that is not over. Each finds out
// from the annotations and the record whether it is, so the list can be run from the top at any time.
func (r *Reconciler) reconcileDeletion(ctx context.Context, s *scope) error {
	if !s.deleting() || !s.isOurs() {
		return nil
	}
	d, err := r.beginDeletion(ctx, s)
	if d == nil || err != nil {
		return err
	}
	r.abandonReleasedHooks(ctx, d)
	defer d.reportDrain()

	for _, step := range []func(context.Context, *deletion) (*wait, error){
		r.waitForOtherPreDrainHooks,
		r.waitForTurn,
		r.storeTurn,
		r.restoreLabels,
		r.runPreDrainHooks,
		r.drainNode,
		r.waitForClusterAPI,
		r.settleDrain,
		r.waitForWorkloads,
		r.runPreTerminateHooks,
		r.waitForOtherPreTerminateHooks,
		r.takeLastLook,
		r.waitForTermination,
		r.runPostTerminateHooks,
	} {
		w, err := step(ctx, d)
		if err != nil {
			w = waitOnError(err)
		}
		if w != nil {
			s.hold(w)
			return err
		}
	}
	s.hold(&wait{reason: interlockv1.ReleasedReason, notOurs: true})
	return nil
}

// isOurs reports whether Interlock has, or has had, a part in the Machine's deletion.
func (s *scope) isOurs() bool {
	return state.Has(s.machine) || len(policy.HookKeys(s.machine)) > 0 ||
		controllerutil.ContainsFinalizer(s.machine, interlockv1.PostTerminateFinalizer)
}

// beginDeletion records, the first time, what cannot be told later. It returns nil for a Machine that must not move.
func (r *Reconciler) beginDeletion(ctx context.Context, s *scope) (*deletion, error) {
	teardown, err := fleet.InTeardown(ctx, r.API, s.cluster, s.machine)
	if err != nil {
		err = managementError{err}
		s.hold(waitOnError(err))
		return nil, err
	}
	if s.damage != nil {
		// With no hook left there is nothing to hold it by, and nothing for the record to protect.
		if !teardown && len(policy.HookKeys(s.machine)) > 0 {
			s.hold(&wait{reason: interlockv1.StateDamagedReason, message: fmt.Sprintf(
				"%v. To go on, remove it: the deletion then starts afresh with the hooks that are left", s.damage)})
			return nil, nil
		}
		s.damage = nil
	}
	if s.record.Deletion == nil {
		progress := &state.Deletion{
			DrainHook: s.hasHook(interlockv1.DrainAnnotation) || slices.Contains(s.record.Added, interlockv1.DrainAnnotation),
		}
		if !teardown {
			// The cache may not yet have the change to the owner that led to this deletion.
			f, m, err := r.loadLive(ctx, s)
			if err != nil {
				s.hold(waitOnError(err))
				return nil, err
			}
			progress.Cause, progress.Outdated = f.Cause(m), m.Outdated
		}
		s.record.Deletion = progress
	}
	if teardown {
		s.record.Deletion.Cause = interlockv1.CauseClusterDeletion
	}
	return &deletion{scope: s, progress: s.record.Deletion, teardown: teardown}, nil
}

// loadLive reads the fleet past the cache. It stops the reconcile if that shows the Machine to have changed.
func (r *Reconciler) loadLive(ctx context.Context, s *scope) (*fleet.Fleet, *fleet.Member, error) {
	f, err := fleet.LoadLive(ctx, r.API, s.cluster)
	if err != nil {
		return nil, nil, managementError{err}
	}
	m := f.Member(s.machine.Name)
	if m == nil || m.ResourceVersion != s.original.ResourceVersion {
		s.recheck(s.now.Add(10 * reconciling.ConflictRetry))
		return nil, nil, errStop
	}
	return f, m, nil
}

// lift removes one of Interlock's hook annotations.
func (d *deletion) lift(key string) {
	if d.hasHook(key) {
		delete(d.machine.Annotations, key)
		d.progress.Removed = append(d.progress.Removed, key)
	}
}

// hooksIn returns the keys of Interlock's hooks in a phase, built-ins included.
func (d *deletion) hooksIn(phase interlockv1.HookPhase) []string {
	return slices.DeleteFunc(policy.HookKeys(d.machine), func(key string) bool {
		return !strings.HasPrefix(key, phase.Annotation(""))
	})
}

func (r *Reconciler) waitForOtherPreDrainHooks(_ context.Context, d *deletion) (*wait, error) {
	// Once Cluster API has skipped the pre-drain hooks, their owners may never remove them.
	skipped := d.teardown || fleet.AtPreTerminate(d.machine)
	if skipped || len(d.hooksIn(interlockv1.PhasePreDrain)) == 0 || !d.progress.DrainStartedAt.IsZero() {
		return nil, nil
	}
	return waitForOthers("pre-drain", fleet.OtherHooks(d.machine, interlockv1.PhasePreDrain)), nil
}

// storeTurn ends the reconcile in which a Machine got its turn. Until that is written it could still be lost to a
// conflict or a crash, and a drain begun meanwhile would be outside the budget.
func (r *Reconciler) storeTurn(_ context.Context, d *deletion) (*wait, error) {
	if d.teardown || !policy.HasHook(d.original, interlockv1.WaitForReplacementAnnotation) {
		return nil, nil
	}
	return &wait{asBefore: true}, nil
}

func (r *Reconciler) waitForClusterAPI(_ context.Context, d *deletion) (*wait, error) {
	if d.teardown || fleet.AtPreTerminate(d.machine) || len(d.hooksIn(interlockv1.PhasePreTerminate)) == 0 {
		return nil, nil
	}
	return &wait{
		reason: interlockv1.WaitingForClusterAPIReason, notOurs: true,
		message: "Cluster API has yet to finish its own drain and see the volumes detached",
	}, nil
}

// waitForOtherPreTerminateHooks makes the last look the last thing. On a control plane that place is kcp-cleanup's.
func (r *Reconciler) waitForOtherPreTerminateHooks(_ context.Context, d *deletion) (*wait, error) {
	if d.teardown || fleet.IsControlPlane(d.machine) || len(d.hooksIn(interlockv1.PhasePreTerminate)) == 0 {
		return nil, nil
	}
	return waitForOthers("pre-terminate", fleet.OtherHooks(d.machine, interlockv1.PhasePreTerminate)), nil
}

func waitForOthers(phase string, names []string) *wait {
	if len(names) == 0 {
		return nil
	}
	return &wait{
		reason: interlockv1.WaitingForOtherHooksReason, waitsFor: names[0],
		message: fmt.Sprintf("%s hook %s of another owner comes first. It ends when that owner, or you, remove the annotation", phase, text.List(names, 5)),
	}
}

func (r *Reconciler) waitForTermination(_ context.Context, d *deletion) (*wait, error) {
	if !controllerutil.ContainsFinalizer(d.machine, clusterv1.MachineFinalizer) {
		return nil, nil
	}
	return &wait{reason: interlockv1.ReleasedReason, notOurs: true}, nil
}

// managementError marks a failed read of the management cluster, which must not be blamed on the workload cluster.
type managementError struct{ error }

// waitOnError words an error for Held. A network error's text has ports in it, and would change with every try.
func waitOnError(err error) *wait {
	var network *url.Error
	if errors.As(err, &managementError{}) {
		return &wait{reason: interlockv1.RetryingReason, message: "the management cluster could not be read. The manager's log has the error"}
	}
	if errors.Is(err, workload.ErrUnreachable) || errors.As(err, &network) || errors.Is(err, context.DeadlineExceeded) || apierrors.IsTimeout(err) {
		return &wait{
			reason:  interlockv1.WorkloadUnreachableReason,
			message: workload.ErrUnreachable.Error() + ". To go on, restore it, or remove the Machine's hooks to let it go unchecked",
		}
	}
	return &wait{reason: interlockv1.RetryingReason, message: err.Error()}
}
