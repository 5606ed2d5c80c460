package fleet_test

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	. "github.com/capi-interlock/interlock/internal/fleet/fleettest"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/record"
)

func with(objects fleet.Objects, change func(*fleet.Objects)) fleet.Objects {
	change(&objects)
	return objects
}

// plans is what a pool says of its owner's next move.
type plans struct {
	Kind                    strategy.Kind
	Desired, MaxUnavailable int
	Due                     bool
}

func plansOf(p *fleet.Pool) plans { return plans{p.Kind, p.Desired, p.MaxUnavailable, p.Due} }

func TestPools(t *testing.T) {
	a, b, fresh := Machine("a", "v1", Deleted), Machine("b", "v1"), Machine("new", "v2")
	rolling := plans{Kind: strategy.Rolling, Desired: 2, MaxUnavailable: 1}
	due := rolling
	due.Due = true
	for name, tc := range map[string]struct {
		objects fleet.Objects
		want    plans
	}{
		"room for the surge":           {Rollout(2, 0, a, b), due},
		"no new set yet":               {with(Rollout(2, 0, a, b), func(o *fleet.Objects) { o.Sets = o.Sets[:1] }), due},
		"paused":                       {with(Rollout(2, 0, a, b), func(o *fleet.Objects) { o.Deployments[0].Spec.Paused = ptr.To(true) }), rolling},
		"a held Machine takes it":      {Rollout(1, 1, a, b, fresh), rolling},
		"one set aside gives it back":  {Rollout(1, 1, Machine("a", "v1", Deleted, SetAside), b, fresh), due},
		"OnDelete has no surge":        {with(Rollout(2, 0, a, b), OnDelete), plans{Kind: strategy.OnDelete, Desired: 2}},
		"OnDelete refills what's gone": {with(Rollout(2, 0, b), OnDelete), plans{Kind: strategy.OnDelete, Desired: 2, Due: true}},
	} {
		t.Run(name, func(t *testing.T) {
			p := fleet.New(tc.objects).Pools[Workers]
			NewWithT(t).Expect(plansOf(p)).To(Equal(tc.want))
		})
	}

	t.Run("a deleting owner wants nothing", func(t *testing.T) {
		NewWithT(t).Expect(fleet.New(with(Rollout(2, 0, a), OwnerDeleted)).Pools).To(BeEmpty())
	})
	t.Run("a MachineSet of its own", func(t *testing.T) {
		g := NewWithT(t)
		f := fleet.New(with(Rollout(2, 0, a), func(o *fleet.Objects) { o.Sets[0].OwnerReferences = nil }))
		owner := record.Owner{Kind: "MachineSet", Name: "v1"}
		g.Expect(f.Member("a").Owner).To(Equal(owner))
		g.Expect(plansOf(f.Pools[owner])).To(Equal(plans{Kind: strategy.OnDelete, Desired: 2, Due: true}))
	})
}

func TestControlPlaneCreatesNothingWhileAMachineIsDeleting(t *testing.T) {
	g := NewWithT(t)
	owner := record.Owner{Kind: "KubeadmControlPlane", Name: "cp"}
	cluster := &clusterv1.Cluster{}
	cluster.Spec.ControlPlaneRef = clusterv1.ContractVersionedObjectReference{APIGroup: "cp", Kind: owner.Kind, Name: owner.Name}
	cluster.Status.ControlPlane = &clusterv1.ClusterControlPlaneStatus{DesiredReplicas: ptr.To[int32](3)}
	member := clusterv1.Machine{ObjectMeta: OwnedBy("a", owner.Kind, owner.Name)}
	pool := func() plans {
		return plansOf(fleet.New(fleet.Objects{Cluster: cluster, Machines: []clusterv1.Machine{member}}).Pools[owner])
	}
	g.Expect(pool()).To(Equal(plans{Kind: strategy.ControlPlane, Desired: 3, Due: true}))
	Deleted(&member)
	g.Expect(pool().Due).To(BeFalse())
}

func TestOutdatedAndCause(t *testing.T) {
	b, c := Machine("b", "v2"), Machine("c", "v2")
	recorded := Recording(record.Machine{Deletion: &record.Deletion{Outdated: true, Cause: interlockv1.CauseRollout}})
	expired, requested := Recording(record.Machine{Renewal: interlockv1.CauseExpiry}), Recording(record.Machine{Renewal: interlockv1.CauseManual})
	for name, tc := range map[string]struct {
		objects  fleet.Objects
		outdated bool
		cause    interlockv1.DeletionCause
	}{
		"in an old set":             {Rollout(0, 2, Machine("a", "v1", Deleted), b, c), true, interlockv1.CauseRollout},
		"by hand":                   {Rollout(0, 2, Machine("a", "v2", Deleted), b), false, interlockv1.CauseManual},
		"for its age":               {Rollout(0, 2, Machine("a", "v2", Deleted, expired), b), true, interlockv1.CauseExpiry},
		"on request, in an old set": {Rollout(0, 2, Machine("a", "v1", Deleted, requested), b), false, interlockv1.CauseManual},
		"only the kubelet differs":  {Rollout(0, 2, Machine("a", "v2", Deleted, NotUpToDate), b), false, interlockv1.CauseManual},
		"one too many":              {Rollout(0, 2, Machine("a", "v2", Deleted), b, c), false, interlockv1.CauseScaleDown},
		"unhealthy":                 {Rollout(0, 2, Machine("a", "v2", Deleted, Unhealthy), b), false, interlockv1.CauseManual},
		"unhealthy, and outdated":   {Rollout(0, 2, Machine("a", "v1", Deleted, Unhealthy), b), true, interlockv1.CauseRollout},
		"remediated by its owner":   {Rollout(0, 2, Machine("a", "v2", Deleted, Unhealthy, OwnerRemediates), b), false, interlockv1.CauseRemediation},
		"remediated by a provider":  {Rollout(0, 2, Machine("a", "v2", Deleted, Unhealthy, ProviderRemediates), b), false, interlockv1.CauseRemediation},
		"healthy again":             {Rollout(0, 2, Machine("a", "v2", Deleted, OwnerRemediates), b), false, interlockv1.CauseManual},
		"through a rollback":        {Rollout(0, 2, Machine("a", "v2", Deleted, recorded), b), true, interlockv1.CauseRollout},
		"set aside":                 {Rollout(0, 2, Machine("a", "", Orphan, Deleted, SetAside), b, c), true, interlockv1.CauseRollout},
		"under OnDelete":            {with(Rollout(1, 1, Machine("a", "v1", Deleted), b), OnDelete), true, interlockv1.CauseRollout},
		"scale-down under OnDelete": {with(Rollout(0, 2, Machine("a", "v1", Deleted), b, c), OnDelete), true, interlockv1.CauseScaleDown},
		"with its owner":            {with(Rollout(1, 0, Machine("a", "v1", Deleted)), OwnerDeleted), false, interlockv1.CauseScaleDown},
		"standalone":                {Rollout(0, 0, Machine("a", "", Orphan, Deleted)), false, interlockv1.CauseManual},
	} {
		t.Run(name, func(t *testing.T) {
			g, f := NewWithT(t), fleet.New(tc.objects)
			g.Expect(f.Member("a").Outdated).To(Equal(tc.outdated))
			g.Expect(f.Cause(f.Member("a"))).To(Equal(tc.cause))
		})
	}
}

func TestMachinePoolMachinesGoByTheirVersion(t *testing.T) {
	pool := clusterv1.MachinePool{ObjectMeta: metav1.ObjectMeta{Name: "pool"}}
	pool.Spec.Template.Spec.Version = "v1.34.3"
	for kubelet, outdated := range map[string]bool{"v1.34.3": false, "v1.34.3-eks-123": false, "v1.34.3+k3s1": false, "": false, "v1.34.2": true} {
		m := Machine("a", "", Deleted, NotUpToDate)
		m.OwnerReferences, m.Spec.Version = OwnedBy("a", "MachinePool", pool.Name).OwnerReferences, kubelet
		f := fleet.New(fleet.Objects{Cluster: &clusterv1.Cluster{}, MachinePools: []clusterv1.MachinePool{pool}, Machines: []clusterv1.Machine{m}})
		NewWithT(t).Expect(f.Member("a").Outdated).To(Equal(outdated), kubelet)
	}
}
