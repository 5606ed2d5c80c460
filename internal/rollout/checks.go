package rollout

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/lib/wake"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout/podhealth"
)

const (
	// Interval is the time from one reading of a check to the next.
	Interval = 10 * time.Second
	// FreshFor is how long a reading can be relied on. It leaves room for the next to be late.
	FreshFor = 2 * Interval
	// FailuresToHalt is how many failed readings of one check in one step halt a rollout. They need not be in a row.
	FailuresToHalt = 3
	// messageRefresh limits how often a reading is stored if only its message has changed.
	messageRefresh = 30 * time.Second
	maxReading     = 700
	maxOverruled   = 500
	unread         = "it has yet to be read"
)

// Checks runs a canary's checks. None of its methods blocks.
type Checks interface {
	// Read returns the trial's latest reading, and schedules the next.
	Read(Trial) Reading
	// ReadyOn returns the digests of the pod templates that are Ready on a Node, or else why they are not known.
	ReadyOn(node string) (templates []string, why Hold, known bool)
	// Witness says whether the pods that the rollout has moved have tried the trial's new Nodes.
	Witness(Trial) podhealth.Witness
}

// Trial is one check of one pool's rollout.
type Trial struct {
	Pool     record.Owner
	Revision string
	Check    interlockv1.CanaryCheck
	// Since is when the first drain began, and RetriedAt when a halt was last lifted.
	Since, RetriedAt time.Time
	// New and Old name the pool's Nodes. Untrusted are the Nodes of any pool whose revision is on trial or abandoned.
	New, Old  []string
	Untrusted sets.Set[string]
	// Going are the old Nodes that are not excluded, even if they are drained.
	Going []string
	// Watched are the new Nodes that are expected to stay up, even if they are broken. Unhealthy is a subset of them.
	Watched, Unhealthy []string
	Deaths             interlockv1.NodeDeaths
	// Moved and Overruled have digests of pod templates.
	Moved, Overruled []string
}

// Reading is what a check says.
type Reading struct {
	Result   interlockv1.CheckResult
	Message  string
	Culprits []string
	// Deaths, if set, replaces Trial.Deaths.
	Deaths *interlockv1.NodeDeaths
	// LostPods is set if a new Node went down while it ran pods. The soak starts again once they have moved.
	LostPods bool
	// LacksRoom is set if all that holds the check is moved pods that have long found no room.
	LacksRoom bool
	// At is zero until there is a reading. It can be relied on until FreshUntil, and the next is due at NextAt.
	At, FreshUntil, NextAt time.Time
}

// readChecks records each check's reading, and halts the rollout if a check has failed for long enough. After a halt the
// readings are not updated, so that they keep showing its cause.
func (r *run) readChecks() {
	p := r.record.Canary
	if p == nil || r.record.Halted() {
		return
	}
	trial, before := r.trial(), p.Readings
	p.Readings = nil
	for _, trial.Check = range r.pool.Rules.Checks {
		name := trial.Check.Name
		stored := interlockv1.CheckReading{Check: name, Result: interlockv1.CheckUnknown, Message: unread, At: r.timestamp()}
		if at := slices.IndexFunc(before, func(s interlockv1.CheckReading) bool { return s.Check == name }); at >= 0 {
			stored = before[at]
		}
		var reading Reading
		switch {
		case slices.Contains(p.Overruled, name):
			reading = Reading{
				Result: interlockv1.CheckOverruled, Message: "it is skipped, because the pool was promoted past it",
				At: r.Now, FreshUntil: r.Now.Add(FreshFor), NextAt: r.Now.Add(Interval),
			}
		case r.count(lacksNodeName) == 0:
			reading = r.Checks.Read(trial)
		}
		r.recheck(reading.NextAt)
		if reading.Deaths != nil {
			p.Deaths, r.lostPods = *reading.Deaths, r.lostPods || reading.LostPods
		}
		r.lacksRoom = r.lacksRoom || reading.LacksRoom
		if !reading.At.IsZero() {
			stored = r.readingToStore(stored, reading, trial.Check)
		}
		p.Readings = append(p.Readings, stored)
		r.applyReading(stored, reading)
	}
}

func (r *run) trial() Trial {
	p := r.record.Canary
	t := Trial{
		Pool: r.pool.Owner, Revision: r.record.Revision.Name, Since: p.StartedAt.Time, RetriedAt: p.RetriedAt.Time, Deaths: p.Deaths,
		Untrusted: sets.New[string](), Moved: r.movedByAnyPool(), Overruled: p.Overruled,
	}
	for _, other := range r.runs {
		for i := range other.pool.Machines {
			m := &other.pool.Machines[i]
			_, distrusted := other.abandonedRevision(m)
			if distrusted || (other.isOnTrial(m) && other.isRolling() && !other.record.RolledBack) {
				t.Untrusted.Insert(m.Node)
			}
			if other == r && m.Node != "" {
				t.add(m, distrusted)
			}
		}
	}
	return t
}

func (c *cluster) movedByAnyPool() []string {
	if c.moved == nil {
		for _, r := range c.runs {
			c.moved = append(c.moved, r.record.Moved...)
		}
	}
	return c.moved
}

// add lists the Node of one of the pool's Machines. distrusted means that its revision was left halted or unproven.
func (t *Trial) add(m *Machine, distrusted bool) {
	switch {
	case m.Drained || distrusted:
	case m.Outdated:
		t.Old = append(t.Old, m.Node)
	case m.Works:
		t.New = append(t.New, m.Node)
	}
	switch {
	case m.Outdated && !m.Excluded:
		t.Going = append(t.Going, m.Node)
	case m.Outdated, m.InMaintenance:
	case m.Unhealthy:
		t.Watched, t.Unhealthy = append(t.Watched, m.Node), append(t.Unhealthy, m.Node)
	case !m.Stage.Deleting():
		t.Watched = append(t.Watched, m.Node)
	}
}

// readingToStore merges a new reading into the stored reading.
func (r *run) readingToStore(stored interlockv1.CheckReading, reading Reading, check interlockv1.CanaryCheck) interlockv1.CheckReading {
	next := interlockv1.CheckReading{
		Check: stored.Check, Result: reading.Result, Message: text.Truncate(reading.Message, maxReading), Culprits: reading.Culprits,
		At: metav1.NewTime(reading.At.Truncate(time.Second)), HasPassed: stored.HasPassed || reading.Result == interlockv1.CheckPassed,
		Failures: stored.Failures,
	}
	age := reading.At.Sub(stored.At.Time)
	// A query may still see the halted revision's errors. They cannot halt the fix until the query has passed once.
	inherited := r.record.AfterHalt && check.PromQL != nil && !stored.HasPassed
	// A pool that has replaced nothing has no rollout to halt. Its failures only keep it from proving its change.
	mayHalt := !inherited && r.record.Replaces
	switch {
	case stored.Result == interlockv1.CheckFailed && stored.Failures > 0 && age.Abs() < Interval:
		// A failure stands for an Interval, so that reading a check more often does not find more of them.
		next = stored
		r.recheck(next.At.Add(Interval))
	case reading.Result == interlockv1.CheckFailed && mayHalt:
		next.Failures++
		r.recheck(next.At.Add(Interval))
	case next.Result == stored.Result && stored.Message != unread && (next.Message == stored.Message || age < messageRefresh):
		next = stored
	}
	return next
}

// applyReading halts the rollout if the check keeps failing, and holds the pool's turns unless it has passed recently.
func (r *run) applyReading(stored interlockv1.CheckReading, reading Reading) {
	switch {
	case stored.Failures >= FailuresToHalt && !r.record.Halted():
		r.halt(fmt.Sprintf("check %s has halted the rollout: %s", stored.Check, stored.Message))
	case r.pace.ChecksPending != Hold{}:
	case reading.At.IsZero():
		r.pace.ChecksPending = holding(interlockv1.SoakingReason, "check %s has yet to be read", stored.Check)
	case stored.Result.Holds():
		r.pace.ChecksPending = holding(interlockv1.SoakingReason, "check %s has not passed: %s. To go on without it, promote the pool", stored.Check, stored.Message)
	case !reading.FreshUntil.IsZero() && !r.Now.Before(reading.FreshUntil):
		r.pace.ChecksPending = holding(interlockv1.SoakingReason, "check %s has yet to be read again", stored.Check)
	default:
		r.pace.FreshUntil = wake.Earliest(r.pace.FreshUntil, reading.FreshUntil)
	}
	r.failedOrUnread = r.failedOrUnread || reading.At.IsZero() || stored.Result == interlockv1.CheckFailed
	r.restartsSoak = r.restartsSoak || r.lostPods || stored.Result == interlockv1.CheckFailed
}

// OverruledByPromotion returns the readings that a promotion of the pool would overrule now.
func OverruledByPromotion(pool interlockv1.PoolRollout) []interlockv1.CheckReading {
	if pool.Canary == nil || pool.Wait == nil || pool.Wait.Reason == interlockv1.WaitingForPromotionReason {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(pool.Canary.Readings), func(r interlockv1.CheckReading) bool { return !r.Result.Holds() })
}

// overruleChecks makes this revision ignore the checks that hold it, or only their Culprits if they name any.
func (r *run) overruleChecks() {
	p := r.record.Canary
	overruled := slices.Clone(p.Overruled)
	for _, reading := range OverruledByPromotion(r.record) {
		if len(reading.Culprits) > 0 {
			overruled = append(overruled, reading.Culprits...)
		} else {
			overruled = append(overruled, reading.Check)
		}
	}
	p.Overruled = overruled[max(0, len(overruled)-maxOverruled):]
}
