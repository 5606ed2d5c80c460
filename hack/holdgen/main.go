// Command holdgen writes the parts of the docs and alerts that come from the table of hold reasons. `make generate` runs it.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/capi-interlock/interlock/internal/status/hold"
)

const (
	begin = "<!-- Written by `make generate` from internal/status/hold. -->\n"
	end   = "<!-- End of the written part. -->\n"

	conditionsPage = "docs/reference/conditions.md"
	runbooksPage   = "docs/tasks/runbooks.md"
	alertsFile     = "config/prometheus/alerts.yaml"
)

func main() {
	log.SetFlags(0)
	if err := errors.Join(checkRunbooks(), fill(conditionsPage, reasons()), fill(runbooksPage, index()), fillAlerts()); err != nil {
		log.Fatal(err)
	}
}

func checkRunbooks() error {
	page, err := os.ReadFile(runbooksPage)
	for _, r := range hold.Reasons {
		if heading := "## " + section(r); r.Holds() && !strings.Contains(string(page), "\n"+heading+"\n") {
			err = errors.Join(err, fmt.Errorf("%s has no section %q", runbooksPage, heading))
		}
	}
	return err
}

func section(r hold.Reason) string { return cmp.Or(r.Runbook, r.Name) }

func link(page string, r hold.Reason) string {
	return fmt.Sprintf("[`%s`](%s#%s)", r.Name, page, strings.ToLower(section(r)))
}

func reasons() string {
	table := "| Status | Reason | The Machine waits for |\n|---|---|---|\n"
	for _, r := range hold.Reasons {
		if r.Holds() {
			table += fmt.Sprintf("| True | %s | %s |\n", link("../tasks/runbooks.md", r), r.WaitsFor)
		} else {
			table += fmt.Sprintf("| False | `%s` | %s |\n", r.Name, r.WaitsFor)
		}
	}
	return table
}

func index() string {
	row := func(title string, outlooks ...hold.Outlook) string {
		var links []string
		for _, r := range hold.Reasons {
			if slices.Contains(outlooks, r.Outlook) {
				links = append(links, link("", r))
			}
		}
		return fmt.Sprintf("| %s | %s |\n", title, strings.Join(links, ", "))
	}
	return "| The hold | Reasons of `Held` |\n|---|---|\n" +
		row("needs you", hold.NeedsPerson, hold.StallsPolicy) +
		row("ends when its cause does", hold.Moving) +
		row("is what you asked for", hold.AtRest)
}

// fill replaces what stands between the two marks.
func fill(path, text string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s lacks the lines %q and %q", path, begin, end)
	}
	return os.WriteFile(path, []byte(before+begin+text+"\n"+end+after), 0o644)
}

// fillAlerts writes the reasons by which the two alerts on holds select.
func fillAlerts() error {
	rules, err := os.ReadFile(alertsFile)
	if err != nil {
		return err
	}
	for metric, alerts := range map[string]func(hold.Reason) bool{
		"interlock_cluster_machines_held":        func(r hold.Reason) bool { return r.NeedsPerson() && !r.OfPool },
		"interlock_cluster_longest_hold_seconds": func(r hold.Reason) bool { return r.Outlook == hold.Moving && !r.Quiet },
	} {
		var names []string
		for _, r := range hold.Reasons {
			if alerts(r) {
				names = append(names, r.Name)
			}
		}
		selector := regexp.MustCompile(metric + `\{reason=~"[^"]*"`)
		if !selector.Match(rules) {
			return fmt.Errorf("%s has no rule that selects %s by reason", alertsFile, metric)
		}
		rules = selector.ReplaceAllLiteral(rules, fmt.Appendf(nil, "%s{reason=~%q", metric, strings.Join(names, "|")))
	}
	return os.WriteFile(alertsFile, rules, 0o644)
}
