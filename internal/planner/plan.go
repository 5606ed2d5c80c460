package planner

import (
	"cmp"
	"slices"
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/record"
)

// planner decides for each Machine in the queue once. It applies each decision to its own copy of the fleet, so that later
// decisions take it into account. Running totals keep the cost of one decision from growing with the fleet.
type planner struct {
	now   time.Time
	pause string
	queue []*Machine
	pools map[record.Owner]*pool
	// slots are by the name of the policy.
	slots map[string]*slots
	// unreplaced is set by the replacement rule for the Machine being decided.
	unreplaced bool
}

// rule returns what holds the Machine, or nil.
type rule func(*planner, *Machine) *Decision

// rules must all allow a Machine to go. The first rule that holds it gives the reason.
var rules = []rule{
	(*planner).exclusion,
	(*planner).pace,
	(*planner).replacement,
	(*planner).window,
	(*planner).clusterLimit,
	(*planner).drainSlot,
}

// rulesBeforeCordon are checked again if hooks have run between a Machine's turn and its drain.
var rulesBeforeCordon = []rule{(*planner).comingReplacement, (*planner).window}

// Plan answers every Machine that has a Question.
func Plan(fleet Fleet) map[string]Decision {
	return plan(fleet, rules)
}

func plan(fleet Fleet, rules []rule) map[string]Decision {
	p := &planner{now: fleet.Now, pause: fleet.Pause, queue: newQueue(fleet), pools: map[record.Owner]*pool{}, slots: map[string]*slots{}}
	for _, m := range p.queue {
		if p.pools[m.Owner] == nil {
			p.pools[m.Owner] = &pool{Pool: fleet.Pools[m.Owner]}
		}
		p.pools[m.Owner].members = append(p.pools[m.Owner].members, m)
		p.count(m, +1)
	}

	decisions := map[string]Decision{}
	for _, m := range p.queue {
		if question := m.Question(); question != NoQuestion {
			decision := p.decide(m, question, rules)
			decisions[m.Name] = decision
			p.carryOut(m, decision.Grant())
		}
		p.carryOut(m, m.Granted)
	}
	return decisions
}

// newQueue copies the Machines and sorts them by rank, and then by how long they have waited.
func newQueue(fleet Fleet) []*Machine {
	rank := func(m *Machine) int {
		switch {
		case m.Granted != (Grant{}):
			// It may be storing its grant right now.
			return 0
		case m.Stage == stage.Waiting && m.Exempt:
			// It goes even if no drain slot is free, and then takes a slot.
			return 1
		case m.Stage == stage.Waiting && fleet.Pools[m.Owner].Kind == strategy.ControlPlane:
			// A control plane does nothing else for as long as this Machine waits.
			return 2
		case m.Question() == AsksToBeDeleted, m.Question() == AsksToRenew && m.Renewal.Requested:
			return 4
		case m.Question() == AsksToRenew:
			return 5
		default:
			return 3
		}
	}
	copies := slices.Clone(fleet.Machines)
	queue := make([]*Machine, len(copies))
	for i := range copies {
		queue[i], copies[i].position = &copies[i], rank(&copies[i])
	}
	slices.SortFunc(queue, func(a, b *Machine) int {
		return cmp.Or(cmp.Compare(a.position, b.position), a.Since.Compare(b.Since), cmp.Compare(a.Name, b.Name))
	})
	for i, m := range queue {
		m.position = i
	}
	return queue
}

func (p *planner) decide(m *Machine, question Question, rules []rule) Decision {
	// With m taken out, the pool's totals describe its siblings.
	totals := &p.pools[m.Owner].totals
	totals.count(m, -1)
	defer totals.count(m, +1)

	p.unreplaced = false
	if p.isPaused(m, question) {
		return Decision{Question: question, Reason: interlockv1.PausedReason, Message: cmp.Or(p.pause, m.Pause), Warning: p.warning(m)}
	}
	var held *Decision
	if question.NeedsReplacement() && p.pools[m.Owner].PaceUnknown && !m.Exempt {
		// The pace will be known shortly, and the Cluster is then planned again.
		return Decision{}
	}
	switch question {
	case AsksIfBlocksRollback:
		return Decision{Question: question, SetAside: p.giveWayToRollback(m)}
	case AsksToStepAside:
		return p.stepAside(m)
	case AsksToRenew:
		decision := cmp.Or(p.renewal(m), &Decision{Go: true})
		decision.Question = question
		return *decision
	case AsksForSlotBack:
		held = p.slotBack(m)
	case AsksForSlot:
		held = p.drainSlot(m)
	case AsksToCordon:
		held = p.firstHold(m, rulesBeforeCordon)
	default:
		held = cmp.Or(p.kept(m), p.maintenance(m), silenceHold(m))
		if held == nil {
			held = p.firstHold(m, rules)
		}
	}
	if held == nil {
		return Decision{
			Question: question, Go: true, RecheckAt: p.windowCloses(m, question),
			Unreplaced: p.unreplaced && question == AsksForTurn, OverCap: question == AsksForTurn && m.OverCap && m.Outdated && !m.Exempt,
		}
	}
	decision := *held
	if question != AsksToCordon && question != AsksForSlotBack {
		decision = p.setAsideForHalted(m, p.withStableMessage(m, decision))
	}
	decision.Question = question
	if decision.SetAside == stage.NotAside && question != AsksForSlot {
		decision.Warning = p.warning(m)
	}
	return decision
}

func (p *planner) firstHold(m *Machine, rules []rule) (held *Decision) {
	for i := 0; held == nil && !m.Exempt && i < len(rules); i++ {
		held = rules[i](p, m)
	}
	return held
}

// carryOut changes the planner's copy of a Machine as the grant will change the Machine.
func (p *planner) carryOut(m *Machine, grant Grant) {
	if grant == (Grant{}) {
		return
	}
	p.count(m, -1)
	defer p.count(m, +1)
	switch {
	case grant.SetAside != stage.NotAside:
		// A stuck Machine keeps its drain slot until it has stored that it is set aside.
		if grant.SetAside != stage.ForRollback {
			m.SetAside = grant.SetAside
		}
		// The owner may be about to create a Machine in its place.
		p.pools[m.Owner].Due = true
	case grant.Question == AsksForSlot:
		m.Maintenance.HasSlot = true
	case grant.Question == AsksToStepAside:
		m.mayGiveUpSlot = true
	case grant.Question == AsksToRenew:
		m.Stage = max(m.Stage, stage.Waiting)
	case grant.Question == AsksForSlotBack:
		m.GaveUpSlot = false
	case m.deleting():
		m.Stage, m.GaveUpSlot = max(m.Stage, stage.Leaving), false
	}
}

// count adds a Machine to the running totals, or with -1 takes it out.
func (p *planner) count(m *Machine, sign int) {
	p.pools[m.Owner].totals.count(m, sign)
	for _, name := range m.Policies {
		p.slotsOf(name).count(m, p.slotOf(m), sign)
	}
}

// isPaused is checked first, and lets only a remediation through. An excluded Machine keeps the reason Excluded, because
// unpausing would not release it.
func (p *planner) isPaused(m *Machine, question Question) bool {
	switch {
	case p.pause == "" && m.Pause == "":
		return false
	case question == AsksForSlot:
		return true
	case m.BeingRemediated, question == AsksIfBlocksRollback, question == AsksForTurn && m.Renewal.Kept:
		return false
	default:
		return question == AsksToCordon || m.Exempt || p.exclusion(m) == nil
	}
}

// maintenance also holds Exempt Machines, because a Node in maintenance is expected to look dead.
func (p *planner) maintenance(m *Machine) *Decision {
	if !m.Maintenance.Active || !m.Outdated || m.Marked {
		return nil
	}
	return &Decision{
		Reason:  interlockv1.InMaintenanceReason,
		Message: "the Machine is in maintenance. To go on, end its MachineMaintenance",
	}
}

// silenceHold also holds Exempt Machines, because a MachineHealthCheck fails every Node that the network has cut off.
func silenceHold(m *Machine) *Decision {
	if m.SilenceHold.Reason == "" {
		return nil
	}
	return &Decision{Reason: m.SilenceHold.Reason, Message: m.SilenceHold.Message}
}
