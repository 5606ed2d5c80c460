// Package rollout is the one loop of each Cluster. It advances the Cluster's rollouts, stores them as MachineRollouts,
// and then plans which Machines may start to drain. Each Machine's own reconcile reads its answers from here.
//
// It decides nothing itself: packages rollout and planner do. It may import anything.
package rollout

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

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
	"github.com/capi-interlock/interlock/internal/planner/board"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
	"github.com/capi-interlock/interlock/internal/workload"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=interlock.cluster.x-k8s.io,resources=machinerollouts,verbs=get;list;watch;create;update;delete
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=*,verbs=get
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=list;watch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get

const (
	controllerName = "rollout"
	concurrency    = 20
	// liveTimeout keeps a management cluster that does not answer from holding a worker.
	liveTimeout = time.Minute
)

// After a pass, its Cluster is not reconciled for this long per Machine, and the changes of that time share the next
// pass. A pass costs the same for each Machine, so a Cluster of any size takes a bounded share of the CPU. The first
// change after a quiet time is handled at once.
const (
	restPerMachine     = 500 * time.Microsecond
	liveRestPerMachine = time.Millisecond
	// maxRest leaves time for a grant to be decided again, and claimed, while it lasts.
	maxRest = board.GrantLasts / 2
)

// Options are the manager's flags that bear on rollouts.
type Options struct {
	Serves func(*clusterv1.Cluster) bool
	// Namespace is the only one that the manager sees, if it is set.
	Namespace      string
	CrossNamespace bool
	Guard          endpoint.Guard
	// NodeDeadAfter is how long a Node must be unreachable to count as dead.
	NodeDeadAfter time.Duration
}

// Reconciler reconciles Clusters. It is the only writer of MachineRollouts.
type Reconciler struct {
	Client client.Client
	// API reads past the cache.
	API       client.Reader
	Workloads *workload.Tracker
	Recorder  events.EventRecorder
	Clock     clock.PassiveClock
	// History adds an event to a Cluster's MachineHistory, and does not wait for the write.
	History func(cluster client.ObjectKey, event interlockv1.HistoryEvent)
	Options

	// Machines wakes a Machine whose answer has changed. The machine controller takes it as a source.
	Machines reconciling.Waker

	clusters reconciling.Waker
	memory   memory
	// placeLocks has a mutex per namespace, held by a Cluster from counting the free places until it has stored its own.
	placeLocks sync.Map
}

// Reconcile takes one Cluster as far as it can go now.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	key, cached := req.NamespacedName, &clusterv1.Cluster{}
	err := r.Client.Get(ctx, key, cached, client.UnsafeDisableDeepCopy)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if err != nil || !r.Serves(cached) || annotations.IsPaused(cached, cached) || !cached.DeletionTimestamp.IsZero() {
		// Its Machines ask again when that changes.
		r.memory.forget(key)
		r.Workloads.Forget(controllerName, key)
		return ctrl.Result{}, nil
	}
	state := r.memory.of(key)
	if now := r.Clock.Now(); now.Before(state.restsUntil) {
		return reconciling.At(state.restsUntil, now), nil
	}

	p := &pass{Reconciler: r, ctx: ctx, key: key, state: state, cluster: r.memory.newestCluster(cached), session: r.Workloads.Open(ctx, controllerName, key, key)}
	defer p.session.Close()
	switch err := p.run(); {
	case isStale(err):
		return ctrl.Result{RequeueAfter: reconciling.ConflictRetry}, nil
	case err != nil:
		return ctrl.Result{}, err
	default:
		return reconciling.At(p.recheckAt, r.Clock.Now()), nil
	}
}

// pass is one reconcile. It is also the rollout.Reader, rollout.Checks and rollout.Directory of its Cluster.
type pass struct {
	*Reconciler
	ctx     context.Context
	key     client.ObjectKey
	state   *clusterState
	cluster *clusterv1.Cluster
	session *workload.Session

	// rollouts are the Cluster's MachineRollouts, by name, as they are stored.
	rollouts map[string]interlockv1.MachineRollout
	// wantedQueries are those that a check has read in this pass. Others are stopped.
	wantedQueries []queryKey
	// unlockPlaces is set while the pass holds its namespace's lock.
	unlockPlaces func()
	// toRetry are errors that did not end the pass.
	toRetry   []error
	recheckAt time.Time
}

func (p *pass) run() error {
	questions := !p.state.board.Idle()
	f, paced, err := p.load(questions)
	if err != nil {
		return err
	}
	var pacedFleet *fleet.Fleet
	if paced {
		pacedFleet = f
	}
	answers, err := p.advance(pacedFleet)
	if err != nil {
		return err
	}
	// Machines get this before the plan, which may take a live read: a halt must not wait for that.
	p.publish(pacedFleet, answers)

	if f != nil {
		rest := restPerMachine
		if questions && p.plan(f, answers) {
			rest = liveRestPerMachine
		}
		p.state.restsUntil = p.Clock.Now().Add(min(rest*time.Duration(len(f.Members)), maxRest))
	}
	return errors.Join(p.toRetry...)
}

// load reads the Cluster's fleet, unless no rollout concerns it and none of its Machines has a question. paced is set
// if a policy paces its Machines, or other Clusters may want its proofs.
func (p *pass) load(questions bool) (f *fleet.Fleet, paced bool, err error) {
	p.memory.depend(p.key, func(d *dependencies) { *d = dependencies{machines: true, questions: questions} })
	policies, err := load.Policies(p.ctx, p.Client, p.key.Namespace)
	if err != nil {
		return nil, false, err
	}
	// A policy of another namespace may want proofs, but must not cause a write in this one. So the flag decides.
	if !p.CrossNamespace && !slices.ContainsFunc(policies, policy.Policy.Paces) && !questions {
		p.memory.depend(p.key, func(d *dependencies) { d.machines = false })
		return nil, false, nil
	}
	if f, err = load.Cached(p.ctx, p.Client, p.cluster); err != nil {
		return nil, false, err
	}
	return f, p.CrossNamespace || f.IsPaced() || f.IsInEarlierWave(), nil
}

// advance takes the Cluster's rollouts further and stores them. With a nil fleet it removes them. The answers rest
// only on what is stored.
func (p *pass) advance(f *fleet.Fleet) (rollout.Answers, error) {
	defer func() {
		p.state.queries.keepOnly(p.wantedQueries)
		if p.unlockPlaces != nil {
			p.unlockPlaces()
		}
	}()
	stored, err := p.readRollouts()
	if err != nil {
		return rollout.Answers{}, err
	}
	var outcome rollout.Outcome
	if f != nil {
		f.Rollouts = stored
		in := rollout.Describe(f, p, p.Clock.Now())
		in.Checks, in.Directory, in.Soaks = p, p, p.state.soaks
		outcome = rollout.Advance(in)
		p.recheckAt = outcome.RecheckAt
	}
	if record.TooNew(p.cluster) {
		return rollout.Withhold(outcome.Answers, rollout.Answers{}, rollout.Hold{
			Reason: interlockv1.StateTooNewReason, Message: "its Cluster's record was written by a later release of Interlock. To go on, upgrade Interlock again",
		}), nil
	}
	switch err := p.store(outcome); {
	case err == nil:
		p.state.soaks = outcome.Soaks
		return outcome.Answers, nil
	case isStale(err):
		return outcome.Answers, err
	default:
		p.toRetry = append(p.toRetry, err)
		return rollout.Withhold(outcome.Answers, p.state.answers, rollout.Hold{
			Reason: interlockv1.RetryingReason, Message: "its pool's MachineRollout cannot be written. The manager's log has the error",
		}), nil
	}
}

// plan answers the Machines that have a question, and reports whether that took a live read.
func (p *pass) plan(f *fleet.Fleet, answers rollout.Answers) (readLive bool) {
	outcome, err := p.state.board.Plan(p.ctx, board.Inputs{
		Cached: func(context.Context) (*fleet.Fleet, error) { return f, nil },
		Live: func(ctx context.Context) (*fleet.Fleet, time.Time, error) {
			ctx, cancel := context.WithTimeout(ctx, liveTimeout)
			defer cancel()
			live, err := load.Live(ctx, p.API, p.Client, p.cluster)
			return live, p.Clock.Now(), err
		},
		Workload: p.session, Pacing: answers, Now: p.Clock.Now(), DeadAfter: p.NodeDeadAfter,
	})
	p.wakeMachines(outcome.Wake)
	p.recheckAt = wake.Earliest(p.recheckAt, outcome.RecheckAt)
	if !workload.WillRequeue(err) {
		p.toRetry = append(p.toRetry, err)
	}
	return outcome.ReadLive
}
