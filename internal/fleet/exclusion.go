package fleet

import (
	"cmp"
	"maps"
	"slices"

	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

// addExclusions fills in Exclusion, OverCap and Excluded. It reads no Node, because the manager stores the result of
// inspect.Exclusion in each Machine's record.
func (f *Fleet) addExclusions() {
	asking := map[*Member]policy.Exclusion{}
	for _, m := range f.Members {
		hasRollouts := m.Owner != (record.Owner{}) && m.Owner.Kind != machineSetKind
		if m.isHeldAsExcluded() && inspect.IsKept(m.Machine) {
			// exclude.max is for what Nodes can ask for by themselves.
			m.Excluded = true
		} else if m.isHeldAsExcluded() || (m.Record.Exclusion != "" && hasRollouts) {
			asking[m] = m.Policies.Merge().Replacement.Exclusion
		}
	}
	for _, m := range f.OverCap(asking) {
		m.OverCap = true
	}
	for m := range asking {
		if m.OverCap || m.Stage.HadTurn() {
			continue
		}
		// Under a rolling update, a Machine counts as Excluded only once it is held. Other owners may never delete it.
		pool := f.Pools[m.Owner]
		staysInPlace := m.Outdated && !m.Stage.Deleting() && pool != nil && pool.Kind != strategy.Rolling
		m.Exclusion, m.Excluded = m.Record.Exclusion, m.isHeldAsExcluded() || staysInPlace
	}
}

func (m *Member) isHeldAsExcluded() bool {
	return conditions.GetReason(m, interlockv1.HeldCondition) == interlockv1.ExcludedReason
}

// OverCap returns the Machines that ask to be excluded but exceed exclude.max. Machines that are already excluded count
// first, then outdated Machines, and ties go by name.
func (f *Fleet) OverCap(asking map[*Member]policy.Exclusion) (over []*Member) {
	rank := func(m *Member) int {
		switch {
		case stage.AsideOf(m.Record) == stage.ForExclusion, m.isHeldAsExcluded():
			return 0
		case m.Outdated:
			return 1
		default:
			return 2
		}
	}
	granted := map[record.Owner]int{}
	for _, m := range slices.SortedFunc(maps.Keys(asking), func(a, b *Member) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Name, b.Name)) }) {
		size := 0
		if pool := f.Pools[m.Owner]; pool != nil {
			size = pool.Desired
		}
		switch {
		case m.Stage.HadTurn():
			// It is already leaving, so it does not count towards the limit.
		case asking[m].Allows(granted[m.Owner]+1, size):
			granted[m.Owner]++
		default:
			over = append(over, m)
		}
	}
	return over
}
