package planner

import (
	"slices"
	"strconv"
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/record"
)

// This file models MachineDeployment and MachineSet as Cluster API v1.14 has them, in
// core/reconcilers/machinedeployment and core/reconcilers/machineset. It knows nothing of the planner's rules.

type health int

const (
	booting health = iota
	// failing is Ready, but has never passed its gates.
	failing
	passed
	// flagging has passed, and fails a gate now.
	flagging
	notReady
	dead
)

type modelMachine struct {
	name   string
	set    int
	health health
	stage  stage.Stage
	// dud is set when it will never pass.
	dud              bool
	excluded, marked bool
	// requested has the annotation replace, and expired is past its maximum age.
	requested, expired bool
	aside              stage.Aside
	// pods are the app's. Its drain is not over while it is draining, and under waitForWorkloads needs so many Ready.
	pods, needsReady int
	draining         bool
	// kept is set while it has had its turn and still has the drain hook, and standsBy once it waits there.
	kept, standsBy, unreplaced bool
	// halt is its copy of one.
	halt interlockv1.Halt
	// closed has the rollout taint. An abandoned one has lost NodeReady++ too.
	closed, abandoned bool
	// These are settled when it is deleted.
	since    time.Time
	cause    interlockv1.DeletionCause
	outdated bool
}

func (m *modelMachine) works() bool   { return m.health == passed || m.health == flagging }
func (m *modelMachine) serving() bool { return m.works() && !m.abandoned }
func (m *modelMachine) exempt() bool  { return m.health <= failing || m.health == dead }

type modelSet struct {
	wanted int
	// replicas and available are its status, which lags behind its Machines.
	replicas, available int
	// The Machines of a bad set fail their gates. Those of one that crashes pass them, and crash the app.
	bad, crashes bool
	// ran is set once the pool has been seen to consist of this set alone.
	release string
	ran     bool
	// frozen is the annotation that keeps an old set of an OnDelete deployment from creating Machines.
	frozen bool
}

type modelPool struct {
	owner                             record.Owner
	kind                              strategy.Kind
	desired, maxSurge, maxUnavailable int
	// gated is set when the Machines have the readiness gate, so that Available means passed.
	gated, replaceFirst bool
	// sets are oldest first.
	sets     []modelSet
	current  int
	machines []modelMachine
}

func (p *modelPool) clone() modelPool {
	c := *p
	c.sets, c.machines = slices.Clone(p.sets), slices.Clone(p.machines)
	return c
}

func (p *modelPool) size(set int) int {
	n := 0
	for i := range p.machines {
		if m := &p.machines[i]; m.set == set && m.aside == stage.NotAside {
			n++
		}
	}
	return n
}

func (p *modelPool) revision() string { return strconv.Itoa(p.current) }

func (p *modelPool) isOutdated(m *modelMachine) bool {
	if m.stage != stage.InService {
		return m.outdated
	}
	return m.set != p.current
}

func (p *modelPool) remove(m *modelMachine, cause interlockv1.DeletionCause, now time.Time) {
	if m.outdated = p.isOutdated(m); m.outdated && (p.kind == strategy.Rolling || cause == interlockv1.CauseManual) {
		cause = interlockv1.CauseRollout
	}
	m.stage, m.cause, m.since = stage.Waiting, cause, now
}

// reconcileSet creates or deletes Machines, then updates the status. It reports whether anything changed.
func (p *modelPool) reconcileSet(index int, newName func() string, now time.Time) bool {
	set := &p.sets[index]
	before, changed := *set, false
	for n := p.size(index); n < set.wanted && !set.frozen; n++ {
		p.machines, changed = append(p.machines, modelMachine{name: newName(), set: index, dud: set.bad}), true
	}
	for victim := p.victim(index); victim != nil; victim = p.victim(index) {
		p.remove(victim, interlockv1.CauseScaleDown, now)
		changed = true
	}
	set.replicas, set.available = p.size(index), 0
	for i := range p.machines {
		m := &p.machines[i]
		if m.set == index && m.stage == stage.InService && (m.serving() || (m.health == failing && !p.gated)) {
			set.available++
		}
	}
	return changed || *set != before
}

// victim is the next Machine that a set with too many deletes. Those that are deleting already count first.
func (p *modelPool) victim(set int) *modelMachine {
	priority := func(m *modelMachine) int {
		switch {
		case m.marked:
			return 2
		case m.health == booting || m.health >= notReady:
			return 1
		default:
			return 0
		}
	}
	var victim *modelMachine
	staying := 0
	for i := range p.machines {
		if m := &p.machines[i]; m.set == set && m.stage == stage.InService {
			if staying++; victim == nil || priority(m) > priority(victim) {
				victim = m
			}
		}
	}
	if staying <= p.sets[set].wanted {
		return nil
	}
	return victim
}

// reconcileDeployment resizes the sets from their status. It reports whether anything changed.
func (p *modelPool) reconcileDeployment() bool {
	before := slices.Clone(p.sets)
	taken := 0
	for i := range p.sets {
		taken += max(p.sets[i].wanted, p.sets[i].replicas)
		p.sets[i].frozen = p.kind == strategy.OnDelete && i != p.current
	}
	current := &p.sets[p.current]
	current.wanted = min(current.wanted+max(p.desired+p.maxSurge-taken, 0), p.desired)
	if p.kind == strategy.OnDelete {
		p.shrinkOnDelete()
	} else if p.shrinkRolling(before); slices.Equal(before, p.sets) {
		p.breakDeadlock()
	}
	return !slices.Equal(before, p.sets)
}

func (p *modelPool) shrinkOnDelete() {
	excess := -p.desired
	for i := range p.sets {
		if set := &p.sets[i]; i != p.current {
			set.wanted = min(set.wanted, set.replicas)
		}
		excess += p.sets[i].wanted
	}
	for i := range p.sets {
		if by := min(p.sets[i].wanted, excess); i != p.current && by > 0 {
			p.sets[i].wanted -= by
			excess -= by
		}
	}
}

// shrinkRolling takes unavailable Machines off the old sets, then as many available ones as maxUnavailable allows.
func (p *modelPool) shrinkRolling(before []modelSet) {
	floor := max(p.desired-p.maxUnavailable, 0)
	allowance, spare := -floor-max(before[p.current].wanted-before[p.current].available, 0), -floor
	for i, set := range before {
		allowance += set.wanted - max(set.replicas-min(set.wanted, p.sets[i].wanted), 0)
		spare += set.available
	}
	for _, onlyUnavailable := range []bool{true, false} {
		for i := range p.sets {
			set := &p.sets[i]
			by := min(set.wanted, allowance)
			if onlyUnavailable {
				by = min(by, set.wanted-set.available)
			}
			if i == p.current || by <= 0 {
				continue
			}
			target := set.wanted - by
			if set.available > 0 && set.replicas > target {
				target = max(target, min(set.replicas-max(spare, 0), set.wanted))
				spare -= min(set.available, max(set.replicas-target, 0))
			}
			allowance -= set.wanted - target
			set.wanted = target
		}
	}
}

// breakDeadlock takes one Machine off an old set that has an unavailable one, when nothing else is going on.
func (p *modelPool) breakDeadlock() {
	current := p.sets[p.current]
	if current.available != current.replicas || slices.ContainsFunc(p.sets, func(s modelSet) bool { return s.wanted != s.replicas }) {
		return
	}
	if i := slices.IndexFunc(p.sets, func(s modelSet) bool { return s.available != s.replicas }); i >= 0 {
		p.sets[i].wanted--
	}
}

// reconcile runs the deployment and each of its sets once.
func (p *modelPool) reconcile(newName func() string, now time.Time) bool {
	changed := false
	for i := range p.sets {
		changed = p.reconcileSet(i, newName, now) || changed
	}
	return p.reconcileDeployment() || changed
}
