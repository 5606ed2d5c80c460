package view

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/status"
)

var friday = time.Date(2026, time.March, 6, 12, 0, 0, 0, time.UTC)

func TestTheHistoryIsOneListInTheOrderOfTime(t *testing.T) {
	at := func(minutes int) metav1.Time { return metav1.NewTime(friday.Add(time.Duration(minutes) * time.Minute)) }
	workers := interlockv1.PoolReference{Kind: "MachineDeployment", Name: "workers"}
	from, to := interlockv1.HistoryTemplate{Infrastructure: "a", Version: "v1.34.3"}, interlockv1.HistoryTemplate{Infrastructure: "b", Version: "v1.34.3"}
	stored := []interlockv1.MachineHistory{{
		ObjectMeta: metav1.ObjectMeta{Name: "prod"},
		Entries: []interlockv1.HistoryEntry{
			// The first is as earlier releases stored it.
			{Machine: "m0", Cause: "Manual", StartedAt: at(-2), EndedAt: at(-1), Steps: []interlockv1.HistoryStep{{Step: interlockv1.ReleasedReason, Seconds: 4}}},
			{Machine: "m1", Cause: "Rollout", From: from, To: to, StartedAt: at(7), EndedAt: at(9), Drain: &interlockv1.HistoryDrain{Outcome: "Drained"}},
		},
		Events: []interlockv1.HistoryEvent{
			{At: at(0), What: "RolloutStarted", Pool: workers, From: from, To: to},
			{At: at(5), What: "Expedited", Until: at(65), Reason: "CVE-1, by \x1b[2Jann"},
			{At: at(9), What: "RolloutFinished", Pool: workers, From: from, To: to, Seconds: 540},
		},
	}}
	lines := func(since time.Time, limit int) (lines []string) {
		var out strings.Builder
		HistoryOf(stored, since).Print(terminal.Printer{Out: &out, Width: 60}, limit)
		for line := range strings.Lines(out.String()) {
			lines = append(lines, strings.Join(strings.Fields(line), " "))
		}
		return lines[1:]
	}
	g := NewWithT(t)
	g.Expect(lines(time.Time{}, 20)).To(HaveExactElements(
		"2026-03-06 11:59:00 m0 Removed: Manual - 60s longest step: Terminating (4s)",
		"2026-03-06 12:00:00 workers RolloutStarted a -> b, v1.34.3 -",
		And(HavePrefix("2026-03-06 12:05:00 prod Expedited - - until 2026-03-06 13:05:00: CVE-1, by "), Not(ContainSubstring("\x1b"))),
		"2026-03-06 12:09:00 m1 Removed: Rollout a -> b, v1.34.3 2m Drained",
		"2026-03-06 12:09:00 workers RolloutFinished a -> b, v1.34.3 9m",
	))
	g.Expect(lines(at(5).Time, 2)).To(HaveExactElements(ContainSubstring("m1"), ContainSubstring("RolloutFinished"), "1 earlier (--all lists them)"))
}

func TestAnEstimateIsNoMoreExactThanItCanBe(t *testing.T) {
	for want, estimate := range map[string]status.Estimate{
		"4 left, about 1 min":                     {Takes: 5 * time.Second},
		"4 left, about 25 min":                    {Takes: 24 * time.Minute},
		"4 left, about 3 h":                       {Takes: 170 * time.Minute},
		"4 left, about 3 days":                    {Takes: 70 * time.Hour},
		"4 left, not before Sat 02:00 CET":        {NotBefore: friday.Add(13 * time.Hour)},
		"4 left, not before Fri 13 Mar 13:00 CET": {NotBefore: friday.Add(7 * day)},
	} {
		estimate.Left = 4
		NewWithT(t).Expect(estimateOf(estimate).describe(friday.In(time.FixedZone("CET", 3600)))).To(Equal(want))
	}
}
