package planner

import (
	"fmt"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/policy"
)

// namedWaiters is how many Machines at the head of a line are told which Machine they wait for.
const namedWaiters = 3

// steady words the hold of a Machine far down the line so that it stays true while those ahead come and go.
// Otherwise each Machine that finished would cost a write to every one that waits.
func (p *planner) steady(m *Machine, held Decision) Decision {
	if held.Reason != interlockv1.WaitingForReplacementReason && held.Reason != interlockv1.WaitingForDrainSlotReason {
		return held
	}
	pool := p.pools[m.Owner]
	pool.waiting++
	ahead := pool.waiting - 1
	if ahead < namedWaiters || held.Reason == interlockv1.WaitingForDrainSlotReason {
		return held
	}
	general := waitFor("", "other Machines of %s are ahead of this one, and also wait for a replacement. To go on, see what the first of them waits for", m.Owner)
	for _, budget := range m.Rules.Budgets {
		// Those ahead will take the free slots, so this Machine waits for one whatever becomes of the replacements.
		if !m.Maintenance.HasSlot && ahead >= namedWaiters+p.freeSlots(budget) {
			general = farBehindSlot(budget)
			break
		}
	}
	general.SetAside = held.SetAside
	return *general
}

func farBehindSlot(budget policy.Budget) *Decision {
	return &Decision{
		Reason: interlockv1.WaitingForDrainSlotReason,
		Message: fmt.Sprintf("policy %s allows %s at once, and other Machines are ahead of this one. To go on sooner, raise maxConcurrentDrains",
			budget.Policy, budget.Limit.String()),
	}
}
