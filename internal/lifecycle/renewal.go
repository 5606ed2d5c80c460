package lifecycle

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/policy"
)

// renew deletes a Machine that is to be replaced on request or by age, once the board allows it. Its hooks then hold it
// until the replacement has passed.
//
// It goes by the annotation, which the API server admits only from those who may delete the Machine, and by the objects'
// own times. The record is no authority: anyone who may patch a Machine can write one.
func (l *lifecycle) renew() *stepResult {
	if l.deleting() || l.record.SetAside != nil {
		return nil
	}
	l.record.Renewal = ""
	cause, why := l.reasonToRenew()
	if cause == "" || l.clusterDeleting() || l.Teardown {
		return nil
	}
	if err := cmp.Or(l.Node.Err, l.TeardownErr); err != nil {
		return failed(err).holdOnError()
	}
	if s := l.holdIfPaused(); s != nil {
		return s
	}
	switch decision, s := l.decision(planner.AsksToRenew); {
	case s != nil:
		return s.holdOnError()
	case !decision.Go:
		return &stepResult{hold: holdFromDecision(decision)}
	}
	l.record.Renewal = cause
	l.normalEvent("Renewing", "The Machine is deleted, so that %s replaces it: %s", l.Board.Owner, why)
	if s := do(l, Delete{}); s != nil {
		return s.holdOnError()
	}
	return &stepResult{undecided: true}
}

// reasonToRenew returns the cause that the deletion would have, or "".
func (l *lifecycle) reasonToRenew() (_ interlockv1.DeletionCause, why string) {
	born := inspect.BornAt(l.machine, l.node)
	expiresAt := inspect.ExpiresAt(born, l.Policies)
	switch {
	case expiresAt.IsZero(), l.node != nil && born.Equal(&l.machine.CreationTimestamp):
		l.record.BornAt = metav1.Time{}
	case l.node != nil:
		l.record.BornAt = born
	}
	switch {
	case policy.AsksToBeReplaced(l.machine):
		return interlockv1.CauseManual, text.Quote(l.machine.Annotations[interlockv1.ReplaceAnnotation])
	case !expiresAt.IsZero() && l.reached(expiresAt):
		return interlockv1.CauseExpiry, "it expired at " + text.Time(expiresAt)
	default:
		return "", ""
	}
}
