package metrics

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/state"
)

func TestHoldsAreTimedByReasonAndBounded(t *testing.T) {
	now := time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)
	counts := census{machines: map[string]float64{}, held: map[string]float64{}, longestHold: map[string]float64{}}
	add := func(reason string, timeline ...state.Step) {
		machine := &clusterv1.Machine{}
		machine.Status.Conditions = []metav1.Condition{{
			Type: interlockv1.HeldCondition, Status: metav1.ConditionTrue, Reason: reason, LastTransitionTime: metav1.NewTime(now.Add(-time.Hour)),
		}}
		state.Write(machine, state.Machine{Deletion: &state.Deletion{Timeline: timeline}})
		counts.add(machine, now)
	}
	add(interlockv1.DrainingReason, state.Step{Reason: interlockv1.DrainingReason, At: metav1.NewTime(now.Add(-time.Minute))})
	for i := range 3 {
		add(fmt.Sprint("Unheard", i))
	}
	g := NewWithT(t)
	g.Expect(counts.held).To(Equal(map[string]float64{interlockv1.DrainingReason: 1, other: 3}))
	g.Expect(counts.longestHold).To(Equal(map[string]float64{interlockv1.DrainingReason: 60, other: 3600}))
}

func TestAStandbyReportsNoFleet(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(&fleet{elected: make(chan struct{})})
	NewWithT(t).Expect(registry.Gather()).To(BeEmpty())
}
