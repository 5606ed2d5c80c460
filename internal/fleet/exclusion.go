package fleet

import (
	"cmp"
	"maps"
	"slices"

	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

// OverCap takes the Machines that ask to be excluded, each with its rules, and returns those for which exclude.max
// leaves no place. One that is being left running keeps its place. Outdated ones come next, and ties go by name.
func (f *Fleet) OverCap(asking map[*Member]policy.Exclusion) (over []*Member) {
	rank := func(m *Member) int {
		switch aside := m.Record.SetAside; {
		case aside != nil && aside.ForExclusion, conditions.GetReason(m, interlockv1.HeldCondition) == interlockv1.ExcludedReason:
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
		case inspect.IsMarked(m.Machine) || m.Stage.HadTurn():
			// It goes anyway, and needs no place.
		case asking[m].Allows(granted[m.Owner]+1, size):
			granted[m.Owner]++
		default:
			over = append(over, m)
		}
	}
	return over
}
