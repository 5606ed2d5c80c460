package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// heartbeatInterval is thirty times as often as a kubelet posts an unchanged status.
const heartbeatInterval = 10 * time.Second

// writes counts what the manager sends for Nodes that are first pending and then pass.
func (b *bench) writes(ctx context.Context) ([]result, error) {
	f, err := b.newFleet(ctx, "writes")
	if err != nil {
		return nil, err
	}
	defer f.stop()
	nodes := numbered("gated", b.samples)
	cluster, err := f.addCohort(ctx, nodes, corev1.ConditionFalse)
	if err != nil {
		return nil, err
	}
	watch, err := f.watchNodes(ctx, f.workload)
	if err != nil {
		return nil, err
	}
	m, err := f.startCountedManager(ctx, cluster)
	if err != nil {
		return nil, err
	}
	settle := func(reached milestone) error {
		if _, err := watch.await(ctx, reached, nodes...); err != nil {
			return err
		}
		return m.awaitQuiet(ctx, len(nodes))
	}
	if err := settle(reportedPending); err != nil {
		return nil, err
	}
	pending := m.workload.take()
	m.management.take()

	for _, node := range nodes {
		if _, err := watch.timeOpening(ctx, passGate, node); err != nil {
			return nil, err
		}
	}
	if err := settle(reportedPassed); err != nil {
		return nil, err
	}
	opening := m.workload.take()
	if opening.writes < len(nodes) {
		return nil, errUncounted
	}
	perNode := func(n int) count { return count(n) / count(len(nodes)) }
	return []result{
		atMost("writes: workload writes to open a Node", perNode(opening.writes), 2),
		observed("writes: workload reads to open a Node", perNode(opening.reads)),
		observed("writes: workload writes before that, to report it pending", perNode(pending.writes)),
		observed("writes: management writes to open a Node", perNode(m.management.take().writes)),
	}, nil
}

var errUncounted = errors.New("the manager did its work without going through the counting proxy")

// idle counts what the manager sends while nothing happens but heartbeats.
func (b *bench) idle(ctx context.Context) ([]result, error) {
	f, err := b.newFleet(ctx, "idle", watchingAnAgent)
	if err != nil {
		return nil, err
	}
	defer f.stop()
	nodes := numbered("gated", b.idleMachines)
	cluster, err := f.addCohort(ctx, nodes, corev1.ConditionTrue)
	if err != nil {
		return nil, err
	}
	if err := addAgent(ctx, cluster, nodes); err != nil {
		return nil, err
	}
	m, err := f.startCountedManager(ctx, cluster)
	if err != nil {
		return nil, err
	}
	if err := f.awaitPassed(ctx, len(nodes)); err != nil {
		return nil, err
	}
	if err := m.awaitQuiet(ctx, len(nodes)); err != nil {
		return nil, err
	}
	if m.management.take().writes == 0 || m.workload.take().writes == 0 {
		return nil, errUncounted
	}

	defer m.profile(ctx, "idle")()
	cpuBefore, err := m.cpuTime()
	if err != nil {
		return nil, err
	}
	beats := int(b.idleFor/heartbeatInterval) * len(nodes)
	start := time.Now()
	for i := range beats {
		if err := heartbeat(ctx, f.workload, nodes[i%len(nodes)]); err != nil {
			return nil, err
		}
		pause(ctx, time.Until(start.Add(b.idleFor*time.Duration(i+1)/time.Duration(beats))))
	}
	management, workload := m.management.take(), m.workload.take()
	cpuAfter, err := m.cpuTime()
	return []result{
		atMost(fmt.Sprintf("idle: writes in %s, with %d Machines and %d heartbeats", b.idleFor, len(nodes), beats), count(management.writes+workload.writes), 0),
		atMost("idle: gets and lists", count(management.reads+workload.reads), 0),
		observed("idle: watches started", count(management.watches+workload.watches)),
		observed("idle: health probes and API discovery", count(management.probes+workload.probes)),
		observed("idle: the manager's CPU time", cpuAfter-cpuBefore),
	}, err
}
