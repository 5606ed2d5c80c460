package status

import (
	"slices"
	"time"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/policy/window"
	"github.com/capi-interlock/interlock/internal/rollout"
	"github.com/capi-interlock/interlock/internal/status/hold"
)

const (
	// samples is how many of a pool's latest removals say how long one takes.
	samples = 10
	// A Machine that has taken overdueFactor times the usual, and overdueMargin more, is stuck rather than slow.
	overdueFactor, overdueMargin = 3, time.Minute
)

// Estimate says when a pool's rollout should end. One of Takes and NotBefore is set.
type Estimate struct {
	// Left counts the old Machines.
	Left int
	// Takes is how much longer it should take.
	Takes time.Duration
	// NotBefore is set if it has to wait for a window, or if only its soaks are known.
	NotBefore time.Time
}

// EstimateEnd goes by how long the pool's Machines have taken before, by its soaks and by its windows. It returns false
// where it cannot know. history is called only if it is needed.
func EstimateEnd(f *fleet.Fleet, p Pool, history func() []interlockv1.HistoryEntry, now time.Time) (_ Estimate, known bool) {
	pool := f.Pools[p.Owner]
	if pool == nil || p.Complete || !isForeseeable(f, pool, p) {
		return Estimate{}, false
	}
	s := newSchedule(f, pool, p, now)
	if slices.ContainsFunc(s.steps, func(step rollout.StepLeft) bool { return step.Pause }) {
		return Estimate{}, false
	}
	usual, measured := usualTimes(p, history())
	if measured && slices.ContainsFunc(p.Machines, func(m Machine) bool { return usual.isOverdue(m, now) }) {
		return Estimate{}, false
	}
	if !measured {
		usual = times{}
	}
	end, lastOpening, ends := s.play(usual, now)
	switch e := (Estimate{Left: p.Old}); {
	case !ends || !end.After(now):
		return Estimate{}, false
	case !lastOpening.IsZero():
		e.NotBefore = lastOpening
		return e, true
	case !measured && s.toDrain > 0:
		e.NotBefore = end
		return e, true
	default:
		e.Takes = end.Sub(now)
		return e, true
	}
}

// isForeseeable is false if the rollout waits for a person, or for anything else that takes no usual time.
func isForeseeable(f *fleet.Fleet, pool *fleet.Pool, p Pool) bool {
	rolls := pool.Kind == strategy.Rolling || pool.Kind == strategy.ControlPlane
	checksHold := p.Canary != nil && slices.ContainsFunc(p.Canary.Checks, func(c interlockv1.CheckStatus) bool { return c.Result == interlockv1.CheckFailed })
	if !rolls || p.Stalled || checksHold || inspect.DrainsArePaused(f.Cluster) {
		return false
	}
	if p.Wait != nil && (hold.Of(p.Wait.Reason).Time == hold.Unforeseeable || !p.Wait.StallsAt.IsZero()) {
		return false
	}
	return !slices.ContainsFunc(p.Machines, func(m Machine) bool {
		return m.IsOld() && (f.OwnerPause(m.Member) != fleet.Pause{} || (m.Wait.IsHold() && hold.Of(m.Wait.Reason).Time == hold.Unforeseeable))
	})
}

// times are how long one Machine takes.
type times struct {
	// start is from its creation until it has passed. removal is from its turn until it is gone.
	start, removal time.Duration
}

// usualTimes takes the medians, which one slow Machine does not move.
func usualTimes(p Pool, history []interlockv1.HistoryEntry) (_ times, measured bool) {
	var starts, removals []time.Duration
	for _, m := range p.Machines {
		// An adopted Machine has another reason.
		if c := conditions.Get(m.Member, interlockv1.NodeReadyPlusPlusCondition); c != nil && c.Reason == interlockv1.GatesPassedReason {
			minReady := time.Duration(ptr.Deref(m.Member.Spec.MinReadySeconds, 0)) * time.Second
			starts = append(starts, max(0, c.LastTransitionTime.Sub(m.Member.CreationTimestamp.Time))+minReady)
		}
	}
	for _, entry := range slices.Backward(history) {
		if took, usual := removalTime(entry); usual && entry.Pool == interlockv1.PoolReference(p.Owner) && len(removals) < samples {
			removals = append(removals, took)
		}
	}
	if len(starts) == 0 || len(removals) == 0 {
		return times{}, false
	}
	return times{median(starts), median(removals)}, true
}

// removalTime leaves out the time that the Machine stood in line. usual is false if it says nothing about the next removal.
func removalTime(entry interlockv1.HistoryEntry) (took time.Duration, usual bool) {
	for _, step := range entry.Steps {
		switch hold.Of(step.Step).Time {
		case hold.Unforeseeable:
			return 0, false
		case hold.Working:
			took += time.Duration(step.Seconds) * time.Second
		case hold.InLine:
		}
	}
	// A Node that never passed, or was dead, had no pods to move.
	return max(took, time.Second), entry.Cause != interlockv1.MaintenanceCause && entry.Gates == "" && entry.Drain != nil && entry.Drain.Outcome == interlockv1.DrainedReason
}

// median is the lower one, if there are two. A Machine that has passed again after a reboot seems to have taken days.
func median(values []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(values))[(len(values)-1)/2]
}

func (t times) isOverdue(m Machine, now time.Time) bool {
	switch {
	case m.IsNew() && !m.Passed:
		return now.Sub(m.Member.CreationTimestamp.Time) > overdueFactor*t.start+overdueMargin
	case m.IsOld() && m.Wait.IsHold() && hold.Of(m.Wait.Reason).Time == hold.Working:
		return now.Sub(m.Wait.Since.Time) > overdueFactor*t.removal+overdueMargin
	default:
		return false
	}
}

// schedule is what a rollout has ahead of it.
type schedule struct {
	// toDrain counts the old Machines that are not drained yet, and draining those of them that have begun.
	toDrain, draining int
	// replacementsReady is set if the next Machines need not wait for theirs to start.
	replacementsReady bool
	// width is how many Machines the owner replaces at once. slots is the pool's share of maxConcurrentDrains.
	width   int
	slots   float64
	steps   []rollout.StepLeft
	windows []window.Schedule
}

func newSchedule(f *fleet.Fleet, pool *fleet.Pool, p Pool, now time.Time) schedule {
	s := schedule{width: max(1, pool.MaxSurge+pool.MaxUnavailable)}
	var rules policy.Replacement
	drained := 0
	for _, m := range p.Machines {
		switch {
		case !m.IsOld():
		case conditions.IsTrue(m.Member, interlockv1.DrainingSucceededCondition):
			drained++
		case m.Stage.HadTurn():
			s.draining++
			fallthrough
		default:
			if s.toDrain++; s.toDrain == 1 {
				rules = m.Member.Policies.Merge().Replacement
			}
		}
	}
	s.replacementsReady = s.draining > 0 || p.Passed+s.toDrain > p.Desired
	s.slots, s.windows = float64(s.width), rules.Schedules
	for _, budget := range rules.Budgets {
		s.slots = min(s.slots, shareOf(f, budget, s.toDrain))
	}
	if stored, underWay := f.RolloutOf(pool); underWay {
		s.steps = rollout.StepsLeft(f.PacingOf(pool.Owner).Steps, stored, p.Desired, drained, s.toDrain, now)
	}
	if until, _ := inspect.ExpeditedUntil(f.Cluster, now); !until.IsZero() {
		s.windows = nil
		for i := range s.steps {
			s.steps[i].Soak = 0
		}
	}
	return s
}

// shareOf divides a policy's drain slots among its pools, by how many Machines each has to replace.
func shareOf(f *fleet.Fleet, budget policy.Budget, own int) float64 {
	members, old := 0, 0
	for _, m := range f.Members {
		if !slices.Contains(m.Policies.Names(), budget.Policy) {
			continue
		}
		if members++; m.Progress().IsOld() && !conditions.IsTrue(m, interlockv1.DrainingSucceededCondition) {
			old++
		}
	}
	return float64(policy.Resolve(budget.Limit, members)) * float64(own) / float64(max(old, own))
}

// play goes through the rollout batch by batch. lastOpening is zero unless it has to wait for a window.
func (s schedule) play(usual times, now time.Time) (end, lastOpening time.Time, ends bool) {
	end = now
	for done := 0; ; {
		for len(s.steps) > 0 && s.steps[0].After <= done {
			end, s.steps = end.Add(s.steps[0].Soak), s.steps[1:]
		}
		batch := min(s.width, s.toDrain-done)
		if batch == 0 {
			return end, lastOpening, true
		}
		if len(s.steps) > 0 {
			batch = min(batch, s.steps[0].After-done)
		}
		var started time.Duration
		if done > 0 || !s.replacementsReady {
			started = usual.start
		}
		// A drain that has begun finishes, whatever the windows say.
		if end = end.Add(started); done+batch > s.draining {
			opening, opens, err := window.NextOpen(s.windows, end)
			if !opens || err != nil {
				return end, lastOpening, false
			}
			if opening.After(end) {
				end, lastOpening = opening, opening
			}
		}
		// With fewer slots than Machines they drain in turns, and the next replacements start meanwhile.
		end = end.Add(max(usual.removal, time.Duration(float64(batch)/s.slots*float64(usual.removal))-started))
		done += batch
	}
}
