package inspect

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

func TestExpeditedUntil(t *testing.T) {
	now := time.Date(2027, time.January, 9, 20, 0, 0, 0, time.UTC)
	until := func(value string) (time.Time, error) {
		return ExpeditedUntil(&clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{interlockv1.ExpediteUntilAnnotation: value}}}, now)
	}
	g := NewWithT(t)
	for _, value := range []string{"2027-01-09T21:00:00Z", "2027-01-09T22:00:00+01:00", " 2027-01-09t21:00:00z\n"} {
		g.Expect(until(value)).To(BeTemporally("==", now.Add(time.Hour)), value)
	}
	g.Expect(until("2027-01-09T20:00:00Z")).To(BeZero())
	for _, value := range []string{"", "4h", "2027-01-09T21:00:00"} {
		at, err := until(value)
		g.Expect(at).To(BeZero())
		g.Expect(err).To(MatchError(ContainSubstring(interlockv1.ExpediteUntilAnnotation)))
	}
}
