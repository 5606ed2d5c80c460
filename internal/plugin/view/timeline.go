package view

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
)

// Moment is one step in a Machine's life.
type Moment struct {
	At   metav1.Time `json:"at"`
	What string      `json:"what"`
}

func timelineOf(m *fleet.Member) []Moment {
	var moments []Moment
	add := func(at metav1.Time, format string, args ...any) {
		if !at.IsZero() {
			moments = append(moments, Moment{at, strings.TrimSuffix(strings.TrimSpace(fmt.Sprintf(format, args...)), ":")})
		}
	}
	add(m.CreationTimestamp, "Created")
	if ready := conditions.Get(m, interlockv1.NodeReadyPlusPlusCondition); ready != nil {
		add(ready.LastTransitionTime, "%s became %s", ready.Type, ready.Status)
	}
	if maintenance := m.Record.Maintenance; maintenance != nil {
		add(maintenance.StartedAt, "Maintenance began")
		add(maintenance.DrainStartedAt, "Its drain began")
	}
	switch deletion := m.Record.Deletion; {
	case m.DeletionTimestamp.IsZero():
	case deletion == nil:
		add(*m.DeletionTimestamp, "Deleted")
	default:
		add(*m.DeletionTimestamp, "Deleted: %s", deletion.Cause)
		for _, step := range deletion.Timeline {
			add(step.At, "%s: %s", step.Reason, step.WaitsFor)
		}
		if drained := conditions.Get(m, interlockv1.DrainingSucceededCondition); drained != nil && drained.Status == metav1.ConditionTrue {
			add(drained.LastTransitionTime, "%s", drained.Reason)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(m.Record.Hooks)) {
		run := m.Record.Hooks[key]
		add(run.FinishedAt, "Hook %s: %s", key, run.Result)
	}
	slices.SortStableFunc(moments, func(a, b Moment) int { return a.At.Compare(b.At.Time) })
	return moments
}
