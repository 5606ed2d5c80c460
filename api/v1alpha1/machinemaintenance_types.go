package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// MachineMaintenance takes a Machine out of service without deleting it. Deleting it brings the Machine back.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=mmaint,categories=cluster-api;interlock
// +kubebuilder:metadata:labels="clusterctl.cluster.x-k8s.io/move="
// +kubebuilder:printcolumn:name="Machine",type=string,JSONPath=".spec.machineName"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=".status.conditions[?(@.type=='Ready')].status"
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=".status.conditions[?(@.type=='Ready')].reason"
// +kubebuilder:printcolumn:name="Overdue",type=string,JSONPath=".status.conditions[?(@.type=='Overdue')].status"
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=".spec.reason"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
type MachineMaintenance struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec MachineMaintenanceSpec `json:"spec"`
	// +optional
	// +kubebuilder:default={"observedGeneration":-1}
	Status MachineMaintenanceStatus `json:"status,omitempty,omitzero"`
}

// MachineMaintenanceList is a list of MachineMaintenances.
//
// +kubebuilder:object:root=true
type MachineMaintenanceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []MachineMaintenance `json:"items"`
}

// MachineMaintenanceSpec says how far out of service a Machine is to be.
// +kubebuilder:validation:XValidation:rule="has(self.schedulable) || has(self.runnable)",message="needs schedulable or runnable"
// +kubebuilder:validation:XValidation:rule="!(has(self.schedulable) && self.schedulable && has(self.runnable) && !self.runnable)",message="cannot be true when runnable is false: a drain needs a cordon",fieldPath=".schedulable"
type MachineMaintenanceSpec struct {
	// machineName names a Machine in this namespace.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable"
	MachineName string `json:"machineName"`

	// schedulable false cordons the Node.
	// +optional
	Schedulable *bool `json:"schedulable,omitempty"`

	// runnable false cordons and drains the Node.
	// +optional
	Runnable *bool `json:"runnable,omitempty"`

	// exceptTolerating taints the Node with interlock.cluster.x-k8s.io/maintenance=<this value>:NoSchedule in place
	// of the cordon. Pods that tolerate that may land, and are not evicted.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$`
	ExceptTolerating string `json:"exceptTolerating,omitempty"`

	// reason tells others why.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Reason string `json:"reason,omitempty"`

	// startTime is when to begin. Absent is now.
	// +optional
	StartTime *metav1.Time `json:"startTime,omitempty"`

	// expectedDurationSeconds is how long after it began the maintenance is reported as overdue.
	// +optional
	// +kubebuilder:validation:Minimum=1
	ExpectedDurationSeconds *int32 `json:"expectedDurationSeconds,omitempty"`

	// drain has the options of kubectl drain.
	// +optional
	Drain MaintenanceDrain `json:"drain,omitempty,omitzero"`
}

// MaintenanceDrain has the options of kubectl drain. DaemonSet pods are always left alone.
type MaintenanceDrain struct {
	// podSelector limits the drain to these pods.
	// +optional
	PodSelector *metav1.LabelSelector `json:"podSelector,omitempty"`

	// gracePeriodSeconds replaces the pods' own grace period.
	// +optional
	// +kubebuilder:validation:Minimum=0
	GracePeriodSeconds *int32 `json:"gracePeriodSeconds,omitempty"`

	// deleteEmptyDirData allows evicting pods with emptyDir volumes, whose data is then lost.
	// +optional
	DeleteEmptyDirData bool `json:"deleteEmptyDirData,omitempty"`

	// deleteUnmanagedPods allows evicting pods that no controller will recreate (kubectl's --force).
	// +optional
	DeleteUnmanagedPods bool `json:"deleteUnmanagedPods,omitempty"`

	// deadlineSeconds is how long to keep evicting. After it the Node stays cordoned and the maintenance is
	// Stalled. Absent is no limit.
	// +optional
	// +kubebuilder:validation:Minimum=1
	DeadlineSeconds *int32 `json:"deadlineSeconds,omitempty"`
}

// MachineMaintenanceStatus says how far the maintenance has come.
type MachineMaintenanceStatus struct {
	// observedGeneration is the generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// conditions are Ready, Stalled and Overdue.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=16
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// startedAt is when the Machine left service.
	// +optional
	StartedAt *metav1.Time `json:"startedAt,omitempty"`
}

// Cordons reports whether the spec asks for a cordon, or for the taint of ExceptTolerating in its place.
func (s MachineMaintenanceSpec) Cordons() bool {
	return s.Drains() || (s.Schedulable != nil && !*s.Schedulable)
}

// Drains reports whether the spec asks for a drain.
func (s MachineMaintenanceSpec) Drains() bool {
	return s.Runnable != nil && !*s.Runnable
}

// DrainsAll reports whether the spec asks for a drain that spares no pod.
func (s MachineMaintenanceSpec) DrainsAll() bool {
	selector := s.Drain.PodSelector
	return s.Drains() && s.ExceptTolerating == "" && (selector == nil || len(selector.MatchLabels)+len(selector.MatchExpressions) == 0)
}
