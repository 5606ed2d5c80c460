package planner

import (
	"cmp"
	"slices"

	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/record"
)

// pool is what the planner keeps for one owner.
type pool struct {
	Pool
	members []*Machine
	totals  totals
	// waiting counts the Machines held so far for a replacement or a drain slot.
	waiting int
	// hasOlderExpired is set once the oldest Machine that could be renewed for its age has been decided.
	hasOlderExpired bool
}

// totals counts and lists some Machines of one owner.
type totals struct {
	// turns counts the turns that the pool's Pace does not include yet.
	turns int
	// asideForPods counts the Machines that stepAside has let step aside.
	asideForPods int
	// changing are outdated or deleting, and requested are being replaced on request. Neither has those that are left running.
	changing, requested machines
	// beingReplaced were set aside to be replaced first. The fields below leave out Machines that are set aside.
	beingReplaced machines

	// good leaves out deleting Machines. staying have not had their turn, and stayingAndServing are also Serving.
	good, staying, stayingAndServing int
	pending, leaving, broken         machines
	// unwell are not good, or are Unavailable.
	unwell machines
	// brokenAndOld counts the outdated Machines that have no pods to protect.
	brokenAndOld int
	// onWayBack counts the Machines whose template was rolled back or halted.
	onWayBack int
	// These three leave out deleting Machines.
	unhealthy, unhealthyAndOld, unremediated machines
}

// count adds a Machine, or with -1 takes it out. The Machine must not change while it is counted.
func (c *totals) count(m *Machine, sign int) {
	tally := func(total *int, applies bool) {
		if applies {
			*total += sign
		}
	}
	c.beingReplaced.count(m, sign, m.SetAside == stage.ForReplacement && m.Stage != stage.Terminated)
	tally(&c.turns, m.leaving() && m.Outdated && !m.Verdict.ExemptFromStep)
	tally(&c.asideForPods, (m.SetAside == stage.ForPods && m.Stage != stage.Terminated) || (!m.deleting() && (m.GaveUpSlot || m.mayGiveUpSlot)))
	c.changing.count(m, sign, (m.deleting() || m.Outdated) && !m.isLeftRunning())
	c.requested.count(m, sign, m.deleting() && m.Renewal.Requested && m.Stage != stage.Terminated && !m.isLeftRunning())
	if m.SetAside != stage.NotAside {
		return
	}
	tally(&c.good, !m.deleting() && m.good())
	tally(&c.staying, !m.leaving())
	tally(&c.stayingAndServing, !m.leaving() && m.Serving)
	// A broken replacement that is being deleted still counts as pending, because its owner will create another.
	c.pending.count(m, sign, !m.Outdated && !m.good() && (!m.deleting() || m.Exempt))
	c.leaving.count(m, sign, m.leaving())
	c.broken.count(m, sign, !m.Serving)
	c.unwell.count(m, sign, !m.good() || m.Unavailable)
	tally(&c.brokenAndOld, m.Outdated && m.Exempt && !m.Serving)
	tally(&c.onWayBack, m.isOnWayBack())
	c.unhealthy.count(m, sign, m.Unhealthy && !m.deleting())
	c.unhealthyAndOld.count(m, sign, m.Unhealthy && !m.deleting() && m.Outdated)
	c.unremediated.count(m, sign, m.Unhealthy && !m.BeingRemediated && !m.deleting())
}

// siblings sums up the other Machines of m's owner, while m is being decided.
func (p *planner) siblings(m *Machine) *totals {
	pool := p.pools[m.Owner]
	switch {
	case m.Owner == (record.Owner{}):
		return &totals{}
	case pool.Kind != strategy.ControlPlane || !m.deleting():
		return &pool.totals
	}
	// kcp-cleanup serves the oldest deleting Machine first, so waiting for a younger one to go would never end.
	others := &totals{}
	for _, other := range pool.members {
		if other != m && (!other.leaving() || other.Since.Before(m.Since)) {
			others.count(other, +1)
		}
	}
	return others
}

// machines are kept in queue order.
type machines []*Machine

func (list *machines) count(m *Machine, sign int, applies bool) {
	if !applies {
		return
	}
	at, _ := slices.BinarySearchFunc(*list, m, func(a, b *Machine) int { return cmp.Compare(a.position, b.position) })
	if sign > 0 {
		*list = slices.Insert(*list, at, m)
	} else {
		*list = slices.Delete(*list, at, at+1)
	}
}

func (list machines) first() *Machine {
	if len(list) == 0 {
		return nil
	}
	return list[0]
}

func (list machines) names() []string {
	names := make([]string, len(list))
	for i, m := range list {
		names[i] = m.Name
	}
	return names
}
