package machine

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/readiness"
)

// Each member is in maintenance, which is decided without the planner.
func TestGuardControlPlane(t *testing.T) {
	pass := func(s *scope) {
		readiness.SetTaint(s.node, interlockv1.NotReadyTaint, false)
		passCurrentRound(s)
	}
	markedByUs := func(s *scope) { s.record.Add(s.machine, clusterv1.DeleteMachineAnnotation, interlockv1.Owner) }
	markedByHand := func(s *scope) { s.machine.Annotations[clusterv1.DeleteMachineAnnotation] = "yes" }
	upToDate := func(s *scope) { conditions.Delete(s.machine, clusterv1.MachineUpToDateCondition) }
	for name, test := range map[string]struct {
		steps        []func(*scope)
		marked, held bool
	}{
		"never passed":           {marked: true, held: true},
		"passed after all":       {steps: []func(*scope){markedByUs, pass}, held: true},
		"up to date again":       {steps: []func(*scope){markedByUs, upToDate}},
		"a person's mark stays":  {steps: []func(*scope){markedByHand, pass}, marked: true, held: true},
		"also when it's current": {steps: []func(*scope){markedByHand, upToDate}, marked: true},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			s := &scope{
				now: maintenanceStart, cluster: &clusterv1.Cluster{}, machine: &clusterv1.Machine{}, node: &corev1.Node{},
				maintenances: make([]interlockv1.MachineMaintenance, 1),
			}
			s.machine.Labels = map[string]string{clusterv1.MachineControlPlaneLabel: ""}
			s.machine.Annotations = map[string]string{interlockv1.WaitForReplacementAnnotation: interlockv1.Owner}
			conditions.Set(s.machine, metav1.Condition{
				Type: clusterv1.MachineUpToDateCondition, Status: metav1.ConditionFalse, Reason: clusterv1.MachineNotUpToDateReason,
			})
			readiness.SetTaint(s.node, interlockv1.NotReadyTaint, true)
			for _, step := range test.steps {
				step(s)
			}
			storeRecord(s)

			g.Expect((&Reconciler{}).guardControlPlane(t.Context(), s)).To(Succeed())
			g.Expect(metav1.HasAnnotation(s.machine.ObjectMeta, clusterv1.DeleteMachineAnnotation)).To(Equal(test.marked))
			g.Expect(s.held != nil && s.held.reason == interlockv1.InMaintenanceReason).To(Equal(test.held))
		})
	}
}
