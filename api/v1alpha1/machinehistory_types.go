package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// MachineHistory says what became of a Cluster's Machines and rollouts. It has the Cluster's name, and the Cluster
// owns it. Interlock writes it, and decides nothing by it. It has no status, which clusterctl move would drop.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=interlock
type MachineHistory struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// entries are in the order in which they ended. The oldest make room for new ones.
	// +optional
	// +listType=atomic
	Entries []HistoryEntry `json:"entries,omitempty"`
	// events are what happened to the Cluster and its pools, oldest first. The oldest make room for new ones.
	// +optional
	// +listType=atomic
	Events []HistoryEvent `json:"events,omitempty"`
}

// MachineHistoryList is a list of MachineHistories.
//
// +kubebuilder:object:root=true
type MachineHistoryList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []MachineHistory `json:"items"`
}

// What a HistoryEvent can be about.
const (
	HistoryRolloutStarted  = "RolloutStarted"
	HistoryRolloutFinished = "RolloutFinished"
	HistoryRolloutHalted   = RolloutHaltedReason
	HistoryRolloutPromoted = "RolloutPromoted"
	HistoryRolloutRetried  = "RolloutRetried"
	HistoryPaused          = "Paused"
	HistoryUnpaused        = "Unpaused"
	HistoryExpedited       = "Expedited"
	HistoryUnexpedited     = "Unexpedited"
)

// HistoryEvent is one thing that happened to a Cluster or a pool.
type HistoryEvent struct {
	// at is when Interlock saw it.
	At metav1.Time `json:"at"`
	// what is RolloutStarted, RolloutFinished, RolloutHalted, RolloutPromoted, RolloutRetried, Paused, Unpaused, Expedited
	// or Unexpedited.
	What string `json:"what"`
	// pool is absent if it is about the whole Cluster.
	// +optional
	Pool PoolReference `json:"pool,omitempty,omitzero"`
	// from is the template that a rollout replaces.
	// +optional
	From HistoryTemplate `json:"from,omitempty,omitzero"`
	// to is the template that it rolls out.
	// +optional
	To HistoryTemplate `json:"to,omitempty,omitzero"`
	// seconds is how long a finished rollout took.
	// +optional
	Seconds int64 `json:"seconds,omitempty"`
	// until is when an expedite is to end.
	// +optional
	Until metav1.Time `json:"until,omitempty,omitzero"`
	// message is the cause of a halt, or what a promotion ended.
	// +optional
	Message string `json:"message,omitempty"`
	// reason says why a person did it, and who. It is their own word: the audit log has the proof.
	// +optional
	Reason string `json:"reason,omitempty"`
}

// HistoryTemplate is what Machines are made from. What is not known is absent.
type HistoryTemplate struct {
	// machineSet is the name of the MachineSet that had this template.
	// +optional
	MachineSet string `json:"machineSet,omitempty"`
	// infrastructure is the name of the infrastructure template.
	// +optional
	Infrastructure string `json:"infrastructure,omitempty"`
	// bootstrap is the name of the bootstrap template.
	// +optional
	Bootstrap string `json:"bootstrap,omitempty"`
	// version is that of Kubernetes.
	// +optional
	Version string `json:"version,omitempty"`
	// release is the name by which waves know it.
	// +optional
	Release string `json:"release,omitempty"`
}

// MaintenanceCause is the cause of a HistoryEntry that is about a maintenance.
const MaintenanceCause = "Maintenance"

// HistoryEntry is one deletion of a Machine, or one maintenance.
type HistoryEntry struct {
	// machine is the Machine's name.
	Machine string `json:"machine"`
	// node is the name of its Node, if it had one.
	// +optional
	Node string `json:"node,omitempty"`
	// pool is the Machine's owner, or that of its MachineSet.
	// +optional
	Pool PoolReference `json:"pool,omitempty,omitzero"`
	// from is the template that the Machine was made from.
	// +optional
	From HistoryTemplate `json:"from,omitempty,omitzero"`
	// to is the template that took its place in a rollout.
	// +optional
	To HistoryTemplate `json:"to,omitempty,omitzero"`
	// cause is that of the deletion, or Maintenance.
	Cause string `json:"cause"`
	// reason is what the MachineMaintenances gave as theirs, or who asked for the replacement and why.
	// +optional
	Reason string `json:"reason,omitempty"`
	// gates has the reason and message of NodeReadyPlusPlus, if that was False.
	// +optional
	Gates string `json:"gates,omitempty"`
	// startedAt is when the Machine was deleted, or left service.
	StartedAt metav1.Time `json:"startedAt"`
	// endedAt is when it was gone, or back in service. If no manager saw that, it is when its last step began.
	EndedAt metav1.Time `json:"endedAt"`
	// steps are what it waited for, in order.
	// +optional
	// +listType=atomic
	Steps []HistoryStep `json:"steps,omitempty"`
	// hooks are the last run of each MachineHook, in the order in which they ran.
	// +optional
	// +listType=atomic
	Hooks []HistoryHook `json:"hooks,omitempty"`
	// drain is set if a drain had an outcome.
	// +optional
	Drain *HistoryDrain `json:"drain,omitempty"`
	// overrides are what people had it skip.
	// +optional
	// +listType=atomic
	Overrides []Override `json:"overrides,omitempty"`
}

// HistoryStep is one wait.
type HistoryStep struct {
	// step is a reason of the Machine's conditions.
	Step string `json:"step"`
	// waitsFor names a Machine or a hook.
	// +optional
	WaitsFor string `json:"waitsFor,omitempty"`
	// at is when it began.
	At metav1.Time `json:"at"`
	// seconds is how long it took.
	Seconds int64 `json:"seconds"`
}

// HistoryHook is one run of a MachineHook.
type HistoryHook struct {
	// name is the MachineHook's.
	Name string `json:"name"`
	// phase is the one in which it ran.
	Phase HookPhase `json:"phase"`
	// result is Succeeded, Failed, Skipped or Running.
	Result string `json:"result"`
	// message explains the result.
	// +optional
	Message string `json:"message,omitempty"`
	// attempts is how often it was started.
	Attempts int32 `json:"attempts"`
	// seconds is how long the last attempt took.
	Seconds int64 `json:"seconds"`
	// job names a Job that was kept for its logs.
	// +optional
	Job string `json:"job,omitempty"`
	// workloadNamespace is set if that Job is in the workload cluster.
	// +optional
	WorkloadNamespace string `json:"workloadNamespace,omitempty"`
}

// HistoryDrain is how a drain ended.
type HistoryDrain struct {
	// outcome is the last reason of DrainingSucceeded.
	Outcome string `json:"outcome"`
	// message is the start of that condition's message.
	// +optional
	Message string `json:"message,omitempty"`
	// seconds is how long the drain took.
	Seconds int64 `json:"seconds"`
}

// Override is a protection that a person had a Machine skip.
type Override struct {
	// at is when it took effect.
	At metav1.Time `json:"at"`
	// what was skipped.
	What string `json:"what"`
	// reason says why, and who says so. It is their own word: the audit log has the proof.
	// +optional
	Reason string `json:"reason,omitempty"`
}
