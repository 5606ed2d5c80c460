package view

import (
	"cmp"
	"fmt"
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/record"
)

const maxHooksShown = 10

// Past is one entry of a Cluster's history. It is also what why answers for a Machine that is gone.
type Past struct {
	Namespace                string `json:"namespace"`
	Cluster                  string `json:"cluster"`
	interlockv1.HistoryEntry `json:",inline"`
}

func (e Past) key() string { return e.Namespace + "/" + e.Cluster }

// Print tells all that is known of a Machine that is gone. flags are as for an Investigator.
func (e Past) Print(p terminal.Printer, now time.Time, flags []string) {
	p.Line(terminal.Bold.Sprintf("Machine %s", e.Machine), terminal.Plain.Sprintf("  Gone for %s. Its deletion took %s", age(e.EndedAt, now), age(e.StartedAt, e.EndedAt.Time)))
	facts := [][2]string{{"Cluster", e.key()}, {"Node", cmp.Or(e.Node, "none")}, {"Cause", e.Cause}, {"Reason", e.Reason}, {"Template", describeChange(e.From, e.To)}, {"Gates", e.Gates}}
	printFacts(p, append(facts, drainFact(e.Drain)))
	printTimeline(p, append(momentsOf(e.HistoryEntry), Moment{At: e.EndedAt, What: "Gone"}), now)
	printHooks(p, e.Hooks)
	printOverrides(p, e.Overrides, now)
	advisor := advisor{namespace: e.Namespace, cluster: e.Cluster, flags: flags}
	for _, run := range e.Hooks {
		advisor.suggestLogs(record.HookJob{Name: run.Job, WorkloadNamespace: run.WorkloadNamespace})
	}
	printFixes(p, "Failed hooks' logs, which are kept for a day", advisor.fixes)
}

func drainFact(drain *interlockv1.HistoryDrain) [2]string {
	if drain == nil {
		return [2]string{}
	}
	return [2]string{"Drain", joined(drain.Outcome+" after "+took(drain.Seconds), drain.Message)}
}

// printFacts prints a table of names and values, without the empty values.
func printFacts(p terminal.Printer, facts [][2]string) {
	var rows [][]terminal.Span
	for _, fact := range facts {
		if fact[1] != "" {
			rows = append(rows, []terminal.Span{terminal.Bold.Sprintf("%s", fact[0]), {Text: fact[1]}})
		}
	}
	p.Line()
	p.Table(rows)
}

func printHooks(p terminal.Printer, hooks []interlockv1.HistoryHook) {
	var rows [][]terminal.Span
	earlier := max(0, len(hooks)-maxHooksShown)
	if earlier > 0 {
		rows = append(rows, []terminal.Span{terminal.Faint.Sprintf("  %d earlier (-o json has all)", earlier)})
	}
	for _, run := range hooks[earlier:] {
		result := run.Result
		if run.Seconds > 0 {
			result += " after " + took(run.Seconds)
		}
		if run.Attempts > 1 {
			result += fmt.Sprintf(", in attempt %d", run.Attempts)
		}
		rows = append(rows, []terminal.Span{{Text: "  " + record.HookKey(run.Phase, run.Name)}, {Text: joined(result, run.Message)}})
	}
	printSection(p, "Hooks", rows)
}

func printOverrides(p terminal.Printer, overrides []interlockv1.Override, now time.Time) {
	var rows [][]terminal.Span
	for _, o := range overrides {
		rows = append(rows, []terminal.Span{{Text: "  " + age(o.At, now) + " ago"}, {Text: joined(o.What, cmp.Or(o.Reason, "no reason given"))}})
	}
	printSection(p, "Overrides", rows)
}
