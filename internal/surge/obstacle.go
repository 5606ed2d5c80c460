package surge

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/placement"
)

// Obstacle says why the pod cannot have a successor beside it, or returns "".
func (w *Workload) Obstacle(ctx context.Context, reader client.Reader, pod *corev1.Pod, node *corev1.Node) (string, error) {
	needs, err := placement.Load(ctx, reader, pod)
	if err != nil {
		return "", err
	}
	services := &corev1.ServiceList{}
	if err := reader.List(ctx, services, client.InNamespace(pod.Namespace)); err != nil {
		return "", fmt.Errorf("listing the Services of namespace %s: %w", pod.Namespace, err)
	}
	return w.obstacle(needs, node, services.Items), nil
}

func (w *Workload) obstacle(needs placement.Needs, node *corev1.Node, services []corev1.Service) string {
	switch {
	case w.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "its strategy is Recreate"
	case w.maxSurge() == 0:
		return "its maxSurge is 0"
	case w.Spec.Paused:
		return "it is paused"
	case needs.TiedTo(node):
		return "its pod can run only on Node " + node.Name
	}
	for _, claim := range needs.Claims {
		if !slices.ContainsFunc(claim.Spec.AccessModes, isShared) {
			return "its claim " + claim.Name + " allows a single writer"
		}
	}
	for _, v := range needs.Pod.Spec.Volumes {
		if isDisk(v.VolumeSource) {
			return "its volume " + v.Name + " allows a single writer"
		}
	}
	for _, service := range services {
		if service.Spec.Selector[hashLabel] != "" && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(needs.Pod.Labels)) {
			return "Service " + service.Name + " selects its pods by " + hashLabel
		}
	}
	return ""
}

func isShared(mode corev1.PersistentVolumeAccessMode) bool {
	return mode == corev1.ReadWriteMany || mode == corev1.ReadOnlyMany
}

// isDisk is for block devices that a pod names without a claim.
func isDisk(v corev1.VolumeSource) bool {
	return v.AWSElasticBlockStore != nil || v.AzureDisk != nil || v.Cinder != nil || v.FC != nil || v.GCEPersistentDisk != nil ||
		v.ISCSI != nil || v.PortworxVolume != nil || v.RBD != nil || v.VsphereVolume != nil
}
