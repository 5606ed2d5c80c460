// Package rollout reconciles the canaries and waves of each Cluster. It gathers what package rollout decides on,
// stores the Cluster's record, and only then hands the answers to the board and the Machines.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/lib/endpoint"
	"github.com/capi-interlock/interlock/internal/lib/wake"
	"github.com/capi-interlock/interlock/internal/metrics"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
	"github.com/capi-interlock/interlock/internal/workload"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=*,verbs=get
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=list;watch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get

const (
	controllerName = "rollout"
	concurrency    = 20
	// As the board does, a Cluster rests after a pass, and the changes of that time share the next.
	restPerMachine, maxRest = 500 * time.Microsecond, 2 * time.Second
)

// Options are the manager's flags that bear on rollouts.
type Options struct {
	Serves func(*clusterv1.Cluster) bool
	// Namespace is the only one that the manager sees, if it is set.
	Namespace      string
	CrossNamespace bool
	Guard          endpoint.Guard
}

// Reconciler reconciles Clusters. It is the only writer of the rollouts in their records.
type Reconciler struct {
	Client client.Client
	// API reads past the cache.
	API       client.Reader
	Workloads *workload.Tracker
	Recorder  events.EventRecorder
	Clock     clock.PassiveClock
	// Replan and WakeMachine are called when there are new answers.
	Replan, WakeMachine func(client.ObjectKey)
	Options

	clusters reconciling.Waker
	memory   memory
	// lines has a mutex per namespace, held by a Cluster from counting the free places until it has taken one.
	lines sync.Map
}

// Reconcile takes one Cluster's rollouts as far as they can go now.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	key, cached := req.NamespacedName, &clusterv1.Cluster{}
	err := r.Client.Get(ctx, key, cached, client.UnsafeDisableDeepCopy)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if err != nil || !r.Serves(cached) || annotations.IsPaused(cached, cached) || !cached.DeletionTimestamp.IsZero() {
		r.memory.forget(key)
		r.Workloads.Forget(controllerName, key)
		return ctrl.Result{}, nil
	}
	own := r.memory.of(key)
	if now := r.Clock.Now(); now.Before(own.restsUntil) {
		return reconciling.At(own.restsUntil, now), nil
	}

	p := &pass{Reconciler: r, ctx: ctx, key: key, own: own, cluster: r.memory.newest(cached), session: r.Workloads.Open(ctx, controllerName, key, key)}
	defer p.finish()
	switch err := p.run(); {
	case apierrors.IsConflict(err):
		return ctrl.Result{RequeueAfter: reconciling.ConflictRetry}, nil
	case err != nil:
		return ctrl.Result{}, err
	default:
		return reconciling.At(p.recheckAt, r.Clock.Now()), nil
	}
}

// pass is one reconcile. It is the rollout.Checks and the rollout.Directory of its Cluster.
type pass struct {
	*Reconciler
	ctx     context.Context
	key     client.ObjectKey
	own     *remembered
	cluster *clusterv1.Cluster
	session *workload.Session

	// asked are the queries that are still wanted.
	asked     []queryKey
	unlock    func()
	toRetry   []error
	recheckAt time.Time
}

func (p *pass) finish() {
	if p.unlock != nil {
		p.unlock()
	}
	p.session.Close()
	p.own.queries.keepOnly(p.asked)
}

func (p *pass) run() error {
	p.memory.follow(p.key, func(f *following) { *f = following{machines: true} })
	// A damaged record counts as an empty one, and is written over.
	stored, unreadable := record.Read[record.Cluster](p.cluster)
	f, err := p.loadIfConcerned()
	if err != nil {
		return err
	}
	var outcome rollout.Outcome
	if f != nil {
		p.own.restsUntil = p.Clock.Now().Add(min(restPerMachine*time.Duration(len(f.Members)), maxRest))
		outcome = rollout.Advance(p.describe(f, stored.Pacing))
		p.recheckAt = wake.Earliest(p.recheckAt, outcome.RecheckAt)
	}

	if errors.Is(unreadable, record.ErrTooNew) {
		p.publish(f, rollout.Withhold(outcome.Answers, rollout.Answers{}, rollout.Hold{
			Reason: interlockv1.StateTooNewReason, Message: "its Cluster's record was written by a later release of Interlock. To go on, upgrade Interlock again",
		}))
		return nil
	}
	switch err := p.store(stored, outcome); {
	case err == nil:
		p.publish(f, outcome.Answers)
	case apierrors.IsConflict(err):
		return err
	default:
		p.toRetry = append(p.toRetry, err)
		p.publish(f, rollout.Withhold(outcome.Answers, p.Answers(p.key), rollout.Hold{
			Reason: interlockv1.RetryingReason, Message: "the Cluster's record cannot be written. The manager's log has the error",
		}))
	}
	return errors.Join(p.toRetry...)
}

// loadIfConcerned returns nil unless a policy paces the Cluster's Machines, or others may want its proofs.
func (p *pass) loadIfConcerned() (*fleet.Fleet, error) {
	policies, err := load.Policies(p.ctx, p.Client, p.key.Namespace)
	if err != nil {
		return nil, err
	}
	// The flag stands in for the policies of other namespaces, which are not to cause a write in this one.
	if !p.CrossNamespace && !slices.ContainsFunc(policies, policy.Policy.Paces) {
		p.memory.follow(p.key, func(f *following) { f.machines = false })
		return nil, nil
	}
	f, err := load.Cached(p.ctx, p.Client, p.cluster)
	if err != nil || p.CrossNamespace || f.IsPaced() || f.GoesFirst() {
		return f, err
	}
	return nil, nil
}

// store writes the record, and in the same write removes the requests that it has acted on.
func (p *pass) store(saved record.Cluster, outcome rollout.Outcome) error {
	before, stored := saved.Pacing, p.cluster
	changed := p.cluster.DeepCopy()
	if !before.IsEmpty() || !outcome.Record.IsEmpty() {
		saved.Pacing = outcome.Record
		record.Write(changed, saved)
	}
	delete(changed.Annotations, interlockv1.PromoteAnnotation)
	delete(changed.Annotations, interlockv1.RetryRolloutAnnotation)
	if !maps.Equal(stored.Annotations, changed.Annotations) {
		if err := p.write(changed); err != nil {
			return err
		}
	}
	for _, event := range outcome.Events {
		p.tell(event)
	}
	if outcome.TookPlace == nil {
		return nil
	}
	return p.confirmPlace(saved, outcome.TookPlace)
}

func (p *pass) write(changed *clusterv1.Cluster) error {
	p.memory.willWrite(changed)
	if err := p.Client.Patch(p.ctx, changed, reconciling.LockedTo(p.cluster)); err != nil {
		return fmt.Errorf("patching the Cluster's record: %w", err)
	}
	p.cluster = changed
	p.memory.wrote(changed)
	return nil
}

func (p *pass) tell(event rollout.Event) {
	kind := corev1.EventTypeNormal
	if event.Warning {
		kind = corev1.EventTypeWarning
	}
	if event.Reason == interlockv1.RolloutHaltedReason {
		metrics.RolloutHalted()
	}
	ctrl.LoggerFrom(p.ctx).Info(event.Message, "reason", event.Reason)
	reconciling.Event(p.Recorder, p.cluster, kind, event.Reason, event.Message)
}
