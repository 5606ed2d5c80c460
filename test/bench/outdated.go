package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// kubeletInterval is how often a kubelet posts a status that has not changed.
const kubeletInterval = 5 * time.Minute

// outdated is a Cluster whose Machines all belong to the old MachineSet of a pool that wants no more.
type outdated struct {
	fleet   *fleet
	cluster *sandbox.Cluster
	names   []string
}

func (f *fleet) addOutdated(ctx context.Context, name string, workload *sandbox.Workload, size int) (*outdated, error) {
	cluster, err := f.addCluster(ctx, name, workload)
	if err != nil {
		return nil, err
	}
	for _, owner := range newOwners(cluster, poolOf(cluster), 0) {
		if err := cluster.Management.Create(ctx, owner); err != nil {
			return nil, err
		}
	}
	l := &outdated{fleet: f, cluster: cluster, names: numbered("old", size)}
	return l, addMachines(ctx, cluster, l.names, corev1.ConditionTrue)
}

// deleteAll deletes every Machine, and waits until so many are held for this reason.
func (l *outdated) deleteAll(ctx context.Context, reason string, held int) error {
	if err := forEach(ctx, len(l.names), func(ctx context.Context, i int) error { return l.cluster.DeleteMachine(ctx, l.names[i]) }); err != nil {
		return err
	}
	return l.fleet.awaitHeld(ctx, reason, held)
}

// awaitHeld waits until exactly so many of the fleet's Machines are held for this reason.
func (f *fleet) awaitHeld(ctx context.Context, reason string, held int) error {
	// The policy's count comes first, because listing the Machines would take the CPU from the manager.
	return await(ctx, "the Machines to be held", func(ctx context.Context) error {
		policy, machines := &interlockv1.LifecyclePolicy{}, &clusterv1.MachineList{}
		if err := f.bare.Management.Get(ctx, client.ObjectKeyFromObject(f.policy), policy); err != nil {
			return err
		}
		if int(policy.Status.Held) < held {
			return fmt.Errorf("%d of %d are", policy.Status.Held, held)
		}
		err := f.bare.Management.List(ctx, machines, client.InNamespace(f.namespace))
		found := slices.DeleteFunc(machines.Items, func(m clusterv1.Machine) bool { return !hasReason(m, interlockv1.HeldCondition, reason) })
		if err == nil && len(found) != held {
			return fmt.Errorf("%d have the reason %s, not %d", len(found), reason, held)
		}
		return err
	})
}

// finishDrained ends the Machine that has the drain slot, as Cluster API would, and waits until the next is drained.
func (l *outdated) finishDrained(ctx context.Context) error {
	name, err := l.awaitDrained(ctx)
	if err != nil {
		return err
	}
	if err := l.cluster.EditMachine(ctx, name, func(m *clusterv1.Machine) { m.Finalizers = nil }); err != nil {
		return err
	}
	_, err = l.awaitDrained(ctx)
	return err
}

func (l *outdated) awaitDrained(ctx context.Context) (name string, err error) {
	err = await(ctx, "a Machine to be drained", func(ctx context.Context) error {
		machines, err := l.cluster.Machines(ctx)
		if at := slices.IndexFunc(machines, isDrained); at >= 0 {
			name = machines[at].Name
			return nil
		}
		return errors.Join(err, errors.New("none is"))
	})
	return name, err
}

// keepBeating posts the Nodes' heartbeats as often as their kubelets would.
func (l *outdated) keepBeating(ctx context.Context) (stop func() error) {
	running, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() {
		var err error
		for i := 0; err == nil && running.Err() == nil; i++ {
			err = heartbeat(ctx, l.cluster.Workload, l.names[i%len(l.names)])
			pause(running, kubeletInterval/time.Duration(len(l.names)))
		}
		ended <- err
	}()
	return func() error {
		cancel()
		return <-ended
	}
}

func heartbeat(ctx context.Context, workload *sandbox.Workload, node string) error {
	return patchCondition(ctx, workload, node, map[string]any{"type": corev1.NodeReady, "lastHeartbeatTime": metav1.Now()})
}

func hasReason(machine clusterv1.Machine, conditionType, reason string) bool {
	return conditions.GetReason(&machine, conditionType) == reason
}
