package planner

import (
	"cmp"
	"fmt"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
)

// A renewal is a deletion that Interlock starts, on request or by age. It cannot be undone, so all that can be waited for
// beforehand is.

// renewal holds a Machine that is to be renewed, before it is deleted.
func (p *planner) renewal(m *Machine) *Decision {
	pool := p.pools[m.Owner]
	switch {
	case m.Renewal.Refusal != "":
		return &Decision{Reason: interlockv1.RenewalRefusedReason, Message: "it cannot be replaced: " + m.Renewal.Refusal}
	case m.Renewal.Requested:
		return p.requestedRenewal(m)
	case m.Exclusion != "" && !m.OverCap:
		return renewalPending("it has expired, but %s", m.Exclusion)
	case m.Maintenance.Active:
		return renewalPending("it has expired, but is in maintenance. To go on, end its MachineMaintenance")
	case pool.hasOlderExpired:
		// This message stays the same while the others go, so that a long queue causes no writes.
		return renewalPending("it has expired, and the Machines of %s are replaced one at a time, the oldest first", m.Owner)
	}
	pool.hasOlderExpired = true
	if unrest := p.unrest(m); unrest != "" {
		return renewalPending("it has expired, and is replaced once %s is stable: %s", m.Owner, unrest)
	}
	return cmp.Or(WaitForWindow(m.Rules.Schedules, p.now), p.slotForRenewal(m))
}

// requestedRenewal does not need the pool at rest: the Machine may be what is wrong with it. A worker waits for its slot
// after the deletion, while its replacement starts.
func (p *planner) requestedRenewal(m *Machine) *Decision {
	if first := p.siblings(m).requested.first(); first != nil {
		held := renewalPending("Machine %s is being replaced on request, and each costs an extra instance. This one follows", first.Name)
		held.WaitsFor = first.Name
		return held
	}
	if p.pools[m.Owner].Kind != strategy.ControlPlane {
		return nil
	}
	if unrest := p.unrestOfOthers(m); unrest != "" {
		return renewalPending("it is replaced once the rest of %s is healthy: %s", m.Owner, unrest)
	}
	return p.slotForRenewal(m)
}

func renewalPending(format string, args ...any) *Decision {
	return &Decision{Reason: interlockv1.RenewalPendingReason, Message: fmt.Sprintf(format, args...)}
}

// unrest says why the pool can do without no Machine now, or returns "".
func (p *planner) unrest(m *Machine) string {
	pool := p.pools[m.Owner]
	switch {
	case m.Outdated, pool.Pace.Stop.Reason != "", pool.Pace.Step.Reason != "", pool.Pace.ChecksPending.Reason != "":
		return "its rollout is not over"
	case !m.good() || m.Unavailable:
		return "this Machine " + cmp.Or(m.Problem, "is not Available")
	case pool.Warning != "":
		return "it cannot create Machines while the control plane is upgraded"
	default:
		return p.unrestOfOthers(m)
	}
}

func (p *planner) unrestOfOthers(m *Machine) string {
	pool, siblings := p.pools[m.Owner], p.siblings(m)
	switch changing, unwell := siblings.changing.first(), siblings.unwell.first(); {
	case changing != nil && changing.deleting():
		return "Machine " + changing.Name + " is being removed"
	case changing != nil:
		return "its rollout is not over"
	case unwell != nil:
		return "Machine " + unwell.Name + " " + cmp.Or(unwell.Problem, "is not Available")
	case pool.Due || siblings.staying+1 != pool.Desired:
		return "it is being scaled"
	default:
		return ""
	}
}

// slotForRenewal also counts the renewals that have begun, and will need a slot once their replacement is there.
func (p *planner) slotForRenewal(m *Machine) *Decision {
	if held := p.drainSlot(m); held != nil {
		return held
	}
	for _, budget := range m.Rules.Budgets {
		if p.freeSlots(m, budget) <= p.slotsOf(budget.Policy).renewing {
			return renewalPending("policy %s allows %d at once, and other Machines are being replaced", budget.Policy, p.limit(budget))
		}
	}
	return nil
}

// replacementFirst is the replacement rule for a renewed Machine that can be set aside. It never goes unreplaced.
func (p *planner) replacementFirst(m *Machine) *Decision {
	pool, siblings := p.pools[m.Owner], p.siblings(m)
	if m.SetAside == stage.NotAside && siblings.staying < pool.Desired {
		return setAside(m)
	}
	if held := p.comingReplacement(m); held != nil || siblings.stayingAndServing >= pool.Desired {
		return held
	}
	// In a rollout, its place may be what keeps the owner from replacing a broken Machine.
	if m.SetAside == stage.NotAside {
		return setAside(m)
	}
	if broken := siblings.broken.first(); broken != nil {
		return waitFor(broken.Name, "%s cannot spare this Machine while %s %s. To go on, fix or delete that one", m.Owner, broken.Name, broken.Problem)
	}
	return waitForCreation(m)
}

// kept also holds an Exempt Machine: a Node that has died may be just the one to look into. It counts as excluded.
func (p *planner) kept(m *Machine) *Decision {
	if !m.Renewal.Kept {
		return nil
	}
	held := &Decision{Reason: interlockv1.ExcludedReason, Message: "it is cordoned, and kept as it is on request. To have it drained and removed, release it"}
	if m.SetAside != stage.ForExclusion && p.pools[m.Owner].Kind.CanSetAside() {
		held.SetAside = stage.ForExclusion
	}
	return held
}

// isRenewed is true if the Machine is, or was, to be deleted by Interlock.
func (m *Machine) isRenewed() bool { return m.Renewal.Requested || m.Renewal.Expired }

// isLeftRunning is true of a deleting Machine that has been replaced, and may stay for days.
func (m *Machine) isLeftRunning() bool {
	return m.SetAside == stage.ForPods || (m.SetAside == stage.ForExclusion && !m.leaving())
}
