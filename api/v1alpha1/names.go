package v1alpha1

import clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

// Owner is the value of the hook annotations that Interlock serves, and the name of its field manager.
const Owner = "interlock"

// Built-in hooks, which every policy adds.
const (
	// WaitForReplacementHook holds a Machine until it is its turn to drain.
	WaitForReplacementHook = "interlock-wait-for-replacement"
	// DrainHook cordons and empties the Node.
	DrainHook = "interlock-drain"
	// WaitForDrainHook keeps the instance until a last look shows the Node cordoned and empty.
	WaitForDrainHook = "interlock-wait-for-drain"

	// WaitForReplacementAnnotation asks for WaitForReplacementHook.
	WaitForReplacementAnnotation = clusterv1.PreDrainDeleteHookAnnotationPrefix + "/" + WaitForReplacementHook
	// DrainAnnotation asks for DrainHook.
	DrainAnnotation = clusterv1.PreDrainDeleteHookAnnotationPrefix + "/" + DrainHook
	// WaitForDrainAnnotation asks for WaitForDrainHook.
	WaitForDrainAnnotation = clusterv1.PreTerminateDeleteHookAnnotationPrefix + "/" + WaitForDrainHook
)

// Labels and annotations that people set.
const (
	// ExcludeUpgradesLabel, set to "true" on a Node or Machine, leaves it out of rollouts.
	ExcludeUpgradesLabel = "interlock.cluster.x-k8s.io/exclude-upgrades"
	// PostTerminateHookAnnotationPrefix is to post-terminate hooks what Cluster API's prefixes are to its own phases.
	PostTerminateHookAnnotationPrefix = "post-terminate.hook.interlock.cluster.x-k8s.io"
	// ReadinessHookAnnotationPrefix, followed by "/<hook>", gates a Machine on that MachineHook, with or without a policy.
	ReadinessHookAnnotationPrefix = "readiness.hook.interlock.cluster.x-k8s.io"
	// ApproveAnnotationPrefix, followed by "/<hook>" on a Machine, approves that hook. The value says who did.
	ApproveAnnotationPrefix = "approve.interlock.cluster.x-k8s.io"
	// RetryAnnotation on a Machine runs its failed hooks again each time the value changes.
	RetryAnnotation = "interlock.cluster.x-k8s.io/retry"
	// WaiveGatesAnnotation on a Machine lets its Node pass on being Ready alone. Interlock removes it once used.
	WaiveGatesAnnotation = "interlock.cluster.x-k8s.io/waive-gates"
	// ReplaceAnnotation on a Machine has it replaced, the replacement first. Its value is the reason.
	ReplaceAnnotation = "interlock.cluster.x-k8s.io/replace"
	// KeepAnnotation, set to "true" beside ReplaceAnnotation, has the Machine cordoned and kept instead of drained.
	KeepAnnotation = "interlock.cluster.x-k8s.io/keep"
	// DrainCompleteAnnotation, set to "true" on a Node or Machine, is how an outside drainer reports that it is done.
	DrainCompleteAnnotation = "interlock.cluster.x-k8s.io/drain-complete"
	// SurgeAnnotation, set to "false" on a pod, has it evicted without a successor under drain.surge.
	SurgeAnnotation = "interlock.cluster.x-k8s.io/surge"
	// DrainWindowAnnotation, on a pod or its Namespace, has the times at which a drain may evict the pod.
	DrainWindowAnnotation = "interlock.cluster.x-k8s.io/drain-window"
	// DoNotDisruptAnnotation, on a pod or its Namespace, keeps a drain from evicting the pod until it has finished ("true"),
	// or has run for some time ("6h").
	DoNotDisruptAnnotation = "interlock.cluster.x-k8s.io/do-not-disrupt"
	// ReleaseAnnotation, on a pool's Machine template, names the change for replacement.after.
	ReleaseAnnotation = "interlock.cluster.x-k8s.io/release"
	// PromoteAnnotation on a Cluster ends a canary's step or overrules its halt, and RetryRolloutAnnotation lifts a halt
	// so that the checks can judge again. The value has the names of pools, with commas between them, and is empty for
	// all. Interlock removes each once used.
	PromoteAnnotation      = "interlock.cluster.x-k8s.io/promote"
	RetryRolloutAnnotation = "interlock.cluster.x-k8s.io/retry-rollout"
	// RequestReasonAnnotation beside either of those says why, and who asks. Interlock moves it into the history.
	RequestReasonAnnotation = "interlock.cluster.x-k8s.io/request-reason"
	// PausedAnnotation on a Cluster starts no drain and stops evictions. Its value is the reason, and may be empty.
	PausedAnnotation = "interlock.cluster.x-k8s.io/paused"
	// ExpediteUntilAnnotation on a Cluster has an RFC 3339 time, until which windows, freezes, soaks and waves are ignored,
	// and no pod makes a drain wait.
	ExpediteUntilAnnotation = "interlock.cluster.x-k8s.io/expedite-until"
	// ExpediteReasonAnnotation has that time, a space, and the reason. It counts only while the times are the same.
	ExpediteReasonAnnotation = "interlock.cluster.x-k8s.io/expedite-reason"
)

// Taints, all NoSchedule.
const (
	// NotReadyTaint keeps pods off a new Node until its gates pass.
	NotReadyTaint = "interlock.cluster.x-k8s.io/not-ready"
	// DegradedTaint keeps new pods off a Node that fails a gate under Continuous enforcement.
	DegradedTaint = "interlock.cluster.x-k8s.io/degraded"
	// MaintenanceTaint takes the cordon's place under a MachineMaintenance's exceptTolerating, which is its value.
	MaintenanceTaint = "interlock.cluster.x-k8s.io/maintenance"
	// RolloutTaint keeps pods off the new Nodes of a rollout that is halted or waits for a wave. Its prefix has the
	// cluster autoscaler count them neither as capacity on its way, nor as a model of the pool's next Node.
	RolloutTaint = "status-taint.cluster-autoscaler.kubernetes.io/interlock-rollout"
)

// What Interlock keeps for itself.
const (
	// StateAnnotation holds Interlock's record on a Cluster, Machine or Node.
	StateAnnotation = "interlock.cluster.x-k8s.io/state"
	// OverridesAnnotation on a Machine lists, in JSON, the Overrides that its history will show.
	OverridesAnnotation = "interlock.cluster.x-k8s.io/overrides"
	// CordonAnnotation marks a Node's cordon as Interlock's.
	CordonAnnotation = "interlock.cluster.x-k8s.io/cordoned"
	// LeftLoadBalancersAnnotation marks a Node's label exclude-from-external-load-balancers as Interlock's, and says
	// when it was set.
	LeftLoadBalancersAnnotation = "interlock.cluster.x-k8s.io/left-load-balancers"
	// SurgedAnnotation is on a pod that has been taken out of its ReplicaSet, and has what is needed to put it back. The
	// pod's Node has it too, with the value "true".
	SurgedAnnotation = "interlock.cluster.x-k8s.io/surged"
	// SetAsideAnnotation is on the Node of a Machine that was set aside, and repeats that part of its record.
	SetAsideAnnotation = "interlock.cluster.x-k8s.io/set-aside"
	// ScaleDownGuardAnnotation marks a Node's AutoscalerScaleDownDisabledAnnotation as Interlock's.
	ScaleDownGuardAnnotation = "interlock.cluster.x-k8s.io/scale-down-disabled"
	// AutoscalerScaleDownDisabledAnnotation keeps the cluster autoscaler from removing a Node.
	AutoscalerScaleDownDisabledAnnotation = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	// TaintedAtAdmissionAnnotation marks a Node that the admission policy tainted.
	TaintedAtAdmissionAnnotation = "interlock.cluster.x-k8s.io/tainted-at-admission"
	// AdmissionPolicyName names the MutatingAdmissionPolicy and its binding in a workload cluster.
	AdmissionPolicyName = "interlock-not-ready-taint"
	// HookLabel is on the Jobs that run a MachineHook, and names it.
	HookLabel = "interlock.cluster.x-k8s.io/hook"
	// HookMachineAnnotation is on the Jobs that run a MachineHook, and names the Machine.
	HookMachineAnnotation = "interlock.cluster.x-k8s.io/machine"

	// PostTerminateFinalizer keeps a Machine until its post-terminate hooks have run.
	PostTerminateFinalizer = "interlock.cluster.x-k8s.io/post-terminate"
	// PolicyFinalizer keeps a LifecyclePolicy until what it added has been taken back.
	PolicyFinalizer = "interlock.cluster.x-k8s.io/policy"
	// MaintenanceFinalizer keeps a MachineMaintenance until its Machine is back in service.
	MaintenanceFinalizer = "interlock.cluster.x-k8s.io/maintenance"
)

// HookPhase is the point in a Machine's life at which a hook runs.
type HookPhase string

// The hook phases.
const (
	PhaseReadiness     HookPhase = "Readiness"
	PhasePreDrain      HookPhase = "PreDrain"
	PhasePreTerminate  HookPhase = "PreTerminate"
	PhasePostTerminate HookPhase = "PostTerminate"
)

// AnnotationPrefix is what precedes "/<hook>" in the phase's annotations.
func (p HookPhase) AnnotationPrefix() string {
	switch p {
	case PhaseReadiness:
		return ReadinessHookAnnotationPrefix
	case PhasePreDrain:
		return clusterv1.PreDrainDeleteHookAnnotationPrefix
	case PhasePreTerminate:
		return clusterv1.PreTerminateDeleteHookAnnotationPrefix
	case PhasePostTerminate:
		return PostTerminateHookAnnotationPrefix
	default:
		return ""
	}
}

// Annotation is the key that asks for the named hook in this phase.
func (p HookPhase) Annotation(hook string) string {
	return p.AnnotationPrefix() + "/" + hook
}
