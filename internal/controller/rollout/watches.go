package rollout

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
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
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
	"github.com/capi-interlock/interlock/internal/workload"
)

// SetupWithManager starts the controller. It needs load.AddIndexes. A Cluster that waits for others has no timer
// but for the end of their soak, and is woken only by a change to what it has read of them.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager) error {
	ofCluster, specChanged := handler.EnqueueRequestsFromMapFunc(r.clusterOf), builder.WithPredicates(predicate.GenerationChangedPredicate{})
	b := ctrl.NewControllerManagedBy(mgr).
		Named(controllerName).
		For(&clusterv1.Cluster{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: r.clusterChanged})).
		Watches(&clusterv1.Cluster{}, handler.Funcs{
			CreateFunc: func(_ context.Context, e event.CreateEvent, _ reconciling.Queue) { r.wakeFollowers(nil, e.Object) },
			UpdateFunc: func(_ context.Context, e event.UpdateEvent, _ reconciling.Queue) {
				r.wakeFollowers(e.ObjectOld, e.ObjectNew)
			},
			DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ reconciling.Queue) { r.wakeFollowers(e.Object, nil) },
		}).
		Watches(&clusterv1.Machine{}, ofCluster, builder.WithPredicates(predicate.Funcs{UpdateFunc: r.machineChanged})).
		Watches(&clusterv1.MachineSet{}, ofCluster, specChanged).
		Watches(&clusterv1.MachineDeployment{}, ofCluster, specChanged).
		Watches(&interlockv1.LifecyclePolicy{}, handler.EnqueueRequestsFromMapFunc(r.clustersAffectedBy), specChanged).
		WatchesRawSource(r.Workloads.Source(controllerName, workload.Options{})).
		WatchesRawSource(&r.clusters).
		WithOptions(controller.Options{MaxConcurrentReconciles: concurrency, RateLimiter: reconciling.Backoff()})
	if r.CrossNamespace && r.Namespace == "" {
		b = b.WatchesMetadata(&corev1.Namespace{}, handler.EnqueueRequestsFromMapFunc(r.clustersWithWaves), builder.WithPredicates(predicate.LabelChangedPredicate{}))
	}
	return b.Complete(r)
}

func (r *Reconciler) clusterOf(_ context.Context, object client.Object) (requests []reconcile.Request) {
	key := load.ClusterKey(object)
	r.memory.look(key, func(own *remembered) {
		if own.machines {
			requests = []reconcile.Request{{NamespacedName: key}}
		}
	})
	return requests
}

// clustersAffectedBy a policy include those of other namespaces, whose waves it may close into a cycle.
func (r *Reconciler) clustersAffectedBy(ctx context.Context, object client.Object) []reconcile.Request {
	return append(r.clustersWithWaves(ctx, object), reconciling.Requests(ctx, r.Client, &clusterv1.ClusterList{}, client.InNamespace(object.GetNamespace()))...)
}

func (r *Reconciler) clustersWithWaves(context.Context, client.Object) (requests []reconcile.Request) {
	for _, key := range r.memory.followers(func(_ client.ObjectKey, f following) bool { return len(f.waves) > 0 }) {
		requests = append(requests, reconcile.Request{NamespacedName: key})
	}
	return requests
}

// clusterChanged passes neither Cluster API's status updates nor this controller's own writes.
func (r *Reconciler) clusterChanged(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*clusterv1.Cluster), e.ObjectNew.(*clusterv1.Cluster)
	was, is := r.peerOf(before), r.peerOf(after)
	asks := requestOf(after, interlockv1.PromoteAnnotation) != nil || requestOf(after, interlockv1.RetryRolloutAnnotation) != nil
	replicas := func(c *clusterv1.Cluster) any {
		if c.Status.ControlPlane == nil {
			return nil
		}
		return c.Status.ControlPlane.DesiredReplicas
	}
	expedites := before.Annotations[interlockv1.ExpediteUntilAnnotation] != after.Annotations[interlockv1.ExpediteUntilAnnotation]
	return asks || expedites || before.Generation != after.Generation || was.Paused != is.Paused || !maps.Equal(was.Labels, is.Labels) ||
		fleet.TopologyIsPending(before) != fleet.TopologyIsPending(after) || !equality.Semantic.DeepEqual(replicas(before), replicas(after)) ||
		(!r.memory.isOwnWrite(after) && !equality.Semantic.DeepEqual(was.Record, is.Record)) || record.TooNew(before) != record.TooNew(after)
}

// wakeFollowers wakes the Clusters that wait for this one's proofs, or for its place. One of the two may be nil.
func (r *Reconciler) wakeFollowers(before, after client.Object) {
	var key client.ObjectKey
	var peers [2]rollout.Peer
	for i, object := range []client.Object{before, after} {
		if cluster, exists := object.(*clusterv1.Cluster); exists && cluster.DeletionTimestamp.IsZero() {
			key, peers[i] = client.ObjectKeyFromObject(cluster), r.peerOf(cluster)
		}
	}
	was, is := peers[0], peers[1]
	news, freed := was.Name != is.Name || was.ToWaves() != is.ToWaves(), rollout.MakesRoom(was, is)
	if !news && !freed {
		return
	}
	selects := func(s labels.Selector) bool {
		return s.Matches(labels.Set(was.Labels)) || s.Matches(labels.Set(is.Labels))
	}
	for _, follower := range r.memory.followers(func(other client.ObjectKey, f following) bool {
		return other != key && ((news && slices.ContainsFunc(f.waves, selects)) || (freed && f.places && other.Namespace == key.Namespace))
	}) {
		r.clusters.Wake(follower)
	}
}

// machineChanged passes the changes to what describe reads. It goes by no message, which a wait's own news would change.
func (r *Reconciler) machineChanged(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*clusterv1.Machine), e.ObjectNew.(*clusterv1.Machine)
	if before.ResourceVersion == after.ResourceVersion || len(r.clusterOf(context.Background(), after)) == 0 {
		return false
	}
	// The condition's message is the only sign of a control plane's template changing again.
	upToDate := func(m *clusterv1.Machine) any { return conditions.Get(m, clusterv1.MachineUpToDateCondition) }
	// A Node that has to be looked at wakes the Cluster by itself.
	noNode := func(*clusterv1.Machine) (*corev1.Node, error) { return nil, nil }
	return describeMachine(fleet.NewMember(before), noNode) != describeMachine(fleet.NewMember(after), noNode) ||
		before.Generation != after.Generation || !maps.Equal(before.Labels, after.Labels) || fleet.ReleaseOf(before.Annotations) != fleet.ReleaseOf(after.Annotations) ||
		!equality.Semantic.DeepEqual(upToDate(before), upToDate(after)) || !equality.Semantic.DeepEqual(before.OwnerReferences, after.OwnerReferences)
}
