package lifecycle

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/text"
)

const maxMessage = 4096

// nodeConditionTypes are copied from the Machine to its Node.
var nodeConditionTypes = []string{
	interlockv1.NodeReadyPlusPlusCondition, interlockv1.SchedulableCondition, interlockv1.RunnableCondition,
}

// ConditionTypes are the conditions of a Machine that are Interlock's.
var ConditionTypes = append([]string{interlockv1.HeldCondition, interlockv1.DrainingSucceededCondition}, nodeConditionTypes...)

func (l *life) setCondition(conditionType string, status metav1.ConditionStatus, reason, message string) {
	conditions.Set(l.machine, metav1.Condition{
		Type: conditionType, Status: status, Reason: reason, Message: text.Truncate(message, maxMessage),
		LastTransitionTime: l.transitionTime(conditionType, status),
	})
}

// transitionTime goes by the stored condition, whatever the phases have set on the way.
func (l *life) transitionTime(conditionType string, status metav1.ConditionStatus) metav1.Time {
	if stored := conditions.Get(l.Machine, conditionType); stored != nil && stored.Status == status {
		return stored.LastTransitionTime
	}
	return l.stamp()
}

func statusOf(holds bool) metav1.ConditionStatus {
	if holds {
		return metav1.ConditionTrue
	}
	return metav1.ConditionFalse
}

// setServiceConditions derives Schedulable and Runnable from what is asked for and observed now, and nothing else.
func (l *life) setServiceConditions() {
	ready := conditions.Get(l.machine, interlockv1.NodeReadyPlusPlusCondition)
	if ready == nil {
		conditions.Delete(l.machine, interlockv1.SchedulableCondition)
		conditions.Delete(l.machine, interlockv1.RunnableCondition)
		return
	}
	if l.clusterDeleting() || (l.Node.Trouble != nil && ready.Status != metav1.ConditionUnknown) {
		return
	}

	set := func(conditionType, outOfService, message string) {
		switch {
		case outOfService != "":
			l.setCondition(conditionType, metav1.ConditionFalse, outOfService, message)
		case ready.Status != metav1.ConditionTrue:
			l.setCondition(conditionType, ready.Status, ready.Reason, "")
		default:
			l.setCondition(conditionType, metav1.ConditionTrue, interlockv1.InServiceReason, "")
		}
	}

	var notSchedulable, notRunnable, why string
	if l.node != nil && l.node.Spec.Unschedulable {
		notSchedulable = interlockv1.CordonedReason
	}
	if d := l.record.Deletion; d != nil && !d.DrainStartedAt.IsZero() {
		notRunnable = interlockv1.DrainingReason
	}
	if m := l.record.Maintenance; m != nil && !m.Returning {
		notSchedulable, why = interlockv1.InMaintenanceReason, describeMaintenances(l.Maintenances)
		if !m.DrainStartedAt.IsZero() {
			notRunnable = interlockv1.InMaintenanceReason
		}
	}
	set(interlockv1.SchedulableCondition, notSchedulable, why)
	set(interlockv1.RunnableCondition, notRunnable, why)
}

// nodeWithConditions returns the Node with copies of the Machine's conditions, or nil if it has them already.
func (l *life) nodeWithConditions() *corev1.Node {
	if l.node == nil || l.clusterDeleting() {
		return nil
	}
	wanted, changed := slices.Clone(l.node.Status.Conditions), false
	for _, conditionType := range nodeConditionTypes {
		source := conditions.Get(l.machine, conditionType)
		at := slices.IndexFunc(wanted, func(c corev1.NodeCondition) bool { return string(c.Type) == conditionType })
		if source == nil {
			// Schedulable and Runnable are plain words, so only those that came with NodeReadyPlusPlus are taken for ours.
			if at >= 0 && slices.ContainsFunc(l.node.Status.Conditions, isNodeReadyPlusPlus) {
				wanted, changed = slices.Delete(wanted, at, at+1), true
			}
			continue
		}
		mirror := corev1.NodeCondition{
			Type: corev1.NodeConditionType(conditionType), Status: corev1.ConditionStatus(source.Status), Reason: source.Reason,
			Message: source.Message, LastTransitionTime: source.LastTransitionTime, LastHeartbeatTime: l.stamp(),
		}
		if at < 0 {
			wanted, changed = append(wanted, mirror), true
		} else if c := wanted[at]; c.Status != mirror.Status || c.Reason != mirror.Reason || c.Message != mirror.Message {
			wanted[at], changed = mirror, true
		}
	}
	if !changed {
		return nil
	}
	node := l.node.DeepCopy()
	node.Status.Conditions = wanted
	return node
}

func isNodeReadyPlusPlus(c corev1.NodeCondition) bool {
	return c.Type == interlockv1.NodeReadyPlusPlusCondition
}
