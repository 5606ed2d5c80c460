package sandbox

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/lib/podstatus"
	"github.com/capi-interlock/interlock/internal/lib/podstatus/kubelettest"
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
	return a.EditStatus(ctx, pod, func() {
		ran := max(time.Since(pod.CreationTimestamp.Time), time.Second)
		ended := kubelettest.Life{EndsAt: ran, ExitCode: exitCode}.StatusAt(pod.CreationTimestamp.Time, ran)
		status := ended.ContainerStatuses[0]
		status.State.Terminated.Message = message
		// A kubelet keeps the conditions that others have set, such as DisruptionTarget.
		others := slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return slices.ContainsFunc(ended.Conditions, func(own corev1.PodCondition) bool { return own.Type == c.Type })
		})
		pod.Status.Phase, pod.Status.Conditions, pod.Status.ContainerStatuses = ended.Phase, append(others, ended.Conditions...), nil
		for _, container := range pod.Spec.Containers {
			status.Name, status.Image = container.Name, container.Image
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, status)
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
func PodReady(pod *corev1.Pod) bool { return pod.DeletionTimestamp.IsZero() && podstatus.IsReady(pod) }

func markNotReady(pod *corev1.Pod) {
	for i := range pod.Status.Conditions {
		if c := &pod.Status.Conditions[i]; c.Type == corev1.PodReady && c.Status != corev1.ConditionFalse {
			c.Status, c.LastTransitionTime = corev1.ConditionFalse, metav1.Now()
		}
	}
}
