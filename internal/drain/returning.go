package drain

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// returningPause is how long a returning pod is left alone. Without it, evicting and recreating would spin.
const returningPause = 20 * time.Second

// instanceLabels differ between one pod of a workload and the next, so they are no use in a rule.
var instanceLabels = []string{
	appsv1.DefaultDeploymentUniqueLabelKey, appsv1.ControllerRevisionHashLabelKey, appsv1.StatefulSetPodNameLabel,
	appsv1.PodIndexLabel, batchv1.ControllerUidLabel, batchv1.JobNameLabel, "controller-uid", "job-name",
}

// returning reports whether pod was created during the drain and came to the Node despite the cordon.
func (p *pass) returning(pod *corev1.Pod) bool {
	return !p.StartedAt.IsZero() && pod.CreationTimestamp.After(p.StartedAt) && ignoresCordon(pod)
}

func ignoresCordon(pod *corev1.Pod) bool {
	tolerates := slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Key == "" || t.Key == corev1.TaintNodeUnschedulable) && t.Value == "" &&
			(t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
	})
	// The scheduler's binding leaves no field manager, so nodeName has one only if the pod's creator set it.
	return tolerates || slices.ContainsFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:nodeName"`))
	})
}

// spareReturning reports whether pod has come back too recently to be evicted again.
func (p *pass) spareReturning(pod *corev1.Pod) bool {
	until := pod.CreationTimestamp.Add(returningPause)
	if !p.returning(pod) || !p.Now.Before(until) {
		return false
	}
	p.recheckBy(until)
	return true
}

func (p *pass) reportReturning(pods []*corev1.Pod) {
	obstacles := map[string]bool{}
	for _, pod := range pods {
		if !p.returning(pod) {
			continue
		}
		creator := "something in namespace " + pod.Namespace
		if owner := metav1.GetControllerOf(pod); owner != nil {
			creator = owner.Kind + " " + pod.Namespace + "/" + owner.Name
		}
		obstacles[creator+" keeps recreating a pod that ignores the cordon; to end the loop, "+p.remedy(pod)] = true
	}
	for _, obstacle := range slices.Sorted(maps.Keys(obstacles)) {
		p.block("%s", obstacle)
	}
}

func (p *pass) remedy(pod *corev1.Pod) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(pod.Labels)) {
		if !slices.Contains(instanceLabels, key) && len(pairs) < maxNames {
			pairs = append(pairs, fmt.Sprintf("%q:%q", key, pod.Labels[key]))
		}
	}
	if len(pairs) == 0 {
		return "give its pods the label " + clusterv1.PodDrainLabel + "=skip"
	}
	return fmt.Sprintf(`create a MachineDrainRule in namespace %s with spec `+
		`{"drain":{"behavior":"Skip"},"pods":[{"selector":{"matchLabels":{%s}},"namespaceSelector":{"matchLabels":{%q:%q}}}]}`,
		p.Machine.Namespace, strings.Join(pairs, ","), corev1.LabelMetadataName, pod.Namespace)
}
