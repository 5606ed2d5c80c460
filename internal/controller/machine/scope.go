package machine

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/state"
	"github.com/capi-interlock/interlock/internal/workload"
)

// scope is one reconcile: what was read, and the Machine and record as the phases want them.
type scope struct {
	now time.Time
	// cluster is nil only for a deleting Machine.
	cluster  *clusterv1.Cluster
	original *clusterv1.Machine
	machine  *clusterv1.Machine
	record   state.Machine
	// damage is why the stored record could not be read.
	damage   error
	policies policy.Set
	rules    policy.Merged
	// maintenances are the requests that want the Machine out of service now.
	maintenances []interlockv1.MachineMaintenance

	workload *workload.Session
	// node is nil if there is none, or if nodeErr says that it cannot be read.
	node    *corev1.Node
	nodeErr error

	// held is what the Machine waits for. The first phase to set it gives the reason.
	held      *wait
	recheckAt time.Time
	// afterWrite has the events and metrics of changes that are not real until the Machine is written.
	afterWrite []func()
	// unlocks release what is held until then.
	unlocks []func()
}

// wait is why a Machine does not move on.
type wait struct {
	reason, message string
	// waitsFor names the Machine or hook, if it is about one.
	waitsFor string
	// notOurs is set when the Machine is not held, and the reason is that of Held False.
	notOurs bool
	// asBefore is for the moment between two reconciles, which is not worth a change of the condition.
	asBefore bool
}

// gather returns nil for a Machine that is not to be touched.
func (r *Reconciler) gather(ctx context.Context, machine *clusterv1.Machine, session *workload.Session) (*scope, error) {
	s := &scope{now: r.Clock.Now(), original: machine, machine: machine.DeepCopy(), workload: session}
	cluster := &clusterv1.Cluster{}
	switch err := r.Client.Get(ctx, client.ObjectKey{Namespace: machine.Namespace, Name: machine.Spec.ClusterName}, cluster, client.UnsafeDisableDeepCopy); {
	case err == nil:
		s.cluster = cluster
	case !apierrors.IsNotFound(err):
		return nil, err
	}
	if fleet.IsPaused(s.cluster, machine) || (s.cluster == nil && !s.deleting()) || (s.cluster != nil && !r.Serves(s.cluster)) {
		return nil, nil
	}

	policies, err := fleet.LoadPolicies(ctx, r.Client, machine.Namespace)
	if err != nil {
		return nil, err
	}
	s.record, s.damage = state.Read[state.Machine](machine)
	s.policies = policies.Governing(s.cluster, machine, s.record)
	s.rules = s.policies.Merge()

	var maintenances interlockv1.MachineMaintenanceList
	if err := r.Client.List(ctx, &maintenances, client.InNamespace(machine.Namespace), client.MatchingFields{maintenanceIndex: machine.Name}); err != nil {
		return nil, fmt.Errorf("listing MachineMaintenances: %w", err)
	}
	var nextStart time.Time
	s.maintenances, nextStart = fleet.ActiveMaintenances(maintenances.Items, machine.Name, s.now)
	s.recheck(nextStart)

	s.node, s.nodeErr = session.NodeOf(machine)
	return s, nil
}

func (s *scope) deleting() bool { return !s.machine.DeletionTimestamp.IsZero() }

// clusterDeleting is when the built-in hooks let go, and the workload cluster is not called.
func (s *scope) clusterDeleting() bool {
	return s.cluster == nil || !s.cluster.DeletionTimestamp.IsZero()
}

// inService is true until a deleting Machine has had its turn.
func (s *scope) inService() bool {
	return !s.clusterDeleting() && (!s.deleting() || s.hasHook(interlockv1.WaitForReplacementAnnotation))
}

// gated reports whether anything depends on the Machine's NodeReadyPlusPlus.
func (s *scope) gated() bool {
	return len(s.policies) > 0 || s.record.Maintenance != nil || policy.HasReadinessGate(s.machine)
}

func (s *scope) hasHook(key string) bool { return policy.HasHook(s.machine, key) }

func (s *scope) stamp() metav1.Time { return metav1.NewTime(s.now) }

func (s *scope) hold(w *wait) {
	if s.held == nil {
		s.held = w
	}
}

func (s *scope) recheck(at time.Time) {
	if !at.IsZero() && (s.recheckAt.IsZero() || at.Before(s.recheckAt)) {
		s.recheckAt = at
	}
}

func (s *scope) after(effect func()) { s.afterWrite = append(s.afterWrite, effect) }

func (s *scope) unlock() {
	for _, unlock := range s.unlocks {
		unlock()
	}
}

// patchNode makes the Node's metadata and spec those of wanted.
func (s *scope) patchNode(ctx context.Context, wanted *corev1.Node) error {
	if equality.Semantic.DeepEqual(s.node.Spec, wanted.Spec) && equality.Semantic.DeepEqual(s.node.Annotations, wanted.Annotations) {
		return nil
	}
	node, err := s.workload.PatchNode(ctx, s.node, wanted)
	if err == nil {
		s.node = node
	}
	return err
}

// changeNode runs a write that updates a Node in place, such as a cordon.
func (s *scope) changeNode(ctx context.Context, change func(context.Context, client.Client, *corev1.Node) error) error {
	c, err := s.workload.Client()
	if err != nil {
		return err
	}
	node := s.node.DeepCopy()
	err = change(ctx, c, node)
	s.node = s.workload.Wrote(node)
	return err
}
