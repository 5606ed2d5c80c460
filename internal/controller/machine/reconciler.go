// Package machine reconciles Machines. It is the only writer of a Machine and of that Machine's Node.
package machine

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/hook"
	"github.com/capi-interlock/interlock/internal/workload"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines/status,verbs=patch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machinehealthchecks,verbs=get;list;watch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=*,verbs=get
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

const (
	controllerName       = "machine"
	maxConflictDoublings = 6
)

// Options are the manager's flags that bear on Machines.
type Options struct {
	Concurrency, ConcurrencyPerCluster int
	// NodeDeadAfter is how long a Node must be unreachable to count as dead.
	NodeDeadAfter time.Duration
	// RemoteGracePeriod is how long conditions keep their value while the workload cluster is unreachable.
	RemoteGracePeriod time.Duration
	// Serves says whether a Cluster is this manager's.
	Serves func(*clusterv1.Cluster) bool
	// Hooks configures the hook runner. Its Client, Clock and Wake are filled in.
	Hooks hook.Options
}

// Reconciler takes Machines into service and out of it.
type Reconciler struct {
	Client client.Client
	// API reads past the cache.
	API       client.Reader
	Workloads *workload.Tracker
	Recorder  events.EventRecorder
	Clock     clock.PassiveClock
	Options

	hooks  *hook.Runner
	memory memory
	// turnLocks and degradeLocks have a mutex per Cluster, held from counting what is taken to writing what was taken.
	turnLocks, degradeLocks clusterLocks
}

// Reconcile gathers what is known of one Machine, runs the phases on a copy, and writes the difference.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	machine := &clusterv1.Machine{}
	if err := r.Client.Get(ctx, req.NamespacedName, machine); apierrors.IsNotFound(err) {
		r.Workloads.Forget(controllerName, req.NamespacedName)
		r.hooks.Forget(req.NamespacedName)
		r.memory.forget(req.NamespacedName)
		return ctrl.Result{}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	if r.memory.isSuperseded(machine) {
		// Interlock's own write is on its way to the cache, and will bring another reconcile.
		return ctrl.Result{}, nil
	}
	clusterKey := client.ObjectKey{Namespace: machine.Namespace, Name: machine.Spec.ClusterName}
	leave, admitted := r.Workloads.Admit(controllerName, req.NamespacedName, clusterKey, r.ConcurrencyPerCluster)
	if !admitted {
		return ctrl.Result{}, nil
	}
	defer leave()
	ctx = ctrl.LoggerInto(ctx, ctrl.LoggerFrom(ctx).WithValues("Cluster", klog.KRef(clusterKey.Namespace, clusterKey.Name)))
	session := r.Workloads.Open(ctx, controllerName, req.NamespacedName, clusterKey)
	defer session.Close()

	s, err := r.gather(ctx, machine, session)
	if s == nil || err != nil {
		return ctrl.Result{}, err
	}
	defer s.unlock()

	err = r.runPhases(ctx, s)
	if !errors.Is(err, errStop) && !apierrors.IsConflict(err) {
		// What the phases did before one of them failed is still so, and says what the Machine waits for.
		if writeErr := r.write(ctx, s); writeErr != nil {
			err = writeErr
		}
	}
	conflicts := r.memory.countConflict(machine, apierrors.IsConflict(err))
	switch {
	case conflicts > 0:
		return ctrl.Result{RequeueAfter: reconciling.ConflictRetry << min(conflicts-1, maxConflictDoublings)}, nil
	case err != nil && !errors.Is(err, errStop) && !isOutOfReach(err):
		return ctrl.Result{}, err
	case s.recheckAt.IsZero():
		return ctrl.Result{}, nil
	default:
		return ctrl.Result{RequeueAfter: max(s.recheckAt.Sub(r.Clock.Now()), time.Millisecond)}, nil
	}
}

// errStop ends a reconcile without writing to the Machine. Whoever returns it has arranged for the next one.
var errStop = errors.New("nothing more to do in this reconcile")

// errWriteFirst leaves the remaining phases to the reconcile that this one's write brings.
var errWriteFirst = errors.New("the Machine must be written first")

func (r *Reconciler) runPhases(ctx context.Context, s *scope) error {
	var errs []error
	for _, phase := range []func(context.Context, *scope) error{
		r.undoMovedDeletion,
		r.enrol,
		r.beginMaintenance,
		r.reconcileReadiness,
		r.endMaintenance,
		r.guardControlPlane,
		r.reconcileDeletion,
	} {
		switch err := phase(ctx, s); {
		case errors.Is(err, errStop), apierrors.IsConflict(err):
			return err
		case errors.Is(err, errWriteFirst):
			return nil
		case errors.Is(err, workload.ErrSyncing):
			// An answer is moments away, and saying "unknown" meanwhile would make every restart flap the conditions.
			return errStop
		case err != nil && !isOutOfReach(err):
			errs = append(errs, err)
		}
	}
	s.setServiceConditions()
	return errors.Join(errs...)
}

// isOutOfReach is true for the errors after which the workload tracker wakes the Machine, so no retry is needed.
func isOutOfReach(err error) bool {
	return errors.Is(err, workload.ErrUnreachable) || errors.Is(err, workload.ErrSyncing)
}

type clusterLocks struct{ locks sync.Map }

func (l *clusterLocks) lock(cluster *clusterv1.Cluster) (unlock func()) {
	value, _ := l.locks.LoadOrStore(client.ObjectKeyFromObject(cluster), &sync.Mutex{})
	mutex := value.(*sync.Mutex)
	mutex.Lock()
	return mutex.Unlock
}
