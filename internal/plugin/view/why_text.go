package view

import (
	"cmp"
	"strings"
	"time"

	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/text"
)

// Print writes the chain, the timeline and the fixes.
func (e Explanation) Print(p terminal.Printer, now time.Time) {
	e.Cause.print(p, "", "", now)
	if e.Unseen != "" {
		p.Line(terminal.Faint.Sprintf("The workload cluster may know more, but cannot be read: %s", e.Unseen))
	}
	p.Line()
	p.Table([][]terminal.Span{
		{terminal.Bold.Sprintf("Cluster"), {Text: e.Namespace + "/" + e.Cluster}},
		{terminal.Bold.Sprintf("Node"), {Text: cmp.Or(e.Machine.Node, "none")}},
		{terminal.Bold.Sprintf("Policies"), {Text: cmp.Or(strings.Join(e.Machine.Policies, ", "), "none")}},
	})
	p.Line()
	p.Line(terminal.Bold.Sprintf("Timeline"))
	var rows [][]terminal.Span
	for _, moment := range e.Timeline {
		rows = append(rows, []terminal.Span{{Text: "  " + text.Time(moment.At.Time)}, {Text: age(moment.At, now) + " ago"}, {Text: moment.What}})
	}
	p.Table(rows)

	for i, fix := range e.Fixes {
		if i == 0 || fix.Override != e.Fixes[i-1].Override {
			p.Line()
			p.Line(terminal.Bold.Sprintf("%s", map[bool]string{false: "To end the wait", true: "To override it"}[fix.Override]))
		}
		if fix.InWorkload {
			fix.What += ", in the workload cluster"
		}
		p.Line(terminal.Faint.Sprintf("  # %s", fix.What))
		p.Linef("  %s", fix.Command)
	}
}

// print leaves out a message that only repeats the links below it. A gate's may add to them, say a missing toleration.
func (c Cause) print(p terminal.Printer, branch, indent string, now time.Time) {
	var facts []string
	if c.State != "" && c.Since.IsZero() {
		facts = append(facts, string(c.State))
	} else if c.State != "" {
		facts = append(facts, string(c.State)+" for "+age(c.Since, now))
	}
	if c.Reason != "" {
		facts = append(facts, c.Reason)
	}
	style := terminal.Plain
	if len(c.Causes) == 0 && c.Message != "" {
		facts, style = append(facts, c.Message), terminal.Yellow
	} else if c.Kind == "Gate" && c.Message != "" {
		facts = append(facts, c.Message)
	}
	p.Line(terminal.Span{Text: branch}, terminal.Bold.Sprintf("%s %s", c.Kind, c.Name), style.Sprintf("  %s", strings.Join(facts, ": ")))
	for i, cause := range c.Causes {
		nextBranch, nextIndent := branches(i, len(c.Causes))
		cause.print(p, indent+nextBranch, indent+nextIndent, now)
	}
}
