package fleet

import (
	"cmp"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/core/reconcilers/machinedeployment/mdutil"

	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/record"
)

const (
	machineSetKind          = "MachineSet"
	machineDeploymentKind   = "MachineDeployment"
	machinePoolKind         = "MachinePool"
	kubeadmControlPlaneKind = "KubeadmControlPlane"
)

// IsPoolKind reports whether a fleet has a Pool for each owner of this kind that is not being deleted.
func IsPoolKind(kind string) bool {
	return kind == machineDeploymentKind || kind == machineSetKind || kind == machinePoolKind
}

// Pool is an owner of Machines.
type Pool struct {
	Owner record.Owner
	Kind  strategy.Kind
	// Desired is its spec.replicas. MaxSurge and MaxUnavailable are set for a rolling update.
	Desired, MaxSurge, MaxUnavailable int
	// Due is set when the owner is about to create a Machine and has room for it.
	Due bool
	// Members are the Machines that the owner sees, deleting ones included.
	Members []*Member
	// Generation is the owner's, and Version is its template's Kubernetes version. Neither is set for a control plane.
	Generation int64
	Version    string
	// Revision is the name of a MachineDeployment's current MachineSet. It is empty until that exists.
	Revision string
	// Release is the template's release annotation. It is not set for a control plane.
	Release string
	// Selector selects the owner's Machines. TemplateLabels are the labels that it gives to new Machines.
	Selector       metav1.LabelSelector
	TemplateLabels map[string]string

	// sizes counts the members by MachineSet.
	sizes map[string]int
	pause Pause
	// revisionCreated is when the current MachineSet was created.
	revisionCreated metav1.Time
}

func (f *Fleet) addPools() {
	members := map[record.Owner][]*Member{}
	for _, m := range f.Members {
		if m.Record.SetAside == nil {
			members[m.Owner] = append(members[m.Owner], m)
		}
	}
	add := func(kind string, object metav1.Object, replicas *int32, template clusterv1.MachineTemplateSpec) *Pool {
		owner := record.Owner{Kind: kind, Name: object.GetName()}
		pool := &Pool{Owner: owner, Members: members[owner], TemplateLabels: template.Labels, sizes: map[string]int{}, pause: PauseOf(kind, object)}
		pool.Generation, pool.Version, pool.Release = object.GetGeneration(), template.Spec.Version, ReleaseOf(template.Annotations)
		pool.Desired = int(ptr.Deref(replicas, 0))
		pool.Due = len(pool.Members) < pool.Desired
		for _, m := range pool.Members {
			if m.Set != nil {
				pool.sizes[m.Set.Name]++
			}
		}
		if object.GetDeletionTimestamp().IsZero() {
			f.Pools[owner] = pool
		}
		return pool
	}

	setsOf := map[record.Owner][]*clusterv1.MachineSet{}
	for i := range f.Sets {
		set := &f.Sets[i]
		if owner := controllerOf(set); owner.Kind == machineDeploymentKind {
			setsOf[owner] = append(setsOf[owner], set)
			continue
		}
		pool := add(machineSetKind, set, set.Spec.Replicas, set.Spec.Template)
		pool.Kind, pool.Selector = strategy.OnDelete, set.Spec.Selector
	}
	for i := range f.Deployments {
		deployment := &f.Deployments[i]
		pool := add(machineDeploymentKind, deployment, deployment.Spec.Replicas, deployment.Spec.Template)
		pool.applyStrategy(deployment, setsOf[pool.Owner], f.Now)
	}
	for i := range f.MachinePools {
		machinePool := &f.MachinePools[i]
		add(machinePoolKind, machinePool, machinePool.Spec.Replicas, machinePool.Spec.Template)
	}
	f.addControlPlane(members)
}

// applyStrategy works out a MachineDeployment's next move with Cluster API's own arithmetic.
func (p *Pool) applyStrategy(deployment *clusterv1.MachineDeployment, sets []*clusterv1.MachineSet, now time.Time) {
	p.Kind, p.Selector = strategy.OnDelete, deployment.Spec.Selector
	if ptr.Deref(deployment.Spec.Paused, false) {
		p.pause = cmp.Or(p.pause, Pause{Of: p.Owner, InSpec: true})
	}
	current, _, _, _ := mdutil.FindNewAndOldMachineSets(deployment, sets, metav1.NewTime(now))
	if current != nil {
		p.Revision, p.revisionCreated = current.Name, current.CreationTimestamp
	}
	if !mdutil.IsRollingUpdate(deployment) || deployment.Spec.Replicas == nil {
		return
	}
	p.Kind, p.MaxSurge, p.MaxUnavailable = strategy.Rolling, int(mdutil.MaxSurge(*deployment)), int(mdutil.MaxUnavailable(*deployment))

	surge := strategy.Surge{
		Desired: p.Desired, MaxSurge: p.MaxSurge, Paused: ptr.Deref(deployment.Spec.Paused, false),
	}
	for _, set := range sets {
		surge.Sets = append(surge.Sets, strategy.Set{
			Wanted: int(ptr.Deref(set.Spec.Replicas, 0)), Size: p.sizes[set.Name], Current: set == current,
		})
	}
	p.Due = p.Due || surge.Due()
}

// addControlPlane reads the Cluster's status, which is the same for every control plane provider.
func (f *Fleet) addControlPlane(members map[record.Owner][]*Member) {
	ref, status := f.Cluster.Spec.ControlPlaneRef, f.Cluster.Status.ControlPlane
	owner := record.Owner{Kind: ref.Kind, Name: ref.Name}
	if !ref.IsDefined() || len(members[owner]) == 0 {
		return
	}
	pool := &Pool{Owner: owner, Members: members[owner]}
	pool.Kind, pool.Desired = strategy.ControlPlane, len(pool.Members)
	if status != nil && status.DesiredReplicas != nil {
		pool.Desired = int(*status.DesiredReplicas)
	}
	pool.Due = len(pool.Members) < pool.Desired
	for _, m := range pool.Members {
		pool.Due = pool.Due && m.DeletionTimestamp.IsZero()
	}
	f.Pools[owner] = pool
}

// IsRolledBack reports whether the Machine's MachineDeployment has gone back to a template that it had before the
// Machine's.
func (f *Fleet) IsRolledBack(m *Member) bool {
	pool := f.Pools[m.Owner]
	return pool != nil && pool.Revision != "" && m.Set != nil && pool.revisionCreated.Before(&m.Set.CreationTimestamp)
}

// LabelsOfNewMachines are those that policies would select the pool's next Machine by.
func (f *Fleet) LabelsOfNewMachines(pool *Pool) map[string]string {
	labels := map[string]string{clusterv1.ClusterNameLabel: f.Cluster.Name}
	maps.Copy(labels, pool.TemplateLabels)
	if pool.Owner.Kind == machineDeploymentKind {
		labels[clusterv1.MachineDeploymentNameLabel] = pool.Owner.Name
	}
	return labels
}

// ReadyReplicas stands in for the Machines of a MachinePool that has none, since not every provider makes them.
func (f *Fleet) ReadyReplicas(owner record.Owner) (ready int, standsIn bool) {
	at := slices.IndexFunc(f.MachinePools, func(p clusterv1.MachinePool) bool { return p.Name == owner.Name })
	if owner.Kind != machinePoolKind || at < 0 || len(f.MembersOf(owner)) > 0 {
		return 0, false
	}
	return int(ptr.Deref(f.MachinePools[at].Status.ReadyReplicas, 0)), true
}
