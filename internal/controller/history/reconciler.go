// Package history writes each Cluster's MachineHistory. It never writes to Machines, so it cannot hold one up. It uses
// only the management cluster's client, and package status/history decides what the history says.
package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/status/history"
)

// +kubebuilder:rbac:groups=interlock.cluster.x-k8s.io,resources=machinehistories,verbs=get;create;update

const (
	// restPerEntry spaces out writes. Each write replaces the whole history, so a longer history is written less often.
	restPerEntry = 20 * time.Millisecond
	// restPerMachine and minRest space out the looks at rollouts. Each reads all the Cluster's Machines.
	restPerMachine, minRest = 3 * time.Millisecond, time.Second
)

// Reconciler adds to histories.
type Reconciler struct {
	Client client.Client
	// API bypasses the cache, which holds no histories.
	API    client.Reader
	Clock  clock.PassiveClock
	Serves func(*clusterv1.Cluster) bool
	// Limit is the maximum number of entries for one Cluster, and of events. With 0 no history is kept.
	Limit int

	clusters reconciling.Waker
	mu       sync.Mutex
	// backlogs has only the Clusters that have something to write, a rollout under way, or a rest to finish.
	backlogs map[client.ObjectKey]backlog
}

// backlog is what is known of one Cluster, and not yet in its history.
type backlog struct {
	entries []interlockv1.HistoryEntry
	events  []interlockv1.HistoryEvent
	// lookAtRollouts is set if one may have begun or ended.
	lookAtRollouts bool
	// underWay is set while the history has a rollout that has not finished. It has the pools as they were last seen.
	underWay   []history.Rollout
	restsUntil time.Time
}

func (b backlog) hasWork() bool { return len(b.entries)+len(b.events) > 0 || b.lookAtRollouts }

// Record adds an event to a Cluster's history. It does not wait for the write.
func (r *Reconciler) Record(cluster client.ObjectKey, event interlockv1.HistoryEvent) {
	r.note(cluster, func(b *backlog) { b.events = append(b.events, event) })
}

// note changes a Cluster's backlog, and has it written if there is anything in it.
func (r *Reconciler) note(key client.ObjectKey, change func(*backlog)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.backlogs[key]
	if change(&b); !b.hasWork() || r.Limit <= 0 {
		return
	}
	if r.backlogs == nil {
		r.backlogs = map[client.ObjectKey]backlog{}
	}
	r.backlogs[key] = b
	r.clusters.Wake(key)
}

// Reconcile writes one Cluster's backlog. If that fails, it is kept for the next try.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	key := req.NamespacedName
	taken, due := r.take(key)
	if !due {
		return reconciling.At(taken.restsUntil, r.Clock.Now()), nil
	}
	p := &pass{Reconciler: r, key: key, backlog: taken}
	err := p.run(ctx)

	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.backlogs[key]
	b.underWay, b.restsUntil = p.underWay, r.Clock.Now().Add(p.rest)
	// A Machine that changed during this pass did not know yet that a rollout is under way.
	b.lookAtRollouts = b.lookAtRollouts || (taken.underWay == nil && p.underWay != nil)
	if err != nil {
		events := append(taken.events, b.events...)
		b.entries, b.events = history.Add(taken.entries, b.entries, r.Limit), events[max(0, len(events)-r.Limit):]
		b.lookAtRollouts = b.lookAtRollouts || taken.lookAtRollouts
		r.backlogs[key] = b
		return ctrl.Result{}, fmt.Errorf("writing the Cluster's history: %w", err)
	}
	r.backlogs[key] = b
	return ctrl.Result{RequeueAfter: max(p.rest, time.Millisecond)}, nil
}

// take empties the backlog and returns what it had, unless there is nothing to do or it is too soon.
func (r *Reconciler) take(key client.ObjectKey) (_ backlog, due bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch b := r.backlogs[key]; {
	case r.Clock.Now().Before(b.restsUntil):
		return b, false
	case b.hasWork():
		r.backlogs[key] = backlog{underWay: b.underWay}
		return b, true
	case b.underWay == nil:
		delete(r.backlogs, key)
	}
	return backlog{}, false
}

// pass is one reconcile. It updates underWay.
type pass struct {
	*Reconciler
	backlog
	key  client.ObjectKey
	rest time.Duration
}

func (p *pass) run(ctx context.Context) error {
	cluster := &clusterv1.Cluster{}
	if err := p.Client.Get(ctx, p.key, cluster, client.UnsafeDisableDeepCopy); err != nil || !p.Serves(cluster) || !cluster.DeletionTimestamp.IsZero() {
		p.underWay = nil
		return client.IgnoreNotFound(err)
	}
	rollouts := p.underWay
	// clusterctl move pauses the Cluster, and brings its Machines over one by one.
	if p.lookAtRollouts && !annotations.IsPaused(cluster, cluster) {
		var err error
		if rollouts, err = p.readRollouts(ctx, cluster); err != nil {
			return err
		}
	}
	if len(p.entries)+len(p.events) == 0 && slices.Equal(rollouts, p.underWay) {
		return nil
	}
	return p.write(ctx, cluster, rollouts)
}

func (p *pass) readRollouts(ctx context.Context, cluster *clusterv1.Cluster) ([]history.Rollout, error) {
	f, err := load.Cached(ctx, p.Client, cluster)
	stored, storedErr := load.Rollouts(ctx, p.Client, client.InNamespace(p.key.Namespace), client.MatchingFields{load.ClusterIndex: p.key.Name})
	if err := errors.Join(err, storedErr); err != nil {
		return nil, err
	}
	f.Rollouts = record.ReadRollouts(cluster, stored[p.key])
	p.rest = max(minRest, time.Duration(len(f.Members))*restPerMachine)
	return history.Rollouts(f, func(pool *fleet.Pool) (interlockv1.HistoryTemplate, bool) {
		controlPlane, err := load.ControlPlane(ctx, p.API, pool)
		if err != nil {
			// The rest of the history must not wait for a right that may never be given.
			ctrl.LoggerFrom(ctx).Error(err, "Left the control plane's rollouts out of the history")
		}
		return interlockv1.HistoryTemplate{Infrastructure: controlPlane.Infrastructure, Version: controlPlane.Version, Release: controlPlane.Release}, err == nil
	}, p.Clock.Now()), nil
}

func (p *pass) write(ctx context.Context, cluster *clusterv1.Cluster, rollouts []history.Rollout) error {
	object := &interlockv1.MachineHistory{ObjectMeta: metav1.ObjectMeta{Namespace: p.key.Namespace, Name: p.key.Name}}
	err := p.API.Get(ctx, p.key, object)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	stored := object.DeepCopy()
	object.Events = history.AddEvents(object.Events, slices.Concat(p.events, history.RolloutEvents(object.Events, rollouts, p.Clock.Now())), p.Limit)
	entries := make([]interlockv1.HistoryEntry, len(p.entries))
	for i, entry := range p.entries {
		entries[i] = history.WithTemplates(entry, p.machineSet(ctx, entry.From.MachineSet), object.Events)
	}
	object.Entries = history.Add(object.Entries, entries, p.Limit)
	// With this owner, the history is deleted with the Cluster, and clusterctl moves it.
	object.OwnerReferences = []metav1.OwnerReference{{APIVersion: clusterv1.GroupVersion.String(), Kind: clusterv1.ClusterKind, Name: cluster.Name, UID: cluster.UID}}

	length := len(object.Entries) + len(object.Events)
	switch {
	case length == 0, equality.Semantic.DeepEqual(stored, object):
		length, err = 0, nil
	case apierrors.IsNotFound(err):
		err = p.Client.Create(ctx, object)
	default:
		err = p.Client.Update(ctx, object)
	}
	if err != nil {
		return err
	}
	if p.underWay = nil; history.AnyUnderWay(object.Events, rollouts) {
		p.underWay = rollouts
	}
	p.rest = max(p.rest, time.Duration(length)*restPerEntry)
	return nil
}

// machineSet is nil if there is none of that name.
func (p *pass) machineSet(ctx context.Context, name string) *clusterv1.MachineSet {
	set := &clusterv1.MachineSet{}
	if name == "" || p.Client.Get(ctx, client.ObjectKey{Namespace: p.key.Namespace, Name: name}, set, client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	return set
}
