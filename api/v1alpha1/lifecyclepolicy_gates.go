package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Gate is one check of a Node. It has exactly one kind.
// +kubebuilder:validation:XValidation:rule="[has(self.daemonSet), has(self.criticalPods), has(self.matchLabels), has(self.matchAnnotations), has(self.nodeCondition), has(self.csiDriver), has(self.expression), has(self.hook)].exists_one(set, set)",message="needs exactly one of daemonSet, criticalPods, matchLabels, matchAnnotations, nodeCondition, csiDriver, expression and hook"
type Gate struct {
	// name stands for the gate in messages.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$`
	Name string `json:"name"`

	// daemonSet passes when the DaemonSet has a Ready pod on the Node. One with no probe, or that has restarted, must
	// have stayed Ready for 10 seconds.
	// +optional
	DaemonSet *DaemonSetGate `json:"daemonSet,omitempty"`

	// criticalPods passes when every DaemonSet of these priority classes that targets the Node has a Ready pod there.
	// +optional
	CriticalPods *CriticalPodsGate `json:"criticalPods,omitempty"`

	// matchLabels passes when the Node has these labels.
	// +optional
	// +kubebuilder:validation:MinProperties=1
	// +kubebuilder:validation:MaxProperties=64
	MatchLabels map[string]string `json:"matchLabels,omitempty"`

	// matchAnnotations passes when the Node has these annotations.
	// +optional
	// +kubebuilder:validation:MinProperties=1
	// +kubebuilder:validation:MaxProperties=64
	MatchAnnotations map[string]string `json:"matchAnnotations,omitempty"`

	// nodeCondition passes when a condition of the Node has the given status.
	// +optional
	NodeCondition *NodeConditionGate `json:"nodeCondition,omitempty"`

	// csiDriver passes when this CSI driver has registered on the Node.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	CSIDriver string `json:"csiDriver,omitempty"`

	// expression passes when this CEL expression over node, machine and cluster is true.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=4096
	Expression string `json:"expression,omitempty"`

	// hook passes once this MachineHook has succeeded for the Node. It is tried again until it does.
	// +optional
	Hook HookName `json:"hook,omitempty"`
}

// DaemonSetGate picks DaemonSets in the workload cluster by name or by labels.
// +kubebuilder:validation:XValidation:rule="has(self.name) != has(self.selector)",message="needs exactly one of name and selector"
// +kubebuilder:validation:XValidation:rule="!has(self.name) || has(self.__namespace__)",message="a name needs a namespace",fieldPath=".namespace"
type DaemonSetGate struct {
	// namespace of the DaemonSet. With a selector, absent is every namespace.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`

	// name of the DaemonSet.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	Name string `json:"name,omitempty"`

	// selector picks DaemonSets by their own labels. Each that targets the Node needs a Ready pod there.
	// +optional
	Selector *metav1.LabelSelector `json:"selector,omitempty"`

	// optional passes the gate when no such DaemonSet exists or targets the Node.
	// +optional
	Optional bool `json:"optional,omitempty"`
}

// CriticalPodsGate picks DaemonSets by the priority class of their pods.
type CriticalPodsGate struct {
	// priorityClassNames defaults to system-node-critical.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=253
	PriorityClassNames []string `json:"priorityClassNames,omitempty"`
}

// NodeConditionGate checks one condition of the Node.
type NodeConditionGate struct {
	// type of the condition.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=316
	// +kubebuilder:validation:XValidation:rule="!(self in ['NodeReadyPlusPlus', 'Schedulable', 'Runnable'])",message="is set from the gates, so a gate on it could never pass"
	Type string `json:"type"`

	// status that passes. Default "True".
	// +optional
	// +kubebuilder:validation:Enum="True";"False";"Unknown"
	Status corev1.ConditionStatus `json:"status,omitempty"`

	// maxAgeSeconds fails the gate when the condition's last heartbeat is older than this.
	// +optional
	// +kubebuilder:validation:Minimum=1
	MaxAgeSeconds *int32 `json:"maxAgeSeconds,omitempty"`
}
