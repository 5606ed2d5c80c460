package inspect

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// closingTaints keep pods off a Node that is Ready. Other taints may be what the pool is meant to have.
var closingTaints = []string{
	"ToBeDeletedByClusterAutoscaler", corev1.TaintNodeOutOfService, corev1.TaintNodeNetworkUnavailable,
	corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure,
}

// Closed says why another Node's pods should not be sent to this one, or returns "". It reads on from the Machine's name.
func Closed(machine *clusterv1.Machine, node *corev1.Node) string {
	if IsMarked(machine) {
		return "is marked to go, by the annotation " + clusterv1.DeleteMachineAnnotation
	}
	if node.Spec.Unschedulable {
		return "is cordoned"
	}
	for _, taint := range node.Spec.Taints {
		if slices.Contains(closingTaints, taint.Key) {
			return "has the taint " + taint.Key
		}
	}
	return ""
}
