// Package hold has the one table of the reasons of the Held condition. The condition's status, its events, the labels of
// the metrics, the alerts, a policy's health, the plugin's advice and the runbooks' index all come from it. It may import
// only the API and lib/text, and reads no clock.
package hold

import (
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

type policySpec = interlockv1.LifecyclePolicySpec

// ExpediteIgnores lists the waits that an expedited Cluster skips.
const ExpediteIgnores = "windows, freezes, soaks, waves and what pods ask"

var expediteCluster = Remedy{What: "For a while, have the whole Cluster ignore " + ExpediteIgnores, Command: expedite, Override: true}

// Reasons is in the order in which a Machine meets them. After a change, run `make generate`.
var Reasons = []Reason{
	{
		Name: interlockv1.RenewalRefusedReason, WaitsFor: "a person: it is to be replaced, but its owner cannot safely create another Machine", Outlook: AtRest, Event: Warning,
		Trail: Renewal, Remedies: []Remedy{{What: "Leave it out of replacement.maxAgeSeconds", Workaround: true, Policies: func(s policySpec) bool { return s.Replacement.MaxAgeSeconds != nil }}},
	},
	{
		Name: interlockv1.RenewalPendingReason, WaitsFor: "a safe time to be replaced, on request or because of its age", Outlook: AtRest,
		Trail: Renewal,
	},
	{Name: interlockv1.WaitingForOtherHooksReason, WaitsFor: "a hook of another owner", Time: Working, Trail: OtherHooks},
	{Name: interlockv1.PausedReason, WaitsFor: "a person to unpause its Cluster or its owner", Outlook: AtRest, DelaysMaintenance: true, Trail: Pause},
	{Name: interlockv1.InMaintenanceReason, WaitsFor: "the end of its MachineMaintenance", Quiet: true, Trail: Maintenance},
	{
		Name: interlockv1.NodeMissingReason, WaitsFor: "its Node to register again, or to count as dead", Event: Warning,
		Remedies: []Remedy{{What: "If its instance runs, restart the kubelet there. To find the instance", Command: "describe machine {machine}"}, declareDead},
	},
	{
		Name: interlockv1.NodesSilentReason, WaitsFor: "the Cluster's Nodes to report again", Event: Warning,
		Remedies: []Remedy{{What: "Fix what the silent Nodes have in common. To see which they are", Command: inWorkload + "get nodes -o wide"}, declareDead},
	},
	{
		Name: interlockv1.ExcludedReason, WaitsFor: "the end of its exclusion", Outlook: AtRest, Trail: Exclusion,
		Remedies: []Remedy{
			{What: "Change replacement.exclude.nodeSelector", Workaround: true, Policies: func(s policySpec) bool { return s.Replacement.Exclude.NodeSelector != nil }},
			{What: "Replace this Machine all the same. This cannot be undone", Workaround: true, Command: "annotate machine {machine} " + clusterv1.DeleteMachineAnnotation + "="},
		},
	},
	{
		Name: interlockv1.RolloutHaltedReason, WaitsFor: "a rollback or a fix: a canary's check has failed", Outlook: NeedsPerson, Event: Warning, Quiet: true,
		OfPool: true, Trail: Canary, Remedies: []Remedy{
			{What: "Lift the halt, if the image was not at fault and the cause is fixed", Command: "interlock retry {pool}", Workaround: true},
			{What: "Go on although it fails", Command: promote, Override: true},
		},
	},
	{
		Name: interlockv1.WaitingForWaveReason, WaitsFor: "earlier Clusters to finish the same change, and soak it", Outlook: AtRest, OfPool: true,
		Remedies: []Remedy{
			{What: "See how far the earlier Clusters are", Command: "interlock status --all-namespaces"},
			expediteCluster,
			{What: "Change replacement.after", Override: true, Policies: func(s policySpec) bool { return s.Replacement.After != nil }},
		},
	},
	{
		Name: interlockv1.SoakingReason, WaitsFor: "a canary's step to end, or its checks to pass", Time: InLine, Quiet: true, OfPool: true, Trail: Canary,
		Remedies: []Remedy{{What: "End this step now", Command: promote, Override: true}},
	},
	{
		Name: interlockv1.WaitingForPromotionReason, WaitsFor: "a person to promote its pool's canary", Outlook: AtRest, OfPool: true,
		Remedies: []Remedy{{What: "Go on to the next step", Command: promote}},
	},
	{
		Name: interlockv1.WaitingForCanaryReason, WaitsFor: "another pool's canary to pass its first step, or its halt to end", Outlook: AtRest, OfPool: true,
		Remedies: []Remedy{{What: "See what that pool waits for", Command: "interlock status {cluster}"}},
	},
	{
		Name: interlockv1.WaitingForReplacementReason, WaitsFor: "its replacement to exist and pass", Time: InLine, Trail: Replacement,
		Remedies: []Remedy{{
			What: "Drain {machine} without a replacement. This cannot be undone", Command: release + " --hook " + interlockv1.WaitForReplacementHook, Override: true, SkipsTurn: true,
		}},
	},
	{
		Name: interlockv1.WaitingForWindowReason, WaitsFor: "a window to open, or a freeze to end", Time: InLine, Outlook: AtRest,
		Remedies: []Remedy{
			{What: "Change the windows or freezes", Policies: func(s policySpec) bool { return len(s.Replacement.Windows)+len(s.Replacement.Freezes) > 0 }},
			expediteCluster,
		},
	},
	{
		Name: interlockv1.WaitingForClusterReason, WaitsFor: "another Cluster's rollout to end", Quiet: true, OfPool: true,
		Remedies: []Remedy{
			{What: "See which Clusters are rolling", Command: "interlock status"},
			{What: "Raise replacement.maxConcurrentClusters", Policies: func(s policySpec) bool { return s.Replacement.MaxConcurrentClusters != nil }},
		},
	},
	{
		Name: interlockv1.WaitingForDrainSlotReason, WaitsFor: "another drain to finish", Time: InLine, Quiet: true, DelaysMaintenance: true, Trail: SlotHolder,
		Remedies: []Remedy{
			{What: "Raise replacement.maxConcurrentDrains", Workaround: true, Policies: func(s policySpec) bool { return s.Replacement.MaxConcurrentDrains != nil }},
		},
	},
	{
		Name: interlockv1.NodeNameTakenReason, WaitsFor: "a person: its Node's name now belongs to another instance", Outlook: StallsPolicy, Event: Warning,
		Remedies: []Remedy{{
			What:    "Clear the Machine's nodeRef, so that Cluster API leaves that Node alone",
			Command: `patch machine {machine} --subresource=status --type=merge -p {"status":{"nodeRef":null}}`,
		}},
	},
	{
		Name: interlockv1.NoRoomReason, WaitsFor: "a Node that its pods can go to", Event: Warning, DelaysMaintenance: true, Trail: Workloads,
		Remedies: []Remedy{{
			What: "Set drain.waitForRoom to false, although pods are then left without a Node", Override: true,
			Policies: func(s policySpec) bool { return ptr.Deref(s.Drain.WaitForRoom, true) },
		}},
	},
	{
		Name: interlockv1.HookRunningReason, WaitsFor: "a MachineHook to end", Time: Working, Trail: Hook,
		Remedies: []Remedy{{What: "Wait for the hook. To see what it does, and its timeout", Command: "describe machinehook {hook}", Workaround: true}},
	},
	{
		Name: interlockv1.WaitingForApprovalReason, WaitsFor: "a person's approval",
		Remedies: []Remedy{{What: "Approve it", Command: "interlock approve {machine} {hook}"}},
	},
	{
		Name: interlockv1.HookFailedReason, WaitsFor: "a failed MachineHook to be retried or skipped", Outlook: StallsPolicy, Event: Warning, Trail: Hook,
		Remedies: []Remedy{{What: "Run it again", Command: "interlock retry {machine}"}},
	},
	{
		Name: interlockv1.HookNotFoundReason, WaitsFor: "a MachineHook to be created", Outlook: StallsPolicy, Event: Warning, Trail: Hook,
		Remedies: []Remedy{{What: "Create MachineHook {hook}. To list those that exist", Command: "get machinehooks"}},
	},
	{
		Name: interlockv1.WaitingForPodsReason, WaitsFor: "the time that its pods have asked for, or the end of their notice", Outlook: AtRest, Trail: Pods,
		Remedies: []Remedy{
			expediteCluster,
			{What: "Lower drain.maxPodWaitSeconds or drain.noticeSeconds", Override: true, Policies: func(policySpec) bool { return true }},
		},
	},
	{
		Name: interlockv1.SurgingReason, WaitsFor: "the successors of its pods to be Ready", Time: Working, Trail: Successors,
		Remedies: []Remedy{{What: "Turn drain.surge off", Override: true, Policies: func(s policySpec) bool { return ptr.Deref(s.Drain.Surge, false) }}},
	},
	{
		Name: interlockv1.LeavingLoadBalancersReason, WaitsFor: "load balancers to stop using its Node", Time: Working,
		Remedies: []Remedy{{
			What: "Lower drain.leaveLoadBalancersSeconds", Policies: func(s policySpec) bool { return ptr.Deref(s.Drain.LeaveLoadBalancersSeconds, 0) > 0 },
		}},
	},
	{Name: interlockv1.DrainingReason, WaitsFor: "its pods to leave", Time: Working, Runbook: interlockv1.DrainBlockedReason, Trail: Budgets, Remedies: giveUpDrain},
	{Name: interlockv1.DrainBlockedReason, WaitsFor: "a pod that may not be evicted", Time: Working, Event: Warning, Trail: Budgets, Remedies: giveUpDrain},
	{
		Name: interlockv1.DrainTimedOutReason, WaitsFor: "a drain that has outlasted its limit", Runbook: interlockv1.DrainBlockedReason,
		Outlook: NeedsPerson, Event: Warning, Trail: Budgets, Remedies: giveUpDrain,
	},
	{
		Name: interlockv1.WaitingForExternalDrainReason, WaitsFor: "your own drainer", Time: Working,
		Remedies: []Remedy{{What: "Fix your drainer, or drain the Node yourself", Command: inWorkload + "drain {node} --ignore-daemonsets"}, {
			What:    "Report the drain as complete, which ends the instance under the pods that are left. This cannot be undone",
			Command: "annotate machine {machine} " + interlockv1.DrainCompleteAnnotation + "=true", Override: true,
		}},
	},
	{
		Name: interlockv1.WaitingForVolumesReason, WaitsFor: "the volumes of its evicted pods to be detached", Time: Working,
		Remedies: []Remedy{
			{What: "See why they stay attached", Command: inWorkload + "get volumeattachments"},
			{What: "Go on with them attached, which can damage their data. This cannot be undone", Command: "annotate machine {machine} " + skipVolumes, Override: true},
		},
	},
	{
		Name: interlockv1.WaitingForWorkloadsReason, WaitsFor: "its evicted workloads to be Ready elsewhere", Time: Working, Trail: Workloads,
		Remedies: []Remedy{{
			What: "Turn drain.waitForWorkloads off, which ends the instance. This cannot be undone", Override: true,
			Policies: func(s policySpec) bool { return ptr.Deref(s.Drain.WaitForWorkloads, false) },
		}},
	},
	{
		Name: interlockv1.WorkloadUnreachableReason, WaitsFor: "the workload cluster's API", Event: Warning, Quiet: true, DelaysMaintenance: true,
		Remedies: []Remedy{
			{What: "See why the workload cluster does not answer", Command: "describe cluster {cluster}"},
			{What: "Let {machine} go unchecked. This cannot be undone", Command: release, Override: true},
		},
	},
	{
		Name: interlockv1.RetryingReason, WaitsFor: "the end of the error in the message", Time: Working, DelaysMaintenance: true,
		Remedies: []Remedy{{What: "Fix the error, and the Machine goes on by itself. To see its events", Command: "describe machine {machine}"}},
	},
	{
		Name: interlockv1.StateDamagedReason, WaitsFor: "a person: Interlock's record on it has been changed", Outlook: StallsPolicy, Event: Warning,
		Remedies: []Remedy{{What: "Discard the record, so that its steps start again", Command: "annotate machine {machine} " + interlockv1.StateAnnotation + "-"}},
	},
	{
		Name: interlockv1.StateTooNewReason, WaitsFor: "the later release of Interlock that wrote its record", Outlook: StallsPolicy, Event: Warning,
		Remedies: []Remedy{{What: "Upgrade Interlock again. To see what else is concerned", Command: "interlock status"}},
	},

	{Name: interlockv1.NotHeldReason, WaitsFor: "nothing. It is in service", Time: InLine, Outlook: NotHeld, Event: NoEvent},
	{Name: interlockv1.ReplaceableReason, WaitsFor: "its control plane, which may now delete it", Time: InLine, Outlook: NotHeld},
	{Name: interlockv1.WaitingForClusterAPIReason, WaitsFor: "Cluster API's own drain and volume detachment", Time: Working, Outlook: NotHeld, Event: NoEvent},
	{Name: interlockv1.ReleasedReason, WaitsFor: "nothing of Interlock's", Time: Working, Outlook: NotHeld},
}

const (
	release  = "interlock release {machine}"
	promote  = "interlock promote {pool}"
	expedite = "interlock expedite {cluster} --for 4h"

	inWorkload  = "interlock workload {cluster} -- "
	skipVolumes = clusterv1.ExcludeWaitForNodeVolumeDetachAnnotation + "="
)

// giveUpDrain does not remove Interlock's hooks. Cluster API would then drain, and wait for the same pods.
var giveUpDrain = []Remedy{{
	What:    "End the instance of {machine} under the pods that are left. This cannot be undone",
	Command: "annotate machine {machine} " + clusterv1.ExcludeNodeDrainingAnnotation + "= " + skipVolumes, Override: true,
}}

var declareDead = Remedy{
	What:    "Give up the Node of {machine} as dead, which ends its instance undrained. This cannot be undone",
	Command: "annotate machine {machine} " + clusterv1.DeleteMachineAnnotation + "=", Override: true,
}
