package machine

import (
	"context"
	"errors"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/replacement"
	"github.com/capi-interlock/interlock/internal/workload"
)

// waitForTurn serves interlock-wait-for-replacement.
func (r *Reconciler) waitForTurn(ctx context.Context, d *deletion) (*wait, error) {
	if !d.hasHook(interlockv1.WaitForReplacementAnnotation) {
		return nil, nil
	}
	if d.teardown || d.exemptWithoutWorkload() {
		d.lift(interlockv1.WaitForReplacementAnnotation)
		return nil, nil
	}
	if d.nodeErr != nil {
		return nil, d.nodeErr
	}
	decision, f, err := r.decideFirmly(ctx, d.scope)
	if err != nil {
		return nil, err
	}
	if decision.Go {
		if decision.Unreplaced {
			r.warn(ctx, d.scope, "GoingBeforeReplacement",
				"%s can make no replacement until this Machine is gone, so it goes first", f.Member(d.machine.Name).Owner)
		}
		d.lift(interlockv1.WaitForReplacementAnnotation)
		return nil, nil
	}
	if decision.SetAside != replacement.NotAside {
		r.setAside(ctx, d, f, decision.SetAside == replacement.ForExclusion)
	}
	w := r.waitOn(ctx, d.scope, decision)
	if decision.Reason == interlockv1.ExcludedReason && d.rules.Replacement.Exclusion.UntilEmpty {
		return w, r.waitUntilEmpty(ctx, d, w)
	}
	return w, d.stopEmptying(ctx)
}

// exemptWithoutWorkload is for Machines whose replacement may be what brings the workload cluster's API back.
func (d *deletion) exemptWithoutWorkload() bool {
	return errors.Is(d.nodeErr, workload.ErrUnreachable) && (fleet.IsUnhealthy(d.machine) || d.hasNoNode())
}

// decide asks the planner, on the cache.
func (r *Reconciler) decide(ctx context.Context, s *scope) (replacement.Decision, *fleet.Fleet, error) {
	f, err := fleet.LoadCached(ctx, r.Client, s.cluster)
	if err != nil {
		return replacement.Decision{}, nil, err
	}
	if m := f.Member(s.machine.Name); m == nil || m.ResourceVersion != s.original.ResourceVersion {
		// The change that the cache has taken in since brings another reconcile.
		return replacement.Decision{}, nil, errStop
	}
	return r.plan(ctx, s, f)
}

// decideFirmly asks again before anything is acted on: on live reads, and under the Cluster's lock, which is held
// until the Machine is written. So a stale cache or another worker can delay a Machine, but not let one too many go.
func (r *Reconciler) decideFirmly(ctx context.Context, s *scope) (replacement.Decision, *fleet.Fleet, error) {
	decision, f, err := r.decide(ctx, s)
	if err != nil || (!decision.Go && decision.SetAside == replacement.NotAside) {
		return decision, f, err
	}
	if err := s.refreshNode(ctx); err != nil {
		return decision, nil, err
	}
	if len(s.unlocks) == 0 {
		s.unlocks = append(s.unlocks, r.turnLocks.lock(s.cluster))
	}
	if f, _, err = r.loadLive(ctx, s); err != nil {
		return decision, nil, err
	}
	return r.plan(ctx, s, f)
}

func (r *Reconciler) plan(ctx context.Context, s *scope, f *fleet.Fleet) (replacement.Decision, *fleet.Fleet, error) {
	observer := fleet.Observer{Workload: s.workload, Now: s.now, DeadAfter: r.NodeDeadAfter}
	decision, err := observer.Decide(ctx, f, s.machine.Name)
	s.recheck(decision.RecheckAt)
	return decision, f, err
}

// refreshNode reads the Machine's Node live, which also shows that the workload cluster answers now.
func (s *scope) refreshNode(ctx context.Context) error {
	if !s.machine.Status.NodeRef.IsDefined() {
		return nil
	}
	err := s.workload.Refresh(ctx, s.machine.Status.NodeRef.Name)
	if errors.Is(err, workload.ErrSyncing) {
		s.recheck(s.now.Add(10 * reconciling.ConflictRetry))
	}
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	s.node, s.nodeErr = s.workload.NodeOf(s.machine)
	return s.nodeErr
}

// waitOn turns the planner's hold into a wait.
func (r *Reconciler) waitOn(ctx context.Context, s *scope, decision replacement.Decision) *wait {
	w := &wait{reason: decision.Reason, message: decision.Message, waitsFor: decision.WaitsFor}
	if decision.Warning != "" {
		w.message += ". " + decision.Warning
		if !strings.HasSuffix(conditions.GetMessage(s.original, interlockv1.HeldCondition), decision.Warning) {
			r.warn(ctx, s, "HoldBlocksRemediation", "%s", decision.Warning)
		}
	}
	return w
}

// waitUntilEmpty cordons an excluded Node and ends the exclusion once something else has moved its pods.
func (r *Reconciler) waitUntilEmpty(ctx context.Context, d *deletion, w *wait) error {
	if d.node == nil {
		return nil
	}
	if err := d.changeNode(ctx, drain.Cordon); err != nil {
		return err
	}
	report, err := r.drainPass(ctx, d.scope, drain.Request{Mode: drain.Observe, StartedAt: d.machine.DeletionTimestamp.Time})
	if err != nil {
		return err
	}
	d.progress.Emptied = report.Empty
	w.message += ", or move its pods: " + report.Message
	return nil
}

// stopEmptying lifts the cordon of untilEmpty from a Node that is no longer to be emptied, but has to serve on.
func (d *deletion) stopEmptying(ctx context.Context) error {
	wasExcluded := d.record.SetAside != nil && d.record.SetAside.ForExclusion
	if !wasExcluded || d.progress.Emptied || d.record.Maintenance != nil ||
		d.node == nil || !metav1.HasAnnotation(d.node.ObjectMeta, interlockv1.CordonAnnotation) {
		return nil
	}
	return d.changeNode(ctx, drain.Uncordon)
}
