// Package status decides what people are told about a Cluster: each Machine's state, and whether each pool's rollout is
// complete or stalled. A policy's status, the metrics and the plugin all show this one summary, so they cannot disagree.
//
// It may import fleet, planner and hold. It has no client and reads no clock.
package status

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/cluster-api/util/annotations"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/record"
)

// Cluster is the summary of one Cluster.
type Cluster struct {
	// SpecPending is set while Cluster API has yet to bring a change of the Cluster's spec to its pools.
	SpecPending bool
	// Pools has the control plane first, and Machines without a living owner last.
	Pools []Pool
}

// Complete reports whether the Cluster has nothing left to roll.
func (c Cluster) Complete() bool {
	return !c.SpecPending && !slices.ContainsFunc(c.Pools, func(p Pool) bool { return !p.Complete })
}

// Pool is the summary of one owner's Machines.
type Pool struct {
	// Owner is zero for standalone Machines.
	Owner    record.Owner
	Desired  int
	Machines []Machine
	Counts
	// Complete is set when its Machines are replaced, none is left over or deleting, and no canary's step is left.
	Complete bool
	// Stalled is set if its own wait, or that of one of its Machines, needs a person.
	Stalled bool

	// Change names its current template.
	Change interlockv1.Change
	// Paced is set while a canary, a wave or maxConcurrentClusters applies. Only then can Wait be set.
	Paced bool
	Wait  *Wait
	// Canary is also set for a complete pool whose checks go on for later waves.
	Canary *interlockv1.CanaryStatus
}

// Counts sums up Machines of one pool.
type Counts struct {
	fleet.Tally
	// Held leaves out the Excluded.
	Held int
}

// Count counts Machines.
func Count(machines []Machine) (counts Counts) {
	for _, m := range machines {
		counts.Add(m.Progress)
		if m.IsHeld() {
			counts.Held++
		}
	}
	return counts
}

// Summarize needs a fleet that has its Rollouts.
func Summarize(f *fleet.Fleet, now time.Time) Cluster {
	owners := sets.KeySet(f.Pools)
	for _, m := range f.Members {
		owners.Insert(m.Owner)
	}
	rank := func(owner record.Owner) int {
		switch pool := f.Pools[owner]; {
		case pool == nil:
			return 2
		case pool.Kind == strategy.ControlPlane:
			return 0
		default:
			return 1
		}
	}
	// Cluster API does not look at a paused Cluster's spec, and the pause itself is a change to that.
	unseen := f.Cluster.Status.ObservedGeneration < f.Cluster.Generation && !annotations.IsPaused(f.Cluster, f.Cluster)
	summary := Cluster{SpecPending: unseen || fleet.TopologyIsPending(f.Cluster)}
	for _, owner := range slices.SortedFunc(maps.Keys(owners), func(a, b record.Owner) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.String(), b.String()))
	}) {
		summary.Pools = append(summary.Pools, summarizePool(f, owner, now))
	}
	return summary
}

func summarizePool(f *fleet.Fleet, owner record.Owner, now time.Time) Pool {
	members := f.MembersOf(owner)
	p := Pool{Owner: owner, Machines: make([]Machine, 0, len(members))}
	for _, m := range members {
		machine := SummarizeMachine(f, m)
		p.Machines, p.Stalled = append(p.Machines, machine), p.Stalled || machine.Wait.IsStalled()
	}
	p.Counts = Count(p.Machines)
	pool := f.Pools[owner]
	if pool == nil {
		// Without an owner, the Machines that exist count as desired.
		pool = &fleet.Pool{Desired: p.New}
	}
	due := pool.Due
	if ready, standsIn := f.ReadyReplicas(owner); standsIn {
		p.New, p.Passed, due = ready, ready, false
	}
	p.Desired, p.Change = pool.Desired, interlockv1.Change{Release: pool.Release, Version: pool.Version}
	if rollout, underWay := f.RolloutOf(pool); underWay {
		p.Paced, p.Change, p.Canary = true, rollout.Change, rollout.Canary.Status()
		if w := rollout.Wait; w != nil {
			p.Wait = &Wait{Condition: interlockv1.HeldCondition, Reason: w.Reason, Message: w.Message, Since: w.Since, Stalled: w.IsStalled(now), StallsAt: w.StallsAt.Time}
			p.Stalled = p.Stalled || p.Wait.Stalled
		}
	} else if finished := f.Rollouts.Pools[owner]; finished.Finished {
		p.Canary = finished.Canary.Status()
	}
	p.Complete = p.IsReplaced(p.Desired, due) && p.Deleting == 0 && p.New <= p.Desired && !p.Paced
	return p
}
