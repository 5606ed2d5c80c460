package lifecycle

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/record"
)

func TestWhatIsNotedForPeople(t *testing.T) {
	overrides := func(want ...any) types.GomegaMatcher {
		return WithTransform(func(s *scene) []interlockv1.Override { return record.Overrides(s.Machine) }, ConsistOf(want...))
	}
	const until = "2026-03-06T13:00:00Z"
	expedited := func(reason string) act {
		return func(s *scene) {
			s.Cluster.Annotations[interlockv1.ExpediteUntilAnnotation], s.Cluster.Annotations[interlockv1.ExpediteReasonAnnotation] = until, reason
		}
	}
	labelled := withNode(func(node *corev1.Node) { node.Labels = map[string]string{interlockv1.ExcludeUpgradesLabel: "true"} })
	runStories(t, map[string]story{
		"a waiver":                   when(agentFails, annotated(interlockv1.WaiveGatesAnnotation, "by ann"), serving).expect(overrides(HaveField("Reason", "by ann"))),
		"an expedited turn, once":    when(expedited(until+" CVE-1"), draining).expect(overrides(HaveField("Reason", "CVE-1"))),
		"not with an earlier reason": when(expedited("2020-01-01T00:00:00Z CVE-0"), draining).expect(overrides(HaveField("Reason", ""))),
		"nor once it has run out":    when(expedited(""), after(2*time.Hour), draining).expect(overrides()),
		"an exclusion by the Node":   when(serving, labelled).expect(recordField("Exclusion", ContainSubstring("Node m has the label"))),
		"which outlasts an outage":   when(serving, labelled, reconciled, cutOff).expect(recordField("Exclusion", Not(BeEmpty()))),
		"and ends with its label":    when(serving, labelled, reconciled, agentRunsAgain).expect(recordField("Exclusion", BeEmpty())),
		"a hold says its time once":  when(draining).expect(reports(interlockv1.HeldCondition, "True Draining", "Held since 2026-03-06T12:00:00Z: 2 pods are left")),
	})
}

func TestNoEventSpeaksOfAConditionsStatus(t *testing.T) {
	s := newScene(t).then(emptied)
	l := newLifecycle(s.Facts)
	l.setCondition(interlockv1.HeldCondition, metav1.ConditionFalse, interlockv1.ReleasedReason, "")
	NewWithT(t).Expect(l.transitions()).To(ConsistOf(HaveField("Message", "Interlock no longer holds the Machine")))
}
