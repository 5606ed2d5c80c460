package replacement

import (
	"fmt"
	"slices"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

// replacement holds a Machine until its replacement has passed, and never for one that cannot come.
func (p *planner) replacement(m *Machine) *Decision {
	pool, siblings := p.pools[m.Owner], p.siblings(m)
	if count(siblings, func(s *Machine) bool { return !s.deleting() && s.good() }) >= pool.Desired {
		return nil
	}
	if pending := first(siblings, isPending); pending != nil {
		return waitFor(pending.Name, "replacement %s %s. To go on, fix that, or roll back or forward", pending.Name, pending.Problem)
	}
	if pool.Due {
		return waitFor("", "%s has yet to create the replacement. If it does not, see its conditions", m.Owner)
	}

	// The owner can create nothing until some Machine goes.
	short := pool.Desired - count(siblings, func(s *Machine) bool { return !s.leaving() && s.Serving })
	if short <= 0 || !m.Serving {
		return nil
	}
	if held := p.replaceFirst(m, pool, siblings); held != nil {
		return held
	}
	if held := limitUnavailable(m, pool, siblings, short); held != nil {
		return held
	}
	p.unreplaced = true
	return nil
}

// isPending also counts a replacement that is on its way out for being bad: another will take its place.
func isPending(s *Machine) bool {
	return !s.Outdated && !s.good() && (!s.deleting() || s.Exempt)
}

func (p *planner) replaceFirst(m *Machine, pool Pool, siblings []*Machine) *Decision {
	// An owner that has enough Machines without this one makes no other, whatever it was deleted for.
	scalingDown := m.Cause == interlockv1.CauseScaleDown || count(siblings, func(s *Machine) bool { return !s.leaving() }) >= pool.Desired
	if !m.Rules.ReplaceFirst || m.SetAside != NotAside || !pool.Kind.CanSetAside() || scalingDown {
		return nil
	}
	if ahead := first(p.byOwner[m.Owner], func(s *Machine) bool {
		return s.SetAside == ForReplacement && s.Stage != Terminated
	}); ahead != nil && !isWedged(pool, siblings) {
		return waitFor(ahead.Name, "Machine %s is being replaced first, and each costs an extra instance. This one follows when it is gone", ahead.Name)
	}
	return setAside(m)
}

// isWedged reports whether a rolling update has a broken Machine that it will not delete while it counts a held one.
func isWedged(pool Pool, siblings []*Machine) bool {
	return pool.Kind == Rolling && first(siblings, (*Machine).leaving) == nil && first(siblings, isBroken) != nil
}

func isBroken(s *Machine) bool { return !s.Serving }

// limitUnavailable lets no more Machines go unreplaced than the owner's maxUnavailable, or one if that is what it
// takes to make room.
func limitUnavailable(m *Machine, pool Pool, siblings []*Machine, short int) *Decision {
	// One that is set aside is in nobody's way, so it can wait for the pool to be whole.
	if m.SetAside == NotAside && short <= pool.MaxUnavailable {
		return nil
	}
	if ahead := first(siblings, (*Machine).leaving); ahead != nil {
		return waitFor(ahead.Name, "%s has no room for a replacement until Machine %s is gone", m.Owner, ahead.Name)
	}
	broken := first(siblings, isBroken)
	switch {
	case broken == nil:
		return nil
	case m.SetAside == NotAside && isWedged(pool, siblings):
		// The rollout cannot move while it counts this Machine, and cannot spare it either.
		return setAside(m)
	case m.SetAside != NotAside, m.Stage == Candidate, short > 1 && pool.Kind != ControlPlane:
		return waitFor(broken.Name, "%s cannot spare this Machine while %s %s. To go on, fix or delete that one", m.Owner, broken.Name, broken.Problem)
	default:
		return nil
	}
}

func setAside(m *Machine) *Decision {
	held := waitFor("", "%s has yet to create the replacement. If it does not, see its conditions", m.Owner)
	held.SetAside = ForReplacement
	return held
}

func waitFor(machine, format string, args ...any) *Decision {
	return &Decision{Reason: interlockv1.WaitingForReplacementReason, WaitsFor: machine, Message: fmt.Sprintf(format, args...)}
}

func count(machines []*Machine, matches func(*Machine) bool) int {
	n := 0
	for _, m := range machines {
		if matches(m) {
			n++
		}
	}
	return n
}

func first(machines []*Machine, matches func(*Machine) bool) *Machine {
	if i := slices.IndexFunc(machines, matches); i >= 0 {
		return machines[i]
	}
	return nil
}
