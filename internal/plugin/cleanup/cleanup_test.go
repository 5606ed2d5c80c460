package cleanup

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/record"
)

func ownedMachine(stored record.Machine, annotations map[string]string) *clusterv1.Machine {
	machine := &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{
		Annotations: annotations, OwnerReferences: []metav1.OwnerReference{{Controller: new(true)}},
	}}
	machine.Spec.ReadinessGates = []clusterv1.MachineReadinessGate{{ConditionType: "Other"}, {ConditionType: interlockv1.NodeReadyPlusPlusCondition}}
	record.Write(machine, stored)
	return machine
}

func TestOnlyInterlocksAnnotationsGo(t *testing.T) {
	handedOver := interlockv1.PhasePreDrain.Annotation("handed-over")
	machine := ownedMachine(record.Machine{Added: []string{clusterv1.RemediateMachineAnnotation, handedOver}, AddedGate: true}, map[string]string{
		clusterv1.RemediateMachineAnnotation: "", clusterv1.MachineSkipRemediationAnnotation: "", handedOver: "someone-else",
		interlockv1.PhasePostTerminate.Annotation("by-hand"): interlockv1.Owner, interlockv1.ApproveAnnotationPrefix + "/a": "me",
	})
	stripMachine(machine)
	g := NewWithT(t)
	g.Expect(machine.Annotations).To(Equal(map[string]string{clusterv1.MachineSkipRemediationAnnotation: "", handedOver: "someone-else"}))
	g.Expect(machine.Spec.ReadinessGates).To(ConsistOf(HaveField("ConditionType", "Other")))
}

func TestATemplatesGateStays(t *testing.T) {
	g := NewWithT(t)
	fromTemplate, damaged := ownedMachine(record.Machine{}, nil), ownedMachine(record.Machine{Round: 1}, nil)
	damaged.Annotations[interlockv1.StateAnnotation] = "{"
	g.Expect(stripMachine(fromTemplate)).To(BeEmpty())
	g.Expect(stripMachine(damaged)).To(ContainElement(HavePrefix("readiness gate")))
}

func TestSetAsideMachineGetsTheUsersLabelsBack(t *testing.T) {
	machine := ownedMachine(record.Machine{SetAside: &record.SetAside{Labels: map[string]string{
		"tier": "db", clusterv1.MachineSetNameLabel: "a", clusterv1.MachineDeploymentUniqueLabel: "1",
	}}}, nil)
	g := NewWithT(t)
	g.Expect(consequence(machine)).To(ContainSubstring("nothing will replace or delete it"))
	stripMachine(machine)
	g.Expect(machine.Labels).To(Equal(map[string]string{"tier": "db"}))
}

func TestWhoseCordonAndGuard(t *testing.T) {
	for _, tc := range []struct{ ours, leaving, staysCordoned bool }{{true, false, false}, {true, true, true}, {false, false, true}} {
		node := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: true}}
		node.Annotations = map[string]string{interlockv1.AutoscalerScaleDownDisabledAnnotation: "true"}
		left := HaveLen(1)
		if tc.ours {
			node.Annotations[interlockv1.CordonAnnotation], node.Annotations[interlockv1.ScaleDownGuardAnnotation], left = "", "", BeEmpty()
		}
		stripNode(node, tc.leaving)
		NewWithT(t).Expect(node).To(And(HaveField("Spec.Unschedulable", tc.staysCordoned), HaveField("Annotations", left)), "%+v", tc)
	}
}

func TestWhoseLoadBalancerLabel(t *testing.T) {
	for _, tc := range []struct{ ours, leaving, stays bool }{{true, false, false}, {true, true, true}, {false, false, true}} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelNodeExcludeBalancers: "true"}}}
		node.Spec.Taints = []corev1.Taint{{Key: interlockv1.MaintenanceTaint}}
		if tc.ours {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, interlockv1.LeftLoadBalancersAnnotation, "2026-03-01T12:00:00Z")
		}
		stripNode(node, tc.leaving)
		g := NewWithT(t)
		g.Expect(metav1.HasLabel(node.ObjectMeta, corev1.LabelNodeExcludeBalancers)).To(Equal(tc.stays), "%+v", tc)
		g.Expect(node).To(And(HaveField("Annotations", BeEmpty()), HaveField("Spec.Taints", BeEmpty())))
	}
}

func TestWhatFollowsForAMachineInService(t *testing.T) {
	g := NewWithT(t)
	failing := ownedMachine(record.Machine{}, map[string]string{interlockv1.PhaseReadiness.Annotation("smoke"): interlockv1.Owner})
	g.Expect(consequence(failing)).To(BeEmpty())
	failing.Status.Conditions = []metav1.Condition{{Type: interlockv1.NodeReadyPlusPlusCondition, Status: metav1.ConditionFalse, Reason: interlockv1.GatesTimedOutReason}}
	g.Expect(consequence(failing)).To(And(ContainSubstring("GatesTimedOut"), ContainSubstring("replaces the whole pool")))
	g.Expect(stripMachine(failing)).To(ContainElement(HaveSuffix("/smoke")))
	g.Expect(consequence(ownedMachine(record.Machine{Maintenance: &record.Maintenance{}}, nil))).To(ContainSubstring("takes pods again"))
}
