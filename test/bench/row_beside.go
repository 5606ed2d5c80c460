package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-interlock/interlock/test/sandbox"
)

// besideClusterAPI is the row latency with Cluster API's manager running, which each change to a Node also wakes.
// Half of the Nodes are those of a Cluster that Interlock does not serve, and give the floor.
func (b *bench) besideClusterAPI(ctx context.Context) (_ []result, err error) {
	s, err := sandbox.Start(ctx, sandbox.Options{NoInterlock: true})
	if err != nil {
		return nil, err
	}
	defer func() { err = stopSandbox(s, err) }()
	f := &fleet{bench: b}
	defer f.stop()

	size := max(b.besideNodes/2, b.samples)
	var clusters [2]*sandbox.Cluster
	var nodes [2][]string
	for i, name := range []string{"stock", "gated"} {
		if clusters[i], err = s.NewCluster(ctx, sandbox.ClusterOptions{Name: name}); err != nil {
			return nil, err
		}
	}
	policy := newPolicy(clusters[gated].Namespace, "workers")
	policy.Spec.MachineSelector.MatchLabels = map[string]string{sandbox.PoolLabel: "workers"}
	if err := s.Management.Create(ctx, policy); err != nil {
		return nil, err
	}
	started, err := s.StartInterlock(ctx, sandbox.InterlockOptions{Namespace: policy.Namespace, Args: b.managerArgs})
	if err != nil {
		return nil, err
	}
	m := &manager{Manager: started, profiles: b.profiles}
	if err := forEach(ctx, len(clusters), func(ctx context.Context, i int) (err error) {
		nodes[i], err = taintedPool(ctx, clusters[i], size)
		return err
	}); err != nil {
		return nil, err
	}
	watch, err := f.watchNodes(ctx, clusters[gated].Workload)
	if err != nil {
		return nil, err
	}
	if _, err := watch.await(ctx, reportedPending, nodes[gated]...); err != nil {
		return nil, err
	}
	if err := m.awaitQuiet(ctx, size); err != nil {
		return nil, err
	}

	defer m.profile(ctx, "beside")()
	// Cluster API works on a Node's Machine and its owners for some time after the Node has opened.
	figures, references, err := watch.timeOpenings(ctx, nodes[gated][:b.samples], nodes[stock], besideRest)
	if err != nil {
		return nil, err
	}
	return []result{
		within(fmt.Sprintf("beside: condition set to taint gone, median, with Cluster API and %d Nodes", 2*size), percentile(figures, 50), percentile(references, 50), 1.25),
		beside("beside: 90th percentile", percentile(figures, 90), percentile(references, 90)),
	}, nil
}

const besideRest = 2 * time.Second

// taintedPool returns the names of a new pool's Nodes, once Cluster API has found them all.
func taintedPool(ctx context.Context, cluster *sandbox.Cluster, size int) (nodes []string, _ error) {
	pool, err := cluster.NewPool(ctx, sandbox.PoolOptions{Replicas: int32(size), Instance: sandbox.Instance{Taints: []corev1.Taint{startupTaint}}})
	if err != nil {
		return nil, err
	}
	err = await(ctx, "the Nodes of Cluster "+cluster.Name, func(ctx context.Context) error {
		// A list of so many Machines is costly, and the cores are busy enough.
		pause(ctx, 2*time.Second)
		machines, err := pool.Machines(ctx)
		nodes = nil
		for _, m := range machines {
			// Cluster API writes the conditions first, and the rest of the status in a second patch.
			if conditions.IsTrue(&m, clusterv1.MachineNodeReadyCondition) && m.Status.NodeRef.IsDefined() {
				nodes = append(nodes, m.Status.NodeRef.Name)
			}
		}
		if err == nil && len(nodes) < size {
			return fmt.Errorf("%d of %d are Ready", len(nodes), size)
		}
		return err
	})
	return nodes, err
}
