package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// SimMachinePool stands for a cloud's scale set. Its instances are the SimMachines with the MachinePool's label.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
type SimMachinePool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   SimMachinePoolSpec   `json:"spec,omitempty,omitzero"`
	Status SimMachinePoolStatus `json:"status,omitempty,omitzero"`
}

// SimMachinePoolSpec lists the instances.
type SimMachinePoolSpec struct {
	ProviderIDList []string `json:"providerIDList,omitempty"`
}

// SimMachinePoolStatus is the observed state of a SimMachinePool.
type SimMachinePoolStatus struct {
	Ready    bool  `json:"ready,omitempty"`
	Replicas int32 `json:"replicas,omitempty"`
	// InfrastructureMachineKind has Cluster API make a Machine for each instance.
	InfrastructureMachineKind string `json:"infrastructureMachineKind,omitempty"`
}

// SimMachinePoolList is a list of SimMachinePools.
//
// +kubebuilder:object:root=true
type SimMachinePoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []SimMachinePool `json:"items"`
}
