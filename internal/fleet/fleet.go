// Package fleet is the model of one Cluster's Machines. It decides each Machine's owner, whether it is outdated or
// excluded, and why it was deleted. It may import policy and record, but no planner and no client, and reads no clock.
package fleet

import (
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

// Objects is what a Fleet is made from. It may share memory with a cache, and must not be changed.
type Objects struct {
	// Now is when they were read. It decides whether a MachineDeployment's spec.rollout.after has come.
	Now time.Time

	Cluster      *clusterv1.Cluster
	Machines     []clusterv1.Machine
	Sets         []clusterv1.MachineSet
	Deployments  []clusterv1.MachineDeployment
	MachinePools []clusterv1.MachinePool
	Maintenances []interlockv1.MachineMaintenance
	Policies     policy.Set
	// Rollouts is what the Cluster's MachineRollouts say.
	Rollouts record.Rollouts
}

// Fleet is one Cluster's Machines, each with its owner and policies.
type Fleet struct {
	Objects
	// Members are the Machines, by name.
	Members []*Member
	// Pools are the owners that exist and are not being deleted.
	Pools map[record.Owner]*Pool

	byOwner map[record.Owner][]*Member
}

// Member is one Machine of a Fleet.
type Member struct {
	*clusterv1.Machine
	Record   record.Machine
	Stage    stage.Stage
	Policies policy.Set
	// Owner is the MachineDeployment rather than its MachineSet. A Machine that is set aside keeps its former owner here.
	Owner record.Owner
	// Set is its MachineSet, if it has one now.
	Set *clusterv1.MachineSet
	// Outdated is set when the owner wants another template, or did when the Machine was deleted.
	Outdated bool

	// Exclusion says why rollouts skip the Machine, and Excluded is set if the current rollout does. If exclude.max refuses
	// the exclusion, only OverCap is set.
	Exclusion         string
	Excluded, OverCap bool
}

// NewMember fills in the fields that need only the Machine itself. Its Owner may still be a MachineDeployment's MachineSet.
func NewMember(machine *clusterv1.Machine) *Member {
	stored, err := record.Read[record.Machine](machine)
	m := &Member{Machine: machine, Record: stored, Stage: stage.Of(machine, err != nil), Owner: controllerOf(machine)}
	if stored.SetAside != nil {
		m.Owner = stored.SetAside.Owner
	}
	return m
}

// OwnerOf returns the Owner of a MachineSet's Machines: its MachineDeployment, or else the MachineSet itself.
func OwnerOf(set *clusterv1.MachineSet) record.Owner {
	if deployment := controllerOf(set); deployment.Kind == machineDeploymentKind {
		return deployment
	}
	return record.Owner{Kind: machineSetKind, Name: set.Name}
}

// NodeName is the name of the Machine's Node, or empty if it has none yet.
func (m *Member) NodeName() string { return inspect.NodeName(m.Machine, m.Record) }

// Revision names the template that the Machine was made from, if that can be told.
func (m *Member) Revision() string {
	if aside := m.Record.SetAside; aside != nil {
		return aside.Labels[clusterv1.MachineSetNameLabel]
	}
	return m.Labels[clusterv1.MachineSetNameLabel]
}

// New finds each Machine's owner and policies, and builds the pools.
func New(objects Objects) *Fleet {
	f := &Fleet{Objects: objects, Pools: map[record.Owner]*Pool{}, byOwner: map[record.Owner][]*Member{}}
	sets := map[string]*clusterv1.MachineSet{}
	for i := range objects.Sets {
		sets[objects.Sets[i].Name] = &objects.Sets[i]
	}
	for i := range objects.Machines {
		m := NewMember(&objects.Machines[i])
		machine, stored := m.Machine, m.Record
		m.Policies = objects.Policies.Governing(objects.Cluster, machine, stored)
		if direct := controllerOf(machine); direct.Kind == machineSetKind {
			m.Set = sets[direct.Name]
		}
		if m.Set != nil && stored.SetAside == nil {
			m.Owner = OwnerOf(m.Set)
		}
		f.Members = append(f.Members, m)
	}
	slices.SortFunc(f.Members, func(a, b *Member) int { return strings.Compare(a.Name, b.Name) })
	f.addPools()
	for _, m := range f.Members {
		m.Outdated = f.isOutdated(m)
		f.byOwner[m.Owner] = append(f.byOwner[m.Owner], m)
	}
	f.addExclusions()
	return f
}

// Member returns the Machine of that name, or nil.
func (f *Fleet) Member(name string) *Member {
	at, found := slices.BinarySearchFunc(f.Members, name, func(m *Member, name string) int { return strings.Compare(m.Name, name) })
	if !found {
		return nil
	}
	return f.Members[at]
}

// MembersOf returns an owner's Machines by name, with those that are set aside. The slice must not be changed.
func (f *Fleet) MembersOf(owner record.Owner) []*Member { return f.byOwner[owner] }

// SortedPools returns the pools by kind and name.
func (f *Fleet) SortedPools() []*Pool {
	return slices.SortedFunc(maps.Values(f.Pools), func(a, b *Pool) int { return strings.Compare(a.Owner.String(), b.Owner.String()) })
}

func (f *Fleet) isOutdated(m *Member) bool {
	pool := f.Pools[m.Owner]
	switch {
	case m.Record.SetAside != nil:
		return m.Record.SetAside.Outdated
	case m.Record.Deletion != nil && !m.DeletionTimestamp.IsZero():
		return m.Record.Deletion.Outdated
	case m.Record.Renewal != "" && !m.DeletionTimestamp.IsZero():
		// Windows, freezes and exclusions apply to an expiry, and not to what a person has asked for.
		return m.Record.Renewal == interlockv1.CauseExpiry
	case pool == nil:
		// A Machine that was set aside and lost its record may have been excluded, so windows and exclusions must apply.
		return inspect.IsTakenOver(m.Machine)
	case m.Owner.Kind == machineDeploymentKind:
		// The Machine's UpToDate lags, and is also False when only the kubelet's version string differs.
		return m.Set != nil && m.Set.Name != pool.Revision
	case m.Owner.Kind == machinePoolKind:
		// Here UpToDate is True for every live Machine and False for every deleting one.
		return releasesDiffer(m.Spec.Version, pool.Version)
	default:
		return inspect.NeedsRollout(m.Machine)
	}
}

// releasesDiffer ignores suffixes such as -eks-123, and is false if either version is unknown.
func releasesDiffer(a, b string) bool {
	first, errFirst := version.ParseGeneric(a)
	second, errSecond := version.ParseGeneric(b)
	return errFirst == nil && errSecond == nil && !first.EqualTo(second)
}

// Cause works out why a deleting Machine was deleted.
func (f *Fleet) Cause(m *Member) interlockv1.DeletionCause {
	pool := f.Pools[m.Owner]
	switch {
	case m.Record.Deletion != nil:
		return m.Record.Deletion.Cause
	case m.Record.SetAside != nil:
		return m.Record.SetAside.Cause
	case inspect.IsBeingRemediated(m.Machine, m.Record):
		return interlockv1.CauseRemediation
	case m.Record.Renewal != "":
		return m.Record.Renewal
	case m.Owner == (record.Owner{}):
		return interlockv1.CauseManual
	case pool == nil:
		return interlockv1.CauseScaleDown
	}
	surplus := len(pool.Members) > pool.Desired
	if m.Set != nil {
		surplus = pool.sizes[m.Set.Name] > int(ptr.Deref(m.Set.Spec.Replicas, 0))
	}
	switch {
	case m.Outdated && (pool.Kind != strategy.OnDelete || len(pool.Members) <= pool.Desired):
		return interlockv1.CauseRollout
	case surplus:
		return interlockv1.CauseScaleDown
	default:
		return interlockv1.CauseManual
	}
}

func controllerOf(object metav1.Object) record.Owner {
	if ref := metav1.GetControllerOfNoCopy(object); ref != nil && ref.Kind != clusterv1.ClusterKind {
		return record.Owner{Kind: ref.Kind, Name: ref.Name}
	}
	return record.Owner{}
}
