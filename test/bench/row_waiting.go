package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

// waiting counts what the manager sends while pods make many drains wait, and nothing happens but heartbeats.
func (b *bench) waiting(ctx context.Context) ([]result, error) {
	// quietFor is longer than any period at which a drain looks again by itself.
	const quietFor, beats = 75 * time.Second, 250
	size := slices.Max(b.heldSizes)
	f, err := b.newFleet(ctx, "waiting")
	if err != nil {
		return nil, err
	}
	defer f.stop()
	// A tenth more have such a pod too, and are not deleted.
	l, m, err := f.startOutdated(ctx, size+size/10)
	if err != nil {
		return nil, err
	}
	if err := forEach(ctx, len(l.names), func(ctx context.Context, i int) error {
		pod := newAppPod(f.namespace, i, l.names[i])
		pod.Annotations = map[string]string{interlockv1.DoNotDisruptAnnotation: "true"}
		if err := f.workload.Create(ctx, pod); err != nil {
			return err
		}
		markReady(pod)
		return f.workload.Status().Update(ctx, pod)
	}); err != nil {
		return nil, err
	}
	l.names = l.names[:size]
	deleting, err := m.spend(ctx, func() error { return l.deleteAll(ctx, interlockv1.WaitingForPodsReason, size) })
	if err != nil {
		return nil, err
	}
	if deleting.notices < size {
		return nil, errUncounted
	}

	m.management.take()
	m.workload.take()
	start := time.Now()
	for i := range beats {
		if err := heartbeat(ctx, f.workload, l.names[i%size]); err != nil {
			return nil, err
		}
		pause(ctx, time.Until(start.Add(quietFor*time.Duration(i+1)/beats)))
	}
	management, workload := m.management.take(), m.workload.take()
	peak, err := m.peakMemory()
	return []result{
		atMost(fmt.Sprintf("waiting: writes in %s, with %d Machines that wait for pods and %d heartbeats", quietFor, size, beats), count(management.writes+workload.writes), 0),
		atMost("waiting: gets and lists", count(management.reads+workload.reads), 0),
		observed("waiting: health probes and API discovery", count(management.probes+workload.probes)),
		atMost("waiting: Nodes whose pods are watched", count(m.workload.watchedNodes.Len()), count(size)),
		atMost("waiting: lists and watches of pods that are not for one Node", count(m.workload.wideReads), 0),
		observed("waiting: peak memory", peak),
	}, err
}
