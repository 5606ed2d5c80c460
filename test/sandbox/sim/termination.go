package sim

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Termination is what the cloud saw at the moment it killed an instance.
type Termination struct {
	// Name is the name of the SimMachine and of its Node.
	Name  string
	Image string
	Time  time.Time
	// Machine is nil if it was already gone.
	Machine *clusterv1.Machine
	// Node is nil if there was none.
	Node *corev1.Node
	// Pods are all the pods that were bound to the Node.
	Pods []corev1.Pod
	// Unobserved is set if the workload API server did not answer, so that Node and Pods say nothing.
	Unobserved error
}

// Cordoned reports whether the Node was cordoned.
func (t Termination) Cordoned() bool { return t.Node != nil && t.Node.Spec.Unschedulable }

// Casualties names the pods that died with the instance, leaving out those that no drain moves: DaemonSet pods,
// static pods and finished ones.
func (t Termination) Casualties() []string {
	var names []string
	for i := range t.Pods {
		pod := &t.Pods[i]
		owner := metav1.GetControllerOf(pod)
		_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
		finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		if static || finished || (owner != nil && owner.Kind == "DaemonSet") {
			continue
		}
		names = append(names, pod.Namespace+"/"+pod.Name)
	}
	return names
}

// Drained reports whether the Node was seen cordoned and empty.
func (t Termination) Drained() bool {
	return t.Unobserved == nil && t.Cordoned() && len(t.Casualties()) == 0
}

func (t Termination) String() string {
	switch {
	case t.Unobserved != nil:
		return fmt.Sprintf("%s: terminated unobserved: %v", t.Name, t.Unobserved)
	case t.Node == nil:
		return t.Name + ": terminated with no Node"
	case t.Drained():
		return t.Name + ": terminated cordoned and empty"
	default:
		return fmt.Sprintf("%s: terminated with cordoned=%t and pods %v", t.Name, t.Cordoned(), t.Casualties())
	}
}

// GomegaString keeps whole objects out of failure messages.
func (t Termination) GomegaString() string { return t.String() }
