package machine

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/state"
	"github.com/capi-interlock/interlock/internal/text"
)

const (
	maxMessage  = 4096
	maxTimeline = 16
)

// nodeConditionTypes are mirrored from the Machine to its Node.
var nodeConditionTypes = []string{
	interlockv1.NodeReadyPlusPlusCondition, interlockv1.SchedulableCondition, interlockv1.RunnableCondition,
}

var ownConditionTypes = append([]string{interlockv1.HeldCondition, interlockv1.DrainingSucceededCondition}, nodeConditionTypes...)

func ownConditions(machine *clusterv1.Machine) []*metav1.Condition {
	own := make([]*metav1.Condition, len(ownConditionTypes))
	for i, conditionType := range ownConditionTypes {
		own[i] = conditions.Get(machine, conditionType)
	}
	return own
}

func (s *scope) setCondition(conditionType string, status metav1.ConditionStatus, reason, message string) {
	conditions.Set(s.machine, metav1.Condition{
		Type: conditionType, Status: status, Reason: reason, Message: text.Truncate(message, maxMessage),
		LastTransitionTime: s.transitionTime(conditionType, status),
	})
}

// transitionTime goes by the stored condition, whatever the phases have set on the way.
func (s *scope) transitionTime(conditionType string, status metav1.ConditionStatus) metav1.Time {
	if stored := conditions.Get(s.original, conditionType); stored != nil && stored.Status == status {
		return stored.LastTransitionTime
	}
	return s.stamp().Rfc3339Copy()
}

func (s *scope) setHeldCondition() {
	w := s.held
	if w != nil && w.asBefore {
		return
	}
	if w == nil {
		if !s.gated() && len(policy.HookKeys(s.machine)) == 0 {
			conditions.Delete(s.machine, interlockv1.HeldCondition)
			s.record.WaitsFor = ""
			return
		}
		w = &wait{reason: interlockv1.NotHeldReason, notOurs: true}
	}
	message := w.message
	if !w.notOurs {
		message = fmt.Sprintf("Held since %s: %s", text.Time(s.transitionTime(interlockv1.HeldCondition, metav1.ConditionTrue).Time), message)
	}
	s.setCondition(interlockv1.HeldCondition, reconciling.StatusOf(!w.notOurs), w.reason, message)
	s.record.WaitsFor = w.waitsFor

	if d := s.record.Deletion; d != nil {
		if n := len(d.Timeline); n == 0 || d.Timeline[n-1].Reason != w.reason || d.Timeline[n-1].WaitsFor != w.waitsFor {
			d.Timeline = append(d.Timeline[max(0, n+1-maxTimeline):], state.Step{At: s.stamp(), Reason: w.reason, WaitsFor: w.waitsFor})
		}
	}
}

// setServiceConditions derives Schedulable and Runnable from what is asked for and observed now, and nothing else.
func (s *scope) setServiceConditions() {
	ready := conditions.Get(s.machine, interlockv1.NodeReadyPlusPlusCondition)
	if ready == nil {
		conditions.Delete(s.machine, interlockv1.SchedulableCondition)
		conditions.Delete(s.machine, interlockv1.RunnableCondition)
		return
	}
	if s.clusterDeleting() || (s.nodeErr != nil && ready.Status != metav1.ConditionUnknown) {
		return
	}
	set := func(conditionType, outOfService, message string) {
		switch {
		case outOfService != "":
			s.setCondition(conditionType, metav1.ConditionFalse, outOfService, message)
		case ready.Status != metav1.ConditionTrue:
			s.setCondition(conditionType, ready.Status, ready.Reason, "")
		default:
			s.setCondition(conditionType, metav1.ConditionTrue, interlockv1.InServiceReason, "")
		}
	}

	var notSchedulable, notRunnable, why string
	if s.node != nil && s.node.Spec.Unschedulable {
		notSchedulable = interlockv1.CordonedReason
	}
	if d := s.record.Deletion; d != nil && !d.DrainStartedAt.IsZero() {
		notRunnable = interlockv1.DrainingReason
	}
	if m := s.record.Maintenance; m != nil && !m.Returning {
		notSchedulable, why = interlockv1.InMaintenanceReason, describeMaintenances(s.maintenances)
		if !m.DrainStartedAt.IsZero() {
			notRunnable = interlockv1.InMaintenanceReason
		}
	}
	set(interlockv1.SchedulableCondition, notSchedulable, why)
	set(interlockv1.RunnableCondition, notRunnable, why)
}

// writeNodeConditions mirrors the Machine's conditions to the Node, in one write.
func (s *scope) writeNodeConditions(ctx context.Context) error {
	if s.node == nil || s.clusterDeleting() {
		return nil
	}
	wanted, changed := slices.Clone(s.node.Status.Conditions), false
	for _, conditionType := range nodeConditionTypes {
		source := conditions.Get(s.machine, conditionType)
		at := slices.IndexFunc(wanted, func(c corev1.NodeCondition) bool { return string(c.Type) == conditionType })
		if source == nil {
			// Schedulable and Runnable are plain words, so only those that came with NodeReadyPlusPlus are taken for ours.
			if at >= 0 && slices.ContainsFunc(s.node.Status.Conditions, isNodeReadyPlusPlus) {
				wanted, changed = slices.Delete(wanted, at, at+1), true
			}
			continue
		}
		mirror := corev1.NodeCondition{
			Type: corev1.NodeConditionType(conditionType), Status: corev1.ConditionStatus(source.Status), Reason: source.Reason,
			Message: source.Message, LastTransitionTime: source.LastTransitionTime, LastHeartbeatTime: s.stamp(),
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
	node := s.node.DeepCopy()
	node.Status.Conditions = wanted
	_, err := s.workload.PatchNodeConditions(ctx, s.node, node)
	return err
}

func isNodeReadyPlusPlus(c corev1.NodeCondition) bool {
	return c.Type == interlockv1.NodeReadyPlusPlusCondition
}
