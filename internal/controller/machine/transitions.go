package machine

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/metrics"
)

// quietReasons are where every Machine starts or passes through, and are not news.
var quietReasons = []string{
	interlockv1.WaitingForNodeReason, interlockv1.NotHeldReason, interlockv1.DrainNotStartedReason,
	interlockv1.WaitingForClusterAPIReason,
}

var warningReasons = []string{
	interlockv1.GatesTimedOutReason, interlockv1.DegradedReason, interlockv1.WorkloadUnreachableReason,
	interlockv1.DrainBlockedReason, interlockv1.DrainTimedOutReason, interlockv1.DrainAbandonedReason,
	interlockv1.DrainReleasedReason, interlockv1.DrainedByForceReason, interlockv1.NodeDeadReason,
	interlockv1.HookFailedReason, interlockv1.HookNotFoundReason, interlockv1.StateDamagedReason,
}

// announceTransitions records an event for each reason that has just been written, and times the hold that ended.
func (r *Reconciler) announceTransitions(ctx context.Context, s *scope) {
	announced := slices.Clone(quietReasons)
	for _, conditionType := range []string{
		interlockv1.NodeReadyPlusPlusCondition, interlockv1.DrainingSucceededCondition, interlockv1.HeldCondition,
	} {
		now := conditions.Get(s.machine, conditionType)
		if now == nil || now.Reason == conditions.GetReason(s.original, conditionType) || slices.Contains(announced, now.Reason) {
			continue
		}
		announced = append(announced, now.Reason)
		kind := corev1.EventTypeNormal
		if slices.Contains(warningReasons, now.Reason) {
			kind = corev1.EventTypeWarning
		}
		r.event(ctx, s.original, kind, now.Reason, cmp.Or(now.Message, conditionType+" is "+string(now.Status)))
	}

	before := conditions.Get(s.original, interlockv1.HeldCondition)
	if before == nil || before.Status != metav1.ConditionTrue || before.Reason == conditions.GetReason(s.machine, interlockv1.HeldCondition) {
		return
	}
	since := before.LastTransitionTime.Time
	if d := s.record.Deletion; d != nil {
		// The timeline's last entry is the new reason. The run of entries before it is the one that ended.
		for i := len(d.Timeline) - 2; i >= 0 && d.Timeline[i].Reason == before.Reason; i-- {
			since = d.Timeline[i].At.Time
		}
	}
	metrics.HoldEnded(before.Reason, s.now.Sub(since))
}
