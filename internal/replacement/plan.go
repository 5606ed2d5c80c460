package replacement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/state"
	"github.com/capi-interlock/interlock/internal/text"
)

// planner serves the line of Machines once. It moves those it lets go to Leaving in its own copy of the fleet,
// so that each decision allows for the ones before it.
type planner struct {
	now      time.Time
	machines []*Machine
	pools    map[state.Owner]Pool
	byOwner  map[state.Owner][]*Machine
	// unreplaced is set by the replacement rule for the Machine being decided.
	unreplaced bool
}

// rule returns what holds the Machine, or nil.
type rule func(*planner, *Machine) *Decision

// rules must all let a Machine go at once. The first that holds it gives the reason.
var rules = []rule{
	(*planner).exclusion,
	(*planner).replacement,
	(*planner).window,
	(*planner).drainSlot,
}

// Plan decides for every Machine that is Waiting, is a Candidate or wants a slot for its maintenance.
func Plan(fleet Fleet) map[string]Decision {
	return plan(fleet, rules)
}

func plan(fleet Fleet, rules []rule) map[string]Decision {
	p := &planner{now: fleet.Now, pools: fleet.Pools, byOwner: map[state.Owner][]*Machine{}}
	copies := slices.Clone(fleet.Machines)
	for i := range copies {
		p.machines = append(p.machines, &copies[i])
	}
	slices.SortFunc(p.machines, func(a, b *Machine) int {
		return cmp.Or(cmp.Compare(p.rank(a), p.rank(b)), a.Since.Compare(b.Since), cmp.Compare(a.Name, b.Name))
	})
	for _, m := range p.machines {
		p.byOwner[m.Owner] = append(p.byOwner[m.Owner], m)
	}

	decisions := map[string]Decision{}
	for _, m := range p.machines {
		switch {
		case m.Stage == Waiting, m.Stage == Candidate && !m.Maintenance.WantsSlot:
			decisions[m.Name] = p.decide(m, rules)
		case m.Maintenance.WantsSlot && !m.deleting():
			decisions[m.Name] = p.decideMaintenance(m)
		}
	}
	return decisions
}

// rank orders the line. Within a rank the longest-waiting Machine is first.
func (p *planner) rank(m *Machine) int {
	switch {
	case m.Stage == Waiting && m.Exempt:
		// It goes whatever the budget, and counts against it.
		return 0
	case m.Stage == Waiting && p.pools[m.Owner].Kind == ControlPlane:
		// Its owner is frozen for as long as it waits.
		return 1
	case m.Stage == Candidate && !m.Maintenance.WantsSlot:
		return 3
	default:
		return 2
	}
}

func (p *planner) decide(m *Machine, rules []rule) Decision {
	p.unreplaced = false
	held := p.maintenance(m)
	for i := 0; held == nil && !m.Exempt && i < len(rules); i++ {
		held = rules[i](p, m)
	}
	if held != nil {
		if held.SetAside != NotAside {
			m.SetAside = held.SetAside
			p.makeRoom(m.Owner)
		}
		held.Warning = p.unhealthySiblingWarning(m)
		return *held
	}
	if m.Stage == Candidate {
		return Decision{Go: true, RecheckAt: p.windowCloses(m)}
	}
	m.Stage = Leaving
	return Decision{Go: true, Unreplaced: p.unreplaced}
}

func (p *planner) decideMaintenance(m *Machine) Decision {
	if held := p.drainSlot(m); held != nil {
		return *held
	}
	m.Maintenance.HasSlot = true
	return Decision{Go: true}
}

// maintenance comes before the exemptions: a Node that is being worked on is expected to look dead.
func (p *planner) maintenance(m *Machine) *Decision {
	if !m.Maintenance.Active || !m.Outdated || m.Marked {
		return nil
	}
	return &Decision{
		Reason:  interlockv1.InMaintenanceReason,
		Message: "the Machine is in maintenance. To go on, end its MachineMaintenance",
	}
}

func (p *planner) exclusion(m *Machine) *Decision {
	if m.Exclusion == "" || !m.Outdated || m.Marked {
		return nil
	}
	held := &Decision{Reason: interlockv1.ExcludedReason, Message: m.Exclusion}
	if m.SetAside != ForExclusion && (m.SetAside != NotAside || p.pools[m.Owner].Kind.CanSetAside()) {
		held.SetAside = ForExclusion
	}
	return held
}

// makeRoom tells the Machines further down the line that the owner may be about to create one.
func (p *planner) makeRoom(owner state.Owner) {
	if pool, exists := p.pools[owner]; exists && !pool.Due {
		pool.Due = true
		p.pools = maps.Clone(p.pools)
		p.pools[owner] = pool
	}
}

// siblings are the other Machines that m's owner sees.
func (p *planner) siblings(m *Machine) []*Machine {
	if m.Owner == (state.Owner{}) {
		return nil
	}
	frozen := m.deleting() && p.pools[m.Owner].Kind == ControlPlane
	return slices.DeleteFunc(slices.Clone(p.byOwner[m.Owner]), func(other *Machine) bool {
		// kcp-cleanup serves the oldest deleting Machine first, so waiting for a younger one would never end.
		behindInCleanup := frozen && other.leaving() && !other.Since.Before(m.Since)
		return other == m || other.SetAside != NotAside || behindInCleanup
	})
}

// unhealthySiblingWarning is for owners that replace nothing else meanwhile: Cluster API does not remediate an
// old MachineSet, nor a control plane with a deleting Machine.
func (p *planner) unhealthySiblingWarning(m *Machine) string {
	if m.Stage != Waiting || m.SetAside != NotAside {
		return ""
	}
	kind := p.pools[m.Owner].Kind
	var stuck []string
	for _, other := range p.siblings(m) {
		if other.Unhealthy && !other.deleting() && (kind == ControlPlane || (kind == Rolling && other.Outdated)) {
			stuck = append(stuck, other.Name)
		}
	}
	if len(stuck) == 0 {
		return ""
	}
	return fmt.Sprintf("This hold keeps unhealthy Machine %s from being replaced", text.List(stuck, 3))
}
