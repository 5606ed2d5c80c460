package replacement

import (
	"fmt"
	"maps"
	"slices"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/state"
	"github.com/capi-interlock/interlock/internal/text"
)

// drainSlot holds a Machine while any of its policies has all its slots taken.
func (p *planner) drainSlot(m *Machine) *Decision {
	if m.Maintenance.HasSlot {
		return nil
	}
	for _, budget := range m.Rules.Budgets {
		governed := slices.DeleteFunc(slices.Clone(p.machines), func(other *Machine) bool {
			return !slices.Contains(other.Policies, budget.Policy)
		})
		holders := map[string]string{}
		for _, other := range governed {
			if other.Stage == Leaving || (other.Maintenance.HasSlot && other.Stage != Terminated) {
				holders[p.slotOf(other)] = other.Name
			}
		}
		limit := policy.Resolve(budget.Limit, p.size(governed))
		if _, shared := holders[p.slotOf(m)]; shared || len(holders) < limit {
			continue
		}
		names := slices.Sorted(maps.Values(holders))
		return &Decision{
			Reason: interlockv1.WaitingForDrainSlotReason, WaitsFor: names[0],
			Message: fmt.Sprintf("policy %s allows %d at once, taken by %s. To go on sooner, raise maxConcurrentDrains",
				budget.Policy, limit, text.List(names, 3)),
		}
	}
	return nil
}

// slotOf gives a control plane's deleting Machines one slot between them, because kcp-cleanup may need one of
// them to go before another can.
func (p *planner) slotOf(m *Machine) string {
	if m.deleting() && p.pools[m.Owner].Kind == ControlPlane {
		return m.Owner.String()
	}
	return m.Name
}

// size is what a percentage is taken of. Neither a rollout's surge nor what is set aside adds to it.
func (p *planner) size(machines []*Machine) int {
	members, rolling := map[state.Owner]int{}, map[state.Owner]bool{}
	for _, m := range machines {
		members[m.Owner]++
		rolling[m.Owner] = rolling[m.Owner] || m.Outdated || m.SetAside != NotAside
	}
	total := 0
	for owner, n := range members {
		if rolling[owner] {
			n = min(n, p.pools[owner].Desired)
		}
		total += n
	}
	return total
}
