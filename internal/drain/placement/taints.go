package placement

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

// Nothing marks a taint as one that will go, so these are the conventions in use.
var (
	temporaryPrefixes = []string{
		"node.kubernetes.io/",
		"readiness.k8s.io/",
		"startup-taint.cluster-autoscaler.kubernetes.io/",
		"ignore-taint.cluster-autoscaler.kubernetes.io/",
	}
	temporarySuffixes = []string{"not-ready", "/uninitialized", "/unregistered"}
)

// IsTemporaryTaint tells a taint that says "not yet" from one that reserves the Node. If the first kind counted, every
// pod that is still waiting for a new Node would look as if it were not meant for it.
func IsTemporaryTaint(key string) bool {
	return IsInterlocksTaint(key) ||
		slices.ContainsFunc(temporaryPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) ||
		slices.ContainsFunc(temporarySuffixes, func(suffix string) bool { return strings.HasSuffix(key, suffix) })
}

// IsInterlocksTaint is true of the taints with which gates and rollouts close a Node.
func IsInterlocksTaint(key string) bool {
	return key == interlockv1.NotReadyTaint || key == interlockv1.DegradedTaint || key == interlockv1.RolloutTaint
}

// AutoscalerTaint is on a Node that the cluster autoscaler is about to remove.
const AutoscalerTaint = "ToBeDeletedByClusterAutoscaler"

// LastingTaints returns the taints that another Node of the same pool would have too, once it serves.
func LastingTaints(node *corev1.Node) []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool {
		return IsTemporaryTaint(taint.Key) || taint.Key == interlockv1.MaintenanceTaint || taint.Key == AutoscalerTaint
	})
}
