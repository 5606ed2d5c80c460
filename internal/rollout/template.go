package rollout

import (
	"slices"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

const maxEmptyRevisions = 5

// followTemplate begins a new rollout when the pool's template has changed.
func (r *run) followTemplate() {
	switch {
	case r.pool.Revision == "":
		r.pace.Stop = holding(interlockv1.WaitingForReplacementReason, "%s has yet to act on its new template. If it does not, see its conditions", r.pool.Owner)
		if r.pool.Unreadable {
			r.pace.Stop = holding(interlockv1.RetryingReason, "%s cannot be read. The manager's log has the error", r.pool.Owner)
		}
		r.holdIfHalted()
		return
	case r.firstSeen:
		r.record.Revision.Name, r.record.Inherited = r.pool.Revision, r.inheritedTurns()
	case r.templateChanged():
		r.begin()
		r.record.Inherited = r.inheritedTurns()
	case len(r.record.Inherited) > 0:
		r.record.Inherited = slices.DeleteFunc(r.hadTurn(), func(name string) bool { return !slices.Contains(r.record.Inherited, name) })
	}
	if r.pool.Change.ControlPlane {
		r.updateMembers()
	}
	r.restoreHalts()
	r.trackEarlierRevisions()
	if r.record.Finished {
		// A rename alone changes nothing on the Nodes.
		return
	}
	r.record.Replaces = r.record.Replaces || r.count(isOld) > 0
	if r.record.Change = r.pool.Change; r.record.FirstChange == nil && !r.reusesChangeName() {
		r.record.FirstChange = new(r.pool.Change)
	}
	r.holdIfHalted()
}

// inheritedTurns are those that were given before the template had a Node. Any other may be the canary's own, from
// before its record was lost.
func (r *run) inheritedTurns() []string {
	if r.hasPassedNewNode() {
		return nil
	}
	return r.hadTurn()
}

func (r *run) hasPassedNewNode() bool {
	return r.count(func(m *Machine) bool { return isNew(m) && m.Passed }) > 0
}

func (r *run) hadTurn() (names []string) {
	for i := range r.pool.Machines {
		if m := &r.pool.Machines[i]; m.Stage.HadTurn() {
			names = append(names, m.Name)
		}
	}
	return names
}

// templateChanged also checks a control plane's Machines, since many changes to its spec do not replace them.
func (r *run) templateChanged() bool {
	current := r.record.Revision
	if current.Name == r.pool.Revision || !r.pool.Change.ControlPlane {
		return current.Name != r.pool.Revision
	}
	made := func(m *Machine) bool { return current.Made(m.Name, "") && !m.Stage.Deleting() }
	return r.count(made) == 0 || r.count(func(m *Machine) bool { return made(m) && m.Outdated }) > 0
}

// updateMembers records which control-plane Machines belong to the current revision. It drops a Machine that turns out to
// be outdated, as when its UpToDate condition was late.
func (r *run) updateMembers() {
	current := &r.record.Revision
	settled := current.Name == r.pool.Revision
	var members []string
	for i := range r.pool.Machines {
		if m := &r.pool.Machines[i]; !m.Outdated || (!settled && current.Made(m.Name, "")) {
			members = append(members, m.Name)
		}
	}
	current.Members = members
}

func (r *run) begin() {
	before := r.record
	r.record = interlockv1.PoolRollout{
		Revision: interlockv1.Revision{Name: r.pool.Revision}, PreviousChange: before.PreviousChange, Abandoned: slices.Clone(before.Abandoned),
		PreviousRevision: before.PreviousRevision, RolledBack: before.PreviousRevision == r.pool.Revision, AfterHalt: before.AfterHalt || before.Halted(),
		Moved: before.Moved, RequestTaken: before.RequestTaken, LiftedHalt: before.LiftedHalt,
	}
	if before.FirstChange != nil {
		r.record.PreviousChange = before.FirstChange
	}
	switch {
	case before.Finished && before.ProofPending && r.count(func(m *Machine) bool { return m.Passed && before.Revision.Made(m.Name, m.Set) }) == 0:
		// The pool was empty when it finished, so going back to that template would be its first try.
	case before.Finished:
		r.record.PreviousRevision = before.Revision.Name
	case before.Halted(), before.Unproven:
		r.record.Abandoned = append(r.record.Abandoned, interlockv1.AbandonedRevision{Revision: before.Revision, Halted: before.Halted()})
	}
	if r.wasHalted(before) {
		r.halt("this template was halted before, and its Nodes are still here")
	}
	r.record.KnownRevisions = append(slices.Clone(before.KnownRevisions), before.Revision.Name)
}

func (r *run) wasHalted(before interlockv1.PoolRollout) bool {
	return len(r.pool.Rules.Steps) > 0 && slices.ContainsFunc(before.Abandoned, func(left interlockv1.AbandonedRevision) bool {
		return left.Halted && left.Name == r.pool.Revision && r.count(func(m *Machine) bool { return isNew(m) && left.Made(m.Name, m.Set) }) > 0
	})
}

// trackEarlierRevisions records the revisions that still have Machines. Under a wave, any that it missed is unproven.
func (r *run) trackEarlierRevisions() {
	left, seen := slices.Clone(r.record.Abandoned), []string(nil)
	for i := range r.pool.Machines {
		m := &r.pool.Machines[i]
		if m.Set == "" || m.Set == r.pool.Revision || slices.Contains(seen, m.Set) {
			continue
		}
		seen = append(seen, m.Set)
		known := r.firstSeen || slices.Contains(r.record.KnownRevisions, m.Set) || slices.ContainsFunc(left, func(l interlockv1.AbandonedRevision) bool { return l.Name == m.Set })
		if !known && len(r.pool.Rules.Waves) > 0 {
			left = append(left, interlockv1.AbandonedRevision{Revision: interlockv1.Revision{Name: m.Set}})
		}
	}
	slices.Sort(seen)
	// An old MachineSet may still create a Machine, so the latest revisions are kept until the rollout ends, even if empty.
	latest := left[max(0, len(left)-maxEmptyRevisions):]
	r.record.KnownRevisions, r.record.Abandoned = seen, slices.DeleteFunc(slices.Clone(left), func(l interlockv1.AbandonedRevision) bool {
		mayGrow := !r.record.Finished && slices.ContainsFunc(latest, func(other interlockv1.AbandonedRevision) bool { return other.Name == l.Name })
		return l.Name == r.record.Revision.Name || (!mayGrow && r.count(func(m *Machine) bool { return l.Made(m.Name, m.Set) }) == 0)
	})
}

// reusesChangeName reports whether the template has changed, but its release and version have not.
func (r *run) reusesChangeName() bool {
	return !r.record.RolledBack && r.record.PreviousChange != nil && *r.record.PreviousChange == r.pool.Change
}

// abandonedRevision returns the Machine's revision, if the pool left that revision while it was halted or unproven.
func (r *run) abandonedRevision(m *Machine) (_ interlockv1.AbandonedRevision, found bool) {
	at := slices.IndexFunc(r.record.Abandoned, func(left interlockv1.AbandonedRevision) bool { return left.Made(m.Name, m.Set) })
	if at < 0 || !m.Outdated {
		return interlockv1.AbandonedRevision{}, false
	}
	return r.record.Abandoned[at], true
}

// isOnTrial reports whether the Machine was made from the revision on record.
func (r *run) isOnTrial(m *Machine) bool { return r.record.Revision.Made(m.Name, m.Set) }
