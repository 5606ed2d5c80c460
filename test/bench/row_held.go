package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

// heldCost is what one Cluster costs the manager while all its Machines are deleting and share one drain slot.
type heldCost struct {
	size                         int
	deleteAll, heartbeat, finish spending
	peak                         mebibytes
}

func oneDrainSlot(f *fleet) { f.policy.Spec.Replacement.MaxConcurrentDrains = new(intstr.FromInt32(1)) }

// held compares the largest of the fleets with the smaller ones.
func (b *bench) held(ctx context.Context) ([]result, error) {
	var costs []heldCost
	var results []result
	for _, size := range slices.Sorted(slices.Values(b.heldSizes)) {
		c, err := b.measureHeld(ctx, size)
		if err != nil {
			return nil, err
		}
		costs = append(costs, c)
		row := func(measure string) string { return fmt.Sprintf("held: %d Machines: %s", size, measure) }
		results = append(results,
			observed(row("CPU time to delete all"), c.deleteAll.cpu),
			observed(row("live LISTs for that"), count(c.deleteAll.lists)),
			observed(row("CPU time for one Node's heartbeat"), c.heartbeat.cpu),
			atMost(row("Machines that it wakes"), count(c.heartbeat.reconciles), 1),
			observed(row("CPU time when one Machine finishes"), c.finish.cpu),
			atMost(row("Machine writes for that"), count(c.finish.machineWrites), 20),
			atMost(row("peak memory"), c.peak, 150))
	}
	if len(costs) < 3 {
		return results, nil
	}
	small, middle, large := costs[0], costs[1], costs[len(costs)-1]
	against := func(measure string, reference heldCost) string {
		return fmt.Sprintf("held: %s at %d, against %d", measure, large.size, reference.size)
	}
	perMachine := func(c heldCost) time.Duration { return c.deleteAll.cpu / time.Duration(c.size) }
	return append(results,
		within(against("a heartbeat", small), large.heartbeat.cpu, small.heartbeat.cpu, 2),
		within(against("deleting, per Machine,", middle), perMachine(large), perMachine(middle), 1.5),
		within(against("one finishing", middle), large.finish.cpu, middle.finish.cpu, 5)), nil
}

func (b *bench) measureHeld(ctx context.Context, size int) (cost heldCost, err error) {
	cost.size = size
	f, err := b.newFleet(ctx, "held", oneDrainSlot)
	if err != nil {
		return cost, err
	}
	defer f.stop()
	log.Printf("Holding %d Machines", size)
	l, m, err := f.startOutdated(ctx, size)
	if err != nil {
		return cost, err
	}

	stopProfile := m.profile(ctx, fmt.Sprintf("held-delete-%d", size))
	cost.deleteAll, err = m.spend(ctx, func() error { return l.deleteAll(ctx, interlockv1.WaitingForDrainSlotReason, size-1) })
	stopProfile()
	if err != nil {
		return cost, err
	}
	cost.heartbeat, err = m.spendTypically(ctx, b.heldSamples, func(i int) error { return heartbeat(ctx, f.workload, l.names[size-1-i]) })
	if err != nil {
		return cost, err
	}
	stopProfile = m.profile(ctx, fmt.Sprintf("held-finish-%d", size))
	cost.finish, err = m.spendTypically(ctx, b.heldSamples, func(int) error { return l.finishDrained(ctx) })
	stopProfile()
	if err != nil {
		return cost, err
	}
	cost.peak, err = m.peakMemory()
	return cost, err
}

// windows holds Machines under two policies with the most windows that a policy can have, which never overlap.
func (b *bench) windows(ctx context.Context) ([]result, error) {
	const size, windowsEach = 100, 64
	everyTwentyMinutes := func(offset int) (windows []interlockv1.Window) {
		clock := func(minutes int) string { return fmt.Sprintf("%d:%02d", minutes/60, minutes%60) }
		for i := range windowsEach {
			windows = append(windows, interlockv1.Window{Start: clock(20*i + offset), End: clock(20*i + offset + 5), TimeZone: "Europe/Berlin"})
		}
		return windows
	}
	f, err := b.newFleet(ctx, "windows", func(f *fleet) { f.policy.Spec.Replacement.Windows = everyTwentyMinutes(0) })
	if err != nil {
		return nil, err
	}
	defer f.stop()
	other := &interlockv1.LifecyclePolicy{}
	other.Namespace, other.Name, other.Spec.Replacement.Windows = f.namespace, "other", everyTwentyMinutes(10)
	if err := b.bare.Management.Create(ctx, other); err != nil {
		return nil, err
	}
	l, m, err := f.startOutdated(ctx, size)
	if err != nil {
		return nil, err
	}
	if _, err := m.spend(ctx, func() error { return l.deleteAll(ctx, interlockv1.WaitingForWindowReason, size) }); err != nil {
		return nil, err
	}
	beat, beatErr := m.spendTypically(ctx, b.heldSamples, func(i int) error { return heartbeat(ctx, f.workload, l.names[i]) })
	relabel, relabelErr := m.spendTypically(ctx, b.heldSamples, func(i int) error {
		return l.cluster.EditNode(ctx, l.names[i], func(node *corev1.Node) { node.Labels["relabelled"] = "true" })
	})
	return []result{
		observed(fmt.Sprintf("windows: CPU time for a heartbeat, %d Machines held by windows that never overlap", size), beat.cpu),
		observed("windows: CPU time for a change to a Node, which has the Cluster planned again", relabel.cpu),
	}, errors.Join(beatErr, relabelErr)
}

// neighbour opens Nodes in one Cluster, first alone and then beside a Cluster full of held Machines.
func (b *bench) neighbour(ctx context.Context) ([]result, error) {
	f, err := b.newFleet(ctx, "neighbour", oneDrainSlot)
	if err != nil {
		return nil, err
	}
	defer f.stop()
	alone, beside := numbered("alone", b.samples), numbered("beside", b.samples)
	if _, err := f.addCohort(ctx, slices.Concat(alone, beside), corev1.ConditionFalse); err != nil {
		return nil, err
	}
	watch, err := f.watchNodes(ctx, f.workload)
	if err != nil {
		return nil, err
	}
	m, err := f.startPending(ctx, watch, slices.Concat(alone, beside))
	if err != nil {
		return nil, err
	}
	references, err := watch.sampleSteadily(ctx, alone)
	if err != nil {
		return nil, err
	}

	size := slices.Max(b.heldSizes)
	workload, err := f.startWorkload(ctx)
	if err != nil {
		return nil, err
	}
	l, err := f.addOutdated(ctx, "crowded", workload, size)
	if err == nil {
		err = f.awaitPassed(ctx, size+len(alone))
	}
	if err == nil {
		err = l.deleteAll(ctx, interlockv1.WaitingForDrainSlotReason, size-1)
	}
	if err == nil {
		err = m.awaitIdle(ctx)
	}
	if err != nil {
		return nil, err
	}
	defer m.profile(ctx, "neighbour")()
	stopBeating := l.keepBeating(ctx)
	figures, err := watch.sampleSteadily(ctx, beside)
	if err := errors.Join(err, stopBeating()); err != nil {
		return nil, err
	}
	measure := fmt.Sprintf("neighbour: median latency beside %d held Machines, against none", size)
	return []result{within(measure, percentile(figures, 50), percentile(references, 50), 1.5)}, nil
}

// startOutdated starts a counted manager on one Cluster of outdated Machines, and waits until all have passed.
func (f *fleet) startOutdated(ctx context.Context, size int) (*outdated, countedManager, error) {
	l, err := f.addOutdated(ctx, "cluster", f.workload, size)
	if err != nil {
		return nil, countedManager{}, err
	}
	m, err := f.startCountedManager(ctx, l.cluster)
	if err == nil {
		err = f.awaitPassed(ctx, size)
	}
	if err == nil {
		err = m.awaitIdle(ctx)
	}
	return l, m, err
}

func isDrained(machine clusterv1.Machine) bool {
	return hasReason(machine, interlockv1.DrainingSucceededCondition, interlockv1.DrainedReason)
}
