package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
	"github.com/capi-interlock/interlock/test/sandbox/sim"
)

// rolloutTimeout is for waits that take in several replacements.
const rolloutTimeout = 5 * time.Minute

// withCanary with no steps is canary: {}.
func withCanary(steps ...interlockv1.CanaryStep) func(*interlockv1.LifecyclePolicySpec) {
	return func(spec *interlockv1.LifecyclePolicySpec) {
		spec.Replacement.Canary = &interlockv1.Canary{Steps: steps}
	}
}

func soakAfter(replaced int32, seconds int32) interlockv1.CanaryStep {
	return interlockv1.CanaryStep{Replaced: intstr.FromInt32(replaced), SoakSeconds: seconds}
}

func pauseAfter(replaced int32) interlockv1.CanaryStep {
	return interlockv1.CanaryStep{Replaced: intstr.FromInt32(replaced), Pause: true}
}

// beHalted matches a policy.
func beHalted(messageParts ...string) types.GomegaMatcher {
	return haveCondition(interlockv1.StalledCondition, metav1.ConditionTrue, interlockv1.RolloutHaltedReason, messageParts...)
}

// haveRolloutWaiting matches a policy that has a pool which waits for this reason.
func haveRolloutWaiting(reason string, messageParts ...string) types.GomegaMatcher {
	matchers := []types.GomegaMatcher{HaveField("Reason", reason)}
	for _, part := range messageParts {
		matchers = append(matchers, HaveField("Message", ContainSubstring(part)))
	}
	return HaveField("Status.Rollouts", ContainElement(And(matchers...)))
}

func beClosedByRollout() types.GomegaMatcher { return haveTaint(interlockv1.RolloutTaint) }

// rolloutOf polls a pool's MachineRollout.
func (e *env) rolloutOf(pool *sandbox.Pool) func() (*interlockv1.MachineRollout, error) {
	return func() (*interlockv1.MachineRollout, error) {
		rollouts := &interlockv1.MachineRolloutList{}
		err := e.Management.List(e.ctx, rollouts, client.InNamespace(e.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: e.Name})
		for i := range rollouts.Items {
			if rollouts.Items[i].Pool.Name == pool.Name {
				return &rollouts.Items[i], nil
			}
		}
		return nil, cmp.Or(err, fmt.Errorf("pool %s has no MachineRollout", pool.Name))
	}
}

// nodesOf polls the Cluster's Nodes that have this image.
func (e *env) nodesOf(image string) func() ([]corev1.Node, error) {
	return func() ([]corev1.Node, error) {
		nodes := &corev1.NodeList{}
		err := e.Workload.List(e.ctx, nodes, client.MatchingLabels{sim.ClusterLabel: e.Name, sim.ImageLabel: image})
		return nodes.Items, err
	}
}

// deletingMachine waits until the Cluster has one, and returns its name.
func (e *env) deletingMachine() string {
	e.t.Helper()
	return e.machineThat(Not(notBeDeleting()))
}

// fragileOnEach gives each Node a single replica with a Service, which a CrashingImage crashes.
func (e *env) fragileOnEach(nodes ...string) {
	e.t.Helper()
	for _, node := range nodes {
		e.Eventually(e.node(node)).Should(Satisfy(sandbox.Serving))
		e.exposedApp("on-"+node[len(node)-5:], 1, sandbox.Fragile, sandbox.Preferring(node))
	}
}

// deletingMachineOf waits until just one of these Machines is left, and is deleting.
func (e *env) deletingMachineOf(names ...string) string {
	e.t.Helper()
	var left []clusterv1.Machine
	e.Eventually(func() ([]clusterv1.Machine, error) {
		machines, err := e.Machines(e.ctx)
		left = slices.DeleteFunc(machines, func(m clusterv1.Machine) bool { return !slices.Contains(names, m.Name) })
		return left, err
	}).Should(ConsistOf(Not(notBeDeleting())))
	return left[0].Name
}

// beStandingBy matches a Machine that is drained, and keeps its instance for a canary's step.
func beStandingBy(reason string, messageParts ...string) types.GomegaMatcher {
	return And(beHeld(reason, append(messageParts, "in case its pods have to come back")...), haveCondition(interlockv1.DrainingSucceededCondition, metav1.ConditionTrue, ""))
}

// machineThat waits until one of the Cluster's Machines matches, and returns its name.
func (e *env) machineThat(matches types.GomegaMatcher) string {
	e.t.Helper()
	var found []clusterv1.Machine
	e.Eventually(e.Machines, rolloutTimeout).WithArguments(e.ctx).Should(ContainElement(matches, &found))
	return found[0].Name
}

// appPods polls the pods of the test's namespace, but for agents' and those that have ended.
func (e *env) appPods() ([]corev1.Pod, error) {
	pods := &corev1.PodList{}
	err := e.Workload.List(e.ctx, pods, client.InNamespace(e.Namespace))
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOf(&pod)
		return (owner != nil && owner.Kind == "DaemonSet") || pod.Status.Phase == corev1.PodFailed
	}), err
}

// beReadyOn matches so many pods, all Ready on these Nodes.
func beReadyOn(count int, nodes ...string) types.GomegaMatcher {
	ready := Satisfy(func(pod corev1.Pod) bool { return sandbox.PodReady(&pod) })
	return And(HaveLen(count), HaveEach(And(ready, HaveField("Spec.NodeName", BeElementOf(nodes)))))
}
