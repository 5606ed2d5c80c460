// Package v1alpha1 is the API of the sandbox's simulated infrastructure provider.
//
// +kubebuilder:object:generate=true
// +groupName=infrastructure.cluster.x-k8s.io
package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// GroupVersion is the group and version of these kinds.
var GroupVersion = schema.GroupVersion{Group: "infrastructure.cluster.x-k8s.io", Version: "v1alpha1"}

// AddToScheme registers these kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&SimCluster{}, &SimClusterList{}, &SimClusterTemplate{}, &SimClusterTemplateList{},
		&SimMachine{}, &SimMachineList{}, &SimMachineTemplate{}, &SimMachineTemplateList{},
		&SimMachinePool{}, &SimMachinePoolList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// Instance describes a simulated server and the Node that it registers.
type Instance struct {
	// Image becomes a Node label. Its name decides what containers do: see sandbox.BadImage.
	Image string `json:"image,omitempty"`
	// NodeLabels are the labels that the kubelet registers with.
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	// Taints are the taints that the kubelet registers with.
	Taints []corev1.Taint `json:"taints,omitempty"`
	// CPUs is what the Node offers. Default 32.
	CPUs int64 `json:"cpus,omitempty"`
	// BootDelay is the time from launch until the Node registers.
	BootDelay metav1.Duration `json:"bootDelay,omitempty,omitzero"`
	// StaticPods are the components that run as static pods in kube-system, named <component>-<node>.
	StaticPods []string `json:"staticPods,omitempty"`
	// NeverJoins makes an instance that runs but never registers a Node.
	NeverJoins bool `json:"neverJoins,omitempty"`
}

// Initialization is the part of the status that Cluster API waits for.
type Initialization struct {
	Provisioned bool `json:"provisioned,omitempty"`
}

// SimMachine is one simulated server.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:printcolumn:name=Image,type=string,JSONPath=.spec.image
type SimMachine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   SimMachineSpec   `json:"spec,omitempty"`
	Status SimMachineStatus `json:"status,omitempty,omitzero"`
}

// SimMachineSpec is the desired state of a SimMachine.
type SimMachineSpec struct {
	Instance `json:",inline"`

	ProviderID string `json:"providerID,omitempty"`
}

// SimMachineStatus is the observed state of a SimMachine.
type SimMachineStatus struct {
	Initialization Initialization             `json:"initialization,omitempty,omitzero"`
	Addresses      []clusterv1.MachineAddress `json:"addresses,omitempty"`
}

// SimMachineTemplate is what SimMachines are cloned from.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
type SimMachineTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec SimMachineTemplateSpec `json:"spec"`
}

// SimMachineTemplateSpec holds the template.
type SimMachineTemplateSpec struct {
	Template SimMachineTemplateResource `json:"template"`
}

// SimMachineTemplateResource is the part of a SimMachine that a template sets.
type SimMachineTemplateResource struct {
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitempty,omitzero"`
	Spec       SimMachineSpec       `json:"spec"`
}

// SimCluster stands for a Cluster's network and load balancer.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
type SimCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   SimClusterSpec   `json:"spec,omitempty"`
	Status SimClusterStatus `json:"status,omitempty,omitzero"`
}

// SimClusterSpec is the desired state of a SimCluster.
type SimClusterSpec struct {
	ControlPlaneEndpoint clusterv1.APIEndpoint `json:"controlPlaneEndpoint,omitempty,omitzero"`
}

// SimClusterStatus is the observed state of a SimCluster.
type SimClusterStatus struct {
	Initialization Initialization `json:"initialization,omitempty,omitzero"`
}

// SimClusterTemplate is what a ClusterClass clones SimClusters from.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
type SimClusterTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec SimClusterTemplateSpec `json:"spec"`
}

// SimClusterTemplateSpec holds the template.
type SimClusterTemplateSpec struct {
	Template SimClusterTemplateResource `json:"template"`
}

// SimClusterTemplateResource is the part of a SimCluster that a template sets.
type SimClusterTemplateResource struct {
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitempty,omitzero"`
	Spec       SimClusterSpec       `json:"spec"`
}

// SimMachineList is a list of SimMachines.
//
// +kubebuilder:object:root=true
type SimMachineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []SimMachine `json:"items"`
}

// SimMachineTemplateList is a list of SimMachineTemplates.
//
// +kubebuilder:object:root=true
type SimMachineTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []SimMachineTemplate `json:"items"`
}

// SimClusterList is a list of SimClusters.
//
// +kubebuilder:object:root=true
type SimClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []SimCluster `json:"items"`
}

// SimClusterTemplateList is a list of SimClusterTemplates.
//
// +kubebuilder:object:root=true
type SimClusterTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []SimClusterTemplate `json:"items"`
}
