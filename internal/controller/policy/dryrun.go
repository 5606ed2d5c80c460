package policy

import (
	"context"
	"errors"
	"slices"
	"strings"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/readiness/gate"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/workload"
)

// rehearse works out how a Machine would stand if it were new under the policy. Hook gates are not run.
func (s *summary) rehearse(ctx context.Context, f *fleet.Fleet, m *fleet.Member, w nodes) (standing, error) {
	st := standing{Member: m}
	s.merge(append(slices.Clone(m.Policies), s.policy))
	node, err := w.NodeOf(m.Machine)
	var failures []string
	for _, g := range s.policy.Spec.Readiness.Gates {
		if node == nil || err != nil || g.Hook != "" {
			continue
		}
		var result gate.Result
		result, err = gate.Check(ctx, g, gate.Subject{Node: node, Machine: m.Machine, Cluster: f.Cluster, Workload: w, Now: s.now})
		s.recheck(result.RecheckAt)
		if !result.Passed {
			failures = append(failures, readiness.Failure(g, result))
		}
	}
	switch {
	case errors.Is(err, workload.ErrUnreachable):
		st.reason, st.message = interlockv1.WorkloadUnreachableReason, err.Error()
	case err != nil:
		return st, err
	case node == nil:
		st.reason, st.message = interlockv1.WaitingForNodeReason, "would wait for its Node"
	case len(failures) > 0:
		st.reason, st.message = interlockv1.GatesPendingReason, "would not pass "+strings.Join(failures, "; ")
	case !readiness.IsReady(node):
		st.reason, st.message = interlockv1.NodeNotReadyReason, "would wait for its Node to be Ready"
	default:
		st.passed = true
	}
	exclusion := s.ownRules().Exclusion
	if why := inspect.Exclusion(m.Machine, m.Record, node, exclusion); why != "" {
		st.asksUnder = &exclusion
		if m.Outdated {
			st.excluded, st.reason, st.message = true, interlockv1.ExcludedReason, "would be left running: "+why
		}
	}
	return st, nil
}

// rehearseHolds says which of one Cluster's outdated Machines would be held if they were deleted now.
func (s *summary) rehearseHolds(standings []standing) {
	pending := map[record.Owner]string{}
	for _, st := range slices.Backward(standings) {
		if st.pending() && !st.Outdated {
			pending[st.Owner] = st.Name
		}
	}
	closed := planner.WaitForWindow(s.ownRules().Schedules, s.now)
	for i := range standings {
		switch st := &standings[i]; {
		case !st.Outdated || st.excluded || st.held:
		case pending[st.Owner] != "":
			st.held, st.reason = true, interlockv1.WaitingForReplacementReason
			st.message = "would be held until replacement " + pending[st.Owner] + " has passed"
		case closed != nil:
			st.held, st.reason, st.message = true, closed.Reason, "would be held: "+closed.Message
			s.recheck(closed.RecheckAt)
		}
	}
}

func (s *summary) ownRules() policy.Replacement { return s.merge(policy.Set{s.policy}).Replacement }
