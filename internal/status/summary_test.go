package status_test

import (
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

var (
	asks       = Recording(record.Machine{Exclusion: "it has the label"})
	isExcluded = HeldFor(interlockv1.ExcludedReason)
	timedOut   = Condition(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionFalse, interlockv1.GatesTimedOutReason)
)

func with(objects fleet.Objects, changes ...func(*fleet.Objects)) fleet.Objects {
	for _, change := range changes {
		change(&objects)
	}
	return objects
}

func summarize(objects fleet.Objects) status.Cluster {
	return status.Summarize(fleet.New(objects), Noon)
}

func TestCompletion(t *testing.T) {
	a, b := Machine("a", "v2", Passed), Machine("b", "v2", Passed)
	scaledToZero := func(o *fleet.Objects) { o.Deployments[0].Spec.Replicas = new(int32(0)) }
	onRecord := func(rollout interlockv1.PoolRollout) func(*fleet.Objects) {
		return func(o *fleet.Objects) { o.Rollouts.Pools = map[record.Owner]interlockv1.PoolRollout{Workers: rollout} }
	}
	edited := func(o *fleet.Objects) { o.Cluster.Generation = 2 }
	for name, tc := range map[string]struct {
		objects  fleet.Objects
		complete bool
	}{
		"all new and passed":       {Rollout(0, 2, a, b), true},
		"no Machines yet":          {Rollout(0, 2), false},
		"scaled to zero":           {with(Rollout(0, 0), scaledToZero), true},
		"one has not passed":       {Rollout(0, 2, a, Machine("b", "v2")), false},
		"one too many":             {Rollout(0, 2, a, b, Machine("c", "v2", Passed)), false},
		"one is deleted by hand":   {Rollout(0, 2, a, Machine("b", "v2", Passed, Deleted)), false},
		"an old one still drains":  {Rollout(0, 2, a, b, Machine("old", "v1", Passed, Deleted)), false},
		"excluded and set aside":   {Rollout(0, 2, a, b, Machine("old", "v1", Deleted, SetAside, isExcluded)), true},
		"set aside, not replaced":  {with(Rollout(0, 2, a, Machine("old", "v1", Deleted, SetAside, isExcluded)), OnDelete), false},
		"excluded, yet to be held": {Rollout(1, 2, a, b, Machine("old", "v1", Passed, asks)), false},
		"excluded under OnDelete":  {with(Rollout(1, 1, a, Machine("old", "v1", Passed, asks)), OnDelete), true},
		"old under OnDelete":       {with(Rollout(1, 1, a, Machine("old", "v1", Passed)), OnDelete), false},
		"in its last soak":         {with(Rollout(0, 2, a, b), onRecord(interlockv1.PoolRollout{Revision: interlockv1.Revision{Name: "v2"}, Replaces: true})), false},
		"an earlier rollout's record does not count": {
			with(Rollout(0, 2, a, b), onRecord(interlockv1.PoolRollout{Revision: interlockv1.Revision{Name: "v1"}, Replaces: true})), true,
		},
		"an upgrade has yet to come":     {with(Rollout(0, 2, a, b), func(o *fleet.Objects) { o.Cluster.Spec.Topology.Version = "v1.34.0" }), false},
		"the Cluster's spec is not seen": {with(Rollout(0, 2, a, b), edited), false},
		"a pause is never seen":          {with(Rollout(0, 2, a, b), edited, func(o *fleet.Objects) { o.Cluster.Spec.Paused = new(true) }), true},
	} {
		t.Run(name, func(t *testing.T) { NewWithT(t).Expect(summarize(tc.objects).Complete()).To(Equal(tc.complete)) })
	}
}

func TestAMachinePoolWithoutMachines(t *testing.T) {
	for ready, complete := range map[int32]bool{1: false, 2: true} {
		pool := clusterv1.MachinePool{ObjectMeta: metav1.ObjectMeta{Name: "spot"}}
		pool.Spec.Replicas, pool.Status.ReadyReplicas = new(int32(2)), &ready
		NewWithT(t).Expect(summarize(fleet.Objects{Cluster: &clusterv1.Cluster{}, MachinePools: []clusterv1.MachinePool{pool}}).Complete()).To(Equal(complete))
	}
}

func TestOnlyAMachineThatStaysShowsAsExcluded(t *testing.T) {
	onePlace := interlockv1.LifecyclePolicy{}
	onePlace.Spec.Replacement.Exclude.Max = new(intstr.FromInt32(1))
	objects := with(Rollout(2, 0, Machine("a", "v1", asks), Machine("b", "v1", asks), Machine("standalone", "v1", asks, Orphan)), OnDelete)
	objects.Policies = policy.NewSet([]interlockv1.LifecyclePolicy{onePlace})

	shown := map[string]string{}
	for _, pool := range summarize(objects).Pools {
		for _, m := range pool.Machines {
			shown[m.Member.Name] = string(m.State) + " " + m.Member.Exclusion
		}
	}
	NewWithT(t).Expect(shown).To(Equal(map[string]string{"a": "Excluded it has the label", "b": "Pending ", "standalone": "Pending "}))
}

func TestStalls(t *testing.T) {
	marked := Annotated(clusterv1.RemediateMachineAnnotation, "")
	stuck := func(set string) clusterv1.Machine {
		return Machine("m", set, Deleted, HeldFor(interlockv1.DrainTimedOutReason), func(m *clusterv1.Machine) {
			m.Labels = map[string]string{clusterv1.MachineSetNameLabel: set}
			record.Write(m, record.Machine{Deletion: &record.Deletion{StuckOn: []string{"other"}}})
		})
	}
	renewed := func(ago time.Duration) clusterv1.Machine {
		return Machine("m", "v2", Deleted, HeldFor(interlockv1.WaitingForReplacementReason), Recording(record.Machine{Renewal: interlockv1.CauseExpiry}),
			func(m *clusterv1.Machine) { m.Status.Conditions[0].LastTransitionTime.Time = Noon.Add(-ago) })
	}
	other := func(set string) clusterv1.Machine {
		return Machine("other", set, Passed, func(m *clusterv1.Machine) { m.Labels = map[string]string{clusterv1.MachineSetNameLabel: set} })
	}
	for name, tc := range map[string]struct {
		machines []clusterv1.Machine
		stalled  bool
	}{
		"gates have timed out":                     {[]clusterv1.Machine{Machine("m", "v2", timedOut)}, true},
		"on a template that was left":              {[]clusterv1.Machine{Machine("m", "v1", timedOut)}, false},
		"it is marked for remediation":             {[]clusterv1.Machine{Machine("m", "v2", timedOut, marked)}, false},
		"it is being remediated":                   {[]clusterv1.Machine{Machine("m", "v2", timedOut, marked, Unhealthy, OwnerRemediates)}, false},
		"its health check holds back":              {[]clusterv1.Machine{Machine("m", "v2", timedOut, marked, Unhealthy)}, true},
		"a hook has failed":                        {[]clusterv1.Machine{Machine("m", "v1", Deleted, HeldFor(interlockv1.HookFailedReason))}, true},
		"a renewal has had no replacement in time": {[]clusterv1.Machine{renewed(time.Hour)}, true},
		"but may yet get one":                      {[]clusterv1.Machine{renewed(time.Minute)}, false},
		"a window is closed":                       {[]clusterv1.Machine{Machine("m", "v1", Deleted, HeldFor(interlockv1.WaitingForWindowReason))}, false},
		"a halt is the pool's to report":           {[]clusterv1.Machine{Machine("m", "v1", Deleted, HeldFor(interlockv1.RolloutHaltedReason))}, false},
		"a drain is stuck on a new Node":           {[]clusterv1.Machine{stuck("v1"), other("v2")}, true},
		"on one that was rolled back":              {[]clusterv1.Machine{stuck("v2"), other("v1")}, false},
		"on an old one of its own template, too":   {[]clusterv1.Machine{stuck("v1"), other("v1")}, true},
	} {
		t.Run(name, func(t *testing.T) {
			objects := Rollout(1, 1, tc.machines...)
			objects.Now = Noon
			NewWithT(t).Expect(summarize(objects).Pools[0].Stalled).To(Equal(tc.stalled))
		})
	}
}

func TestAClosedNodeHasPassedAndWaitsForNothingItself(t *testing.T) {
	closed := Condition(interlockv1.SchedulableCondition, metav1.ConditionFalse, interlockv1.ClosedReason)
	f := fleet.New(Rollout(1, 1, Machine("new", "v2", Passed, closed), Machine("old", "v1", Passed)))
	NewWithT(t).Expect(status.SummarizeMachine(f, f.Member("new"))).To(And(HaveField("State", status.Closed), HaveField("Passed", true), HaveField("Wait", BeNil())))
}
