package sandbox

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/test/sandbox/sim"
)

// Nodes lists the Cluster's Nodes by name.
func (c *Cluster) Nodes(ctx context.Context) ([]corev1.Node, error) {
	return c.nodes(ctx, client.MatchingLabels{sim.ClusterLabel: c.Name})
}

func (c *Cluster) nodes(ctx context.Context, labels client.MatchingLabels) ([]corev1.Node, error) {
	list := &corev1.NodeList{}
	err := c.Workload.List(ctx, list, labels)
	return list.Items, err
}

// Node reads one Node. It has the name of its Machine.
func (c *Cluster) Node(ctx context.Context, name string) (*corev1.Node, error) {
	node := &corev1.Node{}
	return node, c.Workload.Get(ctx, client.ObjectKey{Name: name}, node)
}

// EditNode changes a Node's metadata or spec.
func (c *Cluster) EditNode(ctx context.Context, name string, change func(*corev1.Node)) error {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	return c.Workload.Edit(ctx, node, func() { change(node) })
}

// EditNodeStatus changes a Node's status. The kubelet leaves the change alone.
func (c *Cluster) EditNodeStatus(ctx context.Context, name string, change func(*corev1.Node)) error {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	return c.Workload.EditStatus(ctx, node, func() { change(node) })
}

// SetNodeCondition reports a condition as an agent on the Node would. Times left zero are filled in.
func (c *Cluster) SetNodeCondition(ctx context.Context, name string, condition corev1.NodeCondition) error {
	return c.EditNodeStatus(ctx, name, func(node *corev1.Node) { setNodeCondition(node, condition) })
}

func setNodeCondition(node *corev1.Node, condition corev1.NodeCondition) {
	existing := NodeCondition(node, condition.Type)
	if condition.LastHeartbeatTime.IsZero() {
		condition.LastHeartbeatTime = metav1.Now()
	}
	if condition.LastTransitionTime.IsZero() {
		condition.LastTransitionTime = metav1.Now()
		if existing != nil && existing.Status == condition.Status {
			condition.LastTransitionTime = existing.LastTransitionTime
		}
	}
	if existing != nil {
		*existing = condition
	} else {
		node.Status.Conditions = append(node.Status.Conditions, condition)
	}
}

// StopKubelet makes a Node dead while its instance lives: it turns Unknown at once, its pods stop being Ready, and
// those that are deleted stay Terminating. Kubernetes then adds the unreachable taints. It needs kwok: see Kubelet.Kill.
func (c *Cluster) StopKubelet(ctx context.Context, name string) error {
	return c.StopKubeletSince(ctx, name, metav1.Now())
}

// StopKubeletSince is StopKubelet for a Node that seems to have been dead since some earlier time.
func (c *Cluster) StopKubeletSince(ctx context.Context, name string, since metav1.Time) error {
	if err := c.EditNodeStatus(ctx, name, func(node *corev1.Node) {
		node.Labels[sim.KubeletLabel] = "stopped"
		setNodeCondition(node, corev1.NodeCondition{
			Type:               corev1.NodeReady,
			Status:             corev1.ConditionUnknown,
			Reason:             "NodeStatusUnknown",
			Message:            "Kubelet stopped posting node status.",
			LastHeartbeatTime:  since,
			LastTransitionTime: since,
		})
	}); err != nil {
		return err
	}
	pods, err := c.PodsOn(ctx, name)
	if err != nil {
		return err
	}
	for i := range pods {
		pod := &pods[i]
		if err := c.Workload.EditStatus(ctx, pod, func() { markNotReady(pod) }); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// StartKubelet brings a Node back after StopKubelet.
func (c *Cluster) StartKubelet(ctx context.Context, name string) error {
	return c.EditNodeStatus(ctx, name, func(node *corev1.Node) {
		node.Labels[sim.KubeletLabel] = sim.KubeletRunning
		setNodeCondition(node, corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady"})
	})
}

// ReregisterNode deletes a Node with its pods, and registers it afresh under the same name.
func (c *Cluster) ReregisterNode(ctx context.Context, name string) error {
	return c.Sandbox.Cloud.Reregister(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name})
}

// NodeCondition returns a Node's condition, or nil.
func NodeCondition(node *corev1.Node, conditionType corev1.NodeConditionType) *corev1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == conditionType }); i >= 0 {
		return &node.Status.Conditions[i]
	}
	return nil
}

// HasTaint reports whether a Node has a taint with this key.
func HasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

// Serving reports whether a Node is Ready and would take an ordinary pod.
func Serving(node *corev1.Node) bool {
	ready := NodeCondition(node, corev1.NodeReady)
	repels := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule })
	return ready != nil && ready.Status == corev1.ConditionTrue && !node.Spec.Unschedulable && !repels
}
