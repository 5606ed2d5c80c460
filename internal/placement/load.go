package placement

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Load reads the pod's claims and their volumes. Ephemeral ones are left out, since a successor gets its own.
func Load(ctx context.Context, reader client.Reader, pod *corev1.Pod) (Needs, error) {
	needs := Needs{Pod: pod}
	for _, source := range pod.Spec.Volumes {
		if source.PersistentVolumeClaim == nil {
			continue
		}
		if err := needs.addClaim(ctx, reader, source.PersistentVolumeClaim.ClaimName); err != nil && !apierrors.IsNotFound(err) {
			return needs, fmt.Errorf("reading volume %s of pod %s/%s: %w", source.Name, pod.Namespace, pod.Name, err)
		}
	}
	return needs, nil
}

func (n *Needs) addClaim(ctx context.Context, reader client.Reader, name string) error {
	claim, volume := &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{}
	if err := reader.Get(ctx, client.ObjectKey{Namespace: n.Pod.Namespace, Name: name}, claim); err != nil {
		return err
	}
	if n.Claims = append(n.Claims, claim); claim.Spec.VolumeName == "" {
		return nil
	}
	if err := reader.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, volume); err != nil {
		return err
	}
	n.Volumes = append(n.Volumes, volume)
	return nil
}
