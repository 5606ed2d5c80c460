package policy

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/noderefutil"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/readiness/gate"
	"github.com/capi-interlock/interlock/internal/status"
	"github.com/capi-interlock/interlock/internal/workload"
)

// nodes is what a dry run reads of a workload cluster.
type nodes interface {
	gate.WorkloadCluster
	NodeOf(*clusterv1.Machine) (*corev1.Node, error)
}

// dryRunPool works out how the Machines of one pool would stand if the policy were enforced. It runs no hook gates.
func (s *summary) dryRunPool(ctx context.Context, f *fleet.Fleet, members []*fleet.Member, w nodes) ([]status.Machine, error) {
	machines, asking, exclusions := make([]status.Machine, len(members)), map[*fleet.Member]policy.Exclusion{}, map[*fleet.Member]string{}
	rules := s.merge(policy.Set{s.policy}).Replacement
	for i, m := range members {
		s.merge(append(slices.Clone(m.Policies), s.policy))
		node, err := w.NodeOf(m.Machine)
		var wait *status.Wait
		if err == nil {
			wait, err = s.dryRunGates(ctx, f, m, node, w)
		}
		if errors.Is(err, workload.ErrUnreachable) {
			wait = &status.Wait{Reason: interlockv1.WorkloadUnreachableReason, Message: err.Error()}
		} else if err != nil {
			return nil, err
		}
		machines[i] = status.Machine{Member: m, Progress: fleet.Progress{Stage: m.Stage, Outdated: m.Outdated, Passed: wait == nil}, Wait: wait}
		machines[i].ExpiresAt = inspect.ExpiresAt(inspect.BornAt(m.Machine, node), policy.Set{s.policy})
		if exclusions[m] = inspect.Exclusion(m.Machine, m.Record, node, rules.Exclusion); exclusions[m] != "" {
			asking[m] = rules.Exclusion
		}
	}
	for _, m := range f.OverCap(asking) {
		s.overCap, exclusions[m] = append(s.overCap, m.Name), ""
	}

	pending := slices.IndexFunc(machines, func(m status.Machine) bool { return m.IsNew() && !m.Passed })
	closed := planner.WaitForWindow(rules.Schedules, s.now)
	for i := range machines {
		switch m := &machines[i]; {
		case !m.Outdated && m.Wait == nil && !m.ExpiresAt.IsZero() && !m.Stage.Deleting():
			m.Wait = s.dryRunExpiry(f, m, exclusions[m.Member])
		case !m.Outdated:
		case exclusions[m.Member] != "":
			m.Excluded, m.Wait = true, &status.Wait{Reason: interlockv1.ExcludedReason, Message: "would be left running: " + exclusions[m.Member]}
		case pending >= 0:
			m.State, m.Wait = status.Held, &status.Wait{
				Reason: interlockv1.WaitingForReplacementReason, Message: "would be held until replacement " + members[pending].Name + " has passed",
			}
		case closed != nil:
			m.State, m.Wait = status.Held, &status.Wait{Reason: closed.Reason, Message: "would be held: " + closed.Message}
			s.recheck(closed.RecheckAt)
		}
	}
	return machines, nil
}

// dryRunExpiry says when the Machine would be replaced for its age.
func (s *summary) dryRunExpiry(f *fleet.Fleet, m *status.Machine, exclusion string) *status.Wait {
	s.recheck(m.ExpiresAt)
	message := "would expire at " + text.Time(m.ExpiresAt)
	if inspect.HasExpired(m.ExpiresAt, s.now) {
		message = "would have expired at " + text.Time(m.ExpiresAt)
	}
	switch refusal := f.CannotRenew(m.Member); {
	case refusal != "":
		return &status.Wait{Reason: interlockv1.RenewalRefusedReason, Message: message + ", but not be replaced: " + refusal}
	case exclusion != "":
		message += ", but be left running: " + exclusion
	}
	return &status.Wait{Reason: interlockv1.RenewalPendingReason, Message: message}
}

// dryRunGates returns what the Machine would wait for if it were new, or nil if it would pass.
func (s *summary) dryRunGates(ctx context.Context, f *fleet.Fleet, m *fleet.Member, node *corev1.Node, w nodes) (*status.Wait, error) {
	if node == nil {
		return &status.Wait{Reason: interlockv1.WaitingForNodeReason, Message: "would wait for its Node"}, nil
	}
	var failures []string
	for _, g := range s.policy.Spec.Readiness.Gates {
		if g.Hook != "" {
			continue
		}
		result, err := gate.Check(ctx, g, gate.Subject{Node: node, Machine: m.Machine, Cluster: f.Cluster, Workload: w, Now: s.now})
		if err != nil {
			return nil, err
		}
		if s.recheck(result.RecheckAt); !result.Passed {
			failures = append(failures, readiness.Failure(g, result))
		}
	}
	switch {
	case len(failures) > 0:
		return &status.Wait{Reason: interlockv1.GatesPendingReason, Message: "would not pass " + strings.Join(failures, "; ")}, nil
	case !noderefutil.IsNodeReady(node):
		return &status.Wait{Reason: interlockv1.NodeNotReadyReason, Message: "would wait for its Node to be Ready"}, nil
	default:
		return nil, nil
	}
}
