package lifecycle

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/record"
)

// undoMovedDeletion resets the record of a Machine that was deleting before a clusterctl move, and is not any more.
// endMaintenance removes its cordon.
func (l *lifecycle) undoMovedDeletion() *stepResult {
	if l.deleting() {
		return nil
	}
	l.record.TakeBack(l.machine, clusterv1.ExcludeNodeDrainingAnnotation)
	l.record.TakeBack(l.machine, clusterv1.ExcludeWaitForNodeVolumeDetachAnnotation)
	progress := l.record.Deletion
	if progress == nil {
		return nil
	}
	for _, key := range progress.Removed {
		metav1.SetMetaDataAnnotation(&l.machine.ObjectMeta, key, interlockv1.Owner)
	}
	delete(l.machine.Annotations, interlockv1.DrainCompleteAnnotation)
	l.record.Deletion, l.record.Hooks = nil, nil
	l.keepPodWaitsAfterMove()
	l.warningEvent("DeletionUndone", "clusterctl move has undone the deletion of this Machine. If it is deleted again, its hooks and drain start from the beginning")
	return nil
}

// deleteAgainAfterMove deletes a Machine that was set aside before a clusterctl move. It has no owner that would
// do so. Its hooks are back in place, and hold it as before.
//
// Anyone who may patch a Machine can write such a record, so the Node has to say the same.
func (l *lifecycle) deleteAgainAfterMove() *stepResult {
	if l.record.SetAside == nil || l.deleting() {
		return nil
	}
	switch {
	case !inspect.IsTakenOver(l.machine):
		l.record.SetAside = nil
		l.warningEvent(interlockv1.StateDamagedReason, "Its record said that it was set aside, and it was not. Interlock has corrected the record")
		return nil
	case l.Node.Err != nil:
		return failed(l.Node.Err).holdOnError()
	case l.node == nil || record.CopiedAside(l.node, l.machine.Name) == nil:
		return holding(interlockv1.StateDamagedReason,
			"its record says that it was set aside, and its Node does not confirm that. If it was, delete the Machine: its hooks hold it as before")
	default:
		return cmp.Or(do(l, Delete{}), &stepResult{undecided: true})
	}
}
