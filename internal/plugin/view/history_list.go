package view

import (
	"cmp"
	"slices"
	"strings"
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/record"
)

// History is the answer of the history command. Both lists are oldest first.
type History struct {
	Entries []Past      `json:"entries"`
	Events  []PastEvent `json:"events"`
}

// PastEvent is something that happened to a Cluster or to one of its pools.
type PastEvent struct {
	Namespace                string `json:"namespace"`
	Cluster                  string `json:"cluster"`
	interlockv1.HistoryEvent `json:",inline"`
}

// HistoryOf merges what several Clusters' histories have from that time on.
func HistoryOf(histories []interlockv1.MachineHistory, since time.Time) History {
	all := History{Entries: []Past{}, Events: []PastEvent{}}
	for _, h := range histories {
		for _, entry := range h.Entries {
			if !entry.EndedAt.Time.Before(since) {
				all.Entries = append(all.Entries, Past{h.Namespace, h.Name, entry})
			}
		}
		for _, event := range h.Events {
			if !event.At.Time.Before(since) {
				all.Events = append(all.Events, PastEvent{h.Namespace, h.Name, event})
			}
		}
	}
	slices.SortStableFunc(all.Entries, func(a, b Past) int { return a.EndedAt.Compare(b.EndedAt.Time) })
	slices.SortStableFunc(all.Events, func(a, b PastEvent) int { return a.At.Compare(b.At.Time) })
	return all
}

// Len counts the entries and the events.
func (h History) Len() int { return len(h.Entries) + len(h.Events) }

// historyRow is one line of the list.
type historyRow struct {
	at time.Time
	// last puts the end of a rollout after the Machines that went in the same second.
	last                                       int
	cluster, name, what, template, took, notes string
}

// Print lists the latest entries and events, up to limit.
func (h History) Print(p terminal.Printer, limit int) {
	var rows []historyRow
	for _, event := range h.Events {
		rows = append(rows, event.row())
	}
	for _, entry := range h.Entries {
		rows = append(rows, entry.row())
	}
	slices.SortStableFunc(rows, func(a, b historyRow) int { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.last, b.last)) })
	several := slices.ContainsFunc(rows, func(r historyRow) bool { return r.cluster != rows[0].cluster })

	var table [][]terminal.Span
	add := func(style terminal.Style, cluster string, cells ...string) {
		if several {
			cells = slices.Insert(cells, 1, cluster)
		}
		var line []terminal.Span
		for _, cell := range cells {
			line = append(line, terminal.Span{Style: style, Text: cell})
		}
		table = append(table, line)
	}
	add(terminal.Bold, "CLUSTER", "TIME (UTC)", "NAME", "WHAT", "TEMPLATE", "TOOK", "NOTES")
	earlier := max(0, len(rows)-limit)
	for _, r := range rows[earlier:] {
		add(terminal.Plain, r.cluster, r.at.UTC().Format(time.DateTime), r.name, r.what, cmp.Or(r.template, "-"), cmp.Or(r.took, "-"), r.notes)
	}
	// One line for each, so that grep finds all of it.
	p.Width = 0
	p.Table(table)
	if earlier > 0 {
		p.Line(terminal.Faint.Sprintf("%d earlier (--all lists them)", earlier))
	}
}

func (e PastEvent) row() historyRow {
	row := historyRow{
		at: e.At.Time, cluster: e.Namespace + "/" + e.Cluster, name: cmp.Or(e.Pool.Name, e.Cluster), what: e.What,
		template: describeChange(e.From, e.To), notes: joined(e.Message, e.Reason),
	}
	if !e.Until.IsZero() {
		row.notes = joined("until "+e.Until.UTC().Format(time.DateTime), e.Reason)
	}
	if e.What == interlockv1.HistoryRolloutFinished {
		row.took, row.last = took(e.Seconds), 1
	}
	return row
}

func (e Past) row() historyRow {
	row := historyRow{
		at: e.EndedAt.Time, cluster: e.key(), name: e.Machine, what: "Removed: " + e.Cause,
		template: describeChange(e.From, e.To), took: age(e.StartedAt, e.EndedAt.Time), notes: e.notes(),
	}
	if e.Cause == interlockv1.MaintenanceCause {
		row.what = e.Cause
	}
	return row
}

// notes has the drain's outcome, and then what was unusual, or else the longest step.
func (e Past) notes() string {
	var outcome string
	if e.Drain != nil {
		outcome = e.Drain.Outcome
	}
	notes := []string{e.Reason, e.Gates}
	for _, run := range e.Hooks {
		if run.Result == string(record.HookFailed) {
			notes = append(notes, "hook "+run.Name+" failed")
		}
	}
	for _, override := range e.Overrides {
		notes = append(notes, joined(override.What, override.Reason))
	}
	if strings.Join(notes, "") == "" && len(e.Steps) > 0 {
		longest := slices.MaxFunc(e.Steps, func(a, b interlockv1.HistoryStep) int { return cmp.Compare(a.Seconds, b.Seconds) })
		notes = []string{"longest step: " + nameOfStep(longest) + " (" + took(longest.Seconds) + ")"}
	}
	notes = slices.DeleteFunc(append([]string{outcome}, notes...), func(note string) bool { return note == "" })
	return text.Truncate(strings.Join(notes, "; "), maxRowMessage)
}

// describeChange says once what two templates share, as in "v1 -> v2, v1.34.3". to may be zero.
func describeChange(from, to interlockv1.HistoryTemplate) string {
	if to == (interlockv1.HistoryTemplate{}) {
		to = from
	}
	var parts []string
	add := func(label, before, after string) {
		switch {
		case before != after:
			parts = append(parts, label+cmp.Or(before, "?")+" -> "+cmp.Or(after, "?"))
		case before != "" && label == "":
			parts = append(parts, before)
		}
	}
	add("", from.Infrastructure, to.Infrastructure)
	if from.Bootstrap != "" {
		add("bootstrap ", from.Bootstrap, to.Bootstrap)
	}
	add("", from.Version, to.Version)
	if from.Release != "" {
		add("release ", from.Release, to.Release)
	}
	return strings.Join(parts, ", ")
}
