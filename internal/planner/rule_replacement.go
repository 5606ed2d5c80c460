package planner

import (
	"fmt"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
)

// replacement holds a Machine until its replacement has passed. It never waits for a replacement that cannot be created.
func (p *planner) replacement(m *Machine) *Decision {
	pool, siblings := p.pools[m.Owner].Pool, p.siblings(m)
	if m.isRenewed() && m.deleting() && pool.Kind.CanSetAside() {
		return p.replacementFirst(m)
	}
	if held := p.comingReplacement(m); held != nil || siblings.good >= pool.Desired {
		return held
	}

	// The owner can create nothing until some Machine goes.
	short := pool.Desired - siblings.stayingAndServing
	if short <= 0 || !m.Serving {
		return nil
	}
	if held := replaceFirst(m, pool, siblings); held != nil {
		return held
	}
	if held := limitUnavailable(m, pool, siblings, short); held != nil {
		return held
	}
	p.unreplaced = true
	return nil
}

// comingReplacement holds a Machine for a replacement that exists or is about to, and is not good yet.
func (p *planner) comingReplacement(m *Machine) *Decision {
	pool, siblings := p.pools[m.Owner].Pool, p.siblings(m)
	switch pending := siblings.pending.first(); {
	case siblings.good >= pool.Desired && (!pool.Pace.NeedsNewNode || m.Verdict.ExemptFromStep):
		return nil
	case pending != nil:
		return waitFor(pending.Name, "replacement %s %s. To go on, fix that, or roll back or forward", pending.Name, pending.Problem)
	case pool.Due:
		return waitForCreation(m)
	default:
		return nil
	}
}

func replaceFirst(m *Machine, pool Pool, siblings *totals) *Decision {
	// An owner that has enough Machines without m creates no replacement, whatever m was deleted for.
	scalingDown := m.Cause == interlockv1.CauseScaleDown || siblings.staying >= pool.Desired
	if !m.Rules.ReplaceFirst || m.SetAside != stage.NotAside || !pool.Kind.CanSetAside() || scalingDown {
		return nil
	}
	if ahead := siblings.beingReplaced.first(); ahead != nil && !isDeadlocked(pool, siblings) {
		return waitFor(ahead.Name, "Machine %s is being replaced first, and each costs an extra instance. This one follows when it is gone", ahead.Name)
	}
	return setAside(m)
}

// isDeadlocked reports whether a rolling update will not delete a broken Machine while it counts a held Machine.
func isDeadlocked(pool Pool, siblings *totals) bool {
	return pool.Kind == strategy.Rolling && len(siblings.leaving) == 0 && len(siblings.broken) > 0
}

// limitUnavailable lets at most maxUnavailable Machines go without a replacement, or one if the owner needs the room.
func limitUnavailable(m *Machine, pool Pool, siblings *totals, short int) *Decision {
	// A Machine that is set aside does not block its owner, so it can wait until the pool is at full size. And
	// a broken Machine that has to go makes room at no cost, so it goes first.
	if m.SetAside == stage.NotAside && short <= pool.MaxUnavailable && siblings.brokenAndOld == 0 {
		return nil
	}
	if ahead := siblings.leaving.first(); ahead != nil {
		return waitFor(ahead.Name, "%s has no room for a replacement until Machine %s is gone", m.Owner, ahead.Name)
	}
	broken := siblings.broken.first()
	switch {
	case broken == nil:
		return nil
	case m.SetAside == stage.NotAside && isDeadlocked(pool, siblings):
		// The rollout cannot move while it counts this Machine, and cannot spare it either.
		return setAside(m)
	case m.SetAside != stage.NotAside, m.Stage == stage.Candidate, short > 1 && pool.Kind != strategy.ControlPlane:
		return waitFor(broken.Name, "%s cannot spare this Machine while %s %s. To go on, fix or delete that one", m.Owner, broken.Name, broken.Problem)
	default:
		return nil
	}
}

func setAside(m *Machine) *Decision {
	held := waitForCreation(m)
	held.SetAside = stage.ForReplacement
	return held
}

func waitForCreation(m *Machine) *Decision {
	return waitFor("", "%s has yet to create the replacement. If it does not, see its conditions", m.Owner)
}

func waitFor(machine, format string, args ...any) *Decision {
	return &Decision{Reason: interlockv1.WaitingForReplacementReason, WaitsFor: machine, Message: fmt.Sprintf(format, args...)}
}
