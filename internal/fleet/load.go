// Package fleet reads one Cluster's Machines and their owners, and turns them into the plain values that the
// planner and the policies' status work on.
package fleet

import (
	"context"
	"fmt"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/policy"
)

// ClusterIndex indexes Machines and their owners by the name of their Cluster.
const ClusterIndex = "interlock.clusterName"

// Objects is what a Fleet is made from. It may share memory with a cache, and must not be changed.
type Objects struct {
	Cluster      *clusterv1.Cluster
	Machines     []clusterv1.Machine
	Sets         []clusterv1.MachineSet
	Deployments  []clusterv1.MachineDeployment
	MachinePools []clusterv1.MachinePool
	Maintenances []interlockv1.MachineMaintenance
	Policies     policy.Set
}

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters;machines;machinesets;machinedeployments;machinepools,verbs=get;list;watch
// +kubebuilder:rbac:groups=interlock.cluster.x-k8s.io,resources=lifecyclepolicies;machinemaintenances,verbs=get;list;watch

// AddIndexes adds the indexes that LoadCached needs.
func AddIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	for _, kind := range []client.Object{
		&clusterv1.Machine{}, &clusterv1.MachineSet{}, &clusterv1.MachineDeployment{}, &clusterv1.MachinePool{},
	} {
		if err := indexer.IndexField(ctx, kind, ClusterIndex, func(o client.Object) []string { return []string{ClusterName(o)} }); err != nil {
			return fmt.Errorf("indexing %T: %w", kind, err)
		}
	}
	return nil
}

// ClusterName is the name of the Cluster that a Machine or an owner of Machines belongs to.
func ClusterName(object client.Object) string {
	switch o := object.(type) {
	case *clusterv1.Cluster:
		return o.Name
	case *clusterv1.Machine:
		return o.Spec.ClusterName
	case *clusterv1.MachineSet:
		return o.Spec.ClusterName
	case *clusterv1.MachineDeployment:
		return o.Spec.ClusterName
	case *clusterv1.MachinePool:
		return o.Spec.ClusterName
	default:
		return ""
	}
}

// LoadCached reads the Cluster's fleet from the manager's cache.
func LoadCached(ctx context.Context, cache client.Reader, cluster *clusterv1.Cluster) (*Fleet, error) {
	return load(ctx, cache, cluster, client.MatchingFields{ClusterIndex: cluster.Name})
}

// LoadLive reads the Cluster's fleet from the API server.
func LoadLive(ctx context.Context, api client.Reader, cluster *clusterv1.Cluster) (*Fleet, error) {
	return load(ctx, api, cluster, client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name})
}

// LoadPolicies reads a namespace's policies. They may share memory with a cache.
func LoadPolicies(ctx context.Context, reader client.Reader, namespace string) (policy.Set, error) {
	var policies interlockv1.LifecyclePolicyList
	if err := reader.List(ctx, &policies, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing LifecyclePolicies: %w", err)
	}
	return policy.NewSet(policies.Items), nil
}

func load(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster, ofCluster client.ListOption) (*Fleet, error) {
	var (
		deployments  clusterv1.MachineDeploymentList
		sets         clusterv1.MachineSetList
		machinePools clusterv1.MachinePoolList
		machines     clusterv1.MachineList
		maintenances interlockv1.MachineMaintenanceList
	)
	inNamespace := client.InNamespace(cluster.Namespace)
	// Owners come before Machines, so that a Machine created in between is seen as one or the other: due or pending.
	for _, list := range []client.ObjectList{&deployments, &sets, &machinePools, &machines} {
		if err := reader.List(ctx, list, inNamespace, ofCluster, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("reading %T of Cluster %s: %w", list, cluster.Name, err)
		}
	}
	if err := reader.List(ctx, &maintenances, inNamespace, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing MachineMaintenances: %w", err)
	}
	policies, err := LoadPolicies(ctx, reader, cluster.Namespace)
	if err != nil {
		return nil, err
	}
	return New(Objects{
		Cluster: cluster, Machines: machines.Items, Sets: sets.Items, Deployments: deployments.Items,
		MachinePools: machinePools.Items, Maintenances: maintenances.Items, Policies: policies,
	}), nil
}
