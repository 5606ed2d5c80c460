package policy

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/lib/wake"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/policy/window"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/status"
	"github.com/capi-interlock/interlock/internal/status/hold"
)

// summary gathers what a policy's status says, one Cluster at a time.
type summary struct {
	policy policy.Policy
	now    time.Time

	machines  []status.Machine
	rollouts  []interlockv1.RolloutStatus
	conflicts sets.Set[string]
	// stalledRollout is set if a pool's canary or wave needs a person.
	stalledRollout *health
	// overCap names the Machines whose exclusion exclude.max refuses.
	overCap        []string
	providerLimits sets.Set[string]
	// rules caches the merged rules for each set of policies. A fleet has few such sets.
	rules map[string]policy.Merged
	// stillGoverned names the objects that keep a deleted policy's finalizer in place.
	stillGoverned []string
	// heldBack names what keeps a deleted policy in force. governsServing is set if it has a Machine that is not deleting.
	heldBack        []string
	governsServing  bool
	admissionErrors []string
	missingHooks    []string
	recheckAt       time.Time
}

func newSummary(p policy.Policy, now time.Time) *summary {
	return &summary{policy: p, now: now, conflicts: sets.New[string](), providerLimits: sets.New[string](), rules: map[string]policy.Merged{}}
}

func (s *summary) dryRun() bool { return s.policy.Spec.Mode == interlockv1.ModeDryRun }

// addFleet adds the Machines that the policy governs, or under DryRun would. Only a dry run reads w.
func (s *summary) addFleet(ctx context.Context, f *fleet.Fleet, w nodes) error {
	if stored, _ := record.Read[record.Cluster](f.Cluster); slices.Contains(stored.AdmissionPolicyFor, s.policy.Name) && f.Cluster.DeletionTimestamp.IsZero() {
		s.stillGoverned = append(s.stillGoverned, "the admission policy of Cluster "+f.Cluster.Name)
		if stored.AdmissionPolicyError != "" && ptr.Deref(s.policy.Spec.Readiness.TaintAtAdmission, false) {
			s.admissionErrors = append(s.admissionErrors, "Cluster "+f.Cluster.Name+": "+stored.AdmissionPolicyError)
		}
	}
	cluster := status.Summarize(f, s.now)
	for _, pool := range cluster.Pools {
		var ours []status.Machine
		var wouldGovern []*fleet.Member
		for _, machine := range pool.Machines {
			m := machine.Member
			if slices.Contains(m.Record.Policies, s.policy.Name) {
				s.stillGoverned = append(s.stillGoverned, "Machine "+m.Name)
			}
			switch {
			case slices.ContainsFunc(m.Policies, func(p policy.Policy) bool { return p.Name == s.policy.Name }):
				ours = append(ours, s.governed(machine))
				s.noteIfHeldBack(f, machine)
			case s.dryRun() && s.policy.Selects(f.Cluster, policy.Labels(m.Machine, m.Record)):
				wouldGovern = append(wouldGovern, m)
			default:
				continue
			}
			if limits := m.ProviderLimits(); limits != "" {
				s.providerLimits.Insert(limits)
			}
		}
		if len(wouldGovern) > 0 {
			imagined, err := s.dryRunPool(ctx, f, wouldGovern, w)
			if err != nil {
				return err
			}
			ours = append(ours, imagined...)
		}
		s.machines = append(s.machines, ours...)
		s.addRollout(f, cluster, pool, ours)
	}
	return nil
}

// governed collects a Machine's conflicts and refused exclusion. It drops any wait that is not for a hold or for gates.
func (s *summary) governed(m status.Machine) status.Machine {
	s.merge(m.Member.Policies)
	if m.Member.OverCap {
		s.overCap = append(s.overCap, m.Member.Name)
	}
	switch {
	case m.Wait.IsHold():
		s.recheck(m.Wait.StallsAt)
	case !isPending(m):
		m.Wait = nil
	case m.Wait == nil:
		m.Wait = &status.Wait{Reason: interlockv1.WaitingForNodeReason}
	}
	return m
}

// merge also notes where the policies of a Machine disagree.
func (s *summary) merge(policies policy.Set) policy.Merged {
	key := strings.Join(policies.Names(), ",")
	merged, known := s.rules[key]
	if known {
		return merged
	}
	merged = policies.Merge()
	s.rules[key] = merged
	s.conflicts.Insert(merged.Conflicts...)
	if schedules := merged.Replacement.Schedules; len(schedules) > 1 {
		if _, opens, err := window.NextOpen(schedules, s.now); err == nil && !opens {
			s.conflicts.Insert("the windows of " + text.List(policies.Names(), 5) + " never overlap")
		}
	}
	return merged
}

func (s *summary) recheck(at time.Time) {
	if at.After(s.now) {
		s.recheckAt = wake.Earliest(s.recheckAt, at)
	}
}

func isPending(m status.Machine) bool { return !m.Stage.Deleting() && !m.Passed }

// stallsPolicy leaves out the waits that fail only `kubectl interlock wait`.
func stallsPolicy(m status.Machine) bool {
	return m.Wait.IsStalled() && hold.Of(m.Wait.Reason).Outlook != hold.NeedsPerson
}
