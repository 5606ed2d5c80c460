package podhealth

import (
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-interlock/interlock/internal/drain/surge"
)

// Template is what identical pods are made from: one revision of one workload.
type Template struct {
	Kind, Namespace, Name, Revision string
}

// Digest identifies the template. It is short, so that a stored record can hold thousands.
func (t Template) Digest() string {
	return digest(t.Kind + "/" + t.Namespace + "/" + t.Name + "/" + t.Revision)
}

// DigestOf is the Digest of the pod's template, or empty if it has none.
func DigestOf(pod *corev1.Pod) string {
	if template, found := templateOf(pod); found {
		return template.Digest()
	}
	return ""
}

func digest(text string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(text))) }

func (t Template) String() string { return t.Kind + " " + t.Namespace + "/" + t.Name }

// scheduledAt is what a CronJob appends to the name of each Job: the minutes since 1970.
var scheduledAt = regexp.MustCompile(`-\d{8}$`)

// templateOf finds no template for a pod that no controller would recreate.
func templateOf(pod *corev1.Pod) (_ Template, found bool) {
	owner := surge.ControllerOf(pod)
	if owner == nil || isStatic(pod) {
		return Template{}, false
	}
	t := Template{Kind: owner.Kind, Namespace: pod.Namespace, Name: owner.Name, Revision: pod.Labels[appsv1.ControllerRevisionHashLabelKey]}
	if hash := surge.HashOf(pod); hash != "" && owner.Kind == "ReplicaSet" && strings.HasSuffix(owner.Name, "-"+hash) {
		t.Kind, t.Name, t.Revision = "Deployment", strings.TrimSuffix(owner.Name, "-"+hash), hash
	}
	if runsToCompletion(pod) {
		// Such pods have no label for their revision.
		var commands []string
		for _, c := range pod.Spec.Containers {
			commands = slices.Concat(commands, []string{c.Image}, c.Command, c.Args)
		}
		t.Revision = digest(strings.Join(commands, " "))
	}
	if owner.Kind == "Job" && scheduledAt.MatchString(owner.Name) {
		t.Kind, t.Name = "CronJob", scheduledAt.ReplaceAllString(owner.Name, "")
	}
	return t, true
}

func isStatic(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
}

func runsToCompletion(pod *corev1.Pod) bool {
	return pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
}

// ReadyTemplates returns the digests of the templates that have a Ready pod on the Node, sorted. Jobs are left out,
// because their pods need not run again after a drain.
func ReadyTemplates(pods []*Pod, node string) (digests []string) {
	for _, p := range pods {
		if p.Node == node && p.ready && p.hasTemplate() && !p.job {
			digests = append(digests, p.template.Value().Digest())
		}
	}
	slices.Sort(digests)
	return slices.Compact(digests)
}
