package sim

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Labels on every simulated Node.
const (
	// ClusterLabel names the Node's Cluster, since Clusters may share an API server.
	ClusterLabel = "sandbox.interlock.test/cluster"
	// ImageLabel names the image that the instance booted from.
	ImageLabel = "sandbox.interlock.test/image"
	// KubeletLabel is KubeletRunning for as long as kwok is to play the Node's kubelet.
	KubeletLabel   = "sandbox.interlock.test/kubelet"
	KubeletRunning = "running"
)

// KubeletVersion is what a Node reports when its Machine names no version.
const KubeletVersion = "v1.34.3"

// join registers the Node and the mirrors of its static pods.
func (i *instance) join(ctx context.Context) error {
	if node := i.node(); i.workload.Kubelets.Runs(node) {
		return i.workload.Kubelets.Boot(ctx, node)
	}
	objects := []client.Object{i.node()}
	for _, component := range i.spec.StaticPods {
		objects = append(objects, i.mirrorPod(component))
	}
	for _, object := range objects {
		if err := i.workload.Create(ctx, object); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
	}
	return nil
}

func (i *instance) mirrorPod(component string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   metav1.NamespaceSystem,
			Name:        component + "-" + i.name,
			Labels:      map[string]string{"component": component, "tier": "control-plane"},
			Annotations: map[string]string{corev1.MirrorPodAnnotationKey: component},
		},
		Spec: corev1.PodSpec{
			NodeName:    i.name,
			Containers:  []corev1.Container{{Name: component, Image: component}},
			Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		},
	}
}

// node is the Node as the kubelet registers it. It has no conditions yet: the kubelet reports those.
func (i *instance) node() *corev1.Node {
	labels := map[string]string{
		corev1.LabelHostname:   i.name,
		corev1.LabelOSStable:   "linux",
		corev1.LabelArchStable: "amd64",
		ClusterLabel:           i.cluster.Name,
		ImageLabel:             i.spec.Image,
		KubeletLabel:           KubeletRunning,
	}
	maps.Copy(labels, i.spec.NodeLabels)
	resources := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(cmp.Or(i.spec.CPUs, 32), resource.DecimalSI),
		corev1.ResourceMemory: resource.MustParse("128Gi"),
		corev1.ResourcePods:   resource.MustParse("250"),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: i.name, Labels: labels},
		Spec:       corev1.NodeSpec{ProviderID: i.providerID(), Taints: slices.Clone(i.spec.Taints)},
		Status: corev1.NodeStatus{
			Capacity:    resources,
			Allocatable: resources.DeepCopy(),
			Addresses:   []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: i.address}},
			NodeInfo: corev1.NodeSystemInfo{
				KubeletVersion:  cmp.Or(i.version, KubeletVersion),
				OSImage:         i.spec.Image,
				OperatingSystem: "linux",
				Architecture:    "amd64",
			},
		},
	}
}
