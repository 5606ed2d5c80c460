package machine

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/state"
	"github.com/capi-interlock/interlock/internal/workload"
)

func TestOutcomeOfAMachineWithNoNodeRef(t *testing.T) {
	for name, tc := range map[string]struct {
		nodeErr      error
		passed       metav1.ConditionStatus
		drainStarted metav1.Time
		want         string
	}{
		"no Node is there":            {nil, metav1.ConditionTrue, metav1.Time{}, interlockv1.NoNodeReason},
		"unreachable, never passed":   {workload.ErrUnreachable, metav1.ConditionUnknown, metav1.Time{}, interlockv1.NoNodeReason},
		"unreachable, passed":         {workload.ErrUnreachable, metav1.ConditionTrue, metav1.Time{}, ""},
		"unreachable since mid-drain": {workload.ErrUnreachable, metav1.ConditionUnknown, metav1.Unix(1, 0), ""},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			machine := &clusterv1.Machine{}
			machine.Status.Conditions = []metav1.Condition{{Type: interlockv1.NodeReadyPlusPlusCondition, Status: tc.passed}}
			d := &deletion{scope: &scope{machine: machine, nodeErr: tc.nodeErr}, progress: &state.Deletion{DrainStartedAt: tc.drainStarted}}
			g.Expect((&Reconciler{}).settleIfExempt(t.Context(), d)).To(Succeed())
			g.Expect(d.progress.Outcome).To(Equal(tc.want))
		})
	}
}
