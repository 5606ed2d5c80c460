package podstatus

import corev1 "k8s.io/api/core/v1"

// Refusal is a kubelet's decision not to run a pod, or not to run it any longer. It leaves the pod Failed.
type Refusal uint8

const (
	// NotRefused is also for a pod that the kubelet ended for a reason that says nothing about the Node's image.
	NotRefused Refusal = iota
	// Unsupported is a pod that needs what the Node does not have or allow. Its successor there would fare the same.
	Unsupported
	// Evicted is a pod that was running when the Node ran short of memory, disk or process IDs.
	Evicted
	// TurnedAway is any other refusal. These happen by chance too, as when the kubelet still counts a terminating pod
	// that the scheduler does not, or when a pod outgrows its own limit on storage.
	TurnedAway
)

// RefusalOf goes by the reasons in Kubernetes' pkg/kubelet.
func RefusalOf(pod *corev1.Pod) Refusal {
	if pod.Status.Phase != corev1.PodFailed {
		return NotRefused
	}
	switch pod.Status.Reason {
	case "", "DeadlineExceeded", "Preempting", "Terminated", "NodeShutdown":
		// Its containers or its time ran out, a critical pod took its place, or the Node was shut down.
		return NotRefused
	case "SysctlForbidden", "AppArmor", "PodOSNotSupported", "PodOSSelectorNodeLabelDoesNotMatch", "PodFeatureUnsupported",
		"PodLevelResourcesNotSupported", "SupplementalGroupsPolicyNotSupported", "InitContainerRestartPolicyForbidden", "SMTAlignmentError":
		return Unsupported
	case "Evicted":
		if Condition(pod, corev1.DisruptionTarget).Reason == corev1.PodReasonTerminationByKubelet {
			return Evicted
		}
	}
	return TurnedAway
}

// LaterRefused finds the latest refused pod among many. It takes the latest so far, which may be nil, and the next pod.
func LaterRefused(latest, next *corev1.Pod) *corev1.Pod {
	if RefusalOf(next) != NotRefused && (latest == nil || latest.CreationTimestamp.Before(&next.CreationTimestamp)) {
		return next
	}
	return latest
}
