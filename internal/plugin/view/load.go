// Package view turns what Interlock has recorded into the answers of status, wait and why. It reads reasons and
// records, and shows messages without parsing them.
package view

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/policy"
)

// Load reads the fleet of the named Cluster, or of every Cluster, with one request per kind.
func Load(ctx context.Context, reader client.Reader, namespace, clusterName string) ([]*fleet.Fleet, error) {
	var (
		clusters     clusterv1.ClusterList
		deployments  clusterv1.MachineDeploymentList
		sets         clusterv1.MachineSetList
		machinePools clusterv1.MachinePoolList
		machines     clusterv1.MachineList
		policies     interlockv1.LifecyclePolicyList
		maintenances interlockv1.MachineMaintenanceList
	)
	ofCluster := client.MatchingLabels{}
	if clusterName != "" {
		ofCluster[clusterv1.ClusterNameLabel] = clusterName
	}
	// Owners come first, so that none is seen to have acted on a change without the Machines that it made.
	for _, list := range []client.ObjectList{&clusters, &deployments, &sets, &machinePools, &machines, &policies, &maintenances} {
		options := []client.ListOption{client.InNamespace(namespace), client.UnsafeDisableDeepCopy}
		if list == &machines {
			options = append(options, ofCluster)
		}
		// plan is useful before Interlock is installed.
		isInterlocks := list == &policies || list == &maintenances
		if err := reader.List(ctx, list, options...); meta.IsNoMatchError(err) && !isInterlocks {
			return nil, fmt.Errorf("this is not a management cluster of Cluster API v1beta2: %w", err)
		} else if err != nil && !meta.IsNoMatchError(err) {
			return nil, err
		}
	}

	deploymentsOf, setsOf := group(deployments.Items), group(sets.Items)
	machinePoolsOf, machinesOf := group(machinePools.Items), group(machines.Items)
	policiesOf, maintenancesOf := group(policies.Items), group(maintenances.Items)
	var fleets []*fleet.Fleet
	for i := range clusters.Items {
		cluster := &clusters.Items[i]
		if key, inNamespace := client.ObjectKeyFromObject(cluster), (client.ObjectKey{Namespace: cluster.Namespace}); clusterName == "" || cluster.Name == clusterName {
			fleets = append(fleets, fleet.New(fleet.Objects{
				Cluster: cluster, Deployments: deploymentsOf[key], Sets: setsOf[key], MachinePools: machinePoolsOf[key], Machines: machinesOf[key],
				Policies: policy.NewSet(policiesOf[inNamespace]), Maintenances: maintenancesOf[inNamespace],
			}))
		}
	}
	slices.SortFunc(fleets, func(a, b *fleet.Fleet) int {
		return cmp.Or(cmp.Compare(a.Cluster.Namespace, b.Cluster.Namespace), cmp.Compare(a.Cluster.Name, b.Cluster.Name))
	})
	return fleets, nil
}

// group goes by namespace and Cluster. Interlock's own kinds have no Cluster.
func group[T any, P interface {
	*T
	client.Object
}](items []T) map[client.ObjectKey][]T {
	groups := map[client.ObjectKey][]T{}
	for i := range items {
		object := P(&items[i])
		key := client.ObjectKey{Namespace: object.GetNamespace(), Name: fleet.ClusterName(object)}
		groups[key] = append(groups[key], items[i])
	}
	return groups
}
