// Package rollout decides how fast a Cluster's pools may roll: a canary's steps and halts, waves, and the limit on
// Clusters that roll at once. It may import fleet, policy and record, but no planner and no client, and reads no clock.
//
// Start with Advance. It takes the record, which is the content of the Cluster's MachineRollouts, and returns the next
// record. Its answers for the planner and the Machines are valid only once that record is stored.
package rollout

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/lib/wake"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

// StallsAfter is how long a pool may wait with nothing under way that would end the wait, before it counts as stalled.
const StallsAfter = time.Hour

// Outcome is the result of Advance for one Cluster.
type Outcome struct {
	Record record.Rollouts
	Answers
	// Soaks are for the next call to Advance.
	Soaks map[record.Owner]Soak
	// TookPlace is set if the record takes a new place under these limits. See Overbooked.
	TookPlace []policy.ClusterLimit
	// Events are to be emitted once the record is stored.
	Events []Event
	// RecheckAt is when time alone changes the outcome.
	RecheckAt time.Time
}

// Event is news about one pool, to be recorded on its Cluster.
type Event struct {
	Pool            record.Owner
	Warning         bool
	Reason, Message string
	// ForHistory is set if the Cluster's history is to keep the event, and is its message there.
	ForHistory string
}

// Advance moves each of the Cluster's rollouts as far as it can go now. It does not modify its input.
func Advance(in Cluster) Outcome {
	c := &cluster{Cluster: in}
	c.out.Record, c.out.Soaks = record.Rollouts{Proofs: slices.Clone(in.Record.Proofs)}, map[record.Owner]Soak{}
	c.recheck(in.ChangesAt)
	for _, pool := range in.Pools {
		r := newRun(c, pool)
		// Requests come first: they were made for the stored revision, and must not apply to a newer revision.
		r.takeRequests()
		r.followTemplate()
		c.runs = append(c.runs, r)
	}
	for _, r := range c.runs {
		if r.underWay() {
			r.followWaves()
			r.recordTurns()
		}
	}
	for _, r := range c.runs {
		if r.underWay() {
			r.readChecks()
			r.takeSteps()
			r.finish()
		}
		if isCheckedForWaves(r.record) && r.pool.Revision != "" {
			r.readChecks()
		}
	}
	c.updateProofs()
	for _, r := range c.runs {
		r.soakProof()
		r.letHaltedMachinesGoFirst()
		r.waitForOtherPools()
	}
	c.updatePlace()
	c.answer()
	return c.out
}

// cluster is the working state of one call to Advance.
type cluster struct {
	Cluster
	runs []*run
	out  Outcome
	// moved caches movedByAnyPool.
	moved []string
	// taintsPending is the result of awaitTaints.
	taintsPending Hold
}

// run is the working state for one pool.
type run struct {
	*cluster
	pool Pool
	// record is the pool's next record. Its Wait keeps the stored value until recordWait.
	record interlockv1.PoolRollout
	// firstSeen is set if the pool had no record.
	firstSeen bool
	// wait is the first thing that the pool was found to wait for.
	wait *wait
	pace Pace
	// failedOrUnread is set if a check has failed, or has not been read yet.
	failedOrUnread bool
	// lostPods is set if a reading has LostPods.
	lostPods bool
	// lacksRoom is set if a reading has LacksRoom.
	lacksRoom bool
	// restartsSoak is set if a reading has LostPods, or has failed.
	restartsSoak bool
	// unrecordedTurns says, by Machine name, why a turn could not be recorded yet.
	unrecordedTurns map[string]Hold
	// closed is the result of closedNodes, and keeps that of keepsInstances.
	closed map[string]string
	keeps  bool
}

type wait struct {
	Hold
	// stuck is set if nothing is under way that would end the wait, and needsPerson if only a person can end it.
	stuck, needsPerson bool
}

func newRun(c *cluster, pool Pool) *run {
	record, known := c.Record.Pools[pool.Owner]
	if record.Canary != nil && len(pool.Rules.Steps) > 0 {
		progress := *record.Canary
		record.Canary = &progress
	} else {
		record.Canary = nil
		liftHalt(&record)
	}
	return &run{cluster: c, pool: pool, record: record, firstSeen: !known, pace: Pace{Fingerprint: pool.Fingerprint}}
}

// underWay is false while the pool's owner has yet to act on its template.
func (r *run) underWay() bool { return !r.record.Finished && r.pool.Revision != "" }

func (r *run) waitFor(w wait) Hold {
	if r.wait == nil {
		r.wait = &w
	}
	return w.Hold
}

func holding(reason, format string, args ...any) Hold {
	return Hold{reason, fmt.Sprintf(format, args...)}
}

// finish ends the rollout once the pool's Machines are replaced and nothing is waited for.
func (r *run) finish() {
	tally := r.tally()
	if !tally.IsReplaced(r.pool.Desired, r.pool.Due) || r.record.Halted() {
		return
	}
	if tally.New == 0 && tally.Excluded > 0 {
		// Nothing is left to do, so it is not rolling. Nor is it finished: if an exclusion ends, the template needs its canary and wave.
		r.record.Replaces, r.wait = false, &wait{Hold: holding(interlockv1.ExcludedReason, "all its Machines are excluded, so none runs its template yet")}
		return
	}
	// A pool that was scaled to zero has nothing left to soak or to check.
	empty := tally == fleet.Tally{} && r.pool.Desired == 0
	stepsOver := r.record.Canary == nil || r.record.Canary.Step > r.record.Canary.Steps
	passed := tally.New > 0 && stepsOver && r.wait == nil && r.pace.ChecksPending == Hold{}
	if !passed && !empty {
		return
	}
	if r.record.Canary != nil && passed {
		r.addEvent(false, "CanaryPassed", "has rolled out, and its checks have passed")
	}
	rec := &r.record
	if rec.Canary = r.progressForWaves(); empty {
		rec.Canary = nil
	}
	rec.Finished, rec.ProofPending, rec.FirstChange = true, true, new(rec.Change)
	rec.Wait, rec.PreviousChange, rec.Inherited, rec.AfterHalt, rec.Unproven = nil, nil, nil, false, false
	r.wait, r.pace = nil, Pace{Fingerprint: r.pool.Fingerprint}
}

func (r *run) tally() (tally fleet.Tally) {
	for i := range r.pool.Machines {
		if m := &r.pool.Machines[i]; !m.AsideForPods {
			tally.Add(m.progress())
		}
	}
	return tally
}

// answer fills in the Outcome's records, paces and verdicts.
func (c *cluster) answer() {
	c.out.Paces, c.out.Verdicts = map[record.Owner]Pace{}, map[string]Verdict{}
	c.out.Record.Pools = map[record.Owner]interlockv1.PoolRollout{}
	// One pool's moved pods may land on another's new Nodes, so all are remembered until no pool rolls or is checked.
	anyRolls := slices.ContainsFunc(c.runs, func(r *run) bool { return r.isRolling() || isCheckedForWaves(r.record) })
	for _, r := range c.runs {
		r.closed, r.keeps = r.closedNodes(), r.keepsInstances()
	}
	c.taintsPending = c.awaitTaints()
	suspects := c.suspects()
	for _, r := range c.runs {
		r.recordWait()
		r.answerMachines(suspects)
		c.out.Paces[r.pool.Owner] = r.pace
		if !anyRolls {
			r.record.Moved = nil
		}
		if r.record.Revision.Name != "" {
			c.out.Record.Pools[r.pool.Owner] = r.record
		}
	}
}

// recordWait puts the pool's wait into its record. The times are kept while the reason stays the same.
func (r *run) recordWait() {
	before := r.record.Wait
	if r.record.Wait = nil; r.wait == nil {
		return
	}
	now := &interlockv1.RolloutWait{Reason: r.wait.Reason, Message: r.wait.Message, Since: r.timestamp()}
	if before != nil && before.Reason == now.Reason {
		now.Since, now.StallsAt = before.Since, before.StallsAt
	} else if now.Reason != interlockv1.SoakingReason {
		halted := now.Reason == interlockv1.RolloutHaltedReason
		if event := r.addEvent(halted, now.Reason, "waits: "+now.Message); halted {
			event.ForHistory = strings.TrimSuffix(now.Message, ". "+haltAdvice)
		}
	}
	switch {
	case r.wait.needsPerson && (now.StallsAt.IsZero() || now.StallsAt.After(r.Now)):
		now.StallsAt = r.timestamp()
	case r.wait.stuck && now.StallsAt.IsZero():
		now.StallsAt = metav1.NewTime(r.timestamp().Add(StallsAfter))
	case !r.wait.stuck && !r.wait.needsPerson:
		now.StallsAt = metav1.Time{}
	}
	r.record.Wait = now
}

// addEvent returns the event, which can be changed until the next is added.
func (r *run) addEvent(warning bool, reason, news string) *Event {
	r.out.Events = append(r.out.Events, Event{Pool: r.pool.Owner, Warning: warning, Reason: reason, Message: r.pool.Owner.String() + " " + news})
	return &r.out.Events[len(r.out.Events)-1]
}

// timestamp is Now in whole seconds, as the API server stores it.
func (c *cluster) timestamp() metav1.Time { return metav1.NewTime(c.Now.Truncate(time.Second)) }

func (c *cluster) recheck(at time.Time) {
	if at.After(c.Now) {
		c.out.RecheckAt = wake.Earliest(c.out.RecheckAt, at)
	}
}

func (r *run) count(matches func(*Machine) bool) (n int32) {
	for i := range r.pool.Machines {
		if matches(&r.pool.Machines[i]) {
			n++
		}
	}
	return n
}
