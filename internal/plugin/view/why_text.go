package view

import (
	"cmp"
	"slices"
	"time"

	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
)

// maxCauses is how many links are printed below one.
const maxCauses = 3

// Print writes the chain, what has happened so far, and the fixes.
func (e Explanation) Print(p terminal.Printer, now time.Time) {
	e.Cause.print(p, "", "", now)
	if e.Unseen != "" {
		p.Line(terminal.Faint.Sprintf("The workload cluster may know more, but cannot be read: %s", text.Truncate(e.Unseen, maxRowMessage)))
	}
	printFacts(p, [][2]string{
		{"Cluster", e.Namespace + "/" + e.Cluster},
		{"Node", cmp.Or(e.Machine.Node, "none")},
		{"Policies", cmp.Or(text.List(e.Machine.Policies, 5), "none")},
		{"Gates", cmp.Or(text.List(e.Machine.Gates, 5), "none: it passes by being Ready")},
		drainFact(e.Drain),
	})
	printTimeline(p, e.Timeline, now)
	printHooks(p, e.Hooks)
	printOverrides(p, e.Overrides, now)
	printFixes(p, "To end the wait", slices.DeleteFunc(slices.Clone(e.Fixes), func(fix Fix) bool { return fix.Override }))
	printFixes(p, "To override it", slices.DeleteFunc(slices.Clone(e.Fixes), func(fix Fix) bool { return !fix.Override }))
}

func (c Cause) print(p terminal.Printer, branch, indent string, now time.Time) {
	title := terminal.Bold.Sprintf("%s %s", c.Kind, c.Name)
	if c.Node != "" {
		title.Text += " on Node " + c.Node
	}
	style := terminal.Plain
	if len(c.Causes) == 0 && c.Message != "" {
		style = terminal.Yellow
	}
	p.Line(terminal.Span{Text: branch}, title, style.Sprintf("  %s", c.describe(now)))
	shown := c.Causes[:min(len(c.Causes), maxCauses)]
	for i, cause := range shown {
		nextBranch, nextIndent := branches(i, len(c.Causes))
		cause.print(p, indent+nextBranch, indent+nextIndent, now)
	}
	if more := len(c.Causes) - len(shown); more > 0 {
		p.Line(terminal.Faint.Sprintf("%s└─ and %d more (-o json has all)", indent, more))
	}
}

// describe leaves out a message that only repeats the links below it. That of a gate, a budget or a canary adds to them.
func (c Cause) describe(now time.Time) string {
	state, reason, message := string(c.State), c.Reason, text.Truncate(c.Message, 2*maxRowMessage)
	switch {
	case c.Reason == outdatedReason:
		state, reason = "Old, and still in service", ""
	case c.State != "" && !c.Since.IsZero():
		state += " for " + age(c.Since, now)
	}
	if len(c.Causes) > 0 && !slices.Contains([]string{"Gate", "PodDisruptionBudget", "Canary"}, c.Kind) {
		message = ""
	}
	return joined(state, reason, message)
}
