package planner

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
)

const (
	histories       = 10_000
	stepsPerHistory = 80
)

// The promises that a history can break.
const (
	keptForReplacement = "no good node is given up for a bad one"
	nothingStranded    = "nothing is stranded"
	withinBudget       = "the budget holds"
	exclusionHolds     = "an excluded Machine stays"
	windowHolds        = "no drain starts in a freeze"
	fewSetAside        = "replaceFirst costs one instance at a time"
)

type violation struct{ promise, detail string }

func TestSimulation(t *testing.T) {
	const shards = 4
	for shard := range uint64(shards) {
		t.Run(strconv.FormatUint(shard, 10), func(t *testing.T) {
			t.Parallel()
			seen := map[string]int{}
			for seed := shard; seed < histories; seed += shards {
				if broken := simulate(seed, controller{rules: rules}, seen); broken != nil {
					t.Fatalf("seed %d breaks %q: %s", seed, broken.promise, broken.detail)
				}
			}
			for _, kind := range []string{"exempt", "replaced", "unreplaced", "aside for exclusion", "aside for replacement"} {
				NewWithT(t).Expect(seen[kind]).To(BeNumerically(">", 100), "too few histories reach %q", kind)
			}
		})
	}
}

func TestSimulationFailsWithoutARule(t *testing.T) {
	without := func(i int) controller { return controller{rules: slices.Delete(slices.Clone(rules), i, i+1)} }
	replacing := func(i int, r rule) controller {
		return controller{rules: slices.Replace(slices.Clone(rules), i, i+1, r)}
	}
	for name, tc := range map[string]struct {
		controller controller
		breaks     string
	}{
		"exclusion":   {without(0), exclusionHolds},
		"replacement": {without(2), keptForReplacement},
		"window":      {without(3), windowHolds},
		"drain slot":  {without(5), withinBudget},
		"live reads":  {controller{rules: rules, trustsCache: true}, withinBudget},
		"setting an excluded Machine aside": {replacing(0, func(p *planner, m *Machine) *Decision {
			held := p.exclusion(m)
			if held != nil {
				held.SetAside = stage.NotAside
			}
			return held
		}), nothingStranded},
		"waiting for a replacement that is due": {replacing(2, func(p *planner, m *Machine) *Decision {
			if held := p.replacement(m); held != nil && (held.WaitsFor != "" || held.SetAside != stage.NotAside) {
				return held
			}
			return nil
		}), keptForReplacement},
		"not waiting for a replacement that cannot come": {replacing(2, func(p *planner, m *Machine) *Decision {
			if held := p.replacement(m); held != nil || !p.unreplaced {
				return held
			}
			return waitFor("", "no replacement yet")
		}), nothingStranded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(histories) {
				if broken := simulate(seed, tc.controller, map[string]int{}); broken != nil && broken.promise == tc.breaks {
					return
				}
			}
			t.Fatalf("no history breaks %q", tc.breaks)
		})
	}
}

func simulate(seed uint64, c controller, seen map[string]int) *violation {
	w := newWorld(seed, c, seen)
	for i := 0; i < stepsPerHistory && w.violation == nil; i++ {
		w.step()
	}
	if w.violation == nil {
		w.settle()
	}
	return w.violation
}

func (w *world) fail(promise, format string, args ...any) {
	if w.violation == nil {
		w.violation = &violation{promise, fmt.Sprintf(format, args...) + "\n" + w.String()}
	}
}

func (p *modelPool) count(matches func(*modelMachine) bool) int {
	n := 0
	for i := range p.machines {
		if matches(&p.machines[i]) {
			n++
		}
	}
	return n
}

// checkGo judges the start of a drain by the truth, not by what the planner was shown.
func (w *world) checkGo(p *modelPool, m *modelMachine, decision Decision) {
	if m.exempt() {
		w.seen["exempt"]++
		return
	}
	if m.outdated && m.excluded && !m.marked {
		w.fail(exclusionHolds, "%s went", m.name)
	}
	if m.outdated && w.now.Before(w.freeze.Until.Time) {
		w.fail(windowHolds, "%s went", m.name)
	}
	draining := 0
	for i := range w.pools {
		draining += w.pools[i].count(func(other *modelMachine) bool {
			return other.stage == stage.Leaving && other.aside != stage.ForRollback
		})
	}
	if w.budget > 0 && draining >= w.budget {
		w.fail(withinBudget, "%s went beside %d others", m.name, draining)
	}
	if decision.Unreplaced {
		w.seen["unreplaced"]++
	} else {
		w.seen["replaced"]++
	}
	if m.isRenewed() {
		w.checkRenewed(p, m)
	}
	w.checkReplaced(p, m, decision)
}

func (w *world) checkReplaced(p *modelPool, m *modelMachine, decision Decision) {
	if p.count(func(s *modelMachine) bool { return s.stage == stage.InService && s.health == passed }) >= p.desired {
		return
	}
	if p.count(func(s *modelMachine) bool {
		return s.stage == stage.InService && s.set == p.current && s.health != passed
	}) > 0 {
		w.fail(keptForReplacement, "%s went while a replacement was not good", m.name)
	}
	if p.wouldCreate() {
		w.fail(keptForReplacement, "%s went while the owner had room for a replacement", m.name)
	}
	short := p.desired - p.count(func(s *modelMachine) bool {
		return s != m && s.aside == stage.NotAside && s.stage < stage.Leaving && s.serving()
	})
	switch {
	case short <= 0 || !m.serving():
	case short > max(p.maxUnavailable, 1):
		w.fail(keptForReplacement, "%s left the pool %d short", m.name, short)
	case !decision.Unreplaced:
		w.fail(keptForReplacement, "%s went unreplaced, and the decision does not say so", m.name)
	case p.replaceFirst && p.wouldCreateWithout(m) && m.cause != interlockv1.CauseScaleDown:
		w.fail(keptForReplacement, "%s went unreplaced despite replaceFirst", m.name)
	}
}

// wouldCreate runs a copy of the deployment on, with no Machine coming or going, to see whether it asks for an
// up-to-date one.
func (p *modelPool) wouldCreate() bool {
	future := p.clone()
	for i := range future.sets {
		future.sets[i].replicas = future.size(i)
	}
	for changed := true; changed; {
		changed = future.reconcileDeployment()
	}
	return future.sets[p.current].wanted > future.size(p.current)
}

func (p *modelPool) wouldCreateWithout(m *modelMachine) bool {
	return p.count(func(s *modelMachine) bool { return s != m && s.aside == stage.NotAside }) < p.desired
}

func (w *world) checkSetAside(p *modelPool, m *modelMachine, decision Decision) {
	switch decision.SetAside {
	case stage.ForExclusion:
		w.seen["aside for exclusion"]++
		return
	case stage.ForRollback:
		w.seen["aside for the way back"]++
		return
	}
	if w.seen["aside for replacement"]++; m.isRenewed() {
		return
	}
	// A rolling update that a broken Machine has wedged is freed this way too, with or without replaceFirst.
	if p.kind == strategy.Rolling && p.count(func(s *modelMachine) bool { return s.aside == stage.NotAside && !s.serving() }) > 0 {
		return
	}
	others := p.count(func(s *modelMachine) bool { return s.aside == stage.ForReplacement && s.stage != stage.Terminated })
	if !p.replaceFirst || others > 0 || m.cause == interlockv1.CauseScaleDown {
		w.fail(fewSetAside, "%s was set aside beside %d others", m.name, others)
	}
}

// settle stops the faults, and runs everything until nothing moves. A bad image is fixed by rolling forward, and
// up-to-date Machines that are broken are remediated. Old ones stay broken: the rollout has to get past them.
func (w *world) settle() {
	w.now = w.now.Add(time.Hour)
	for i := range w.pools {
		if p := &w.pools[i]; p.sets[p.current].bad {
			p.sets, p.current = append(p.sets, modelSet{}), len(p.sets)
		}
	}
	for rounds := 0; w.violation == nil && (w.runOthers() || w.runController() || w.followAdvice()); rounds++ {
		if rounds > 1000 {
			w.fail(nothingStranded, "the pools never come to rest")
		}
	}
	for i := range w.pools {
		p := &w.pools[i]
		for _, m := range p.machines {
			switch {
			case m.aside == stage.ForExclusion && m.excluded && !m.marked && !m.exempt():
			case m.stage != stage.InService:
				w.fail(nothingStranded, "%s still waits: %s", m.name, plan(w.view(w.pools, w.pools), w.rules)[m.name].Message)
			case m.requested, m.expired && p.kind == strategy.Rolling && (!m.excluded || m.marked):
				w.fail(nothingStranded, "%s is never renewed: %s", m.name, plan(w.view(w.pools, w.pools), w.rules)[m.name].Message)
			case p.kind == strategy.Rolling && m.set != p.current:
				w.fail(nothingStranded, "the rollout never reaches %s", m.name)
			}
		}
		if n := p.count(func(m *modelMachine) bool { return m.stage == stage.InService }); n != p.desired {
			w.fail(nothingStranded, "%s ends with %d Machines", p.owner, n)
		}
	}
}

func (w *world) runOthers() bool {
	moved := w.runApp()
	for i := range w.pools {
		p := &w.pools[i]
		for j := range p.machines {
			if m := &p.machines[j]; m.stage == stage.InService && m.set == p.current && (m.dud || m.health > passed) {
				p.remove(m, interlockv1.CauseRemediation, w.now)
				m.health, moved = dead, true
			}
		}
		moved = p.reconcile(w.newName, w.now) || moved
		moved = p.advance(func() bool { return true }) || moved
	}
	return moved
}

// eachWaiting offers each waiting Machine and its decision to do, until that reports having done something.
func (w *world) eachWaiting(do func(*modelPool, *modelMachine, Decision) bool) bool {
	var decisions map[string]Decision
	for i := range w.pools {
		p := &w.pools[i]
		for j := range p.machines {
			m := &p.machines[j]
			if m.stage != stage.Waiting && !m.draining && !m.asksToRenew() {
				continue
			}
			if decisions == nil {
				decisions = plan(w.view(w.pools, w.pools), w.rules)
			}
			decision := decisions[m.name]
			if m.stage == stage.Waiting && !decision.Go && (decision.Reason == "" || decision.Message == "") {
				w.fail(nothingStranded, "%s waits without saying what for", m.name)
			}
			if do(p, m, decision) {
				return true
			}
		}
	}
	return false
}

func (w *world) runController() bool { return w.eachWaiting(w.act) }

// followAdvice deletes a broken Machine that a hold names, in a pool where deleting is left to a person.
func (w *world) followAdvice() bool {
	return w.eachWaiting(func(p *modelPool, _ *modelMachine, decision Decision) bool {
		named := p.machine(decision.WaitsFor)
		if p.kind != strategy.OnDelete || named == nil || named.stage != stage.InService || named.serving() {
			return false
		}
		p.remove(named, interlockv1.CauseManual, w.now)
		return true
	})
}
