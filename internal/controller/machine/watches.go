package machine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/workqueue"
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
	"sigs.k8s.io/controller-runtime/pkg/source"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/hook"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/workload"
)

const (
	// maintenanceIndex indexes MachineMaintenances by their Machine.
	maintenanceIndex = "interlock.machineName"
	// waitIndex finds the few Machines that a change to another object can matter to.
	waitIndex = "interlock.wait"

	// inLine and pending are followed by the Cluster's name.
	inLine    = "inLine/"
	pending   = "pending/"
	unsettled = "unsettled"

	// maxBackoff keeps a Machine from waiting long after the cause of its errors has gone.
	maxBackoff = 10 * time.Second
)

func waits(object client.Object) []string {
	machine := object.(*clusterv1.Machine)
	deleting := !machine.DeletionTimestamp.IsZero()
	var keys []string
	if fleet.IsCandidate(machine) || (deleting && policy.HasHook(machine, interlockv1.WaitForReplacementAnnotation)) ||
		(!deleting && conditions.IsTrue(machine, interlockv1.HeldCondition)) {
		keys = append(keys, inLine+machine.Spec.ClusterName)
	}
	if deleting || conditions.IsFalse(machine, interlockv1.NodeReadyPlusPlusCondition) {
		keys = append(keys, pending+machine.Spec.ClusterName, unsettled)
	}
	return keys
}

// SetupWithManager starts the controller. It needs fleet.AddIndexes.
func (r *Reconciler) SetupWithManager(ctx context.Context, mgr ctrl.Manager) error {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &clusterv1.Machine{}, waitIndex, waits); err != nil {
		return fmt.Errorf("indexing Machines: %w", err)
	}
	if err := mgr.GetFieldIndexer().IndexField(ctx, &interlockv1.MachineMaintenance{}, maintenanceIndex, func(o client.Object) []string {
		return []string{o.(*interlockv1.MachineMaintenance).Spec.MachineName}
	}); err != nil {
		return fmt.Errorf("indexing MachineMaintenances: %w", err)
	}

	// A call is only ever started by a worker, so the queue is there before the first wake.
	var queue workqueue.TypedRateLimitingInterface[reconcile.Request]
	options := r.Hooks
	options.Client, options.Clock = r.Client, r.Clock
	options.Wake = func(machine client.ObjectKey) { queue.Add(reconcile.Request{NamespacedName: machine}) }
	r.hooks = hook.NewRunner(options)

	line := r.enqueue(waitIndex, func(o client.Object) string { return inLine + fleet.ClusterName(o) })
	notSettled := r.enqueue(waitIndex, func(client.Object) string { return unsettled })
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return ctrl.NewControllerManagedBy(mgr).
		Named(controllerName).
		For(&clusterv1.Machine{}).
		Watches(&clusterv1.Machine{}, line, builder.WithPredicates(siblingChanged)).
		Watches(&clusterv1.MachineSet{}, line, specChanged).
		Watches(&clusterv1.MachineDeployment{}, line, specChanged).
		Watches(&clusterv1.MachinePool{}, line, specChanged).
		Watches(&clusterv1.Cluster{}, line).
		Watches(&clusterv1.Cluster{}, r.enqueue(fleet.ClusterIndex, fleet.ClusterName), builder.WithPredicates(clusterChanged)).
		Watches(&interlockv1.LifecyclePolicy{}, r.enqueue("", nil), specChanged).
		Watches(&interlockv1.MachineHook{}, notSettled, specChanged).
		Watches(&clusterv1.MachineHealthCheck{}, notSettled, specChanged).
		Watches(&clusterv1.MachineDrainRule{}, notSettled, specChanged).
		Watches(&interlockv1.MachineMaintenance{}, handler.EnqueueRequestsFromMapFunc(r.maintainedMachineAndLine), specChanged).
		Watches(&batchv1.Job{}, handler.EnqueueRequestsFromMapFunc(jobsMachine)).
		Watches(&clusterv1.Cluster{}, r.enqueue(waitIndex, func(o client.Object) string { return pending + o.GetName() })).
		WatchesRawSource(r.Workloads.Source(controllerName, workload.Options{Heartbeats: true})).
		WatchesRawSource(source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			queue = q
			return nil
		})).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: r.Concurrency,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, maxBackoff),
		}).
		Complete(r)
}

// clusterChanged passes the changes that can matter to a Machine at rest: pause, deletion, selection and the record.
var clusterChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return e.ObjectOld.GetGeneration() != e.ObjectNew.GetGeneration() ||
		!maps.Equal(e.ObjectOld.GetLabels(), e.ObjectNew.GetLabels()) ||
		!maps.Equal(e.ObjectOld.GetAnnotations(), e.ObjectNew.GetAnnotations())
}}

// siblingChanged passes the changes to a Machine that the planner reads, and not Cluster API's many status updates.
var siblingChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*clusterv1.Machine), e.ObjectNew.(*clusterv1.Machine)
	conditionChanged := func(conditionType string) bool {
		return !equality.Semantic.DeepEqual(conditions.Get(before, conditionType), conditions.Get(after, conditionType))
	}
	return before.Generation != after.Generation || before.Status.NodeRef != after.Status.NodeRef ||
		fleet.AtPreTerminate(before) != fleet.AtPreTerminate(after) ||
		!maps.Equal(before.Labels, after.Labels) || !maps.Equal(before.Annotations, after.Annotations) ||
		!slices.Equal(before.Finalizers, after.Finalizers) || !equality.Semantic.DeepEqual(before.OwnerReferences, after.OwnerReferences) ||
		slices.ContainsFunc([]string{
			interlockv1.NodeReadyPlusPlusCondition, clusterv1.MachineHealthCheckSucceededCondition, clusterv1.MachineUpToDateCondition,
		}, conditionChanged)
}}

// enqueue wakes the Machines in the object's namespace that have the value in the index, or all with no index.
func (r *Reconciler) enqueue(index string, value func(client.Object) string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) []reconcile.Request {
		if index == "" {
			return r.requests(ctx, client.InNamespace(object.GetNamespace()))
		}
		return r.requests(ctx, client.InNamespace(object.GetNamespace()), client.MatchingFields{index: value(object)})
	})
}

func (r *Reconciler) requests(ctx context.Context, options ...client.ListOption) []reconcile.Request {
	var machines clusterv1.MachineList
	if err := r.Client.List(ctx, &machines, append(options, client.UnsafeDisableDeepCopy)...); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Could not list the Machines to wake")
	}
	requests := make([]reconcile.Request, len(machines.Items))
	for i := range machines.Items {
		requests[i].NamespacedName = client.ObjectKeyFromObject(&machines.Items[i])
	}
	return requests
}

// maintainedMachineAndLine also wakes the line, in which a withdrawn request may have been ahead.
func (r *Reconciler) maintainedMachineAndLine(ctx context.Context, object client.Object) []reconcile.Request {
	key := client.ObjectKey{Namespace: object.GetNamespace(), Name: object.(*interlockv1.MachineMaintenance).Spec.MachineName}
	machine := &clusterv1.Machine{}
	if err := r.Client.Get(ctx, key, machine); err != nil {
		return nil
	}
	line := r.requests(ctx, client.InNamespace(key.Namespace), client.MatchingFields{waitIndex: inLine + machine.Spec.ClusterName})
	return append(line, reconcile.Request{NamespacedName: key})
}

func jobsMachine(_ context.Context, job client.Object) []reconcile.Request {
	name := job.GetAnnotations()[interlockv1.HookMachineAnnotation]
	if name == "" {
		return nil
	}
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: job.GetNamespace(), Name: name}}}
}
