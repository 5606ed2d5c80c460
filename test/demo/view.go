package main

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
	"github.com/capi-interlock/interlock/test/sandbox/sim"
)

// view is one look at the clusters and the cloud.
type view struct {
	machines     []clusterv1.Machine
	nodes        []corev1.Node
	pods         []corev1.Pod
	terminations []sim.Termination
}

func (s *scene) look(ctx context.Context) (v *view, err error) {
	v = &view{terminations: s.cluster.Terminations()}
	if v.machines, err = s.pool.Machines(ctx); err != nil {
		return nil, err
	}
	// Pods before Nodes: a pod seen on a Node that is still tainted afterwards did land early.
	if s.app != nil {
		if v.pods, err = s.app.Pods(ctx); err != nil {
			return nil, err
		}
	}
	v.nodes, err = s.pool.Nodes(ctx)
	return v, err
}

// keptPromises checks what must be true at every moment of a rollout.
func (v *view) keptPromises() error {
	for _, pod := range v.pods {
		if node := v.node(pod.Spec.NodeName); node != nil && sandbox.HasTaint(node, interlockv1.NotReadyTaint) {
			return fmt.Errorf("pod %s landed on %s before its gates passed", pod.Name, node.Name)
		}
	}
	if serving := v.serving(); len(serving) < poolSize {
		return fmt.Errorf("a good Node was given up: only %v are serving", serving)
	}
	for _, termination := range v.terminations {
		if !termination.Drained() {
			return fmt.Errorf("an instance died undrained: %s", termination)
		}
	}
	return nil
}

func (v *view) serving() (names []string) {
	for i := range v.nodes {
		if sandbox.Serving(&v.nodes[i]) {
			names = append(names, v.nodes[i].Name)
		}
	}
	return names
}

func (v *view) node(name string) *corev1.Node {
	if i := slices.IndexFunc(v.nodes, func(node corev1.Node) bool { return node.Name == name }); i >= 0 {
		return &v.nodes[i]
	}
	return nil
}

func (v *view) readyPods(node string) (ready int) {
	for i := range v.pods {
		if pod := &v.pods[i]; pod.Spec.NodeName == node && sandbox.PodReady(pod) {
			ready++
		}
	}
	return ready
}

// anyMachine reports whether the verdict on some Machine has this reason.
func (v *view) anyMachine(reason string) bool {
	return slices.ContainsFunc(v.machines, func(machine clusterv1.Machine) bool { return verdict(&machine).Reason == reason })
}

// nodeState is a Node's image, and whether it takes pods.
func (v *view) nodeState(name string) (image, state string) {
	node := v.node(name)
	switch {
	case node == nil:
		return "-", "none"
	case node.Spec.Unschedulable:
		state = "cordoned"
	case sandbox.Serving(node):
		state = "serving"
	default:
		state = "tainted"
	}
	return node.Labels[sim.ImageLabel], state
}

// verdict is the condition of Interlock's that says most about a Machine right now.
func verdict(machine *clusterv1.Machine) metav1.Condition {
	conditions := machine.Status.Conditions
	conditionType := interlockv1.NodeReadyPlusPlusCondition
	switch {
	case meta.IsStatusConditionTrue(conditions, interlockv1.HeldCondition):
		conditionType = interlockv1.HeldCondition
	case !machine.DeletionTimestamp.IsZero():
		conditionType = interlockv1.DrainingSucceededCondition
	}
	if condition := meta.FindStatusCondition(conditions, conditionType); condition != nil {
		return *condition
	}
	return metav1.Condition{}
}
