package lifecycle

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/status/hold"
)

// otherEvents says which event a reason of NodeReadyPlusPlus or DrainingSucceeded gets. hold.Reasons does so for Held.
var otherEvents = map[string]hold.Event{
	interlockv1.WaitingForNodeReason:  hold.NoEvent,
	interlockv1.DrainNotStartedReason: hold.NoEvent,
	interlockv1.GatesTimedOutReason:   hold.Warning,
	interlockv1.DegradedReason:        hold.Warning,
	interlockv1.DrainAbandonedReason:  hold.Warning,
	interlockv1.DrainReleasedReason:   hold.Warning,
	interlockv1.DrainedByForceReason:  hold.Warning,
	interlockv1.NodeDeadReason:        hold.Warning,
}

// defaultEventMessages are for conditions that have no message, which happens only when all is well.
var defaultEventMessages = map[string]string{
	interlockv1.NodeReadyPlusPlusCondition: "The Node has passed its gates",
	interlockv1.DrainingSucceededCondition: "The Node is drained",
	interlockv1.HeldCondition:              "Interlock no longer holds the Machine",
}

// transitions returns an event for each reason that differs from the stored one, and the length of a hold that has
// ended.
func (l *lifecycle) transitions() (notes []Note) {
	var reported []string
	for _, conditionType := range []string{
		interlockv1.NodeReadyPlusPlusCondition, interlockv1.DrainingSucceededCondition, interlockv1.HeldCondition,
	} {
		now := conditions.Get(l.machine, conditionType)
		if now == nil || now.Reason == conditions.GetReason(l.Machine, conditionType) || slices.Contains(reported, now.Reason) {
			continue
		}
		reported = append(reported, now.Reason)
		message := cmp.Or(now.Message, defaultEventMessages[conditionType], now.Reason)
		switch cmp.Or(otherEvents[now.Reason], hold.Of(now.Reason).Event) {
		case hold.Normal:
			notes = append(notes, Event{corev1.EventTypeNormal, now.Reason, message})
		case hold.Warning:
			notes = append(notes, warning(now.Reason, message))
		}
	}

	before := conditions.Get(l.Machine, interlockv1.HeldCondition)
	if before == nil || before.Status != metav1.ConditionTrue || before.Reason == conditions.GetReason(l.machine, interlockv1.HeldCondition) {
		return notes
	}
	since := before.LastTransitionTime.Time
	if d := l.record.Deletion; d != nil {
		// The timeline's last entry is the new reason. The run of entries before it is the one that ended.
		for i := len(d.Timeline) - 2; i >= 0 && d.Timeline[i].Reason == before.Reason; i-- {
			since = d.Timeline[i].At.Time
		}
	}
	return append(notes, HoldEnded{before.Reason, l.Now.Sub(since)})
}
