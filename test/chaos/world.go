package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/cluster-api/util/secret"

	"github.com/capi-interlock/interlock/test/chaos/observer"
	"github.com/capi-interlock/interlock/test/sandbox"
)

const clusterName = "chaos"

// world is one Cluster with its pools, and all that the faults act on.
type world struct {
	*sandbox.Cluster
	recorder                       *observer.Recorder
	managementProxy, workloadProxy *proxy
	managers                       map[string]*sandbox.Manager
	managementDown                 atomic.Bool
	hooks                          *hookEnd
	pools                          []*pool
	app                            *sandbox.App
	// crashingImages asks any pool to ship one, and to close the channel when it has left that image again.
	crashingImages chan chan struct{}
}

// sandboxOptions let the observer resume its watches after a restart: a watch cache begins empty, and etcd does not.
var sandboxOptions = sandbox.Options{
	NoInterlock:    true,
	ManagementArgs: []string{"--watch-cache=false", "--etcd-compaction-interval=0"},
	Workload:       sandbox.WorkloadOptions{APIServerArgs: []string{"--watch-cache-sizes=nodes#0,pods#0", "--etcd-compaction-interval=0"}},
}

// newWorld returns once the pools are in service. Its helpers run until ctx ends.
func newWorld(ctx context.Context, s *sandbox.Sandbox) (w *world, err error) {
	w = &world{managers: map[string]*sandbox.Manager{}, hooks: newHookEnd(), crashingImages: make(chan chan struct{})}
	var servers [2]observer.Server
	for i, api := range []*sandbox.APIServer{s.Management, s.Workload.APIServer} {
		servers[i].URL = api.Config.Host
		if servers[i].Client, err = rest.HTTPClientFor(api.Config); err != nil {
			return nil, err
		}
	}
	if w.recorder, err = observer.Record(ctx, servers[0], servers[1], clusterName); err != nil {
		return nil, err
	}
	if w.workloadProxy, err = newProxy(s.Workload.Config); err != nil {
		return nil, err
	}
	if w.Cluster, err = s.NewCluster(ctx, sandbox.ClusterOptions{Name: clusterName}); err != nil {
		return nil, err
	}
	if err := w.rotateKubeconfig(ctx, dice{}); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{w.startManagers, w.createPools, w.settle, w.createApp} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	go every(ctx, 500*time.Millisecond, func() { w.finishJobs(ctx) })
	go every(ctx, 500*time.Millisecond, func() { w.playOtherOwner(ctx) })
	return w, nil
}

func (w *world) createApp(ctx context.Context) (err error) {
	if w.app, err = w.NewApp(ctx, "web", int32(poolSize*len(w.pools)), sandbox.Fragile); err != nil {
		return err
	}
	if err := w.app.SetBudget(ctx, usualBudget); err != nil {
		return err
	}
	return w.app.WaitReady(ctx)
}

func (w *world) rotateKubeconfig(ctx context.Context, _ dice) error {
	return w.workloadProxy.kubeconfig("workload", func(kubeconfig []byte) error {
		return sandbox.WaitFor(ctx, "the kubeconfig to change", func(ctx context.Context) error {
			stored := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: secret.Name(w.Name, secret.Kubeconfig)}}
			return w.Management.Edit(ctx, stored, func() { stored.Data[secret.KubeconfigDataName] = kubeconfig })
		})
	})
}

func (w *world) settle(ctx context.Context) error {
	return w.waitForNone(ctx, "everything to settle", observer.Snapshot.Unsettled)
}

// waitForNone waits until the observer finds no problems.
func (w *world) waitForNone(ctx context.Context, what string, find func(observer.Snapshot) []string) error {
	return sandbox.WaitFor(ctx, what, func(context.Context) error {
		if problems := find(w.recorder.Latest()); len(problems) > 0 {
			return fmt.Errorf("%q", problems)
		}
		return nil
	})
}

// fallSilent fails if Interlock keeps writing to a settled fleet.
func (w *world) fallSilent(ctx context.Context) error {
	return sandbox.WaitFor(ctx, "Interlock to stop writing", func(context.Context) error {
		if since := min(w.managementProxy.sinceLastWrite(), w.workloadProxy.sinceLastWrite()); since < 2*time.Second {
			return fmt.Errorf("it wrote %s ago", since)
		}
		return nil
	})
}

func signByHand(object *metav1.ObjectMeta) {
	metav1.SetMetaDataAnnotation(object, observer.ByHandAnnotation, rand.Text())
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func every(ctx context.Context, interval time.Duration, do func()) {
	for sleep(ctx, interval) == nil {
		do()
	}
}
