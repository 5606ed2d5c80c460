package gate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// checkPods wants one Ready pod. There can be two, during an update with maxSurge.
func checkPods(ds *appsv1.DaemonSet, pods []*corev1.Pod, f fit) Result {
	var newest *corev1.Pod
	for _, pod := range pods {
		if !pod.DeletionTimestamp.IsZero() {
			continue
		}
		if podCondition(pod, corev1.PodReady).Status == corev1.ConditionTrue {
			return Result{Passed: true}
		}
		if newest == nil || cmp.Or(pod.CreationTimestamp.Compare(newest.CreationTimestamp.Time), strings.Compare(pod.Name, newest.Name)) > 0 {
			newest = pod
		}
	}
	if (newest == nil || newest.Spec.NodeName == "") && len(f.blockedBy) > 0 {
		return Result{Message: describeBlock(ds, f.blockedBy)}
	}
	if newest == nil {
		result := failf("DaemonSet %s has no pod on the Node", nameOf(ds))
		if len(pods) > 0 {
			result = failf("the pod of DaemonSet %s is terminating", nameOf(ds))
		}
		result.Rolling = mayBeUpdating(ds)
		return result
	}
	trouble, starting := diagnose(newest)
	result := failf("pod %s %s", nameOf(newest), trouble)
	result.Rolling = starting && mayBeUpdating(ds)
	return result
}

// mayBeUpdating does not go by the DaemonSet's counts: they show no update once the last Node has its new pod, and
// they can reach the cache before that pod does.
func mayBeUpdating(ds *appsv1.DaemonSet) bool { return ds.Generation > 1 }

func describeBlock(ds *appsv1.DaemonSet, taints []corev1.Taint) string {
	var names []string
	for _, taint := range taints {
		if isInterlocks(taint.Key) {
			return fmt.Sprintf("DaemonSet %s cannot start its pod: it needs the toleration %s", nameOf(ds), Toleration(taint.Key))
		}
		names = append(names, taint.ToString())
	}
	slices.Sort(names)
	return fmt.Sprintf("DaemonSet %s cannot start its pod while the Node has taint %s", nameOf(ds), list(names))
}

// diagnose says why a pod is not Ready, and whether it is merely on its way there for the first time.
func diagnose(pod *corev1.Pod) (trouble string, starting bool) {
	if pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded {
		return "has stopped", false
	}
	if scheduled := podCondition(pod, corev1.PodScheduled); scheduled.Status == corev1.ConditionFalse {
		return "is not scheduled (" + excerpt(scheduled.Reason) + ")", false
	}
	starting = true
	var lastStart time.Time
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		state := container.State
		switch {
		case state.Waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, state.Waiting.Reason):
			return "is in " + excerpt(state.Waiting.Reason), false
		case state.Terminated != nil && state.Terminated.ExitCode != 0:
			return fmt.Sprintf("is not Ready: container %s exited with status %d", container.Name, state.Terminated.ExitCode), false
		case state.Running != nil && state.Running.StartedAt.After(lastStart):
			lastStart = state.Running.StartedAt.Time
		}
		starting = starting && container.RestartCount == 0
	}
	if pod.Status.Phase != corev1.PodRunning {
		return "is starting", starting
	}
	// Ready turns False before the containers start. If it did so later, it had been True.
	wasReady := podCondition(pod, corev1.PodReady).LastTransitionTime.After(lastStart.Add(time.Second))
	return "is not Ready", starting && !wasReady
}

func podCondition(pod *corev1.Pod, conditionType corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == conditionType {
			return condition
		}
	}
	return corev1.PodCondition{}
}
