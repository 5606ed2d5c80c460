package plan

import (
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/fleettest"
	"github.com/capi-interlock/interlock/internal/plugin/remote"
)

func finds(severity Severity, reason, message string) types.GomegaMatcher {
	return ContainElement(And(HaveField("Severity", severity), HaveField("Reason", reason), HaveField("Message", ContainSubstring(message))))
}

// findingsUnder plans at noon, under one proposed policy and without a workload cluster.
func findingsUnder(t *testing.T, replacement interlockv1.Replacement, objects fleet.Objects) []Finding {
	proposed := interlockv1.LifecyclePolicy{ObjectMeta: metav1.ObjectMeta{Namespace: objects.Cluster.Namespace, Name: "all"}}
	proposed.Spec.Replacement = replacement
	return Make(t.Context(), Input{
		Fleet: fleet.New(objects), Proposed: []interlockv1.LifecyclePolicy{proposed}, Now: fleettest.Noon,
		Connect: func() (*remote.Cluster, error) { return nil, errors.New("there is none") },
	}).Findings
}

func TestWindowsAndExpedites(t *testing.T) {
	open, closed := []interlockv1.Window{{Start: "11:00", End: "13:00"}}, []interlockv1.Window{{Start: "22:00", End: "23:00"}}
	const later, earlier = "2026-03-06T16:00:00Z", "2026-03-06T08:00:00Z"
	expedited := finds(Note, "Expedited", "windows, freezes, soaks, waves and what pods ask are ignored until "+later)
	isClosed := finds(Warning, "WindowClosed", "opens at 2026-03-06T22:00:00Z")
	for name, tc := range map[string]struct {
		windows       []interlockv1.Window
		expediteUntil string
		want          types.GomegaMatcher
	}{
		"an open window":               {open, "", finds(Note, "WindowOpen", "until 2026-03-06T13:00:00Z")},
		"a closed window":              {closed, "", isClosed},
		"an expedite":                  {closed, later, And(expedited, Not(isClosed))},
		"an expedite without windows":  {nil, later, expedited},
		"an expedite that has run out": {closed, earlier, And(isClosed, Not(ContainElement(HaveField("Reason", "Expedited"))))},
	} {
		t.Run(name, func(t *testing.T) {
			objects := fleettest.Rollout(0, 1, fleettest.Machine("new", "v2", fleettest.Passed))
			if tc.expediteUntil != "" {
				metav1.SetMetaDataAnnotation(&objects.Cluster.ObjectMeta, interlockv1.ExpediteUntilAnnotation, tc.expediteUntil)
			}
			NewWithT(t).Expect(findingsUnder(t, interlockv1.Replacement{Windows: tc.windows}, objects)).To(tc.want)
		})
	}
}
