package sandbox

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Pods lists pods.
func (a *APIServer) Pods(ctx context.Context, options ...client.ListOption) ([]corev1.Pod, error) {
	list := &corev1.PodList{}
	err := a.List(ctx, list, options...)
	return list.Items, err
}

// PodsOn lists the pods that are bound to a Node.
func (c *Cluster) PodsOn(ctx context.Context, node string) ([]corev1.Pod, error) {
	return c.Workload.Pods(ctx, client.MatchingFields{"spec.nodeName": node})
}

// EndPod has a pod's containers exit, which they never do by themselves. The Job controller takes it from there.
// The management cluster has no Nodes, so its pods go straight from Pending to their end.
func (a *APIServer) EndPod(ctx context.Context, pod *corev1.Pod, exitCode int32, message string) error {
	phase, reason := corev1.PodSucceeded, "Completed"
	if exitCode != 0 {
		phase, reason = corev1.PodFailed, "Error"
	}
	return a.EditStatus(ctx, pod, func() {
		markNotReady(pod)
		pod.Status.Phase = phase
		pod.Status.ContainerStatuses = nil
		for _, container := range pod.Spec.Containers {
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
				Name:  container.Name,
				Image: container.Image,
				State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
					ExitCode: exitCode, Reason: reason, Message: message, StartedAt: pod.CreationTimestamp, FinishedAt: metav1.Now(),
				}},
			})
		}
	})
}

// EndPod waits until the kubelet has started a pod, and then has its containers exit.
func (w *Workload) EndPod(ctx context.Context, pod *corev1.Pod, exitCode int32, message string) error {
	if err := WaitFor(ctx, "pod "+pod.Name+" to start", func(ctx context.Context) error {
		err := w.Get(ctx, client.ObjectKeyFromObject(pod), pod)
		if err == nil && pod.Status.Phase == corev1.PodPending {
			return errors.New("it is Pending")
		}
		return err
	}); err != nil {
		return err
	}
	return w.APIServer.EndPod(ctx, pod, exitCode, message)
}

// PodReady reports whether a pod is Ready and not being deleted.
func PodReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp.IsZero() && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func markNotReady(pod *corev1.Pod) {
	for i := range pod.Status.Conditions {
		if c := &pod.Status.Conditions[i]; c.Type == corev1.PodReady && c.Status != corev1.ConditionFalse {
			c.Status, c.LastTransitionTime = corev1.ConditionFalse, metav1.Now()
		}
	}
}
