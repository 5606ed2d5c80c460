package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
)

const barWidth = 20

// Detail is how much Print shows.
type Detail int

// The levels of detail.
const (
	// Glance shows a Cluster that is in a wave only as one line of that wave.
	Glance Detail = iota - 1
	Usual
	// Everything folds nothing into a count.
	Everything
)

// Print draws a tree for each Cluster, and then the waves.
func (s Status) Print(p terminal.Printer, now time.Time, detail Detail) {
	all, clusters := detail == Everything, s.Clusters
	s.PrintBanners(p, all)
	if detail == Glance {
		clusters = slices.DeleteFunc(slices.Clone(clusters), s.inWave)
	}
	for i, cluster := range clusters {
		if i > 0 {
			p.Line()
		}
		cluster.print(p, now, func(pool Pool, indent string) { p.Table(pool.rows(indent, now, all)) })
	}
	if len(clusters) > 0 && len(s.Waves) > 0 {
		p.Line()
	}
	s.printWaves(p, all)
}

// print draws the Cluster's pools, and calls printMachines below each.
func (c Cluster) print(p terminal.Printer, now time.Time, printMachines func(pool Pool, indent string)) {
	title := []terminal.Span{terminal.Bold.Sprintf("Cluster %s", c.key())}
	if c.Paused {
		title = append(title, terminal.Yellow.Sprintf("  paused: Interlock does not touch it"))
	}
	p.Line(title...)
	for i, pool := range c.Pools {
		branch, indent := branches(i, len(c.Pools))
		p.Line(terminal.Plain.Sprintf("%s%s  ", branch, pool.title()), pool.style().Sprintf("%s", pool.bar()), terminal.Plain.Sprintf(" %s%s", pool.Progress(), pool.oldest(now)))
		pool.printRollout(p, indent, now)
		printMachines(pool, indent)
	}
}

func branches(i, count int) (branch, indent string) {
	if i == count-1 {
		return "└─ ", "   "
	}
	return "├─ ", "│  "
}

func (p Pool) title() string {
	return cmp.Or(strings.TrimSpace(p.Kind+" "+p.Name), "Standalone Machines")
}

func (p Pool) style() terminal.Style {
	switch {
	case p.Stalled:
		return terminal.Red
	case p.Complete:
		return terminal.Green
	default:
		return terminal.Yellow
	}
}

// bar is full only when the pool is complete.
func (p Pool) bar() string {
	filled := barWidth
	if !p.Complete {
		filled = min(barWidth*p.Passed/max(p.Desired, 1), barWidth-1)
	}
	return bar(filled)
}

func bar(filled int) string {
	return strings.Repeat("█", filled) + strings.Repeat("░", barWidth-filled)
}

// oldest is empty unless a policy limits the age of the pool's Nodes.
func (p Pool) oldest(now time.Time) string {
	if p.OldestSince.IsZero() {
		return ""
	}
	return fmt.Sprintf(", oldest Node %s (limit %s)", age(p.OldestSince, now), duration.HumanDuration(time.Duration(p.MaxAgeSeconds)*time.Second))
}

// Progress is the pool in a few words.
func (p Pool) Progress() string {
	parts := []string{fmt.Sprintf("%d/%d", p.Passed, p.Desired)}
	add := func(count int, what string) {
		if count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", count, what))
		}
	}
	add(p.Old, "old")
	add(p.Held, "held")
	add(p.Excluded, "excluded")
	switch {
	case p.isHalted():
		parts = append(parts, "halted")
	case p.Stalled:
		parts = append(parts, "stalled")
	case p.Complete:
		parts = append(parts, "complete")
	}
	return strings.Join(parts, ", ")
}

// Complete reports whether every Cluster is.
func (s Status) Complete() bool {
	return !slices.ContainsFunc(s.Clusters, func(c Cluster) bool { return !c.Complete })
}

// Progress is the unfinished Clusters in one line.
func (s Status) Progress() string {
	if len(s.Clusters) == 1 {
		return s.Clusters[0].Progress()
	}
	var unfinished []string
	for _, c := range s.Clusters {
		if !c.Complete {
			unfinished = append(unfinished, c.Name)
		}
	}
	return strings.TrimSuffix(fmt.Sprintf("%d of %d Clusters are complete. Not yet: %s", len(s.Clusters)-len(unfinished), len(s.Clusters), text.List(unfinished, 5)), ". Not yet: ")
}

// Progress is the unfinished pools in one line.
func (c Cluster) Progress() string {
	var parts []string
	for _, pool := range c.Pools {
		if !pool.Complete && pool.Wait != nil {
			parts = append(parts, pool.title()+": "+pool.Progress()+", "+pool.waitsFor())
		} else if !pool.Complete {
			parts = append(parts, pool.title()+": "+pool.Progress())
		}
	}
	if len(parts) == 0 && !c.Complete {
		parts = append(parts, "Cluster API has yet to apply the Cluster's spec")
	}
	if c.Paused || c.DrainsPaused != nil {
		parts = append(parts, "the Cluster is paused")
	}
	return strings.Join(parts, "; ")
}

// age allows for this computer's clock being behind the cluster's.
func age(since metav1.Time, now time.Time) string {
	return duration.HumanDuration(max(now.Sub(since.Time), 0))
}
