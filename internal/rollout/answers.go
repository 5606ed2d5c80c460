package rollout

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/record"
)

// Answers has a Pace for each pool, and a Verdict for each Machine by name.
type Answers struct {
	Paces    map[record.Owner]Pace
	Verdicts map[string]Verdict
}

// Hold is a reason and message of the Held condition. It is zero for none.
type Hold struct{ Reason, Message string }

// Pace says which of a pool's outdated Machines may have their turn. The zero Pace holds none.
type Pace struct {
	// Fingerprint is the pool's fleet.Fingerprint at the time. The Pace is stale once that has changed.
	Fingerprint string
	// Stop holds all outdated Machines.
	Stop Hold
	// Step, if set, holds the Machines that count towards a canary's step, once Turns more of them have had their turn.
	Step  Hold
	Turns int
	// ChecksPending holds all outdated Machines until the checks pass. A pass expires at FreshUntil, if that is set.
	ChecksPending Hold
	FreshUntil    time.Time
	// NeedsNewNode makes the canary's Machines wait for a pending new Node, even if the pool could spare them. Otherwise
	// their pods would go to old Nodes, and the canary would test nothing.
	NeedsNewNode bool
	// BeginsTrial is set if the next turn that counts for the canary is its first. One pool of a Cluster may have that.
	BeginsTrial bool
	// OtherPool holds all outdated Machines for another pool's canary.
	OtherPool Hold
	// ClusterLimit is the hold for maxConcurrentClusters. The planner applies it after the windows.
	// LimitingPolicy names the policy whose limit that is.
	ClusterLimit   Hold
	LimitingPolicy string
	// RemovingHalted is set while the owner has Machines of a halted revision to delete. No hold may block that.
	RemovingHalted bool
}

// Holds returns what holds a Machine, other than ClusterLimit. turns counts the turns given since the Pace was made.
func (p Pace) Holds(v Verdict, turns int, now time.Time) Hold {
	switch {
	case v.SkipsPacing:
		return Hold{}
	case p.Stop != Hold{}:
		return p.Stop
	case p.Step != Hold{} && !v.ExemptFromStep && turns >= p.Turns:
		return p.Step
	case !p.FreshUntil.IsZero() && !now.Before(p.FreshUntil):
		return Hold{interlockv1.SoakingReason, "the canary's checks have yet to be read again"}
	default:
		return cmp.Or(p.ChecksPending, p.OtherPool)
	}
}

// Verdict is what a rollout says about one Machine. The zero Verdict means "not known yet", and allows the least.
type Verdict struct {
	Known bool
	// SkipsPacing exempts the Machine from steps, waves and maxConcurrentClusters, and OfHaltedRevision from windows too.
	SkipsPacing, OfHaltedRevision bool
	// ExemptFromStep is set if its turn does not count against Pace.Turns, or has been subtracted already.
	ExemptFromStep bool
	// TaintValue is the value of the rollout taint that its Node should have, or "" for no taint.
	TaintValue string
	// Abandoned is set if its Node is tainted and its pool has left its revision. Its owner should see it as unavailable.
	Abandoned bool
	// Halt is set if its template is halted, or was when its pool left it. The Machine stores a copy.
	Halt interlockv1.Halt
	// Suspects are digests of pod templates. Their pods are evicted if they fail on its Node, which a halt has closed.
	Suspects []string
	// Drain applies once the Machine has had its turn, and Why explains it. For NotYet it is empty if the wait will be brief.
	Drain Drain
	Why   Hold
}

// Taint returns the rollout taint with a Verdict's TaintValue.
func Taint(value string) corev1.Taint {
	return corev1.Taint{Key: interlockv1.RolloutTaint, Value: value, Effect: corev1.TaintEffectNoSchedule}
}

// Equal reports whether two verdicts say the same.
func (v Verdict) Equal(other Verdict) bool { return reflect.DeepEqual(v, other) }

// Drain says whether a Machine may evict pods.
type Drain int

// The answers.
const (
	// NotYet applies until the MachineRollout has recorded the Machine's turn.
	NotYet Drain = iota
	MayDrain
	// DrainAndStandBy lets it drain, and then keep its instance until the canary's step has passed.
	DrainAndStandBy
	// GiveTurnBack tells the Machine to put its Node back in service: the rollout is halted, or no new Node works.
	GiveTurnBack
)

// Unpaced is the Verdict for a Machine that no rollout concerns.
var Unpaced = Verdict{Known: true, SkipsPacing: true, ExemptFromStep: true, Drain: MayDrain}

// The values of the rollout taint.
const (
	ClosedByHalt = "halted"
	ClosedByWave = "unproven"
)

// Withhold is for answers whose record could not be stored. It takes back everything that they newly allow.
func Withhold(unstored, before Answers, why Hold) Answers {
	for owner, pace := range unstored.Paces {
		unstored.Paces[owner] = Pace{Fingerprint: pace.Fingerprint, Stop: why}
	}
	for name, v := range unstored.Verdicts {
		old := before.Verdicts[name]
		v.TaintValue, v.Halt = cmp.Or(v.TaintValue, old.TaintValue), cmp.Or(v.Halt, old.Halt)
		if !v.SkipsPacing && v.Drain != GiveTurnBack && old.Drain != MayDrain {
			v.Drain, v.Why = NotYet, why
		}
		unstored.Verdicts[name] = v
	}
	return unstored
}

func (r *run) answerMachines(suspects []string) {
	for i := range r.pool.Machines {
		m := &r.pool.Machines[i]
		left, distrusted := r.abandonedRevision(m)
		v := Verdict{Known: true, TaintValue: r.closed[m.Name], OfHaltedRevision: distrusted && left.Halted, ExemptFromStep: !r.countsForCanary(m), Drain: MayDrain}
		v.Abandoned = distrusted && v.TaintValue != ""
		v.Halt = r.haltOf(m)
		v.SkipsPacing = !m.Outdated || v.OfHaltedRevision || v.Abandoned
		if v.TaintValue != "" {
			v.Suspects = suspects
		}
		if !v.ExemptFromStep {
			v.Drain, v.Why = r.drainOf(m)
			v.ExemptFromStep = slices.Contains(r.progress().Going, m.Name) || slices.Contains(r.record.Inherited, m.Name)
		}
		r.out.Verdicts[m.Name] = v
	}
}
