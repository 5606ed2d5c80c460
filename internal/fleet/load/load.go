// Package load reads Clusters, their Machines and their owners from the management cluster, for the manager and the
// plugin. It may import fleet. It uses a client and the clock, so the packages that only decide must not import it.
package load

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters;machines;machinesets;machinedeployments;machinepools,verbs=get;list;watch
// +kubebuilder:rbac:groups=interlock.cluster.x-k8s.io,resources=lifecyclepolicies;machinemaintenances;machinerollouts,verbs=get;list;watch

// Cached reads a Cluster's fleet from the manager's cache, which needs AddIndexes. Like Live, it leaves Rollouts empty.
func Cached(ctx context.Context, cache client.Reader, cluster *clusterv1.Cluster) (*fleet.Fleet, error) {
	machines := func() ([]clusterv1.Machine, error) { return CachedMachines(ctx, cache, cluster) }
	return readFleet(ctx, cache, cluster, inIndex(cluster), machines)
}

// CachedMachines reads a Cluster's Machines from the manager's cache. They are the cache's own, and must not be changed.
func CachedMachines(ctx context.Context, cache client.Reader, cluster *clusterv1.Cluster) ([]clusterv1.Machine, error) {
	return listMachines(ctx, cache, client.InNamespace(cluster.Namespace), inIndex(cluster))
}

// CachedForMachine is Cached with one Machine only. It shows that Machine's owner at a cost that does not grow with the fleet.
func CachedForMachine(ctx context.Context, cache client.Reader, cluster *clusterv1.Cluster, machine *clusterv1.Machine) (*fleet.Fleet, error) {
	machines := func() ([]clusterv1.Machine, error) { return []clusterv1.Machine{*machine}, nil }
	return readFleet(ctx, cache, cluster, inIndex(cluster), machines)
}

// Live reads a Cluster's fleet as the API server has it now. The cache only saves fetching Machines that have not changed.
func Live(ctx context.Context, api, cache client.Reader, cluster *clusterv1.Cluster) (*fleet.Fleet, error) {
	machines := func() ([]clusterv1.Machine, error) { return liveMachines(ctx, api, cache, cluster) }
	return readFleet(ctx, api, cluster, labelled(cluster.Name), machines)
}

// All reads the fleet of the named Cluster, or with no name of every Cluster, with one request per kind.
func All(ctx context.Context, reader client.Reader, namespace, clusterName string) ([]*fleet.Fleet, error) {
	var clusters clusterv1.ClusterList
	if err := reader.List(ctx, &clusters, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("this is not a management cluster of Cluster API v1beta2: %w", err)
	} else if err != nil {
		return nil, err
	}
	ofCluster := client.MatchingLabels{}
	if clusterName != "" {
		ofCluster = labelled(clusterName)
		clusters.Items = slices.DeleteFunc(clusters.Items, func(c clusterv1.Cluster) bool { return c.Name != clusterName })
	}
	machines := func() ([]clusterv1.Machine, error) {
		return listMachines(ctx, reader, client.InNamespace(namespace), ofCluster)
	}
	all, err := read(ctx, reader, namespace, client.MatchingLabels{}, machines)
	if err != nil {
		return nil, err
	}
	rollouts, err := Rollouts(ctx, reader, client.InNamespace(namespace), ofCluster)
	if err != nil && !meta.IsNoMatchError(err) {
		return nil, err
	}
	slices.SortFunc(clusters.Items, func(a, b clusterv1.Cluster) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return all.split(clusters.Items, rollouts), nil
}

// Rollouts reads MachineRollouts, and groups them by Cluster. They may share memory with a cache.
func Rollouts(ctx context.Context, reader client.Reader, options ...client.ListOption) (map[client.ObjectKey][]interlockv1.MachineRollout, error) {
	var rollouts interlockv1.MachineRolloutList
	if err := reader.List(ctx, &rollouts, append(options, client.UnsafeDisableDeepCopy)...); err != nil {
		return nil, fmt.Errorf("listing MachineRollouts: %w", err)
	}
	return group(rollouts.Items), nil
}

// Policies reads a namespace's policies. They may share memory with a cache.
func Policies(ctx context.Context, reader client.Reader, namespace string) (policy.Set, error) {
	var policies interlockv1.LifecyclePolicyList
	if err := reader.List(ctx, &policies, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing LifecyclePolicies: %w", err)
	}
	return policy.NewSet(policies.Items), nil
}

// lists has every kind that a fleet is made from.
type lists struct {
	deployments  clusterv1.MachineDeploymentList
	sets         clusterv1.MachineSetList
	machinePools clusterv1.MachinePoolList
	machines     []clusterv1.Machine
	maintenances interlockv1.MachineMaintenanceList
	policies     interlockv1.LifecyclePolicyList
}

type machineReader func() ([]clusterv1.Machine, error)

// read lists owners before Machines, so that a Machine created in between counts as due or pending, and is not missed.
func read(ctx context.Context, reader client.Reader, namespace string, owners client.ListOption, machines machineReader) (_ *lists, err error) {
	l, inNamespace := &lists{}, client.InNamespace(namespace)
	for _, list := range []client.ObjectList{&l.deployments, &l.sets, &l.machinePools} {
		if err := reader.List(ctx, list, inNamespace, owners, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("reading %T: %w", list, err)
		}
	}
	if l.machines, err = machines(); err != nil {
		return nil, err
	}
	for _, list := range []client.ObjectList{&l.maintenances, &l.policies} {
		// The plugin can plan a rollout before Interlock's kinds are installed.
		if err := reader.List(ctx, list, inNamespace, client.UnsafeDisableDeepCopy); err != nil && !meta.IsNoMatchError(err) {
			return nil, fmt.Errorf("reading %T: %w", list, err)
		}
	}
	return l, nil
}

func readFleet(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster, owners client.ListOption, machines machineReader) (*fleet.Fleet, error) {
	l, err := read(ctx, reader, cluster.Namespace, owners, machines)
	if err != nil {
		return nil, err
	}
	return fleet.New(fleet.Objects{
		Now: time.Now(), Cluster: cluster, Machines: l.machines, Sets: l.sets.Items, Deployments: l.deployments.Items,
		MachinePools: l.machinePools.Items, Maintenances: l.maintenances.Items, Policies: policy.NewSet(l.policies.Items),
	}), nil
}

// split makes one fleet for each Cluster.
func (l *lists) split(clusters []clusterv1.Cluster, rollouts map[client.ObjectKey][]interlockv1.MachineRollout) []*fleet.Fleet {
	deployments, sets, machinePools := group(l.deployments.Items), group(l.sets.Items), group(l.machinePools.Items)
	machines, policies, maintenances := group(l.machines), group(l.policies.Items), group(l.maintenances.Items)
	var fleets []*fleet.Fleet
	for i := range clusters {
		cluster := &clusters[i]
		key, inNamespace := client.ObjectKeyFromObject(cluster), client.ObjectKey{Namespace: cluster.Namespace}
		fleets = append(fleets, fleet.New(fleet.Objects{
			Now: time.Now(), Cluster: cluster, Deployments: deployments[key], Sets: sets[key], MachinePools: machinePools[key], Machines: machines[key],
			Policies: policy.NewSet(policies[inNamespace]), Maintenances: maintenances[inNamespace], Rollouts: record.ReadRollouts(cluster, rollouts[key]),
		}))
	}
	return fleets
}

// group groups objects by namespace and Cluster. Policies and maintenances name no Cluster.
func group[T any, P interface {
	*T
	client.Object
}](items []T) map[client.ObjectKey][]T {
	sizes := map[client.ObjectKey]int{}
	for i := range items {
		sizes[ClusterKey(P(&items[i]))]++
	}
	groups := make(map[client.ObjectKey][]T, len(sizes))
	for key, size := range sizes {
		// A Machine is a large struct. Growing the slice would take five times its final size.
		groups[key] = make([]T, 0, size)
	}
	for i := range items {
		key := ClusterKey(P(&items[i]))
		groups[key] = append(groups[key], items[i])
	}
	return groups
}

func listMachines(ctx context.Context, reader client.Reader, options ...client.ListOption) ([]clusterv1.Machine, error) {
	var machines clusterv1.MachineList
	if err := reader.List(ctx, &machines, append(options, client.UnsafeDisableDeepCopy)...); err != nil {
		return nil, fmt.Errorf("listing Machines: %w", err)
	}
	return machines.Items, nil
}

func labelled(clusterName string) client.MatchingLabels {
	return client.MatchingLabels{clusterv1.ClusterNameLabel: clusterName}
}
