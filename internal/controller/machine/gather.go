package machine

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/lifecycle"
	"github.com/capi-interlock/interlock/internal/planner/board"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

// gather collects the facts, which share memory with the cache. It returns false for a Machine that is paused, or
// that belongs to another manager.
func (w *world) gather(ctx context.Context, machine *clusterv1.Machine) (facts lifecycle.Facts, ours bool, err error) {
	facts = lifecycle.Facts{Now: w.Clock.Now(), Settings: w.Settings, Machine: machine, SeenUngoverned: w.state.ungoverned == machine.UID}
	deleting := !machine.DeletionTimestamp.IsZero()
	cluster := &clusterv1.Cluster{}
	switch err := w.Client.Get(ctx, load.ClusterKey(machine), cluster, client.UnsafeDisableDeepCopy); {
	case err == nil:
		facts.Cluster, ours = cluster, w.Serves(cluster)
	case apierrors.IsNotFound(err):
		ours = deleting
	default:
		return facts, false, err
	}
	if !ours || inspect.IsPaused(facts.Cluster, machine) {
		return facts, false, nil
	}

	if facts.Policies, err = governing(ctx, w.Client, facts); err != nil {
		return facts, false, err
	}
	facts.Rules = facts.Policies.MergeFor(machine)

	var maintenances interlockv1.MachineMaintenanceList
	if err := w.Client.List(ctx, &maintenances, client.InNamespace(machine.Namespace), client.MatchingFields{load.MachineIndex: machine.Name}); err != nil {
		return facts, false, fmt.Errorf("listing MachineMaintenances: %w", err)
	}
	facts.Maintenances, _ = inspect.ActiveMaintenances(maintenances.Items, machine.Name, facts.Now)
	facts.ScheduledMaintenances = inspect.ScheduledMaintenances(maintenances.Items, facts.Now)

	mayBeRenewed := policy.AsksToBeReplaced(machine) ||
		(facts.Policies.MaxAge() > 0 && inspect.HasExpired(inspect.ExpiresAt(fleet.NewMember(machine).BornAt(), facts.Policies), facts.Now))
	if deleting || mayBeRenewed {
		above, err := load.ReadAbove(ctx, w.API, facts.Cluster, machine)
		if facts.Teardown, facts.ControlPlanePause = above.Teardown, above.Pause; err != nil {
			facts.TeardownErr = w.retryLater(fmt.Errorf("%w: %w", board.ErrManagement, err))
		}
	}
	facts.Board = w.Clusters.Of(machine).Read(machine, facts.Now)
	facts.BoardErr = w.classify(facts.Board.Err)
	facts.Rollout = w.Verdict(machine)
	facts.Node = *w.viewNode(machine)
	// Before that, the board sees to an owner's pause.
	mayEvict := stage.Of(machine, false).HadTurn() || len(facts.Maintenances) > 0 || len(facts.Rollout.Suspects) > 0
	if mayEvict && facts.Cluster != nil {
		f, err := load.CachedForMachine(ctx, w.Client, facts.Cluster, machine)
		if err != nil {
			return facts, false, err
		}
		facts.OwnerPause = f.OwnerPause(f.Members[0])
	}
	return facts, true, nil
}

func governing(ctx context.Context, reader client.Reader, facts lifecycle.Facts) (policy.Set, error) {
	policies, err := load.Policies(ctx, reader, facts.Machine.Namespace)
	// A damaged record names no policies.
	stored, _ := record.Read[record.Machine](facts.Machine)
	return policies.Governing(facts.Cluster, facts.Machine, stored), err
}

func (w *world) viewNode(machine *clusterv1.Machine) *lifecycle.NodeView {
	node, err := w.session.NodeOf(machine)
	if node != nil {
		w.session.WatchHeartbeats(node.Name)
	}
	return &lifecycle.NodeView{Node: node, Err: w.retryLater(err), NameTaken: w.nameIsTaken(machine, node)}
}

// nameIsTaken reports whether the Machine's nodeRef names the Node of another instance. own may be nil.
func (w *world) nameIsTaken(machine *clusterv1.Machine, own *corev1.Node) bool {
	if ref := machine.Status.NodeRef; !ref.IsDefined() || (own != nil && own.Name == ref.Name) {
		return false
	}
	// The caller has just read from this watch, and handles the error.
	namesake, _ := w.session.Node(machine.Status.NodeRef.Name)
	return namesake != nil && namesake.Spec.ProviderID != "" && namesake.Spec.ProviderID != machine.Spec.ProviderID
}
