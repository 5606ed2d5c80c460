package replacement

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/stage"
	"github.com/capi-interlock/interlock/internal/state"
	"github.com/capi-interlock/interlock/internal/text"
)

// planner goes down the line of Machines once. It works on its own copy of the fleet, and carries out each decision
// there, so that the next one allows for it. Running totals keep the cost of one decision from growing with the fleet.
type planner struct {
	now   time.Time
	pools map[state.Owner]*pool
	// slots are by the name of the policy.
	slots map[string]*slots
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

// Plan answers every Machine that has a Question.
func Plan(fleet Fleet) map[string]Decision {
	return plan(fleet, rules)
}

func plan(fleet Fleet, rules []rule) map[string]Decision {
	p := &planner{now: fleet.Now, pools: map[state.Owner]*pool{}, slots: map[string]*slots{}}
	line := lineUp(fleet)
	for _, m := range line {
		if p.pools[m.Owner] == nil {
			p.pools[m.Owner] = &pool{Pool: fleet.Pools[m.Owner]}
		}
		p.pools[m.Owner].members = append(p.pools[m.Owner].members, m)
		p.count(m, +1)
	}

	decisions := map[string]Decision{}
	for _, m := range line {
		if question := m.Question(); question != NoQuestion {
			decision := p.decide(m, question, rules)
			decisions[m.Name] = decision
			p.carryOut(m, decision.Grant())
		}
		p.carryOut(m, m.Granted)
	}
	return decisions
}

// lineUp copies the Machines, in the order in which they are served. Within a rank the longest-waiting is first.
func lineUp(fleet Fleet) []*Machine {
	rank := func(m *Machine) int {
		switch {
		case m.Granted != (Grant{}):
			// It may be writing its grant down at this very moment.
			return 0
		case m.Stage == stage.Waiting && m.Exempt:
			// It goes whatever the budget, and counts against it.
			return 1
		case m.Stage == stage.Waiting && fleet.Pools[m.Owner].Kind == ControlPlane:
			// A control plane does nothing else for as long as this Machine waits.
			return 2
		case m.Question() == AsksToBeDeleted:
			return 4
		default:
			return 3
		}
	}
	copies := slices.Clone(fleet.Machines)
	line := make([]*Machine, len(copies))
	for i := range copies {
		line[i], copies[i].place = &copies[i], rank(&copies[i])
	}
	slices.SortFunc(line, func(a, b *Machine) int {
		return cmp.Or(cmp.Compare(a.place, b.place), a.Since.Compare(b.Since), cmp.Compare(a.Name, b.Name))
	})
	for i, m := range line {
		m.place = i
	}
	return line
}

func (p *planner) decide(m *Machine, question Question, rules []rule) Decision {
	// While m is out of its pool's census, that census describes its siblings.
	census := &p.pools[m.Owner].census
	census.count(m, -1)
	defer census.count(m, +1)

	p.unreplaced = false
	var held *Decision
	if question == AsksForSlot {
		held = p.drainSlot(m)
	} else {
		held = cmp.Or(p.maintenance(m), doubt(m))
		for i := 0; held == nil && !m.Exempt && i < len(rules); i++ {
			held = rules[i](p, m)
		}
	}
	if held == nil {
		return Decision{Question: question, Go: true, Unreplaced: p.unreplaced && question == AsksForTurn, RecheckAt: p.windowCloses(m, question)}
	}
	decision := p.steady(m, *held)
	decision.Question = question
	if decision.SetAside == NotAside {
		decision.Warning = p.unhealthySiblingWarning(m)
	}
	return decision
}

// carryOut changes the planner's copy of a Machine as the grant will change the Machine.
func (p *planner) carryOut(m *Machine, grant Grant) {
	if grant == (Grant{}) {
		return
	}
	p.count(m, -1)
	defer p.count(m, +1)
	switch {
	case grant.SetAside != NotAside:
		m.SetAside = grant.SetAside
		// The owner may be about to create a Machine in its place.
		p.pools[m.Owner].Due = true
	case grant.Question == AsksForSlot:
		m.Maintenance.HasSlot = true
	case m.deleting():
		m.Stage = max(m.Stage, stage.Leaving)
	}
}

// count adds a Machine to the running totals, or with -1 takes it out.
func (p *planner) count(m *Machine, sign int) {
	p.pools[m.Owner].census.count(m, sign)
	for _, name := range m.Policies {
		p.slotsOf(name).count(m, p.slotOf(m), sign)
	}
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

// doubt comes before the exemptions too: a MachineHealthCheck also fails every Node that the network has cut off.
func doubt(m *Machine) *Decision {
	if m.Doubt.Reason == "" {
		return nil
	}
	return &Decision{Reason: m.Doubt.Reason, Message: m.Doubt.Message}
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

// unhealthySiblingWarning is for owners that replace nothing else meanwhile: Cluster API does not remediate an
// old MachineSet, nor a control plane with a deleting Machine.
func (p *planner) unhealthySiblingWarning(m *Machine) string {
	if m.Stage != stage.Waiting || m.SetAside != NotAside {
		return ""
	}
	var stuck machines
	switch p.pools[m.Owner].Kind {
	case ControlPlane:
		stuck = p.siblings(m).unhealthy
	case Rolling:
		stuck = p.siblings(m).unhealthyAndOld
	}
	if len(stuck) == 0 {
		return ""
	}
	return fmt.Sprintf("This hold keeps unhealthy Machine %s from being replaced", text.List(stuck.names(), 3))
}
