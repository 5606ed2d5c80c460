package remote

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/drain/consent"
	"github.com/capi-interlock/interlock/internal/drain/placement"
	"github.com/capi-interlock/interlock/internal/drain/surge"
)

// Drained is a Machine's Node, and the pods that its drain would evict.
type Drained struct {
	Node *corev1.Node
	Pods []*corev1.Pod
	// Awaited are the pods that it would wait for instead, until they have completed.
	Awaited []*corev1.Pod
}

// Drained returns what the Machine's drain would evict. It is empty if the Machine has no Node, or is not to be drained.
func (w *Cluster) Drained(management client.Client, cluster *clusterv1.Cluster, machine *clusterv1.Machine) (Drained, error) {
	if known, found := w.drained[machine.Name]; found {
		return known, nil
	}
	node, err := w.NodeOf(machine)
	if node == nil || metav1.HasAnnotation(machine.ObjectMeta, clusterv1.ExcludeNodeDrainingAnnotation) {
		return Drained{}, err
	}
	pods, awaited, err := drain.Select(w.ctx, management, w.client, drain.Request{Cluster: cluster, Machine: machine, Node: node})
	if err == nil {
		w.drained[machine.Name] = Drained{node, pods, awaited}
	}
	return w.drained[machine.Name], err
}

// Requests returns what the pods have asked of a drain.
func (w *Cluster) Requests(pods []*corev1.Pod) (requests []consent.Request, _ error) {
	if len(pods) == 0 {
		return nil, nil
	}
	if err := listOnce(w, &w.allNamespaces); err != nil {
		return nil, err
	}
	for _, pod := range pods {
		var annotations map[string]string
		if at := slices.IndexFunc(w.allNamespaces.Items, func(n corev1.Namespace) bool { return n.Name == pod.Namespace }); at >= 0 {
			annotations = w.allNamespaces.Items[at].Annotations
		}
		requests = append(requests, consent.RequestOf(pod, annotations))
	}
	return requests, nil
}

// PodsIn returns all pods of a namespace.
func (w *Cluster) PodsIn(namespace string) ([]corev1.Pod, error) {
	list := w.namespaces[namespace]
	err := listOnce(w, &list, client.InNamespace(namespace))
	if w.namespaces[namespace] = list; err != nil {
		return nil, err
	}
	return list.Items, nil
}

// PodsOn returns all pods of a Node.
func (w *Cluster) PodsOn(node string) ([]corev1.Pod, error) {
	var list corev1.PodList
	err := w.client.List(w.ctx, &list, client.MatchingFields{"spec.nodeName": node})
	return list.Items, err
}

// Owners returns the pods' controllers.
func (w *Cluster) Owners(pods []*corev1.Pod) (surge.Owners, error) {
	return drain.LoadOwners(w.ctx, w.client, pods)
}

// SurgeObstacles says why each pod cannot be surged, or "" if it can. It assumes that the Node's replacement exists.
func (w *Cluster) SurgeObstacles(node *corev1.Node, owners surge.Owners, pods []*corev1.Pod) (map[*corev1.Pod]string, error) {
	if len(pods) == 0 {
		return nil, nil
	}
	if err := errors.Join(listOnce(w, &w.nodes), listOnce(w, &w.budgets)); err != nil {
		return nil, err
	}
	nodes := []*corev1.Node{placement.ReplacementOf(node)}
	for i := range w.nodes.Items {
		nodes = append(nodes, &w.nodes.Items[i])
	}
	site, err := drain.LoadSite(w.ctx, w.client, node, nodes, w.budgets.Items, pods)
	if err != nil {
		return nil, err
	}
	obstacles := map[*corev1.Pod]string{}
	for _, pod := range pods {
		if obstacles[pod] = surge.NoDeployment; owners.Deployments[pod] != nil {
			obstacles[pod] = site.Obstacle(owners.Deployments[pod], pod)
		}
	}
	return obstacles, nil
}
