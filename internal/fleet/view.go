package fleet

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/gate"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/replacement"
	"github.com/capi-interlock/interlock/internal/state"
)

// Workload is the part of a workload cluster that decides whether a Machine is good.
type Workload interface {
	gate.Workload
	NodeOf(*clusterv1.Machine) (*corev1.Node, error)
}

// Observer adds what the workload cluster shows to a Fleet.
type Observer struct {
	Workload  Workload
	Now       time.Time
	DeadAfter time.Duration
}

// Decide runs the planner, and returns its decision for one Machine. RecheckAt allows for the Nodes' clocks too.
func (o Observer) Decide(ctx context.Context, f *Fleet, name string) (replacement.Decision, error) {
	v := view{Observer: o, fleet: f, merged: map[string]policy.Merged{}}
	input, err := v.build(ctx)
	if err != nil {
		return replacement.Decision{}, err
	}
	decision := replacement.Plan(input)[name]
	v.recheck(decision.RecheckAt)
	decision.RecheckAt = v.recheckAt
	return decision, nil
}

type view struct {
	Observer
	fleet *Fleet
	// merged has the rules by set of policies, of which a fleet has few.
	merged    map[string]policy.Merged
	recheckAt time.Time
}

func (v *view) build(ctx context.Context) (replacement.Fleet, error) {
	input := replacement.Fleet{Now: v.Now, Pools: map[state.Owner]replacement.Pool{}}
	for owner, pool := range v.fleet.Pools {
		input.Pools[owner] = pool.Pool
	}
	// asking has the owners with a Machine in line, and the gates of policies that govern only those any more.
	asking := map[state.Owner][]interlockv1.Gate{}
	for _, m := range v.fleet.Members {
		planned := v.describe(m)
		input.Machines = append(input.Machines, planned)
		if planned.Stage == replacement.Waiting || planned.Stage == replacement.Candidate {
			asking[m.Owner] = append(asking[m.Owner], v.departedGates(m)...)
		}
	}
	for i, m := range v.fleet.Members {
		if departed, asks := asking[m.Owner]; asks {
			if err := v.observe(ctx, m, &input.Machines[i], departed); err != nil {
				return input, err
			}
		}
	}
	return input, nil
}

// describe fills in what the management cluster knows.
func (v *view) describe(m *Member) replacement.Machine {
	planned := replacement.Machine{
		Name: m.Name, Owner: m.Owner, Stage: stageOf(m), Outdated: m.Outdated, Marked: IsMarked(m.Machine),
		Unhealthy: IsUnhealthy(m.Machine), Policies: m.Policies.Names(), Rules: v.rules(m).Replacement,
	}
	if aside := m.Record.SetAside; aside != nil {
		planned.SetAside = replacement.ForReplacement
		if aside.ForExclusion {
			planned.SetAside = replacement.ForExclusion
		}
	}
	if record := m.Record.Maintenance; record != nil {
		planned.Maintenance = replacement.Maintenance{Active: !record.Returning, HasSlot: !record.DrainStartedAt.IsZero()}
	}
	requests, _ := ActiveMaintenances(v.fleet.Maintenances, m.Name, v.Now)
	for _, request := range requests {
		if request.Spec.Drains() && !planned.Maintenance.HasSlot && !annotations.HasPaused(m) {
			planned.Maintenance.WantsSlot, planned.Since = true, request.CreationTimestamp.Time
			if start := request.Spec.StartTime; start != nil && start.After(planned.Since) {
				planned.Since = start.Time
			}
		}
	}
	if !m.DeletionTimestamp.IsZero() {
		planned.Since, planned.Cause = m.DeletionTimestamp.Time, v.fleet.Cause(m)
	}
	return planned
}

func stageOf(m *Member) replacement.Stage {
	switch {
	case IsCandidate(m.Machine):
		return replacement.Candidate
	case m.DeletionTimestamp.IsZero():
		return replacement.InService
	case !controllerutil.ContainsFinalizer(m, clusterv1.MachineFinalizer):
		return replacement.Terminated
	case !policy.HasHook(m, interlockv1.WaitForReplacementAnnotation):
		return replacement.Leaving
	case m.Damaged, annotations.HasPaused(m), !AtPreTerminate(m.Machine) && len(OtherHooks(m.Machine, interlockv1.PhasePreDrain)) > 0:
		return replacement.Blocked
	default:
		return replacement.Waiting
	}
}

func (v *view) rules(m *Member) policy.Merged {
	key := strings.Join(m.Policies.Names(), ",")
	merged, known := v.merged[key]
	if !known {
		merged = m.Policies.Merge()
		v.merged[key] = merged
	}
	return merged
}

// departedGates are those of policies that govern m only because it is deleting. Its replacement must still pass them.
func (v *view) departedGates(m *Member) []interlockv1.Gate {
	machineLabels := policy.Labels(m.Machine, m.Record)
	return m.Policies.Filter(func(p policy.Policy) bool {
		return !p.Enforces() || !p.Selects(v.fleet.Cluster, machineLabels)
	}).Merge().Readiness.Gates
}

// observe fills in what the Machine's Node shows.
func (v *view) observe(ctx context.Context, m *Member, planned *replacement.Machine, departed []interlockv1.Gate) error {
	node, err := v.Workload.NodeOf(m.Machine)
	if err != nil {
		return err
	}
	planned.Exclusion = Exclusion(m.Machine, m.Record, node, planned.Rules.Exclusion)
	if node == nil {
		planned.Exempt, planned.Problem = true, "has no Node"
		return nil
	}
	diesAt := DiesAt(node, v.DeadAfter)
	dead := !diesAt.IsZero() && !diesAt.After(v.Now)
	v.recheck(diesAt)
	planned.Exempt = dead || planned.Unhealthy || NeverPassed(m.Machine, m.Record, node)

	record := readiness.RecordOf(node, readiness.ScopeOf(m.Machine, m.Record, node))
	passed := !record.PassedAt.IsZero() || (!readiness.HasTaint(node, interlockv1.NotReadyTaint) && !v.isGated(m))
	switch {
	case !readiness.IsReady(node):
		planned.Problem = "is not Ready"
	case !passed:
		// While a new policy adopts it, its own condition has nothing to say, but a departed policy's gate may.
		if planned.Problem, err = v.firstFailure(ctx, m, node, departed); err != nil {
			return err
		}
		planned.Problem = cmp.Or(planned.Problem, "has not passed"+because(m))
	case readiness.HasTaint(node, interlockv1.DegradedTaint):
		planned.Problem = "is degraded by" + because(m)
	case planned.Unhealthy:
		planned.Problem = "has failed its MachineHealthCheck"
	default:
		planned.Serving = true
	}
	if !planned.Serving || !m.DeletionTimestamp.IsZero() {
		return nil
	}

	gates := slices.DeleteFunc(slices.Clone(v.rules(m).Readiness.Gates), func(g interlockv1.Gate) bool {
		return !slices.Contains(record.Gates, gate.ID(g))
	})
	if !m.Outdated {
		gates = append(gates, departed...)
	}
	planned.Problem, err = v.firstFailure(ctx, m, node, gates)
	return err
}

// isGated is false for a Machine that has only to be Ready, which includes one that was deleting before its policy came.
func (v *view) isGated(m *Member) bool {
	return len(m.Policies) > 0 && (m.DeletionTimestamp.IsZero() || conditions.Has(m, interlockv1.NodeReadyPlusPlusCondition))
}

func (v *view) firstFailure(ctx context.Context, m *Member, node *corev1.Node, gates []interlockv1.Gate) (string, error) {
	subject := gate.Subject{Node: node, Machine: m.Machine, Cluster: v.fleet.Cluster, Workload: v.Workload, Now: v.Now}
	for _, g := range gates {
		if g.Hook != "" {
			continue
		}
		result, err := gate.Check(ctx, g, subject)
		if err != nil {
			return "", err
		}
		if !result.Passed {
			return "does not pass " + readiness.Failure(g, result), nil
		}
	}
	return "", nil
}

func because(m *Member) string {
	switch condition := conditions.Get(m, interlockv1.NodeReadyPlusPlusCondition); {
	case condition == nil:
		return " its gates"
	case slices.Contains([]string{interlockv1.GatesPendingReason, interlockv1.GatesTimedOutReason, interlockv1.DegradedReason}, condition.Reason):
		return " " + condition.Message
	case condition.Reason == interlockv1.StabilizingReason:
		return " yet: " + condition.Message
	default:
		return " its gates"
	}
}

func (v *view) recheck(at time.Time) {
	if at.After(v.Now) && (v.recheckAt.IsZero() || at.Before(v.recheckAt)) {
		v.recheckAt = at
	}
}
