// Package board keeps a board for each Cluster that has a Machine with a question, and plans it when something changes.
package board

import (
	"context"
	"sync"
	"time"

	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/planner/board"
	"github.com/capi-interlock/interlock/internal/rollout"
	"github.com/capi-interlock/interlock/internal/workload"
)

const (
	controllerName = "board"
	concurrency    = 20
	// liveTimeout keeps a management cluster that does not answer from holding a worker.
	liveTimeout = time.Minute
)

// After a plan its Cluster rests for so long per Machine, and the changes of that time share the next plan. A plan
// costs the same for each Machine, so planning takes a bounded share of the CPU at any size. The first change after a
// quiet time is planned at once.
const (
	restPerMachine     = 500 * time.Microsecond
	liveRestPerMachine = time.Millisecond
	// maxRest leaves time for a grant to be decided again, and claimed, while it lasts.
	maxRest = board.GrantLasts / 2
)

// Reconciler plans Clusters. It writes nothing.
type Reconciler struct {
	Client client.Reader
	// API reads past the cache.
	API       client.Reader
	Workloads *workload.Tracker
	Clock     clock.PassiveClock
	// Pacing returns the latest that is known of a Cluster's rollouts.
	Pacing func(cluster client.ObjectKey) rollout.Answers
	// NodeDeadAfter is how long a Node must be unreachable to count as dead.
	NodeDeadAfter time.Duration
	// Machines has a Machine reconciled. The machine controller takes it as a source.
	Machines reconciling.Waker

	clusters reconciling.Waker
	mu       sync.Mutex
	boards   map[client.ObjectKey]*activeBoard
}

type activeBoard struct {
	board.Board
	restsUntil time.Time
}

// Of returns the board of a Machine's Cluster. If the Cluster has none, it is an empty one.
func (r *Reconciler) Of(machine *clusterv1.Machine) *board.Board {
	if b := r.find(load.ClusterKey(machine)); b != nil {
		return &b.Board
	}
	return &board.Board{}
}

// Ask has the Machine's Cluster planned, and the Machine woken when its answer changes.
func (r *Reconciler) Ask(machine *clusterv1.Machine) {
	key := load.ClusterKey(machine)
	r.mu.Lock()
	if r.boards == nil {
		r.boards = map[client.ObjectKey]*activeBoard{}
	}
	if r.boards[key] == nil {
		r.boards[key] = &activeBoard{}
	}
	r.boards[key].Ask(machine.Name)
	r.mu.Unlock()
	r.clusters.Wake(key)
}

// Release ends a Machine's claim.
func (r *Reconciler) Release(machine *clusterv1.Machine) {
	r.Of(machine).Release(machine.Name)
	r.clusters.Wake(load.ClusterKey(machine))
}

// Replan has the Cluster planned again, if any of its Machines has a question.
func (r *Reconciler) Replan(cluster client.ObjectKey) {
	if r.find(cluster) != nil {
		r.clusters.Wake(cluster)
	}
}

func (r *Reconciler) find(key client.ObjectKey) *activeBoard {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.boards[key]
}

func (r *Reconciler) dropIfIdle(key client.ObjectKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.boards[key].Idle() {
		delete(r.boards, key)
		r.Workloads.Forget(controllerName, key)
	}
}

// Reconcile plans one Cluster.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	b := r.find(req.NamespacedName)
	if b == nil {
		return ctrl.Result{}, nil
	}
	if now := r.Clock.Now(); now.Before(b.restsUntil) {
		return reconciling.At(b.restsUntil, now), nil
	}
	defer r.dropIfIdle(req.NamespacedName)

	cluster := &clusterv1.Cluster{}
	err := r.Client.Get(ctx, req.NamespacedName, cluster, client.UnsafeDisableDeepCopy)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if err != nil || annotations.IsPaused(cluster, cluster) || !cluster.DeletionTimestamp.IsZero() {
		// Its Machines ask again when that changes.
		b.Clear()
		return ctrl.Result{}, nil
	}
	return r.plan(ctx, b, cluster)
}

func (r *Reconciler) plan(ctx context.Context, b *activeBoard, cluster *clusterv1.Cluster) (ctrl.Result, error) {
	key := client.ObjectKeyFromObject(cluster)
	session := r.Workloads.Open(ctx, controllerName, key, key)
	defer session.Close()
	outcome, err := b.Plan(ctx, board.Inputs{
		Cached: func(ctx context.Context) (*fleet.Fleet, error) { return load.Cached(ctx, r.Client, cluster) },
		Live: func(ctx context.Context) (*fleet.Fleet, error) {
			ctx, cancel := context.WithTimeout(ctx, liveTimeout)
			defer cancel()
			return load.Live(ctx, r.API, r.Client, cluster)
		},
		Workload: session, Pacing: r.Pacing(key), Now: r.Clock.Now(), DeadAfter: r.NodeDeadAfter,
	})
	for _, name := range outcome.Wake {
		r.Machines.Wake(client.ObjectKey{Namespace: cluster.Namespace, Name: name})
	}
	rest := restPerMachine
	if outcome.ReadLive {
		rest = liveRestPerMachine
	}
	now := r.Clock.Now()
	b.restsUntil = now.Add(min(rest*time.Duration(outcome.Machines), maxRest))
	if err != nil && !workload.WillWake(err) {
		return ctrl.Result{}, err
	}
	return reconciling.At(outcome.RecheckAt, now), nil
}
