package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

const (
	singleReplicaServices = 20
	podStartTakes         = 5 * time.Second
)

// endpoints adds up how long single-replica Services have no ready endpoint during a rollout.
func (b *bench) endpoints(ctx context.Context) (_ []result, err error) {
	s, err := sandbox.Start(ctx, sandbox.Options{NoInterlock: true})
	if err != nil {
		return nil, err
	}
	defer func() { err = stopSandbox(s, err) }()
	t, err := b.newTwins(ctx, s, sandbox.PoolOptions{Replicas: b.rolloutMachines, MaxSurge: 1}, interlockv1.Drain{Surge: new(true)})
	if err != nil {
		return nil, err
	}
	var outages [2]*sandbox.Outages
	var apps [2][singleReplicaServices]*sandbox.App
	for i, pool := range t.pools {
		if outages[i], err = pool.Cluster.WatchOutages(ctx); err != nil {
			return nil, err
		}
		if err := forEach(ctx, singleReplicaServices, func(ctx context.Context, n int) (err error) {
			if apps[i][n], err = pool.Cluster.NewApp(ctx, fmt.Sprint("app-", n), 1, sandbox.SlowToStart(podStartTakes)); err != nil {
				return err
			}
			return apps[i][n].Expose(ctx)
		}); err != nil {
			return nil, err
		}
	}

	took, err := t.rollOut(ctx, int(b.rolloutMachines))
	var down [2]time.Duration
	var hit [2]count
	for i := range t.pools {
		for _, app := range apps[i] {
			err = errors.Join(err, app.WaitReady(ctx))
		}
		byService, watchErr := outages[i].Downtime()
		for _, d := range byService {
			down[i] += d
		}
		hit[i], err = count(len(byService)), errors.Join(err, watchErr)
	}
	measure := fmt.Sprintf("endpoints: time without a ready endpoint, over %d Services and %d Machines, against stock Cluster API", singleReplicaServices, b.rolloutMachines)
	return []result{
		beside(measure, down[gated], down[stock]).judged("0", hit[gated] == 0),
		beside("endpoints: Services that were without one", hit[gated], hit[stock]),
		beside("endpoints: time for that rollout", took[gated], took[stock]),
	}, err
}
