package planner

import (
	"testing"

	. "github.com/onsi/gomega"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
)

const (
	noNodeForARenewal = "a pool never has fewer serving Nodes because of a renewal"
	oneExpiryAtATime  = "Machines expire one at a time, in a pool at rest"
)

func TestSimulationWithRenewals(t *testing.T) {
	t.Parallel()
	seen := map[string]int{}
	for seed := range uint64(histories / 2) {
		if broken := simulate(seed, controller{rules: rules, renews: true}, seen); broken != nil {
			t.Fatalf("seed %d breaks %q: %s", seed, broken.promise, broken.detail)
		}
	}
	for _, kind := range []string{"expired", "requested", "renewed"} {
		NewWithT(t).Expect(seen[kind]).To(BeNumerically(">", 300), "too few histories reach %q", kind)
	}
}

func TestSimulationCatchesABrokenRenewal(t *testing.T) {
	likeAnyDeletion := func(p *planner, m *Machine) *Decision {
		plain := *m
		plain.Renewal = Renewal{}
		return p.replacement(&plain)
	}
	for name, tc := range map[string]struct {
		controller controller
		breaks     string
	}{
		"the replacement does not come first": {controller{renews: true, rules: []rule{rules[0], rules[1], likeAnyDeletion, rules[3], rules[4], rules[5]}}, noNodeForARenewal},
		"live reads":                          {controller{renews: true, rules: rules, trustsCache: true}, oneExpiryAtATime},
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

// age lets one Machine expire, or all at once, as a jump of the clock or a first policy does. Or a person asks for one.
func (w *world) age(m *modelMachine) {
	switch dice := w.random.IntN(3); {
	case m.stage != stage.InService:
	case dice == 0:
		m.requested = true
	case dice == 1:
		m.expired = true
	default:
		for _, p := range w.pools {
			for i := range p.machines {
				p.machines[i].expired = true
			}
		}
	}
}

func (m *modelMachine) asksToRenew() bool {
	return m.stage == stage.InService && (m.requested || m.expired)
}

func (m *modelMachine) renewal() Renewal {
	return Renewal{Requested: m.requested, Expired: m.cause == interlockv1.CauseExpiry || (m.expired && m.stage == stage.InService)}
}

func (m *modelMachine) isRenewed() bool {
	return m.renewal() != Renewal{} && m.stage != stage.InService
}

// renew deletes the Machine, and judges that by the truth.
func (w *world) renew(p *modelPool, m *modelMachine) {
	if m.requested {
		w.seen["requested"]++
		m.stage, m.cause, m.since, m.outdated = stage.Waiting, interlockv1.CauseManual, w.now, false
		return
	}
	w.seen["expired"]++
	goes := func(s *modelMachine) bool {
		return s.stage != stage.InService && (s.aside != stage.ForExclusion || s.stage != stage.Waiting)
	}
	underWay := 0
	for i := range w.pools {
		underWay += w.pools[i].count(func(s *modelMachine) bool {
			return goes(s) && (s.stage == stage.Leaving || (s.isRenewed() && s.stage == stage.Waiting))
		})
	}
	switch {
	case m.excluded && !m.marked:
		w.fail(exclusionHolds, "%s was deleted for its age", m.name)
	case w.now.Before(w.freeze.Until.Time):
		w.fail(windowHolds, "%s was deleted for its age", m.name)
	case p.count(goes) > 0, p.count(func(s *modelMachine) bool {
		return s.stage == stage.InService && s.set == p.current && s.health == passed
	}) < p.desired:
		w.fail(oneExpiryAtATime, "%s was deleted", m.name)
	case w.budget > 0 && underWay >= w.budget:
		w.fail(withinBudget, "%s was deleted beside %d others", m.name, underWay)
	}
	m.stage, m.cause, m.since, m.outdated = stage.Waiting, interlockv1.CauseExpiry, w.now, true
}

// checkRenewed is for the turn of a Machine that has pods to protect.
func (w *world) checkRenewed(p *modelPool, m *modelMachine) {
	w.seen["renewed"]++
	if left := p.count(func(s *modelMachine) bool { return s != m && s.stage < stage.Leaving && s.serving() }); left < p.desired {
		w.fail(noNodeForARenewal, "%s went, and left %d of %d", m.name, left, p.desired)
	}
}
