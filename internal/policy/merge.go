package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/lookup"
	"github.com/capi-interlock/interlock/internal/policy/window"
)

// Merged is what the policies of one Machine add up to, with defaults filled in. With no policy it is the defaults.
type Merged struct {
	Readiness   Readiness
	Replacement Replacement
	Drain       Drain
	// Hooks has each phase's hooks in the order they run.
	Hooks map[interlockv1.HookPhase][]string
	// Conflicts names the fields that were set to different values, and which value won.
	Conflicts []string
}

// Readiness is the merged spec.readiness.
type Readiness struct {
	Gates           []interlockv1.Gate
	StableFor       time.Duration
	Timeout         time.Duration
	OnTimeout       interlockv1.ReadinessTimeoutAction
	MaxRemediations int32
	Continuous      bool
	Damping         time.Duration
	// MaxDegraded has each policy's cap, since a count and a percentage compare only for a given Cluster.
	MaxDegraded []intstr.IntOrString
}

// Replacement is the merged spec.replacement.
type Replacement struct {
	Budgets      []Budget
	Schedules    []window.Schedule
	Exclusion    Exclusion
	ReplaceFirst bool
	Pacing
}

// Budget is one policy's maxConcurrentDrains.
type Budget struct {
	Policy string
	Limit  intstr.IntOrString
}

// Exclusion is the merged spec.replacement.exclude.
type Exclusion struct {
	NodeSelectors []labels.Selector
	Cordoned      bool
	UntilEmpty    bool
	// Max has each policy's cap.
	Max []intstr.IntOrString
}

// Drain is the merged spec.drain.
type Drain struct {
	By                 interlockv1.Drainer
	OnTimeout          interlockv1.DrainTimeoutAction
	WaitForWorkloads   bool
	Preparation        DrainPreparation
	MaxPodWait, Notice time.Duration
}

// DrainPreparation is what happens before a drain's evictions. It is zero unless drain.by is Interlock.
type DrainPreparation struct {
	WaitForRoom, Surge        bool
	LeaveLoadBalancersSeconds int32
}

// Merge combines the policies. All their gates, hooks, limits and windows apply. Where two set a field differently, the
// more cautious value wins. If neither is more cautious, the first policy by name wins.
func (s Set) Merge() Merged {
	m := merger{set: s}
	merged := Merged{Readiness: m.readiness(), Replacement: m.replacement(), Drain: m.drain(), Hooks: m.hooks()}
	merged.Conflicts = m.conflicts
	return merged
}

// MaxAge is the lowest maxAgeSeconds, or 0 if there is none. A policy that has been deleted starts no more deletions.
func (s Set) MaxAge() (lowest time.Duration) {
	for _, p := range s {
		if limit := p.Spec.Replacement.MaxAgeSeconds; limit != nil && p.DeletionTimestamp.IsZero() && (lowest == 0 || seconds(*limit) < lowest) {
			lowest = seconds(*limit)
		}
	}
	return lowest
}

type merger struct {
	set       Set
	conflicts []string
}

type spec = interlockv1.LifecyclePolicySpec

func (m *merger) readiness() Readiness {
	r := Readiness{
		StableFor: seconds(pick(m, "readiness.stableForSeconds", 0, larger,
			func(s *spec) *int32 { return s.Readiness.StableForSeconds })),
		Timeout: seconds(pick(m, "readiness.timeoutSeconds", 900, larger,
			func(s *spec) *int32 { return s.Readiness.TimeoutSeconds })),
		OnTimeout: pick(m, "readiness.onTimeout", interlockv1.ReadinessTimeoutHold, inOrder(interlockv1.ReadinessTimeoutHold),
			func(s *spec) *interlockv1.ReadinessTimeoutAction { return ifSet(s.Readiness.OnTimeout) }),
		MaxRemediations: pick(m, "readiness.maxRemediations", 3, cmp.Less,
			func(s *spec) *int32 { return s.Readiness.MaxRemediations }),
		Damping: seconds(pick(m, "readiness.dampingSeconds", 30, larger,
			func(s *spec) *int32 { return s.Readiness.DampingSeconds })),
		Continuous: interlockv1.EnforcementContinuous == pick(m, "readiness.enforcement", interlockv1.EnforcementBootstrap,
			inOrder(interlockv1.EnforcementContinuous),
			func(s *spec) *interlockv1.Enforcement { return ifSet(s.Readiness.Enforcement) }),
	}
	for _, p := range m.set {
		r.Gates = append(r.Gates, p.Spec.Readiness.Gates...)
		if limit := p.Spec.Readiness.MaxDegraded; limit != nil {
			r.MaxDegraded = append(r.MaxDegraded, *limit)
		}
	}
	if r.MaxDegraded == nil {
		r.MaxDegraded = []intstr.IntOrString{intstr.FromString("25%")}
	}
	return r
}

func (m *merger) replacement() Replacement {
	r := Replacement{
		ReplaceFirst: pick(m, "replacement.replaceFirst", false, inOrder(true),
			func(s *spec) *bool { return s.Replacement.ReplaceFirst }),
		Exclusion: Exclusion{
			Cordoned: pick(m, "replacement.exclude.cordoned", false, inOrder(true),
				func(s *spec) *bool { return s.Replacement.Exclude.Cordoned }),
			UntilEmpty: pick(m, "replacement.exclude.untilEmpty", false, inOrder(false),
				func(s *spec) *bool { return s.Replacement.Exclude.UntilEmpty }),
		},
	}
	for _, p := range m.set {
		own := p.Spec.Replacement
		r.add(p)
		if own.MaxConcurrentDrains != nil {
			r.Budgets = append(r.Budgets, Budget{p.Name, *own.MaxConcurrentDrains})
		}
		if len(own.Windows)+len(own.Freezes) > 0 {
			r.Schedules = append(r.Schedules, window.Schedule{Policy: p.Name, Windows: own.Windows, Freezes: own.Freezes})
		}
		if own.Exclude.Max != nil {
			r.Exclusion.Max = append(r.Exclusion.Max, *own.Exclude.Max)
		}
		if own.Exclude.NodeSelector != nil {
			r.Exclusion.NodeSelectors = append(r.Exclusion.NodeSelectors, lookup.Selector(own.Exclude.NodeSelector))
		}
	}
	return r
}

func (m *merger) drain() Drain {
	by := pick(m, "drain.by", interlockv1.DrainByInterlock, inOrder[interlockv1.Drainer](),
		func(s *spec) *interlockv1.Drainer { return ifSet(s.Drain.By) })
	// A Machine that only has hook annotations has no policy in which to turn that off.
	waitsByDefault := by == interlockv1.DrainByInterlock && len(m.set) > 0
	d := Drain{
		By: by,
		OnTimeout: pick(m, "drain.onTimeout", interlockv1.DrainTimeoutHold,
			inOrder(interlockv1.DrainTimeoutHold, interlockv1.DrainTimeoutForce),
			func(s *spec) *interlockv1.DrainTimeoutAction { return ifSet(s.Drain.OnTimeout) }),
		WaitForWorkloads: pick(m, "drain.waitForWorkloads", false, inOrder(true),
			func(s *spec) *bool { return s.Drain.WaitForWorkloads }),
		MaxPodWait: seconds(pick(m, "drain.maxPodWaitSeconds", 8*24*60*60, larger, func(s *spec) *int32 { return s.Drain.MaxPodWaitSeconds })),
		Notice:     seconds(pick(m, "drain.noticeSeconds", 0, larger, func(s *spec) *int32 { return s.Drain.NoticeSeconds })),
		Preparation: DrainPreparation{
			WaitForRoom: pick(m, "drain.waitForRoom", waitsByDefault, inOrder(true), func(s *spec) *bool { return s.Drain.WaitForRoom }),
			Surge:       pick(m, "drain.surge", false, inOrder(true), func(s *spec) *bool { return s.Drain.Surge }),
			LeaveLoadBalancersSeconds: pick(m, "drain.leaveLoadBalancersSeconds", 0, larger,
				func(s *spec) *int32 { return s.Drain.LeaveLoadBalancersSeconds }),
		},
	}
	if d.By != interlockv1.DrainByInterlock && d.Preparation != (DrainPreparation{}) {
		m.conflicts = append(m.conflicts, fmt.Sprintf("drain.by is %s, so drain.surge, leaveLoadBalancersSeconds and waitForRoom have no effect", d.By))
		d.Preparation = DrainPreparation{}
	}
	return d
}

func (m *merger) hooks() map[interlockv1.HookPhase][]string {
	hooks := map[interlockv1.HookPhase][]string{}
	add := func(phase interlockv1.HookPhase, names []interlockv1.HookName) {
		for _, name := range names {
			if !slices.Contains(hooks[phase], string(name)) {
				hooks[phase] = append(hooks[phase], string(name))
			}
		}
	}
	for _, p := range m.set {
		add(interlockv1.PhasePreDrain, p.Spec.Hooks.PreDrain)
		add(interlockv1.PhasePreTerminate, p.Spec.Hooks.PreTerminate)
		add(interlockv1.PhasePostTerminate, p.Spec.Hooks.PostTerminate)
	}
	return hooks
}

// pick returns the most cautious value that a policy sets, and notes a conflict if they differ.
func pick[T comparable](m *merger, field string, fallback T, moreCautious func(a, b T) bool, get func(*spec) *T) T {
	var winner *T
	var opinions []Policy
	differ := false
	for _, p := range m.set {
		value := get(&p.Spec)
		if value == nil {
			continue
		}
		opinions = append(opinions, p)
		differ = differ || (winner != nil && *value != *winner)
		if winner == nil || moreCautious(*value, *winner) {
			winner = value
		}
	}
	if differ {
		var values []string
		for _, p := range opinions {
			values = append(values, fmt.Sprintf("%v in %s", *get(&p.Spec), p.Name))
		}
		m.conflicts = append(m.conflicts, fmt.Sprintf("%s is %s: %v applies", field, strings.Join(values, " but "), *winner))
	}
	return ptr.Deref(winner, fallback)
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

func larger(a, b int32) bool { return a > b }

// inOrder ranks the listed values, most cautious first, above all others.
func inOrder[T comparable](values ...T) func(a, b T) bool {
	rank := func(value T) int {
		if i := slices.Index(values, value); i >= 0 {
			return i
		}
		return len(values)
	}
	return func(a, b T) bool { return rank(a) < rank(b) }
}

func ifSet[T ~string](value T) *T {
	if value == "" {
		return nil
	}
	return &value
}
