package fleet

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/replacement"
	"github.com/capi-interlock/interlock/internal/state"
)

var (
	noon    = time.Date(2026, time.March, 6, 12, 0, 0, 0, time.UTC)
	workers = state.Owner{Kind: machineDeploymentKind, Name: "workers"}
)

func ownedBy(name, kind, owner string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, OwnerReferences: []metav1.OwnerReference{{Kind: kind, Name: owner, Controller: ptr.To(true)}}}
}

type trait func(*clusterv1.Machine)

func machine(name, set string, traits ...trait) clusterv1.Machine {
	m := clusterv1.Machine{ObjectMeta: ownedBy(name, machineSetKind, set)}
	m.Finalizers, m.Status.NodeRef.Name = []string{clusterv1.MachineFinalizer}, name
	m.Annotations = map[string]string{interlockv1.WaitForReplacementAnnotation: interlockv1.Owner}
	for _, apply := range traits {
		apply(&m)
	}
	return m
}

func deleted(m *clusterv1.Machine) { m.DeletionTimestamp = ptr.To(metav1.NewTime(noon)) }
func orphan(m *clusterv1.Machine)  { m.OwnerReferences = nil }

func annotated(key, value string) trait {
	return func(m *clusterv1.Machine) { m.Annotations[key] = value }
}

func recording(record state.Machine) trait {
	return func(m *clusterv1.Machine) { state.Write(m, record) }
}

func failing(conditionType, reason string) trait {
	return func(m *clusterv1.Machine) {
		m.Status.Conditions = append(m.Status.Conditions, metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: reason})
	}
}

var (
	unhealthy   = failing(clusterv1.MachineHealthCheckSucceededCondition, "UnhealthyNode")
	notUpToDate = failing(clusterv1.MachineUpToDateCondition, clusterv1.MachineNotUpToDateReason)
	setAside    = recording(state.Machine{SetAside: &state.SetAside{Owner: workers, Outdated: true, Cause: interlockv1.CauseRollout}})
)

// rollout is a MachineDeployment of two with maxSurge 1, on its way from the set v1 to the set v2.
func rollout(v1, v2 int32, machines ...clusterv1.Machine) Objects {
	deployment := clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Name: workers.Name}}
	deployment.Spec.Replicas, deployment.Spec.Template.Spec.Version = ptr.To[int32](2), "v2"
	deployment.Spec.Rollout.Strategy = clusterv1.MachineDeploymentRolloutStrategy{
		Type: clusterv1.RollingUpdateMachineDeploymentStrategyType,
		RollingUpdate: clusterv1.MachineDeploymentRolloutStrategyRollingUpdate{
			MaxSurge: ptr.To(intstr.FromInt(1)), MaxUnavailable: ptr.To(intstr.FromString("50%")),
		},
	}
	objects := Objects{Cluster: &clusterv1.Cluster{}, Deployments: []clusterv1.MachineDeployment{deployment}, Machines: machines}
	for i, name := range []string{"v1", "v2"} {
		set := clusterv1.MachineSet{ObjectMeta: ownedBy(name, machineDeploymentKind, workers.Name)}
		set.Spec.Replicas, set.Spec.Template.Spec.Version = ptr.To([]int32{v1, v2}[i]), name
		objects.Sets = append(objects.Sets, set)
	}
	return objects
}

func with(objects Objects, change func(*Objects)) Objects {
	change(&objects)
	return objects
}

func onDelete(o *Objects) {
	o.Deployments[0].Spec.Rollout.Strategy = clusterv1.MachineDeploymentRolloutStrategy{Type: clusterv1.OnDeleteMachineDeploymentStrategyType}
}

func ownerDeleted(o *Objects) { o.Deployments[0].DeletionTimestamp = ptr.To(metav1.NewTime(noon)) }

func TestPools(t *testing.T) {
	a, b, fresh := machine("a", "v1", deleted), machine("b", "v1"), machine("new", "v2")
	rolling := replacement.Pool{Kind: replacement.Rolling, Desired: 2, MaxUnavailable: 1}
	due := rolling
	due.Due = true
	for name, tc := range map[string]struct {
		objects Objects
		want    replacement.Pool
	}{
		"room for the surge":           {rollout(2, 0, a, b), due},
		"no new set yet":               {with(rollout(2, 0, a, b), func(o *Objects) { o.Sets = o.Sets[:1] }), due},
		"paused":                       {with(rollout(2, 0, a, b), func(o *Objects) { o.Deployments[0].Spec.Paused = ptr.To(true) }), rolling},
		"a held Machine takes it":      {rollout(1, 1, a, b, fresh), rolling},
		"one set aside gives it back":  {rollout(1, 1, machine("a", "v1", deleted, setAside), b, fresh), due},
		"OnDelete has no surge":        {with(rollout(2, 0, a, b), onDelete), replacement.Pool{Kind: replacement.OnDelete, Desired: 2}},
		"OnDelete refills what's gone": {with(rollout(2, 0, b), onDelete), replacement.Pool{Kind: replacement.OnDelete, Desired: 2, Due: true}},
	} {
		t.Run(name, func(t *testing.T) { NewWithT(t).Expect(New(tc.objects).Pools[workers].Pool).To(Equal(tc.want)) })
	}

	t.Run("a deleting owner wants nothing", func(t *testing.T) {
		NewWithT(t).Expect(New(with(rollout(2, 0, a), ownerDeleted)).Pools).To(BeEmpty())
	})
	t.Run("a MachineSet of its own", func(t *testing.T) {
		g := NewWithT(t)
		f := New(with(rollout(2, 0, a), func(o *Objects) { o.Sets[0].OwnerReferences = nil }))
		owner := state.Owner{Kind: machineSetKind, Name: "v1"}
		g.Expect(f.Member("a").Owner).To(Equal(owner))
		g.Expect(f.Pools[owner].Pool).To(Equal(replacement.Pool{Kind: replacement.OnDelete, Desired: 2, Due: true}))
	})
}

func TestControlPlaneCreatesNothingWhileAMachineIsDeleting(t *testing.T) {
	g := NewWithT(t)
	owner := state.Owner{Kind: "KubeadmControlPlane", Name: "cp"}
	cluster := &clusterv1.Cluster{}
	cluster.Spec.ControlPlaneRef = clusterv1.ContractVersionedObjectReference{APIGroup: "cp", Kind: owner.Kind, Name: owner.Name}
	cluster.Status.ControlPlane = &clusterv1.ClusterControlPlaneStatus{DesiredReplicas: ptr.To[int32](3)}
	member := clusterv1.Machine{ObjectMeta: ownedBy("a", owner.Kind, owner.Name)}
	pool := func() replacement.Pool {
		return New(Objects{Cluster: cluster, Machines: []clusterv1.Machine{member}}).Pools[owner].Pool
	}
	g.Expect(pool()).To(Equal(replacement.Pool{Kind: replacement.ControlPlane, Desired: 3, Due: true}))
	deleted(&member)
	g.Expect(pool().Due).To(BeFalse())
}

func TestOutdatedAndCause(t *testing.T) {
	b, c := machine("b", "v2"), machine("c", "v2")
	recorded := recording(state.Machine{Deletion: &state.Deletion{Outdated: true, Cause: interlockv1.CauseRollout}})
	for name, tc := range map[string]struct {
		objects  Objects
		outdated bool
		cause    interlockv1.DeletionCause
	}{
		"in an old set":             {rollout(0, 2, machine("a", "v1", deleted), b, c), true, interlockv1.CauseRollout},
		"by hand":                   {rollout(0, 2, machine("a", "v2", deleted), b), false, interlockv1.CauseManual},
		"only the kubelet differs":  {rollout(0, 2, machine("a", "v2", deleted, notUpToDate), b), false, interlockv1.CauseManual},
		"one too many":              {rollout(0, 2, machine("a", "v2", deleted), b, c), false, interlockv1.CauseScaleDown},
		"unhealthy":                 {rollout(0, 2, machine("a", "v2", deleted, unhealthy), b), false, interlockv1.CauseRemediation},
		"through a rollback":        {rollout(0, 2, machine("a", "v2", deleted, recorded), b), true, interlockv1.CauseRollout},
		"set aside":                 {rollout(0, 2, machine("a", "", orphan, deleted, setAside), b, c), true, interlockv1.CauseRollout},
		"under OnDelete":            {with(rollout(1, 1, machine("a", "v1", deleted), b), onDelete), true, interlockv1.CauseRollout},
		"scale-down under OnDelete": {with(rollout(0, 2, machine("a", "v1", deleted), b, c), onDelete), true, interlockv1.CauseScaleDown},
		"with its owner":            {with(rollout(1, 0, machine("a", "v1", deleted)), ownerDeleted), false, interlockv1.CauseScaleDown},
		"standalone":                {rollout(0, 0, machine("a", "", orphan, deleted)), false, interlockv1.CauseManual},
	} {
		t.Run(name, func(t *testing.T) {
			g, f := NewWithT(t), New(tc.objects)
			g.Expect(f.Member("a").Outdated).To(Equal(tc.outdated))
			g.Expect(f.Cause(f.Member("a"))).To(Equal(tc.cause))
		})
	}
}

func TestMachinePoolMachinesGoByTheirVersion(t *testing.T) {
	pool := clusterv1.MachinePool{ObjectMeta: metav1.ObjectMeta{Name: "pool"}}
	pool.Spec.Template.Spec.Version = "v1.34.3"
	for kubelet, outdated := range map[string]bool{"v1.34.3": false, "v1.34.3-eks-123": false, "v1.34.3+k3s1": false, "": false, "v1.34.2": true} {
		m := machine("a", "", deleted, notUpToDate)
		m.OwnerReferences, m.Spec.Version = ownedBy("a", machinePoolKind, pool.Name).OwnerReferences, kubelet
		f := New(Objects{Cluster: &clusterv1.Cluster{}, MachinePools: []clusterv1.MachinePool{pool}, Machines: []clusterv1.Machine{m}})
		NewWithT(t).Expect(f.Member("a").Outdated).To(Equal(outdated), kubelet)
	}
}
