package planner

import (
	"fmt"
	"slices"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// slots is the use of one policy's maxConcurrentDrains.
type slots struct {
	// taken counts the holders of each slot, and holders lists them all.
	taken   map[string]int
	holders machines
	// idle counts the holders that evict nothing for as long as pods or a person take.
	idle int
	// members counts the policy's Machines by owner. rolling counts only the outdated and set-aside Machines.
	members, rolling map[record.Owner]int
	// renewing counts the Machines that Interlock has deleted, and that have yet to take their slot.
	renewing int
	// waiting counts the Machines held so far for a slot.
	waiting int
}

func (p *planner) slotsOf(policyName string) *slots {
	if p.slots[policyName] == nil {
		p.slots[policyName] = &slots{taken: map[string]int{}, members: map[record.Owner]int{}, rolling: map[record.Owner]int{}}
	}
	return p.slots[policyName]
}

func (s *slots) count(m *Machine, slot string, sign int) {
	s.members[m.Owner] += sign
	if m.Outdated || m.SetAside != stage.NotAside {
		s.rolling[m.Owner] += sign
	}
	if m.isRenewed() && m.deleting() && !m.leaving() && !m.isLeftRunning() {
		s.renewing += sign
	}
	// A drained Machine that stands by disrupts nothing more, and its step may need the slot for the next.
	standsBy := m.StandsBy && m.Verdict.Drain != rollout.MayDrain
	if m.SetAside != stage.ForRollback && !standsBy && !m.GaveUpSlot && (m.Stage == stage.Leaving || (m.Maintenance.HasSlot && m.Stage != stage.Terminated)) {
		s.holders.count(m, sign, true)
		if slot == m.Name && (m.OnlyWaits || m.Pause != "") {
			s.idle += sign
		}
		if s.taken[slot] += sign; s.taken[slot] == 0 {
			delete(s.taken, slot)
		}
	}
}

// drainSlot holds a Machine while any of its policies has all its slots taken. A pool that is leaving a bad template
// does not wait for a drain that is idle.
func (p *planner) drainSlot(m *Machine) *Decision {
	if m.Maintenance.HasSlot && !m.GaveUpSlot {
		return nil
	}
	for _, budget := range m.Rules.Budgets {
		s := p.slotsOf(budget.Policy)
		if s.taken[p.slotOf(m)] > 0 || p.freeSlots(m, budget) > 0 {
			continue
		}
		if s.waiting++; s.waiting > namedWaiters {
			return queuedForSlot(budget)
		}
		names := s.holders.names()
		return &Decision{
			Reason: interlockv1.WaitingForDrainSlotReason, WaitsFor: slices.Min(names), Policy: budget.Policy,
			Message: fmt.Sprintf("policy %s allows %d at once, taken by %s. To go on sooner, raise maxConcurrentDrains",
				budget.Policy, p.limit(budget), text.List(names, 3)),
		}
	}
	return nil
}

// slotOf gives a control plane's deleting Machines one slot between them, because kcp-cleanup may need one of
// them to go before another can.
func (p *planner) slotOf(m *Machine) string {
	if m.deleting() && p.pools[m.Owner].Kind == strategy.ControlPlane {
		return m.Owner.String()
	}
	return m.Name
}

// freeSlots counts the slots that m could take.
func (p *planner) freeSlots(m *Machine, budget policy.Budget) int {
	s := p.slotsOf(budget.Policy)
	free := p.limit(budget) - len(s.taken)
	// A good Machine that was deleted before the rollback takes the room that its owner needs to replace a bad one.
	if m.isOnWayBack() || p.siblings(m).onWayBack > 0 {
		free += s.idle
	}
	return max(0, free)
}

// limit resolves a percentage against the policy's Machines, not counting a rollout's surge or set-aside Machines.
func (p *planner) limit(budget policy.Budget) int {
	s, total := p.slotsOf(budget.Policy), 0
	for owner, n := range s.members {
		if s.rolling[owner] > 0 {
			n = min(n, p.pools[owner].Desired)
		}
		total += n
	}
	return policy.Resolve(budget.Limit, total)
}
