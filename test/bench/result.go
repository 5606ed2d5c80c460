package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"
)

// linear is how much more one item may cost in a large run than in a small one.
const linear = 1.25

// result is one line of the table.
type result struct {
	measure, figure, reference, ratio, target, verdict string
}

// mebibytes and count are, beside time.Duration, what is measured.
type (
	mebibytes float64
	count     float64
)

type quantity interface {
	time.Duration | mebibytes | count
}

func format[Q quantity](q Q) string {
	switch value := any(q).(type) {
	case time.Duration:
		if value >= time.Second {
			return fmt.Sprintf("%.1f s", value.Seconds())
		}
		return fmt.Sprintf("%.1f ms", value.Seconds()*1000)
	case mebibytes:
		return fmt.Sprintf("%.1f MiB", value)
	default:
		return fmt.Sprintf("%.4g", value)
	}
}

// observed is a figure that has neither reference nor target.
func observed[Q quantity](measure string, figure Q) result {
	return result{measure: measure, figure: format(figure)}
}

// beside is a figure with its reference, and no target.
func beside[Q quantity](measure string, figure, reference Q) result {
	r := observed(measure, figure)
	r.reference, r.ratio = format(reference), fmt.Sprintf("%.2f", float64(figure)/float64(reference))
	return r
}

// within is a figure whose target is a ratio to its reference.
func within[Q quantity](measure string, figure, reference Q, ratio float64) result {
	return beside(measure, figure, reference).judged(fmt.Sprintf("ratio <= %g", ratio), float64(figure) <= ratio*float64(reference))
}

// atMost is a figure whose target is absolute.
func atMost[Q quantity](measure string, figure, limit Q) result {
	return observed(measure, figure).judged("<= "+format(limit), figure <= limit)
}

func (r result) judged(target string, met bool) result {
	r.target, r.verdict = target, "MISSED"
	if met {
		r.verdict = "met"
	}
	return r
}

func printTable(out io.Writer, results []result) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MEASURE\tFIGURE\tREFERENCE\tRATIO\tTARGET\tRESULT")
	for _, r := range results {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", r.measure,
			cmp.Or(r.figure, "-"), cmp.Or(r.reference, "-"), cmp.Or(r.ratio, "-"), cmp.Or(r.target, "-"), cmp.Or(r.verdict, "-"))
	}
	table.Flush()
}

// percentile is by nearest rank.
func percentile(samples []time.Duration, percent int) time.Duration {
	return slices.Sorted(slices.Values(samples))[(len(samples)*percent+99)/100-1]
}
