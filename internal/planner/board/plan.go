package board

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// ErrManagement wraps a failed read of the management cluster.
var ErrManagement = errors.New("the management cluster could not be read")

// Inputs are what a Cluster is planned from.
type Inputs struct {
	// Cached reads the fleet from the cache. Plan may change the Members.
	Cached func(context.Context) (*fleet.Fleet, error)
	// Live reads it from the API server, which can be slow, and also returns the time at which it was done.
	Live     func(context.Context) (*fleet.Fleet, time.Time, error)
	Workload WorkloadCluster
	// Pacing is the latest that is known of the Cluster's rollouts.
	Pacing rollout.Answers
	Now    time.Time
	// DeadAfter is how long a Node must be unreachable to count as dead.
	DeadAfter time.Duration
}

// Outcome is the result of a plan.
type Outcome struct {
	// Wake are the Machines that have something new to read.
	Wake []string
	// RecheckAt is when to plan again even if nothing changes.
	RecheckAt time.Time
	// Machines and ReadLive say how much work the plan was.
	Machines int
	ReadLive bool
}

// Plan brings the board up to date. An error is also in the answers of the Machines that it concerns.
func (b *Board) Plan(ctx context.Context, in Inputs) (Outcome, error) {
	known, asking := b.begin()
	cached, err := in.Cached(ctx)
	if err != nil {
		for name := range asking {
			b.Ask(name)
		}
		return Outcome{}, err
	}
	p := planRun{Inputs: in, known: known, cached: cached}

	var d draft
	readLive := p.lacksCause(asking)
	if !readLive {
		d = p.newDraft(ctx, cached, false)
		readLive = len(d.unconfirmed) > 0
	}
	if readLive {
		var live *fleet.Fleet
		live, p.Now, err = in.Live(ctx)
		switch {
		case err == nil:
			d = p.newDraft(ctx, live, true)
		case d.entries == nil:
			d = p.newDraft(ctx, cached, false)
			fallthrough
		default:
			d.withhold(fmt.Errorf("%w: %w", ErrManagement, err))
		}
	}
	outcome := Outcome{RecheckAt: d.recheckAt, Machines: len(cached.Members), ReadLive: readLive}
	if d.withdrew {
		// The plan counted a grant that it then withdrew, so another Machine may be able to go.
		outcome.RecheckAt = p.Now
	}
	outcome.Wake = b.publish(d.entries)
	return outcome, d.err
}

type planRun struct {
	Inputs
	// known are the previous plan's entries.
	known  map[string]entry
	cached *fleet.Fleet
}

// previous returns the Machine's entry in the previous plan, unless that was for another Machine of the same name.
func (p *planRun) previous(m *fleet.Member) entry {
	if e := p.known[m.Name]; e.uid == m.UID {
		return e
	}
	return entry{}
}

func causeIsUnrecorded(m *fleet.Member) bool { return m.Stage.Deleting() && m.Record.Deletion == nil }

// lacksCause reports whether a Machine waits to be told why it was deleted. Only a live read can tell, because the
// cache may not have the change to the owner that led to the deletion.
func (p *planRun) lacksCause(asking sets.Set[string]) bool {
	return slices.ContainsFunc(p.cached.Members, func(m *fleet.Member) bool {
		return causeIsUnrecorded(m) && p.previous(m).Cause == "" && (asking.Has(m.Name) || p.previous(m).Err != nil)
	})
}

// draft is a plan that has yet to be published.
type draft struct {
	entries map[string]entry
	// unconfirmed are the Machines whose grant needs a live read. causeless are those whose deletion has no cause yet.
	unconfirmed, causeless []string
	withdrew               bool
	recheckAt              time.Time
	err                    error
}

func (p *planRun) newDraft(ctx context.Context, f *fleet.Fleet, live bool) draft {
	d := draft{entries: make(map[string]entry, len(p.known))}
	p.addCauses(&d, f, live)

	v := newView(p.Inputs, f)
	for i, m := range f.Members {
		v.input.Machines[i].Granted = unwritten(p.previous(m).grant.Grant, &v.input.Machines[i])
	}
	var decisions map[string]planner.Decision
	if d.err = v.observeNodes(ctx); d.err == nil {
		decisions = planner.Plan(v.input)
	}

	causeless := sets.New(d.causeless...)
	for i, m := range f.Members {
		planned := &v.input.Machines[i]
		e := d.entries[m.Name]
		if hooks := v.gateHooks[m.Name]; len(hooks) > 0 {
			e.uid, e.GateHooks = m.UID, hooks
			d.entries[m.Name] = e
		}
		if planned.Question() != planner.NoQuestion {
			decision := decisions[m.Name]
			v.recheck(decision.RecheckAt)
			// Whether windows and exclusions apply depends on the cause, so a Machine without a cause gets no decision.
			if p.answer(&e, m, v, decision, live && !causeless.Has(m.Name)) && !causeless.Has(m.Name) {
				e.Decision, e.Err = decision, d.err
			} else if decision.Grant() != (planner.Grant{}) {
				d.unconfirmed = append(d.unconfirmed, m.Name)
			}
			d.entries[m.Name] = e
		}
		d.withdrew = d.withdrew || (planned.Granted != (planner.Grant{}) && planned.Granted != e.grant.Grant)
	}
	d.recheckAt = v.recheckAt
	return d
}

// addCauses works out why Machines were deleted. It puts that into their records in memory, for the rest of the plan.
func (p *planRun) addCauses(d *draft, f *fleet.Fleet, live bool) {
	for _, m := range f.Members {
		if !causeIsUnrecorded(m) {
			continue
		}
		answer := p.previous(m).Answer
		// A Machine that was deleted during the live read may be newer than its owner, which is read first.
		if earlier := p.cached.Member(m.Name); answer.Cause == "" && live && earlier != nil && earlier.UID == m.UID && earlier.Stage.Deleting() {
			answer.Cause, answer.Outdated = f.Cause(m), m.Outdated
		}
		if answer.Cause == "" {
			d.entries[m.Name], d.causeless = entry{uid: m.UID}, append(d.causeless, m.Name)
			continue
		}
		d.entries[m.Name] = entry{Answer: Answer{Cause: answer.Cause, Outdated: answer.Outdated}, uid: m.UID}
		m.Record.Deletion, m.Outdated = &record.Deletion{Cause: answer.Cause, Outdated: answer.Outdated}, answer.Outdated
	}
}

// answer fills in the owner and the grant. It returns false if the decision is a grant that needs a live read first.
func (p *planRun) answer(e *entry, m *fleet.Member, v *view, decision planner.Decision, mayGrant bool) bool {
	e.uid, e.Owner = m.UID, m.Owner
	if decision.Grant() == (planner.Grant{}) {
		return true
	}
	g := p.previous(m).grant
	if mayGrant {
		g = grant{Grant: decision.Grant(), readAt: p.Now}
	} else if !g.usable(decision, p.Now) {
		return false
	}
	g.machineVersion, g.nodeVersion = m.ResourceVersion, v.nodeVersions[m.Name]
	e.grant = g
	if pool := v.fleet.Pools[m.Owner]; pool != nil && decision.SetAside != stage.NotAside {
		e.SelectorKeys = slices.Sorted(maps.Keys(pool.Selector.MatchLabels))
		for _, requirement := range pool.Selector.MatchExpressions {
			e.SelectorKeys = append(e.SelectorKeys, requirement.Key)
		}
	}
	return true
}

// unwritten returns the grant, unless the Machine shows that it has been carried out.
func unwritten(g planner.Grant, m *planner.Machine) planner.Grant {
	written := m.Stage.HadTurn()
	switch {
	case g.Question == planner.AsksToCordon, g.Question == planner.AsksIfBlocksRollback, g.Question == planner.AsksToStepAside, g.Question == planner.AsksForSlotBack:
		written = m.Question() != g.Question
	case g.Question == planner.AsksToRenew:
		written = m.Stage.Deleting()
	case g.SetAside != stage.NotAside:
		written = written || m.SetAside == g.SetAside
	case g.Question == planner.AsksForSlot:
		written = written || m.Maintenance.HasSlot
	}
	if written {
		return planner.Grant{}
	}
	return g
}

// withhold tells the Machines that needed the live read that it has failed.
func (d *draft) withhold(err error) {
	d.err = err
	for _, name := range slices.Concat(d.unconfirmed, d.causeless) {
		e := d.entries[name]
		e.Err = err
		d.entries[name] = e
	}
}
