package readiness

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

func TestBackOff(t *testing.T) {
	g := NewWithT(t)
	last := metav1.NewTime(time.Date(2026, 6, 5, 12, 0, 0, 0, time.UTC))
	rules := policy.Readiness{Timeout: time.Minute, MaxRemediations: 10}
	g.Expect(BackOff(record.Streak{}, rules, last.Time)).To(BeEmpty())

	for count, wait := range map[int32]time.Duration{1: 2 * time.Minute, 2: 4 * time.Minute, 9: 64 * time.Minute} {
		streak := record.Streak{Count: count, At: last}
		why, until := BackOff(streak, rules, last.Add(wait-time.Second))
		g.Expect(why).To(ContainSubstring("backs off"))
		g.Expect(until).To(Equal(last.Add(wait)))
		g.Expect(BackOff(streak, rules, until)).To(BeEmpty())
	}

	g.Expect(BackOff(record.Streak{Count: 10, At: last}, rules, last.AddDate(1, 0, 0))).To(ContainSubstring("10 in a row have failed"))
}
