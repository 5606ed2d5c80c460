package history

import (
	"cmp"
	"context"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/status/history"
)

// SetupWithManager starts the controller.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager) error {
	if r.Limit <= 0 {
		return nil
	}
	return ctrl.NewControllerManagedBy(mgr).Named("history").
		WatchesRawSource(&r.clusters).
		Watches(&clusterv1.Cluster{}, onChange(r.onClusterChange)).
		Watches(&clusterv1.MachineDeployment{}, onChange(r.onDeploymentChange)).
		Watches(&clusterv1.Machine{}, onChange(r.onMachineChange)).
		Watches(&interlockv1.MachineRollout{}, onChange(r.onRolloutChange)).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4, RateLimiter: reconciling.Backoff()}).
		Complete(r)
}

// onChange calls changed with a nil before for a new object, and a nil after for one that is gone.
func onChange[T client.Object](changed func(before, after T)) handler.Funcs {
	var none T
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, _ reconciling.Queue) { changed(none, e.Object.(T)) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, _ reconciling.Queue) {
			changed(e.ObjectOld.(T), e.ObjectNew.(T))
		},
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ reconciling.Queue) { changed(e.Object.(T), none) },
	}
}

// onClusterChange notes pauses and expedites as they happen, so that a short one is not missed.
func (r *Reconciler) onClusterChange(before, after *clusterv1.Cluster) {
	key := client.ObjectKeyFromObject(cmp.Or(after, before))
	if after == nil {
		// The pass finds it gone, and forgets it.
		r.note(key, func(b *backlog) { b.lookAtRollouts = true })
		return
	}
	// Cluster API's pause may be that of clusterctl move, which has yet to bring the history.
	if annotations.IsPaused(after, after) {
		return
	}
	now, unseen := r.Clock.Now(), before == nil || annotations.IsPaused(before, before)
	if events := history.OfCluster(after, now); unseen || !slices.Equal(events, history.OfCluster(before, now)) {
		r.note(key, func(b *backlog) { b.events, b.lookAtRollouts = append(b.events, events...), b.lookAtRollouts || unseen })
	}
}

func (r *Reconciler) onDeploymentChange(before, after *clusterv1.MachineDeployment) {
	if before != nil && after != nil && before.Generation != after.Generation {
		r.note(load.ClusterKey(after), func(b *backlog) { b.lookAtRollouts = true })
	}
}

func (r *Reconciler) onMachineChange(before, after *clusterv1.Machine) {
	entries := history.Ended(before, after, r.Clock.Now())
	// This is how a control plane's rollout shows, and one that spec.rollout.after begins.
	outdated := before != nil && after != nil && inspect.NeedsRollout(before) != inspect.NeedsRollout(after)
	r.note(load.ClusterKey(cmp.Or(after, before)), func(b *backlog) {
		b.entries, b.lookAtRollouts = append(b.entries, entries...), b.lookAtRollouts || outdated || b.underWay != nil
	})
}

// onRolloutChange sees a canary's last soak end, for which no Machine need change.
func (r *Reconciler) onRolloutChange(before, after *interlockv1.MachineRollout) {
	if before != nil && (after == nil || after.Finished != before.Finished) {
		r.note(client.ObjectKey{Namespace: before.Namespace, Name: before.ClusterName}, func(b *backlog) {
			b.lookAtRollouts = b.lookAtRollouts || b.underWay != nil
		})
	}
}
