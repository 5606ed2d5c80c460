package rollout

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/rollout"
	"github.com/capi-interlock/interlock/internal/workload"
)

// SetupWithManager starts the controller. It needs load.AddIndexes. A Cluster that waits for others has no timer
// but for the end of their soak, and is woken only by a change to what it has read of them.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager) error {
	ofCluster, specChanged := handler.EnqueueRequestsFromMapFunc(r.clusterOf), builder.WithPredicates(predicate.GenerationChangedPredicate{})
	ownerChanged := builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, reconciling.PauseChanged))
	b := ctrl.NewControllerManagedBy(mgr).
		Named(controllerName).
		Watches(&clusterv1.Cluster{}, onChange(r.clusterChanged)).
		Watches(&interlockv1.MachineRollout{}, onChange(r.rolloutChanged)).
		Watches(&clusterv1.Machine{}, ofCluster, builder.WithPredicates(predicate.Funcs{UpdateFunc: r.machineChanged})).
		Watches(&clusterv1.MachineSet{}, ofCluster, ownerChanged).
		Watches(&clusterv1.MachineDeployment{}, ofCluster, ownerChanged).
		Watches(&clusterv1.MachinePool{}, ofCluster, ownerChanged).
		Watches(&interlockv1.LifecyclePolicy{}, handler.EnqueueRequestsFromMapFunc(r.clustersAffectedBy), builder.WithPredicates(reconciling.PolicyChanged)).
		Watches(&interlockv1.MachineMaintenance{}, handler.EnqueueRequestsFromMapFunc(r.clustersWithQuestions), specChanged).
		WatchesRawSource(r.Workloads.Source(controllerName, workload.Options{})).
		WatchesRawSource(&r.clusters).
		WithOptions(controller.Options{MaxConcurrentReconciles: concurrency, RateLimiter: reconciling.Backoff()})
	if r.CrossNamespace && r.Namespace == "" {
		b = b.WatchesMetadata(&corev1.Namespace{}, handler.EnqueueRequestsFromMapFunc(r.clustersWithWaves), builder.WithPredicates(predicate.LabelChangedPredicate{}))
	}
	return b.Complete(r)
}

// onChange calls changed with a nil before for a new object, and a nil after for a deleted one.
func onChange[T client.Object](changed func(ctx context.Context, before, after T)) handler.Funcs {
	var none T
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, _ reconciling.Queue) { changed(ctx, none, e.Object.(T)) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, _ reconciling.Queue) {
			changed(ctx, e.ObjectOld.(T), e.ObjectNew.(T))
		},
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, _ reconciling.Queue) { changed(ctx, e.Object.(T), none) },
	}
}

// clusterOf returns the object's Cluster, if that depends on its Machines.
func (r *Reconciler) clusterOf(_ context.Context, object client.Object) (requests []reconcile.Request) {
	key := load.ClusterKey(object)
	r.memory.ifKnown(key, func(s *clusterState) {
		if s.machines {
			requests = []reconcile.Request{{NamespacedName: key}}
		}
	})
	return requests
}

// clustersAffectedBy a policy include those of other namespaces, whose waves it may close into a cycle.
func (r *Reconciler) clustersAffectedBy(ctx context.Context, object client.Object) []reconcile.Request {
	return append(r.clustersWithWaves(ctx, object), reconciling.Requests(ctx, r.Client, &clusterv1.ClusterList{}, client.InNamespace(object.GetNamespace()))...)
}

func (r *Reconciler) clustersWithWaves(context.Context, client.Object) []reconcile.Request {
	return r.requests(func(_ client.ObjectKey, s *clusterState) bool { return len(s.waves) > 0 })
}

// clustersWithQuestions is for a kind that does not name its Cluster.
func (r *Reconciler) clustersWithQuestions(_ context.Context, object client.Object) []reconcile.Request {
	return r.requests(func(key client.ObjectKey, s *clusterState) bool {
		return key.Namespace == object.GetNamespace() && s.questions
	})
}

func (r *Reconciler) requests(matches func(client.ObjectKey, *clusterState) bool) (requests []reconcile.Request) {
	for _, key := range r.memory.matching(matches) {
		requests = append(requests, reconcile.Request{NamespacedName: key})
	}
	return requests
}

// clusterChanged ignores most of Cluster API's updates to the status.
func (r *Reconciler) clusterChanged(ctx context.Context, before, after *clusterv1.Cluster) {
	key := client.ObjectKeyFromObject(cmp.Or(after, before))
	if before != nil && after != nil && equality.Semantic.DeepEqual(clusterInputs(before), clusterInputs(after)) {
		return
	}
	r.clusters.Wake(key)
	// An error only wakes fewer Clusters, and those that wait are woken again by each change to a MachineRollout.
	rollouts, _ := load.Rollouts(ctx, r.Client, client.InNamespace(key.Namespace), client.MatchingFields{load.ClusterIndex: key.Name})
	r.wakeDependents(key, r.peerOf(before, rollouts[key]), r.peerOf(after, rollouts[key]))
}

// clusterInputs is what a pass reads of a Cluster.
func clusterInputs(c *clusterv1.Cluster) []any {
	var replicas *int32
	if c.Status.ControlPlane != nil {
		replicas = c.Status.ControlPlane.DesiredReplicas
	}
	return []any{c.Generation, c.Labels, c.Annotations, replicas, fleet.TopologyIsPending(c)}
}

// rolloutChanged wakes the object's own Cluster only if someone else has changed it.
func (r *Reconciler) rolloutChanged(ctx context.Context, before, after *interlockv1.MachineRollout) {
	key := load.ClusterKey(cmp.Or(after, before))
	if after == nil {
		r.memory.dropRollout(key, before.Name)
	}
	if after == nil || !r.memory.isWanted(after) {
		r.clusters.Wake(key)
	}
	cluster := &clusterv1.Cluster{}
	if err := r.Client.Get(ctx, key, cluster, client.UnsafeDisableDeepCopy); err != nil {
		// Other Clusters see none without its Cluster.
		return
	}
	peerWith := func(object *interlockv1.MachineRollout) rollout.Peer {
		if object == nil {
			return r.peerOf(cluster, nil)
		}
		return r.peerOf(cluster, []interlockv1.MachineRollout{*object})
	}
	r.wakeDependents(key, peerWith(before), peerWith(after))
}

// wakeDependents wakes the Clusters that wait for this one's proofs, or for its place.
func (r *Reconciler) wakeDependents(key client.ObjectKey, was, is rollout.Peer) {
	news, freed := was.Name != is.Name || was.WaveFingerprint() != is.WaveFingerprint(), rollout.MakesRoom(was, is)
	if !news && !freed {
		return
	}
	selects := func(s labels.Selector) bool {
		return s.Matches(labels.Set(was.Labels)) || s.Matches(labels.Set(is.Labels))
	}
	for _, dependent := range r.memory.matching(func(other client.ObjectKey, s *clusterState) bool {
		return other != key && ((news && slices.ContainsFunc(s.waves, selects)) || (freed && s.places && other.Namespace == key.Namespace))
	}) {
		r.clusters.Wake(dependent)
	}
}

// machineChanged passes the changes to what a pass reads of a Machine, and not Cluster API's many other status updates.
func (r *Reconciler) machineChanged(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*clusterv1.Machine), e.ObjectNew.(*clusterv1.Machine)
	var reads dependencies
	r.memory.ifKnown(load.ClusterKey(after), func(s *clusterState) { reads = s.dependencies })
	differs := func(inputs func(*clusterv1.Machine) []any) bool {
		return !equality.Semantic.DeepEqual(inputs(before), inputs(after))
	}
	return before.ResourceVersion != after.ResourceVersion && ((reads.questions && differs(plannerInputs)) || (reads.machines && differs(rolloutInputs)))
}

// rolloutInputs has no message of Interlock's, or each change to a wait would cause another pass.
func rolloutInputs(machine *clusterv1.Machine) []any {
	m := fleet.NewMember(machine)
	// A Node that has to be looked at wakes the Cluster by itself.
	described := rollout.DescribeMachine(m, func(*clusterv1.Machine) (*corev1.Node, error) { return nil, nil })
	return []any{
		described, m.Generation, m.Labels, m.OwnerReferences, fleet.ReleaseOf(m.Annotations), m.Record.Exclusion != "",
		conditions.GetReason(m, interlockv1.HeldCondition) == interlockv1.ExcludedReason,
		// A change to this condition's message is the only sign that a control plane's template has changed again.
		conditions.Get(m, clusterv1.MachineUpToDateCondition),
	}
}

func plannerInputs(m *clusterv1.Machine) []any {
	inputs := []any{
		m.Status.NodeRef, inspect.AtPreTerminate(m), m.Annotations, m.Finalizers,
		util.IsControlPlaneMachine(m) && conditions.IsTrue(m, clusterv1.MachineAvailableCondition),
	}
	for _, conditionType := range []string{
		interlockv1.NodeReadyPlusPlusCondition, clusterv1.MachineHealthCheckSucceededCondition,
		clusterv1.MachineOwnerRemediatedCondition, clusterv1.MachineExternallyRemediatedCondition,
	} {
		inputs = append(inputs, conditions.Get(m, conditionType))
	}
	return inputs
}
