package inspect

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain/placement"
	"github.com/capi-interlock/interlock/internal/readiness"
)

// closingTaints keep pods off a Node that is Ready. Other taints may be what the pool is meant to have.
var closingTaints = []string{
	placement.AutoscalerTaint, corev1.TaintNodeOutOfService, corev1.TaintNodeNetworkUnavailable,
	corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure, interlockv1.MaintenanceTaint,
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

// StaysInLoadBalancers reports whether load balancers use the Node, and can count on it. A cordoned one may be about
// to leave them: each drain cordons before it asks, so two cannot both count on the other's Node.
func StaysInLoadBalancers(node *corev1.Node) bool {
	_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
	return !excluded && !node.Spec.Unschedulable && node.DeletionTimestamp == nil && readiness.IsReady(node) &&
		!readiness.HasTaint(node, placement.AutoscalerTaint) && !readiness.HasTaint(node, interlockv1.NotReadyTaint)
}
