package machine

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

// undoMovedDeletion handles a deleting Machine that clusterctl move has brought over alive. Its cordon goes with
// endMaintenance, which lifts any of Interlock's that nothing asks for.
func (r *Reconciler) undoMovedDeletion(ctx context.Context, s *scope) error {
	if s.deleting() {
		return nil
	}
	if d := s.record.Deletion; d != nil {
		for _, key := range d.Removed {
			metav1.SetMetaDataAnnotation(&s.machine.ObjectMeta, key, interlockv1.Owner)
		}
		s.record.TakeBack(s.machine, clusterv1.ExcludeNodeDrainingAnnotation)
		s.record.Deletion, s.record.Hooks = nil, nil
		r.warn(ctx, s, "DeletionUndone", "The Machine was deleting when it was moved here, and arrived alive. Its progress is reset")
		return nil
	}
	if s.record.SetAside == nil {
		return nil
	}
	// No owner sees it, so none would delete it. Its hooks are back in place and hold it as before.
	if err := r.Client.Delete(ctx, s.original, client.Preconditions{ResourceVersion: &s.original.ResourceVersion}); err != nil {
		return fmt.Errorf("deleting the Machine that was set aside: %w", err)
	}
	return errStop
}
