package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

const rolloutReconciles = `controller_runtime_reconcile_total{controller="rollout"`

// deletionsAtOnce keeps each wait well within patience. A deletion takes a live read, and with an old etcd and 500
// Clusters in the namespace, that takes the API server a second.
const deletionsAtOnce = 100

var firstWave = map[string]string{"wave": "first"}

func afterFirstWave(f *fleet) {
	f.policy.Spec.Replacement.After = &interlockv1.After{ClusterSelector: metav1.LabelSelector{MatchLabels: firstWave}, SoakSeconds: 3600}
}

// waves has many Clusters wait for one, which then proves their release. A soak keeps them waiting, so that what is
// counted is the proof's own cost and not that of their rollouts.
func (b *bench) waves(ctx context.Context) ([]result, error) {
	f, err := b.newFleet(ctx, "waves", afterFirstWave)
	if err != nil {
		return nil, err
	}
	defer f.stop()
	first, m, err := f.startWave(ctx, 1, b.waveClusters, 1+b.waveClusters)
	if err != nil {
		return nil, err
	}
	waiting, err := m.passTime(ctx, b.idleFor)
	if err != nil {
		return nil, err
	}

	before, err := m.metric(ctx, rolloutReconciles)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	if err := errors.Join(first[0].endOld(ctx), f.awaitRollouts(ctx, b.waveClusters, "wait for the soak", waitsSaying("soaks it until"))); err != nil {
		return nil, err
	}
	took := time.Since(start)
	if err := m.awaitQuiet(ctx, 0); err != nil {
		return nil, err
	}
	after, err := m.metric(ctx, rolloutReconciles)
	return []result{
		atMost(fmt.Sprintf("waves: writes in %s, with %d Clusters waiting", b.idleFor, b.waveClusters), count(waiting.writes), 0),
		atMost("waves: gets and lists", count(waiting.reads), 0),
		observed("waves: the manager's CPU time", waiting.cpu),
		atMost("waves: reconciles of Clusters for a proof, with the one that makes it", count(after-before), count(b.waveClusters+1)),
		observed("waves: time until all have seen it", took),
	}, err
}

// startWave returns when each earlier Cluster has only to lose its drained Machine, and the later ones hold theirs.
func (f *fleet) startWave(ctx context.Context, earlier, later, perServer int) (first []*rolling, m countedManager, err error) {
	all, clusters := make([]*rolling, earlier+later), make([]*sandbox.Cluster, earlier+later)
	// Each Cluster's watch gets the events of all Nodes on its API server. Only requests to the first server are counted.
	servers := []*sandbox.Workload{f.workload}
	for len(servers)*perServer < len(all) {
		server, err := f.startWorkload(ctx)
		if err != nil {
			return nil, m, err
		}
		servers = append(servers, server)
	}
	if err := forEach(ctx, len(all), func(ctx context.Context, i int) (err error) {
		if all[i], err = f.addRolling(ctx, fmt.Sprint("cluster-", i), 1, servers[i/perServer]); err == nil {
			clusters[i] = all[i].Cluster
		}
		return err
	}); err != nil {
		return nil, m, err
	}
	first = all[:earlier]
	if err := forEach(ctx, earlier, func(ctx context.Context, i int) error {
		object := first[i].Object()
		return first[i].Management.Edit(ctx, object, func() { object.Labels = firstWave })
	}); err != nil {
		return nil, m, err
	}
	if m, err = f.startCountedManager(ctx, clusters[:min(perServer, len(clusters))]...); err != nil {
		return nil, m, err
	}
	if err := f.awaitPassed(ctx, 2*len(all)); err != nil {
		return nil, m, err
	}
	if err := forEach(ctx, earlier, func(ctx context.Context, i int) error { return first[i].drainOld(ctx) }); err != nil {
		return nil, m, err
	}
	held := 0
	for batch := range slices.Chunk(all[earlier:], deletionsAtOnce) {
		if err := forEach(ctx, len(batch), func(ctx context.Context, i int) error { return batch[i].DeleteMachine(ctx, batch[i].old) }); err != nil {
			return nil, m, err
		}
		held += len(batch)
		if err := f.awaitHeld(ctx, interlockv1.WaitingForWaveReason, held); err != nil {
			return nil, m, err
		}
	}
	// Health probes keep a manager of so many Clusters from ever being idle.
	pause(ctx, idleWindow)
	return first, m, m.awaitQuiet(ctx, 0)
}

func waitsSaying(part string) func(interlockv1.PoolRollout) bool {
	return func(r interlockv1.PoolRollout) bool { return r.Wait != nil && strings.Contains(r.Wait.Message, part) }
}
