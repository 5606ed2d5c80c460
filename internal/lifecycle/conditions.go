package lifecycle

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/readiness"
)

const maxMessage = 4096

// NodeConditionTypes are copied from the Machine to its Node.
var NodeConditionTypes = []string{
	interlockv1.NodeReadyPlusPlusCondition, interlockv1.SchedulableCondition, interlockv1.RunnableCondition, interlockv1.DrainingSucceededCondition,
}

// ConditionTypes are the conditions of a Machine that are Interlock's.
var ConditionTypes = append([]string{interlockv1.HeldCondition}, NodeConditionTypes...)

func (l *lifecycle) setCondition(conditionType string, status metav1.ConditionStatus, reason, message string) {
	conditions.Set(l.machine, metav1.Condition{
		Type: conditionType, Status: status, Reason: reason, Message: text.Truncate(message, maxMessage),
		LastTransitionTime: l.transitionTime(conditionType, status),
	})
}

// transitionTime compares with the stored condition, not with what an earlier phase has set.
func (l *lifecycle) transitionTime(conditionType string, status metav1.ConditionStatus) metav1.Time {
	if stored := conditions.Get(l.Machine, conditionType); stored != nil && stored.Status == status {
		return stored.LastTransitionTime
	}
	return l.timestamp()
}

// conditionChanged compares a condition that is set with the stored one.
func (l *lifecycle) conditionChanged(conditionType string) bool {
	stored := conditions.Get(l.Machine, conditionType)
	return stored == nil || !conditions.HasSameState(stored, conditions.Get(l.machine, conditionType))
}

func statusOf(isTrue bool) metav1.ConditionStatus {
	if isTrue {
		return metav1.ConditionTrue
	}
	return metav1.ConditionFalse
}

// setServiceConditions sets Schedulable and Runnable, from nothing but what is requested and observed now.
func (l *lifecycle) setServiceConditions() {
	ready := conditions.Get(l.machine, interlockv1.NodeReadyPlusPlusCondition)
	if ready == nil {
		conditions.Delete(l.machine, interlockv1.SchedulableCondition)
		conditions.Delete(l.machine, interlockv1.RunnableCondition)
		return
	}
	// Cluster API deletes the Node before the Machine, and a Node that is gone is no longer cordoned.
	nodeRemoved := l.node == nil && l.Node.Err == nil && l.deletionDrain().finished()
	if l.clusterDeleting() || nodeRemoved || (l.Node.Err != nil && ready.Status != metav1.ConditionUnknown) {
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

	var notSchedulable, notRunnable, whyNotSchedulable, whyNotRunnable string
	switch {
	case l.node == nil:
	case l.node.Spec.Unschedulable:
		notSchedulable = interlockv1.CordonedReason
	case ready.Status == metav1.ConditionTrue && readiness.HasTaint(l.node, interlockv1.RolloutTaint):
		notSchedulable, whyNotSchedulable = interlockv1.ClosedReason, "it takes no new pods while its rollout is halted, or waits for a wave or another pool"
	}
	deleted := l.deletionDrain().started()
	if deleted {
		notRunnable = interlockv1.DrainingReason
	}
	if m := l.record.Maintenance; m != nil && !m.Returning {
		spared := ""
		if l.node != nil && !l.node.Spec.Unschedulable {
			spared = maintenanceTaintValue(l.node)
		}
		notSchedulable, whyNotSchedulable = l.outOfService(spared, "land")
		whyNotRunnable = describeMaintenances(l.Maintenances)
		if l.maintenanceDrain() == drainRunning {
			if spared = l.commonExceptTolerating(); deleted {
				spared = ""
			}
			notRunnable, whyNotRunnable = l.outOfService(spared, "run")
		}
	}
	set(interlockv1.SchedulableCondition, notSchedulable, whyNotSchedulable)
	set(interlockv1.RunnableCondition, notRunnable, whyNotRunnable)
}

// outOfService gives the reason and message for a maintenance, which may spare the pods that tolerate a value.
func (l *lifecycle) outOfService(spared, verb string) (reason, message string) {
	if spared == "" {
		return interlockv1.InMaintenanceReason, describeMaintenances(l.Maintenances)
	}
	return interlockv1.PartialMaintenanceReason, fmt.Sprintf("%s is partial: pods that tolerate %s=%s may still %s",
		describeMaintenances(l.Maintenances), interlockv1.MaintenanceTaint, spared, verb)
}

// commonExceptTolerating returns the exceptTolerating value that all requests for a drain share, or "".
func (l *lifecycle) commonExceptTolerating() string {
	values := sets.New[string]()
	for _, request := range l.Maintenances {
		if request.Spec.Drains() {
			values.Insert(request.Spec.ExceptTolerating)
		}
	}
	if values.Len() != 1 {
		return ""
	}
	return values.UnsortedList()[0]
}
