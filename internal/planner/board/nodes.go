package board

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/noderefutil"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/readiness/gate"
	"github.com/capi-interlock/interlock/internal/record"
)

// WorkloadCluster reads Nodes and what gates check. A change to what was read, except a heartbeat, triggers a new plan.
type WorkloadCluster interface {
	gate.WorkloadCluster
	NodeOf(*clusterv1.Machine) (*corev1.Node, error)
	// WatchHeartbeats makes that Node's heartbeats count as changes too.
	WatchHeartbeats(nodeName string)
}

// demand is what the Machines that want to go require of the other Machines in their pool.
type demand struct {
	departed policy.Set
	// replacing is set if one of them is to be replaced by another Node, rather than scaled down or removed.
	replacing bool
}

// observeNodes fills in what the Nodes show, for the pools in which some Machine wants to go. Other pools cannot
// change a decision.
func (v *view) observeNodes(ctx context.Context) error {
	demands := map[record.Owner]demand{}
	for i, m := range v.fleet.Members {
		if v.input.Machines[i].Question().NeedsReplacement() {
			d := demands[m.Owner]
			demands[m.Owner] = demand{v.addDepartedPolicies(d.departed, m), d.replacing || m.Outdated || m.Record.SetAside != nil}
		}
	}
	for i, m := range v.fleet.Members {
		planned := &v.input.Machines[i]
		d, matters := demands[m.Owner]
		if !matters && planned.Question() == planner.NoQuestion {
			continue
		}
		node, err := v.Workload.NodeOf(m.Machine)
		if err == nil && matters {
			err = v.observe(ctx, m, node, planned, d)
		}
		if err != nil {
			return err
		}
		if planned.Question() != planner.NoQuestion {
			v.nodeVersions[m.Name] = versionOf(node)
		}
	}
	v.capExclusions()
	return nil
}

func (v *view) capExclusions() {
	asking, planned := map[*fleet.Member]policy.Exclusion{}, map[*fleet.Member]*planner.Machine{}
	for i, m := range v.fleet.Members {
		if p := &v.input.Machines[i]; p.Exclusion != "" {
			asking[m], planned[m] = p.Rules.Exclusion, p
		}
	}
	for _, m := range v.fleet.OverCap(asking) {
		planned[m].OverCap = true
	}
}

// addDepartedPolicies adds the policies that govern m only because it is already deleting: they have since been
// deleted, or select it no more. Its replacement must still pass their gates.
func (v *view) addDepartedPolicies(departed policy.Set, m *fleet.Member) policy.Set {
	machineLabels := policy.Labels(m.Machine, m.Record)
	for _, p := range m.Policies {
		known := slices.ContainsFunc(departed, func(other policy.Policy) bool { return other.Name == p.Name })
		if !known && (!p.Enforces() || !p.Selects(v.fleet.Cluster, machineLabels)) {
			departed = append(departed, p)
		}
	}
	return departed
}

func (v *view) observe(ctx context.Context, m *fleet.Member, node *corev1.Node, planned *planner.Machine, d demand) (err error) {
	departed := v.rules(d.departed).Readiness.Gates
	planned.Exclusion = inspect.Exclusion(m.Machine, m.Record, node, planned.Rules.Exclusion)
	dead, err := v.observeSilence(m, node, planned)
	if node == nil || err != nil {
		planned.Exempt, planned.Problem = dead || !m.Status.NodeRef.IsDefined(), "has no Node"
		return err
	}
	record := readiness.RecordOf(node, readiness.ScopeOf(m.Machine, m.Record, node))
	planned.Exempt = dead || inspect.IsGivenUp(m.Machine, m.Record) || (record.PassedAt.IsZero() && inspect.NeverPassed(m.Machine, m.Record, node))

	passed := !record.PassedAt.IsZero() || (!readiness.HasTaint(node, interlockv1.NotReadyTaint) && !isGated(m))
	switch {
	case !noderefutil.IsNodeReady(node):
		planned.Problem = "is not Ready"
	case !passed:
		// While a new policy adopts the Machine its condition names no gate, but a departed policy's gate may be failing.
		if planned.Problem, err = v.firstFailure(ctx, m, node, departed); err != nil {
			return err
		}
		planned.Problem = cmp.Or(planned.Problem, "has not passed"+gatesDetail(m))
	case readiness.HasTaint(node, interlockv1.DegradedTaint):
		planned.Problem = "is degraded by" + gatesDetail(m)
	case planned.Verdict.Abandoned:
		planned.Problem = "runs a template that has been rolled back or changed"
	case planned.Unhealthy:
		planned.Problem = "has failed its MachineHealthCheck"
	default:
		planned.Serving = true
	}
	if !planned.Serving || m.Stage.Deleting() {
		return nil
	}

	// A replacement must accept pods and pass the current gates. Other Nodes, and a Node that was adopted without any gate,
	// only have to keep passing the gates that they passed before.
	isReplacement := d.replacing && !m.Outdated
	if isReplacement {
		// If the rollout wants the Node tainted, that is no problem: pods are then meant to move to old Nodes.
		if planned.Verdict.TaintValue == "" && readiness.HasTaint(node, interlockv1.RolloutTaint) {
			planned.Problem = "still has the taint of a halt or a wave"
		}
		if planned.Problem = cmp.Or(planned.Problem, inspect.WhyClosed(m.Machine, node)); planned.Problem != "" {
			return nil
		}
	}
	gates := slices.Clone(v.rules(m.Policies).Readiness.Gates)
	if !isReplacement || (record.Adopted && len(record.Gates) == 0) {
		gates = slices.DeleteFunc(gates, func(g interlockv1.Gate) bool { return !slices.Contains(record.Gates, gate.ID(g)) })
	}
	if m.Outdated {
		planned.Problem, err = v.firstFailure(ctx, m, node, gates)
		return err
	}
	planned.Problem, err = v.firstFailure(ctx, m, node, append(gates, departed...))
	planned.Problem = cmp.Or(planned.Problem, v.requestGateHooks(m, record, departed))
	return err
}

// requestGateHooks asks the Machine to run the hook gates of departed policies that it has not passed. It names the first
// hook that has not succeeded yet.
func (v *view) requestGateHooks(m *fleet.Member, stored record.Node, departed []interlockv1.Gate) (problem string) {
	for _, g := range departed {
		if g.Hook == "" || slices.Contains(stored.Gates, gate.ID(g)) {
			continue
		}
		v.gateHooks[m.Name] = append(v.gateHooks[m.Name], string(g.Hook))
		if run := m.Record.Hooks[record.HookKey(interlockv1.PhaseReadiness, string(g.Hook))]; run.Result != record.HookSucceeded && problem == "" {
			problem = "does not pass " + readiness.Failure(g, gate.Result{Message: cmp.Or(run.Message, "hook "+string(g.Hook)+" has yet to succeed")})
		}
	}
	return problem
}

// isGated is false if the Machine only has to be Ready, for example if it was deleting before a policy selected it.
func isGated(m *fleet.Member) bool {
	return m.Policies.Gates(m) && (!m.Stage.Deleting() || conditions.Has(m, interlockv1.NodeReadyPlusPlusCondition))
}

func (v *view) firstFailure(ctx context.Context, m *fleet.Member, node *corev1.Node, gates []interlockv1.Gate) (string, error) {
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
			// A gate that failed on a stale report passes again with the next heartbeat.
			v.Workload.WatchHeartbeats(node.Name)
			return "does not pass " + readiness.Failure(g, result), nil
		}
		v.recheck(result.RecheckAt)
	}
	return "", nil
}

func gatesDetail(m *fleet.Member) string {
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
