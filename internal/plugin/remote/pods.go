package remote

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/surge"
)

// Drained is a Machine's Node, and the pods that its drain would evict.
type Drained struct {
	Node *corev1.Node
	Pods []*corev1.Pod
}

// Drained has no pods for a Machine that has no Node, or is not to be drained.
func (w *Workload) Drained(management client.Client, cluster *clusterv1.Cluster, machine *clusterv1.Machine) (Drained, error) {
	if known, found := w.drained[machine.Name]; found {
		return known, nil
	}
	node, err := w.NodeOf(machine)
	if node == nil || metav1.HasAnnotation(machine.ObjectMeta, clusterv1.ExcludeNodeDrainingAnnotation) {
		return Drained{}, err
	}
	pods, err := drain.Evictable(w.ctx, management, w.client, drain.Request{Cluster: cluster, Machine: machine, Node: node})
	if err == nil {
		w.drained[machine.Name] = Drained{node, pods}
	}
	return w.drained[machine.Name], err
}

// PodsIn returns all pods of a namespace.
func (w *Workload) PodsIn(namespace string) ([]corev1.Pod, error) {
	list := w.namespaces[namespace]
	err := listOnce(w, &list, client.InNamespace(namespace))
	if w.namespaces[namespace] = list; err != nil {
		return nil, err
	}
	return list.Items, nil
}

// Deployments has an entry for each of the pods that a Deployment has made.
func (w *Workload) Deployments(pods []*corev1.Pod) (map[*corev1.Pod]*surge.Workload, error) {
	return surge.Load(w.ctx, w.client, pods)
}

// SurgeObstacle says why the pod cannot have a successor beside it, or returns "". deployment may be nil.
func (w *Workload) SurgeObstacle(deployment *surge.Workload, pod *corev1.Pod, node *corev1.Node) (string, error) {
	if deployment == nil {
		return "it is no Deployment", nil
	}
	return deployment.Obstacle(w.ctx, w.client, pod, node)
}
