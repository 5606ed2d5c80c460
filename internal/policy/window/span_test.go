package window

import (
	"math/rand/v2"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestAKeptSpanAnswersAsAFreshOneWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	nights, thaw := during("21:00", "05:00", "Europe/Berlin", "Fri", "Sat"), frozen("2026-06-05 22:00Z", "2026-06-06 01:00Z")
	all := [][]Schedule{
		{nights}, {nights, thaw}, {thaw},
		{during("21:00", "05:00", "UTC", "Fri", "Sat")},
		{during("21:00", "05:00", "Europe/Berlin", "Fri")},
		{nights, during("4:00", "9:00", "UTC")}, {either(nights, during("4:00", "9:00", "UTC"))},
	}
	now := instant("2026-06-04 00:00Z")
	for range 2000 {
		// Whole half hours land on the edges, and the clock may also step back.
		now = now.Add(time.Duration(random.IntN(4)-1) * 30 * time.Minute)
		schedules := all[random.IntN(len(all))]
		kept, fresh := spanAround(schedules, now), findSpan(schedules, now)
		NewWithT(t).Expect([]any{kept.open, kept.until.UTC()}).To(Equal([]any{fresh.open, fresh.until.UTC()}), "%v at %v", schedules, now)
	}
}

func TestWindowsThatNeverMeetAreWalkedOnce(t *testing.T) {
	apart, start := []Schedule{during("1:00", "2:00", "UTC"), during("3:00", "4:00", "UTC")}, instant("2026-06-04 00:00Z")
	spans.Clear()
	spanAround(apart, start)
	NewWithT(t).Expect(spanAround(apart, start.Add(day)).from).To(Equal(start))
}
