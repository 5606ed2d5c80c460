package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

const (
	// stuckPerCluster is how many Machines of each hanging Cluster need a write to it, once it has gone silent.
	stuckPerCluster = 10
	// sampleInterval spreads 90 samples over the 15 seconds that it can take a health probe to notice the silence.
	sampleInterval = 165 * time.Millisecond
)

// hanging opens a Node in each healthy Cluster, first with all Clusters answering and then with a tenth silent.
func (b *bench) hanging(ctx context.Context) ([]result, error) {
	f, err := b.newFleet(ctx, "hanging")
	if err != nil {
		return nil, err
	}
	defer f.stop()
	doomed, err := f.startWorkload(ctx)
	if err != nil {
		return nil, err
	}
	hanging := b.clusters / 10
	before, during := numbered("before", b.clusters-hanging), numbered("during", b.clusters-hanging)
	if err := forEach(ctx, len(before), func(ctx context.Context, i int) error {
		cluster, err := f.addCluster(ctx, fmt.Sprintf("healthy-%d", i), f.workload)
		if err != nil {
			return err
		}
		return addMachines(ctx, cluster, []string{before[i], during[i]}, corev1.ConditionFalse)
	}); err != nil {
		return nil, err
	}
	var stuck []string
	for _, name := range numbered("doomed", hanging) {
		cluster, err := f.addCluster(ctx, name, doomed)
		if err != nil {
			return nil, err
		}
		names := numbered(name, stuckPerCluster)
		if err := addMachines(ctx, cluster, names, corev1.ConditionFalse); err != nil {
			return nil, err
		}
		stuck = append(stuck, names...)
	}
	watch, err := f.watchNodes(ctx, f.workload)
	if err != nil {
		return nil, err
	}
	doomedWatch, err := f.watchNodes(ctx, doomed)
	if err != nil {
		return nil, err
	}
	m, err := f.startPending(ctx, watch, slices.Concat(before, during))
	if err != nil {
		return nil, err
	}
	if _, err := doomedWatch.await(ctx, reportedPending, stuck...); err != nil {
		return nil, err
	}

	defer m.profile(ctx, "hanging")()
	references, err := watch.sampleSteadily(ctx, before)
	if err != nil {
		return nil, err
	}
	if err := f.silence(ctx, doomed, stuck); err != nil {
		return nil, err
	}
	figures, err := watch.sampleSteadily(ctx, during)
	if err != nil {
		return nil, err
	}
	measure := fmt.Sprintf("hanging: median latency with %d of %d Clusters silent, against none", hanging, b.clusters)
	return []result{
		within(measure, percentile(figures, 50), percentile(references, 50), 1.2),
		beside("hanging: 90th percentile", percentile(figures, 90), percentile(references, 90)),
		beside("hanging: slowest", percentile(figures, 100), percentile(references, 100)),
	}, nil
}

// silence freezes an API server, and gives the manager a reason to write to each of these Nodes before it knows.
func (f *fleet) silence(ctx context.Context, workload *sandbox.Workload, machines []string) error {
	if err := workload.Process.Freeze(); err != nil {
		return err
	}
	return forEach(ctx, len(machines), func(ctx context.Context, i int) error {
		machine := &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: machines[i]}}
		return f.bare.Management.Edit(ctx, machine, func() {
			metav1.SetMetaDataAnnotation(&machine.ObjectMeta, interlockv1.WaiveGatesAnnotation, "true")
		})
	})
}

// sampleSteadily does not wait for one opening to start the next, so that a stall shows in every sample it covers.
func (w *nodeWatch) sampleSteadily(ctx context.Context, nodes []string) ([]time.Duration, error) {
	samples := make([]time.Duration, len(nodes))
	group, ctx := errgroup.WithContext(ctx)
	for i, node := range nodes {
		pause(ctx, sampleInterval)
		group.Go(func() (err error) {
			samples[i], err = w.timeOpening(ctx, passGate, node)
			return err
		})
	}
	return samples, group.Wait()
}
