package board

import (
	"strings"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/lib/wake"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

// view turns a fleet into the planner's input.
type view struct {
	Inputs
	fleet *fleet.Fleet
	// input has one Machine for each of the fleet's Members, in the same order.
	input planner.Fleet
	// nodeVersions has the Node's resource version for each Machine that has a question, by Machine name.
	nodeVersions map[string]string
	// gateHooks are by Machine name: see Answer.
	gateHooks map[string][]string
	// merged caches the merged rules for each set of policies. A fleet has few such sets.
	merged      map[string]*policy.Merged
	silentNodes *inspect.SilentNodes
	recheckAt   time.Time
	// expeditedUntil is zero unless windows and freezes are to be ignored.
	expeditedUntil time.Time
}

// newView fills in what the management cluster knows.
func newView(in Inputs, f *fleet.Fleet) *view {
	v := &view{Inputs: in, fleet: f, nodeVersions: map[string]string{}, gateHooks: map[string][]string{}, merged: map[string]*policy.Merged{}}
	v.input = planner.Fleet{Now: in.Now, Pools: map[record.Owner]planner.Pool{}, Machines: make([]planner.Machine, len(f.Members))}
	v.input.Pause = inspect.PauseMessage(f.Cluster)
	// The plugin reports an invalid time.
	v.expeditedUntil, _ = inspect.ExpeditedUntil(f.Cluster, in.Now)
	v.recheck(v.expeditedUntil)
	paced := f.IsPaced()
	for owner, pool := range f.Pools {
		planned := planner.Pool{Kind: pool.Kind, Desired: pool.Desired, Due: pool.Due, MaxUnavailable: pool.MaxUnavailable, Warning: f.PreflightWarning(pool)}
		if pace, known := in.Pacing.Paces[owner]; known && pace.Fingerprint == f.Fingerprint(pool) {
			planned.Pace = pace
		} else {
			planned.PaceUnknown = paced && f.CanBePaced(pool)
		}
		v.input.Pools[owner] = planned
	}
	requests := map[string][]interlockv1.MachineMaintenance{}
	for _, request := range f.Maintenances {
		requests[request.Spec.MachineName] = append(requests[request.Spec.MachineName], request)
	}
	for i, m := range f.Members {
		v.input.Machines[i] = v.describe(m, requests[m.Name])
	}
	return v
}

func (v *view) describe(m *fleet.Member, requests []interlockv1.MachineMaintenance) planner.Machine {
	planned := planner.MachineOf(m)
	planned.Rules, planned.Verdict = v.rules(m.Policies).Replacement, v.Pacing.Verdicts[m.Name]
	planned.Pause, planned.RolledBack = v.fleet.OwnerPause(m).Message(), v.fleet.IsRolledBack(m)
	if !v.expeditedUntil.IsZero() {
		planned.Rules.Schedules = nil
	}
	if record := m.Record.Maintenance; record != nil {
		planned.Maintenance = planner.Maintenance{Active: !record.Returning, HasSlot: !record.DrainStartedAt.IsZero()}
	}
	if planned.Renewal = v.renewalOf(m); planned.Renewal != (planner.Renewal{}) {
		planned.Since = m.BornAt().Time
	}
	planned.Unavailable = util.IsControlPlaneMachine(m.Machine) && !conditions.IsTrue(m, clusterv1.MachineAvailableCondition)
	active, _ := inspect.ActiveMaintenances(requests, m.Name, v.Now)
	for _, request := range active {
		if request.Spec.Drains() && !planned.Maintenance.HasSlot && !annotations.HasPaused(m) {
			planned.Maintenance.WantsSlot, planned.Since = true, request.CreationTimestamp.Time
			if start := request.Spec.StartTime; start != nil && start.After(planned.Since) {
				planned.Since = start.Time
			}
		}
	}
	if m.Stage.Deleting() {
		planned.Since, planned.Cause = m.DeletionTimestamp.Time, v.fleet.Cause(m)
	}
	return planned
}

func (v *view) renewalOf(m *fleet.Member) planner.Renewal {
	renewal := planner.Renewal{Requested: policy.AsksToBeReplaced(m.Machine), Kept: inspect.IsKept(m.Machine)}
	switch {
	case m.Stage.Deleting():
		renewal.Expired = v.fleet.Cause(m) == interlockv1.CauseExpiry
	case annotations.HasPaused(m), m.Record.SetAside != nil:
		// The first could not take a grant, and the second has been moved and is deleted again.
		return planner.Renewal{}
	default:
		if renewal.Expired = inspect.HasExpired(m.ExpiresAt(), v.Now); renewal != (planner.Renewal{}) {
			renewal.Refusal = v.fleet.CannotRenew(m)
		}
	}
	return renewal
}

func (v *view) rules(policies policy.Set) *policy.Merged {
	key := strings.Join(policies.Names(), ",")
	if v.merged[key] == nil {
		v.merged[key] = new(policies.Merge())
	}
	return v.merged[key]
}

func (v *view) recheck(at time.Time) {
	if at.After(v.Now) {
		v.recheckAt = wake.Earliest(v.recheckAt, at)
	}
}
