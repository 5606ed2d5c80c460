package sandbox

import (
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Images for instances. Any name will do, and one that starts with the name of a faulty image has its fault.
const (
	OldImage  = "v1"
	GoodImage = "v2"
	// BadImage crashes agents.
	BadImage = "bad"

	// On these, agents run well, and the containers of Fragile apps do what the name says.
	CrashingImage    = string(Crashing)
	ExitingImage     = string(Exiting)
	UnreadyImage     = string(Unready)
	UnstartableImage = string(Unstartable)
	NoSandboxImage   = string(NoSandbox)
	RejectingImage   = string(Rejected)
	EvictingImage    = string(Evicted)
	DyingImage       = string(KillingNode)
)

// ContainersAnnotation on a pod tells its kubelet what the containers do. Without it they run.
const ContainersAnnotation = "sandbox.interlock.test/containers"

// Containers is a value of ContainersAnnotation.
type Containers string

const (
	// Starting keeps kwok from reporting on a new pod. A real kubelet does not wait.
	Starting Containers = "starting"
	// Running makes a pod Ready.
	Running Containers = "running"
	// Completing containers exit with 0 after two seconds. On kwok, use EndPod.
	Completing Containers = "completing"
	// Crashing containers exit with 1 at once, and are never Ready. kwok skips to the third restart.
	Crashing Containers = "crashing"
	// Exiting containers exit with 1 two seconds after each start, and are Ready until then.
	Exiting Containers = "exiting"
	// Unready containers run and fail their probes. The pod must be Probed.
	Unready Containers = "unready"
	// Unstartable containers end with containerd's StartError.
	Unstartable Containers = "unstartable"
	// NoSandbox is a pod whose network cannot be set up.
	NoSandbox Containers = "no-sandbox"
	// Rejected is a pod that the kubelet does not admit, for a sysctl. A real kubelet goes by the pod's sysctls.
	Rejected Containers = "rejected"
	// Evicted containers use up the Node's memory after 15 seconds, and the kubelet evicts them.
	Evicted Containers = "evicted"
	// KillingNode containers take their kubelet down after 15 seconds. On kwok, use StopKubelet.
	KillingNode Containers = "killing-node"
)

const (
	// crashesOnLabel marks the pods whose fate depends on their Node's image: BadImage for agents, and CrashingImage for Fragile apps.
	crashesOnLabel = "sandbox.interlock.test/crashes-on"
	// fragileSysctl is what Fragile apps need, and every image but RejectingImage allows.
	fragileSysctl = "net.core.somaxconn"
)

// faultsOf says what containers do on an image instead of running, by the value of their pod's crashesOnLabel.
func faultsOf(image string) map[string]Containers {
	if strings.HasPrefix(image, BadImage) {
		return map[string]Containers{BadImage: Crashing}
	}
	for _, fault := range []Containers{Crashing, Exiting, Unready, Unstartable, NoSandbox, Rejected, Evicted, KillingNode} {
		if strings.HasPrefix(image, string(fault)) {
			return map[string]Containers{CrashingImage: fault}
		}
	}
	return nil
}

// Fragile makes an app's pods suffer the fault of their Node's image.
func Fragile(d *appsv1.Deployment) { MakeFragile(&d.Spec.Template) }

// MakeFragile is Fragile for any kind of workload.
func MakeFragile(template *corev1.PodTemplateSpec) {
	crashOn(template, CrashingImage)
	template.Spec.SecurityContext = &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: fragileSysctl, Value: "1024"}}}
}

func crashOn(template *corev1.PodTemplateSpec, image string) {
	template.Labels[crashesOnLabel] = image
	SetContainers(template, Starting)
}

// SetContainers says what the containers of a template's pods do, unless their Node's image does.
func SetContainers(template *corev1.PodTemplateSpec, containers Containers) {
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, ContainersAnnotation, string(containers))
}

// SlowToStart has an app's pods take so long to be Ready once they have a Node.
func SlowToStart(takes time.Duration) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) {
		metav1.SetMetaDataAnnotation(&d.Spec.Template.ObjectMeta, "sandbox.interlock.test/start-takes", takes.String())
	}
}

// Probed gives an app's pods a readiness probe.
func Probed(d *appsv1.Deployment) { AddProbe(&d.Spec.Template) }

// AddProbe is Probed for any kind of workload. It is an exec probe, since nothing listens at a pod's address.
func AddProbe(template *corev1.PodTemplateSpec) {
	template.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}}, PeriodSeconds: 2,
	}
}
