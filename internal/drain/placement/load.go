package placement

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/lib/bulk"
)

// Load reads the pods' claims and their volumes. Ephemeral ones are left out, since a successor gets its own.
func Load(ctx context.Context, reader client.Reader, pods []*corev1.Pod) (map[*corev1.Pod]Needs, error) {
	claimKeys, volumeKeys := sets.New[client.ObjectKey](), sets.New[client.ObjectKey]()
	for _, pod := range pods {
		claimKeys.Insert(claimsOf(pod)...)
	}
	claims, err := bulk.Named[*corev1.PersistentVolumeClaim](ctx, reader, &corev1.PersistentVolumeClaimList{}, claimKeys)
	if err != nil {
		return nil, err
	}
	for key := range claimKeys {
		if claim := claims.Get(key.Namespace, key.Name); claim != nil && claim.Spec.VolumeName != "" {
			volumeKeys.Insert(client.ObjectKey{Name: claim.Spec.VolumeName})
		}
	}
	volumes, err := bulk.Named[*corev1.PersistentVolume](ctx, reader, &corev1.PersistentVolumeList{}, volumeKeys)
	if err != nil {
		return nil, err
	}

	all := map[*corev1.Pod]Needs{}
	for _, pod := range pods {
		needs := Needs{Pod: pod}
		for _, key := range claimsOf(pod) {
			if claim := claims.Get(key.Namespace, key.Name); claim != nil {
				needs.Claims = append(needs.Claims, claim)
				if volume := volumes.Get("", claim.Spec.VolumeName); volume != nil {
					needs.Volumes = append(needs.Volumes, volume)
				}
			}
		}
		all[pod] = needs
	}
	return all, nil
}

func claimsOf(pod *corev1.Pod) (keys []client.ObjectKey) {
	for _, source := range pod.Spec.Volumes {
		if source.PersistentVolumeClaim != nil {
			keys = append(keys, client.ObjectKey{Namespace: pod.Namespace, Name: source.PersistentVolumeClaim.ClaimName})
		}
	}
	return keys
}
