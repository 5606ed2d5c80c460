package view

import (
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/status/history"
)

// Moment is one step in a Machine's life.
type Moment struct {
	At   metav1.Time `json:"at"`
	What string      `json:"what"`
	// Seconds is how long a wait took, or has taken so far.
	Seconds int64 `json:"seconds,omitempty"`
}

// timelineOf keeps the recorded order of steps that fall in the same second.
func timelineOf(m *fleet.Member, now time.Time) []Moment {
	moments := []Moment{{At: m.CreationTimestamp, What: "Created"}}
	if ready := conditions.Get(m, interlockv1.NodeReadyPlusPlusCondition); ready != nil && policy.HasReadinessGate(m.Machine) {
		what := map[metav1.ConditionStatus]string{
			metav1.ConditionTrue: "Passed its gates", metav1.ConditionFalse: "Began to wait for its gates", metav1.ConditionUnknown: "Its Node could not be read",
		}
		moments = append(moments, Moment{At: ready.LastTransitionTime, What: what[ready.Status]})
	}
	if m.Record.Maintenance != nil {
		moments = append(moments, momentsOf(history.OfMaintenance(m.Machine, m.Record, now))...)
	}
	if m.Stage.Deleting() && m.Record.Deletion != nil {
		moments = append(moments, momentsOf(history.OfDeletion(m.Machine, m.Record, now))...)
	} else if m.Stage.Deleting() {
		moments = append(moments, Moment{At: *m.DeletionTimestamp, What: "Deleted"})
	}
	slices.SortStableFunc(moments[1:], func(a, b Moment) int { return a.At.Compare(b.At.Time) })
	return moments
}

func momentsOf(entry interlockv1.HistoryEntry) []Moment {
	moments := []Moment{{At: entry.StartedAt, What: "Deleted: " + entry.Cause}}
	if entry.Cause == interlockv1.MaintenanceCause {
		moments[0].What = joined("Maintenance began", entry.Reason)
	}
	for _, step := range entry.Steps {
		moments = append(moments, Moment{step.At, joined(nameOfStep(step), step.WaitsFor), step.Seconds})
	}
	return moments
}

// nameOfStep is the step's reason, but for the last step. "Released" would suggest that someone had run release.
func nameOfStep(step interlockv1.HistoryStep) string {
	if step.Step == interlockv1.ReleasedReason {
		return "Terminating"
	}
	return step.Step
}

func printTimeline(p terminal.Printer, moments []Moment, now time.Time) {
	var rows [][]terminal.Span
	for _, moment := range moments {
		if moment.Seconds > 0 {
			moment.What += " (" + took(moment.Seconds) + ")"
		}
		rows = append(rows, []terminal.Span{{Text: "  " + text.Time(moment.At.Time)}, {Text: age(moment.At, now) + " ago"}, {Text: moment.What}})
	}
	printSection(p, "Timeline", rows)
}

// printSection prints nothing if there are no rows.
func printSection(p terminal.Printer, title string, rows [][]terminal.Span) {
	if len(rows) > 0 {
		p.Line()
		p.Line(terminal.Bold.Sprintf("%s", title))
		p.Table(rows)
	}
}

func took(seconds int64) string { return duration.HumanDuration(time.Duration(seconds) * time.Second) }

func joined(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}
