package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// footprint is what one fleet costs the manager.
type footprint struct {
	// took is from the manager's start until every Machine has passed, and cpu is the manager's share of that.
	took, cpu time.Duration
	// peak and peakOnRestart are resident memory.
	peak, peakOnRestart mebibytes
	// heapWithHalf and heap are live memory with half of the application pods, and with all.
	heapWithHalf, heap mebibytes
}

// scale takes a large fleet into service, and one of a tenth the size.
func (b *bench) scale(ctx context.Context) ([]result, error) {
	small, err := b.measureFootprint(ctx, b.machines/10, b.pods/10)
	if err != nil {
		return nil, err
	}
	large, err := b.measureFootprint(ctx, b.machines, b.pods)
	if err != nil {
		return nil, err
	}
	const limit mebibytes = 250
	underLimit := func(measure string, figure, reference mebibytes) result {
		return beside(measure, figure, reference).judged("< "+format(limit), figure < limit)
	}
	return []result{
		underLimit(fmt.Sprintf("scale: peak memory with %d Machines and %d pods, against a tenth", b.machines, b.pods), large.peak, small.peak),
		underLimit("scale: peak memory after a restart", large.peakOnRestart, small.peakOnRestart),
		within("scale: live heap", large.heap, small.heap, 10*linear),
		within("scale: time until all have passed", large.took, small.took, 10*linear),
		within("scale: the manager's CPU time for that", large.cpu, small.cpu, 10*linear),
		within("scale: live heap with all application pods, against half", large.heap, large.heapWithHalf, 1.02),
	}, nil
}

func (b *bench) measureFootprint(ctx context.Context, machines, pods int) (cost footprint, err error) {
	f, err := b.newFleet(ctx, "scale", watchingAnAgent)
	if err != nil {
		return cost, err
	}
	defer f.stop()
	log.Printf("Creating %d Machines", machines)
	nodes := numbered("gated", machines)
	cluster, err := f.addCohort(ctx, nodes, corev1.ConditionTrue)
	if err != nil {
		return cost, err
	}
	if err := errors.Join(addAgent(ctx, cluster, nodes), f.addAppPods(ctx, nodes, 0, pods/2)); err != nil {
		return cost, err
	}

	log.Println("Starting the manager")
	start := time.Now()
	m, err := f.startManager(ctx, "")
	if err != nil {
		return cost, err
	}
	stopProfile := m.profile(ctx, fmt.Sprintf("scale-%d", machines))
	err = f.awaitPassed(ctx, machines)
	cost.took = time.Since(start)
	stopProfile()
	if err != nil {
		return cost, err
	}
	if cost.cpu, err = m.cpuTime(); err != nil {
		return cost, err
	}
	if cost.heapWithHalf, err = m.heapAtRest(ctx, machines); err != nil {
		return cost, err
	}

	log.Println("Adding the other half of the pods")
	if err := f.addAppPods(ctx, nodes, pods/2, pods); err != nil {
		return cost, err
	}
	if cost.heap, err = m.heapAtRest(ctx, machines); err != nil {
		return cost, err
	}
	if cost.peak, err = m.peakMemory(); err != nil {
		return cost, err
	}

	if err := m.Restart(ctx); err != nil {
		return cost, err
	}
	if err := m.awaitQuiet(ctx, machines); err != nil {
		return cost, err
	}
	cost.peakOnRestart, err = m.peakMemory()
	return cost, err
}

func (f *fleet) addAppPods(ctx context.Context, nodes []string, from, to int) error {
	return forEach(ctx, to-from, func(ctx context.Context, i int) error {
		return f.workload.Create(ctx, newAppPod(f.namespace, from+i, nodes[(from+i)%len(nodes)]))
	})
}

func (m *manager) heapAtRest(ctx context.Context, machines int) (mebibytes, error) {
	if err := m.awaitQuiet(ctx, machines); err != nil {
		return 0, err
	}
	return m.liveHeap(ctx)
}
