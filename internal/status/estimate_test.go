package status_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	. "github.com/capi-interlock/interlock/internal/fleet/fleettest"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/status"
)

// rolling is a pool whose Machines take 4 minutes to pass, and have taken 2 to remove.
type rolling struct {
	old, surge int
	rules      interlockv1.Replacement
	// first are traits of one old Machine.
	first   []Trait
	history []interlockv1.HistoryEntry
	change  func(*fleet.Objects)
}

func removal(steps ...interlockv1.HistoryStep) interlockv1.HistoryEntry {
	return interlockv1.HistoryEntry{
		Pool: interlockv1.PoolReference(Workers), Cause: "Rollout", Drain: &interlockv1.HistoryDrain{Outcome: interlockv1.DrainedReason}, Steps: steps,
	}
}

func spent(reason string, minutes int64) interlockv1.HistoryStep {
	return interlockv1.HistoryStep{Step: reason, Seconds: 60 * minutes}
}

var usualRemoval = removal(spent(interlockv1.WaitingForWindowReason, 600), spent(interlockv1.DrainingReason, 1), spent(interlockv1.ReleasedReason, 1))

func since(ago time.Duration) Trait {
	return func(m *clusterv1.Machine) {
		m.Status.Conditions[len(m.Status.Conditions)-1].LastTransitionTime = metav1.NewTime(Noon.Add(-ago))
	}
}

func created(ago time.Duration) Trait {
	return func(m *clusterv1.Machine) { m.CreationTimestamp = metav1.NewTime(Noon.Add(-ago)) }
}

func (r rolling) estimate(t *testing.T) (status.Estimate, bool) {
	objects := Rollout(int32(r.old), 0)
	deployment := &objects.Deployments[0]
	deployment.Spec.Replicas = new(int32(r.old))
	deployment.Spec.Rollout.Strategy.RollingUpdate.MaxSurge, deployment.Spec.Rollout.Strategy.RollingUpdate.MaxUnavailable = new(intstr.FromInt(max(1, r.surge))), new(intstr.FromInt(0))
	for i := range r.old {
		traits := []Trait{created(time.Hour), Passed, since(56 * time.Minute)}
		if i == 0 {
			traits = append(traits, r.first...)
		}
		objects.Machines = append(objects.Machines, Machine(fmt.Sprint("m", i), "v1", traits...))
	}
	objects.Policies = policy.NewSet([]interlockv1.LifecyclePolicy{{ObjectMeta: metav1.ObjectMeta{Name: "workers"}, Spec: interlockv1.LifecyclePolicySpec{Replacement: r.rules}}})
	objects.Rollouts.Pools = map[record.Owner]interlockv1.PoolRollout{Workers: {Revision: interlockv1.Revision{Name: "v2"}, Replaces: r.rules.Canary != nil}}
	if r.change != nil {
		r.change(&objects)
	}
	if r.history == nil {
		r.history = []interlockv1.HistoryEntry{usualRemoval}
	}
	f := fleet.New(objects)
	pools := status.Summarize(f, Noon).Pools
	NewWithT(t).Expect(pools).To(HaveLen(1))
	return status.EstimateEnd(f, pools[0], func() []interlockv1.HistoryEntry { return r.history }, Noon)
}

func TestEstimates(t *testing.T) {
	step := func(replaced int, minutes int32, pause bool) interlockv1.CanaryStep {
		return interlockv1.CanaryStep{Replaced: intstr.FromInt(replaced), SoakSeconds: 60 * minutes, Pause: pause}
	}
	canary := func(steps ...interlockv1.CanaryStep) interlockv1.Replacement {
		return interlockv1.Replacement{Canary: &interlockv1.Canary{Steps: steps}}
	}
	window := func(start, end string) interlockv1.Replacement {
		return interlockv1.Replacement{Windows: []interlockv1.Window{{Start: start, End: end}}}
	}
	annotated := func(key, value string) func(*fleet.Objects) {
		return func(o *fleet.Objects) { metav1.SetMetaDataAnnotation(&o.Cluster.ObjectMeta, key, value) }
	}
	onRecord := func(change func(*interlockv1.PoolRollout)) func(*fleet.Objects) {
		return func(o *fleet.Objects) {
			stored := o.Rollouts.Pools[Workers]
			change(&stored)
			o.Rollouts.Pools[Workers] = stored
		}
	}
	plus := func(m clusterv1.Machine) func(*fleet.Objects) {
		return func(o *fleet.Objects) { o.Machines = append(o.Machines, m) }
	}
	none, pending := []interlockv1.HistoryEntry{}, Condition(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionFalse, interlockv1.GatesPendingReason)
	hadTurn := func(m *clusterv1.Machine) { delete(m.Annotations, interlockv1.WaitForReplacementAnnotation) }
	draining := func(ago time.Duration) []Trait {
		return []Trait{Deleted, hadTurn, HeldFor(interlockv1.DrainingReason), since(ago)}
	}
	ofAnotherPool, broken := usualRemoval, usualRemoval
	ofAnotherPool.Pool.Name, broken.Gates = "gpus", "GatesPending"

	for name, tc := range map[string]struct {
		rolling
		want string
	}{
		"one at a time":                 {rolling{old: 4}, "24m0s"},
		"two at a time":                 {rolling{old: 4, surge: 2}, "12m0s"},
		"fewer slots than surge":        {rolling{old: 10, surge: 10, rules: interlockv1.Replacement{MaxConcurrentDrains: new(intstr.FromInt(1))}}, "20m0s"},
		"a replacement is ready":        {rolling{old: 4, change: plus(Machine("new", "v2", created(4*time.Minute), Passed, since(0)))}, "20m0s"},
		"a drain has begun":             {rolling{old: 4, first: draining(time.Minute)}, "20m0s"},
		"one slow drain moves nothing":  {rolling{old: 1, history: []interlockv1.HistoryEntry{usualRemoval, removal(spent(interlockv1.DrainBlockedReason, 90)), usualRemoval}}, "6m0s"},
		"soaks add up":                  {rolling{old: 4, rules: canary(step(1, 5, false), step(2, 30, false))}, "59m0s"},
		"a rollback has none":           {rolling{old: 4, rules: canary(step(1, 5, false)), change: onRecord(func(r *interlockv1.PoolRollout) { r.RolledBack = true })}, "24m0s"},
		"an expedite has none":          {rolling{old: 4, rules: canary(step(1, 5, false)), change: annotated(interlockv1.ExpediteUntilAnnotation, "2030-01-01T00:00:00Z")}, "24m0s"},
		"a window that is long enough":  {rolling{old: 4, rules: window("11:00", "13:00")}, "24m0s"},
		"a closed window":               {rolling{old: 4, rules: window("2:00", "6:00")}, "Sat 02:00"},
		"a window that closes too soon": {rolling{old: 4, rules: window("11:00", "12:15")}, "Sat 11:00"},
		"a closed window, and no past":  {rolling{old: 4, rules: window("2:00", "6:00"), history: none}, "Sat 02:00"},
		"a soak, and no past":           {rolling{old: 4, rules: canary(step(1, 90, false)), history: none}, "Fri 13:30"},
		"a soak that has begun": {rolling{old: 1, rules: canary(step(1, 60, false)), history: none, first: []Trait{Deleted, hadTurn, Condition(interlockv1.DrainingSucceededCondition, metav1.ConditionTrue, "")},
			change: onRecord(func(r *interlockv1.PoolRollout) {
				r.Canary = &interlockv1.CanaryProgress{Size: 1, SoakUntil: metav1.NewTime(Noon.Add(7 * time.Minute))}
			})}, "7m0s"},

		"no past":                     {rolling{old: 4, history: none}, ""},
		"only another pool's past":    {rolling{old: 4, history: []interlockv1.HistoryEntry{ofAnotherPool}}, ""},
		"only a broken Node's past":   {rolling{old: 4, history: []interlockv1.HistoryEntry{broken}}, ""},
		"approvals in the past":       {rolling{old: 4, history: []interlockv1.HistoryEntry{removal(spent(interlockv1.WaitingForApprovalReason, 1))}}, ""},
		"a step that pauses":          {rolling{old: 4, rules: canary(step(2, 0, true))}, ""},
		"a pause":                     {rolling{old: 4, change: annotated(interlockv1.PausedAnnotation, "")}, ""},
		"a paused owner":              {rolling{old: 4, change: func(o *fleet.Objects) { o.Deployments[0].Spec.Paused = new(true) }}, ""},
		"OnDelete":                    {rolling{old: 4, change: OnDelete}, ""},
		"pods that ask to wait":       {rolling{old: 4, first: []Trait{Deleted, HeldFor(interlockv1.WaitingForPodsReason)}}, ""},
		"a drain that is stuck":       {rolling{old: 4, first: draining(time.Hour)}, ""},
		"a replacement that is stuck": {rolling{old: 4, change: plus(Machine("new", "v2", created(14*time.Minute), pending))}, ""},
		"a wave": {rolling{old: 4, rules: canary(step(1, 5, false)), change: onRecord(func(r *interlockv1.PoolRollout) {
			r.Wait = &interlockv1.RolloutWait{Reason: interlockv1.WaitingForWaveReason}
		})}, ""},
		"a check that does not pass": {rolling{old: 4, rules: canary(step(1, 5, false)), change: onRecord(func(r *interlockv1.PoolRollout) {
			r.Wait = &interlockv1.RolloutWait{Reason: interlockv1.SoakingReason, StallsAt: metav1.NewTime(Noon.Add(time.Hour))}
		})}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var got string
			switch estimate, known := tc.estimate(t); {
			case known && estimate.NotBefore.IsZero():
				got = estimate.Takes.String()
			case known:
				got = estimate.NotBefore.UTC().Format("Mon 15:04")
			}
			NewWithT(t).Expect(got).To(Equal(tc.want))
		})
	}
}

func TestAnEstimateCoversItsSoaksAndGrowsWithThePool(t *testing.T) {
	for seed := range uint64(200) {
		g, dice := NewWithT(t), rand.New(rand.NewPCG(seed, 0))
		r := rolling{old: 3 + dice.IntN(30), surge: 1 + dice.IntN(5)}
		r.rules.MaxConcurrentDrains, r.rules.Canary = new(intstr.FromInt(1+dice.IntN(5))), &interlockv1.Canary{}
		var soaks time.Duration
		for _, replaced := range slices.Sorted(slices.Values(dice.Perm(r.old)[:1+dice.IntN(3)])) {
			step := interlockv1.CanaryStep{Replaced: intstr.FromInt(replaced + 1), SoakSeconds: dice.Int32N(3600)}
			r.rules.Canary.Steps, soaks = append(r.rules.Canary.Steps, step), soaks+time.Duration(step.SoakSeconds)*time.Second
		}
		smaller, _ := r.estimate(t)
		r.old += r.surge
		larger, _ := r.estimate(t)
		g.Expect(larger.Left).To(Equal(r.old), "seed %d", seed)
		g.Expect(smaller.Takes).To(And(BeNumerically(">=", soaks+6*time.Minute), BeNumerically("<", larger.Takes)), "seed %d", seed)
		g.Expect(larger.Takes).To(BeNumerically("<=", soaks+time.Duration(r.old)*6*time.Minute), "seed %d: slower than one at a time", seed)
	}
}
