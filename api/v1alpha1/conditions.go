package v1alpha1

// NodeReadyPlusPlusCondition ("NodeReady++"), on a Machine and its Node, is True when the Node is Ready and has
// passed its gates. It is also the Machine's readiness gate.
const NodeReadyPlusPlusCondition = "NodeReadyPlusPlus"

// Reasons of NodeReadyPlusPlusCondition.
const (
	GatesPassedReason    = "GatesPassed"
	AdoptedReason        = "Adopted"
	WaitingForNodeReason = "WaitingForNode"
	NodeNotReadyReason   = "NodeNotReady"
	GatesPendingReason   = "GatesPending"
	StabilizingReason    = "Stabilizing"
	GatesTimedOutReason  = "GatesTimedOut"
	DegradedReason       = "Degraded"
	UpdatingReason       = "Updating"
	// AbandonedReason is for a Node of a halted or unproven template that its pool has since left.
	AbandonedReason = "Abandoned"

	// WorkloadUnreachableReason is shared by all conditions that need the workload cluster's API.
	WorkloadUnreachableReason = "WorkloadUnreachable"
)

// DrainingSucceededCondition, on a Machine and its Node, is True only when the Node was seen cordoned and empty.
const DrainingSucceededCondition = "DrainingSucceeded"

// Reasons of DrainingSucceededCondition when it is True.
const (
	DrainedReason        = "Drained"
	DrainedByForceReason = "DrainedByForce"
)

// Reasons of DrainingSucceededCondition while the drain may yet succeed.
const (
	DrainNotStartedReason         = "DrainNotStarted"
	DrainingReason                = "Draining"
	DrainBlockedReason            = "DrainBlocked"
	DrainTimedOutReason           = "DrainTimedOut"
	WaitingForExternalDrainReason = "WaitingForExternalDrain"
	WaitingForPodsReason          = "WaitingForPods"
	SurgingReason                 = "Surging"
	LeavingLoadBalancersReason    = "LeavingLoadBalancers"
)

// Reasons of DrainingSucceededCondition that are False and final.
const (
	DrainAbandonedReason        = "DrainAbandoned"
	DrainSkippedReason          = "DrainSkipped"
	DrainReleasedReason         = "DrainReleased"
	DrainReportedCompleteReason = "DrainReportedComplete"
	NoNodeReason                = "NoNode"
	NodeDeadReason              = "NodeDead"
	ClusterDeletingReason       = "ClusterDeleting"
	PartiallyDrainedReason      = "PartiallyDrained"
)

// HeldCondition, on a Machine, is True while Interlock holds it.
const HeldCondition = "Held"

// Reasons of HeldCondition when it is True. During a drain it takes the reason of DrainingSucceededCondition.
const (
	WaitingForOtherHooksReason  = "WaitingForOtherHooks"
	ExcludedReason              = "Excluded"
	InMaintenanceReason         = "InMaintenance"
	WaitingForReplacementReason = "WaitingForReplacement"
	WaitingForWindowReason      = "WaitingForWindow"
	WaitingForDrainSlotReason   = "WaitingForDrainSlot"
	WaitingForVolumesReason     = "WaitingForVolumes"
	WaitingForWorkloadsReason   = "WaitingForWorkloads"
	NoRoomReason                = "NoRoom"
	HookRunningReason           = "HookRunning"
	WaitingForApprovalReason    = "WaitingForApproval"
	HookFailedReason            = "HookFailed"
	HookNotFoundReason          = "HookNotFound"
	StateDamagedReason          = "StateDamaged"
	// NodeMissingReason and NodesSilentReason are for a Node that looks dead, and may well not be.
	NodeMissingReason = "NodeMissing"
	NodesSilentReason = "NodesSilent"
	// NodeNameTakenReason is for a Machine whose nodeRef names the Node of another instance.
	NodeNameTakenReason = "NodeNameTaken"
	// RenewalPendingReason and RenewalRefusedReason are for a Machine that is to be replaced on request or by age, and
	// that Interlock has not deleted.
	RenewalPendingReason = "RenewalPending"
	RenewalRefusedReason = "RenewalRefused"
	// StateTooNewReason is for a record that a later release of Interlock wrote.
	StateTooNewReason = "StateTooNew"
	// RetryingReason is for an error that Interlock keeps retrying. The message has it.
	RetryingReason = "Retrying"
)

// Reasons of HeldCondition, when it is True, that are about the rollout of the Machine's whole pool.
const (
	PausedReason              = "Paused"
	SoakingReason             = "Soaking"
	WaitingForPromotionReason = "WaitingForPromotion"
	RolloutHaltedReason       = "RolloutHalted"
	WaitingForWaveReason      = "WaitingForWave"
	WaitingForCanaryReason    = "WaitingForCanary"
	WaitingForClusterReason   = "WaitingForCluster"
)

// Reasons of HeldCondition when it is False.
const (
	NotHeldReason = "NotHeld"
	// ReplaceableReason is on an outdated control-plane Machine whose deletion the webhook would now allow.
	ReplaceableReason          = "Replaceable"
	WaitingForClusterAPIReason = "WaitingForClusterAPI"
	ReleasedReason             = "Released"
)

// SchedulableCondition and RunnableCondition, on a Machine and its Node, combine what a MachineMaintenance asks
// for with what is observed. When the Node has not passed they take the reason of NodeReadyPlusPlusCondition.
const (
	SchedulableCondition = "Schedulable"
	RunnableCondition    = "Runnable"
)

// Reasons of SchedulableCondition and RunnableCondition, beside InMaintenanceReason and DrainingReason.
const (
	InServiceReason = "InService"
	CordonedReason  = "Cordoned"
	// ClosedReason is for a Node that has RolloutTaint.
	ClosedReason = "Closed"
	// PartialMaintenanceReason is for a Node that is still open to the pods that tolerate MaintenanceTaint.
	PartialMaintenanceReason = "PartialMaintenance"
)

// Conditions of a LifecyclePolicy. The first three follow kstatus.
const (
	ReadyCondition           = "Ready"
	ReconcilingCondition     = "Reconciling"
	StalledCondition         = "Stalled"
	RolloutCompleteCondition = "RolloutComplete"
	ConflictingCondition     = "Conflicting"
	// LimitedCondition is present only while part of the policy has no effect.
	LimitedCondition = "Limited"
)

// Reasons of a LifecyclePolicy's conditions. Stalled also takes GatesTimedOutReason, HookFailedReason,
// HookNotFoundReason and StateDamagedReason from its Machines, and the reason of a rollout that is halted or stuck.
const (
	SettledReason              = "Settled"
	NoMachinesReason           = "NoMachines"
	ProgressingReason          = "Progressing"
	DryRunReason               = "DryRun"
	InvalidReason              = "Invalid"
	AwaitingSuccessorReason    = "AwaitingSuccessor"
	DeletingReason             = "Deleting"
	RolloutCompleteReason      = "RolloutComplete"
	RollingOutReason           = "RollingOut"
	NoConflictsReason          = "NoConflicts"
	PoliciesConflictReason     = "PoliciesConflict"
	AdmissionPolicyErrorReason = "AdmissionPolicyError"
	TooManyExcludedReason      = "TooManyExcluded"
	ProviderLimitsReason       = "ProviderLimits"
)

// OverdueCondition, on a MachineMaintenance, is True once it has outlasted its expected duration. A
// MachineMaintenance also has ReadyCondition, True when the Machine is as far out of service as was asked, and
// StalledCondition.
const OverdueCondition = "Overdue"

// Reasons of a MachineMaintenance's conditions, beside those of the Machine's own that it repeats.
const (
	ScheduledReason       = "Scheduled"
	MachineNotFoundReason = "MachineNotFound"
	MachineDeletingReason = "MachineDeleting"
	ReturningReason       = "Returning"
	OverdueReason         = "Overdue"
	OnTimeReason          = "OnTime"
)

// Reasons of the events that pods get in their workload cluster.
const (
	// DrainPlannedEvent says that the pod will be evicted, and when at the earliest.
	DrainPlannedEvent = "DrainPlanned"
	// DrainRequestInvalidEvent says that the pod's DrainWindowAnnotation or DoNotDisruptAnnotation cannot be granted.
	DrainRequestInvalidEvent = "DrainRequestInvalid"
	// MaxPodWaitReachedEvent says that the pod is evicted although it asks to stay. Its Machine gets it too.
	MaxPodWaitReachedEvent = "MaxPodWaitReached"
)
