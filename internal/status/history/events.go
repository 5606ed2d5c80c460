package history

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/lib/text"
)

// maxEventMessage leaves room for the several workloads that a halt can name.
const maxEventMessage = 1000

// OfCluster says, as events, whether the Cluster is paused and whether it is expedited. AddEvents drops those that the
// history knows already, so a new manager can call this for every Cluster.
func OfCluster(cluster *clusterv1.Cluster, now time.Time) []interlockv1.HistoryEvent {
	pause := interlockv1.HistoryEvent{At: timestamp(now), What: interlockv1.HistoryUnpaused}
	if reason, paused := inspect.PauseReason(cluster); paused {
		pause.What, pause.Reason = interlockv1.HistoryPaused, reason
	}
	expedite := interlockv1.HistoryEvent{At: timestamp(now), What: interlockv1.HistoryUnexpedited}
	// An invalid time expedites nothing.
	if until, _ := inspect.ExpeditedUntil(cluster, now); !until.IsZero() {
		expedite.What, expedite.Until, expedite.Reason = interlockv1.HistoryExpedited, timestamp(until), inspect.ExpediteReason(cluster)
	}
	return []interlockv1.HistoryEvent{pause, expedite}
}

// AddEvents returns the events with those of added that are news. The oldest are dropped, down to limit and MaxEventBytes.
func AddEvents(events, added []interlockv1.HistoryEvent, limit int) []interlockv1.HistoryEvent {
	events = slices.Clone(events)
	for _, event := range added {
		event.Message, event.Reason = text.Truncate(event.Message, maxEventMessage), text.Truncate(event.Reason, maxMessage)
		if isNews(events, event) {
			events = append(events, event)
		}
	}
	// They are not sorted by time: which pause or rollout is the latest must not depend on a manager's clock.
	return latest(events, limit, MaxEventBytes)
}

func isNews(past []interlockv1.HistoryEvent, event interlockv1.HistoryEvent) bool {
	pause := last(past, event.Pool, interlockv1.HistoryPaused, interlockv1.HistoryUnpaused)
	expedite := last(past, event.Pool, interlockv1.HistoryExpedited, interlockv1.HistoryUnexpedited)
	switch event.What {
	case interlockv1.HistoryPaused:
		return pause.What != event.What || pause.Reason != event.Reason
	case interlockv1.HistoryUnpaused:
		return pause.What == interlockv1.HistoryPaused
	case interlockv1.HistoryExpedited:
		return !expedite.Until.Equal(&event.Until) || expedite.Reason != event.Reason
	case interlockv1.HistoryUnexpedited:
		// One that has run out needs no second event.
		return event.At.Before(&expedite.Until)
	default:
		return true
	}
}

// last returns the latest event about the pool that is one of these, or else a zero event. A zero pool means the Cluster.
func last(events []interlockv1.HistoryEvent, pool interlockv1.PoolReference, what ...string) interlockv1.HistoryEvent {
	for _, event := range slices.Backward(events) {
		if event.Pool == pool && slices.Contains(what, event.What) {
			return event
		}
	}
	return interlockv1.HistoryEvent{}
}

func timestamp(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }

// WithTemplates completes a Machine's entry from its MachineSet, which may be nil, and from its pool's rollouts.
func WithTemplates(entry interlockv1.HistoryEntry, set *clusterv1.MachineSet, events []interlockv1.HistoryEvent) interlockv1.HistoryEntry {
	if set != nil {
		entry.From = templateOf(set.Name, set.Spec.Template)
		entry.Pool = interlockv1.PoolReference(fleet.OwnerOf(set))
	}
	if entry.From.MachineSet != "" && set == nil {
		// Cluster API deletes an old MachineSet as soon as it is empty, which it is once its last Machine is set aside.
		for _, event := range events {
			if event.From.MachineSet == entry.From.MachineSet {
				entry.From, entry.Pool = event.From, event.Pool
			}
		}
	}
	if entry.Cause == string(interlockv1.CauseRollout) {
		entry.To = last(events, entry.Pool, interlockv1.HistoryRolloutStarted).To
	}
	return entry
}
