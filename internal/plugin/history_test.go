package plugin

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestSince(t *testing.T) {
	g, now := NewWithT(t), time.Date(2027, time.January, 8, 12, 0, 0, 0, time.UTC)
	for _, written := range []string{"7d", "1w", "168h", "-168h", " 7d ", "2027-01-01 12:00", "2027-01-01 12:00:00", "2027-01-01T13:00:00+01:00"} {
		g.Expect(parseSince(written, now)).To(BeTemporally("==", now.AddDate(0, 0, -7)), written)
	}
	g.Expect(parseSince("2027-01-08", now)).To(BeTemporally("==", now.Add(-12*time.Hour)))
	g.Expect(parseSince("", now)).To(BeZero())
	g.Expect(parseSince("yesterday", now)).Error().To(MatchError(HavePrefix(`--since "yesterday" must be`)))
}
