package record

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

// Machine is the record on a Machine.
type Machine struct {
	// Policies are the names of the policies that govern it.
	Policies []string `json:"policies,omitempty"`
	// Added are the keys of the annotations that Interlock put on it, and so may take back.
	Added []string `json:"added,omitempty"`
	// AddedGate is set when the readiness gate is Interlock's, not the template's.
	AddedGate bool `json:"addedGate,omitempty"`
	// GatedByAnnotation is set once the Machine has been seen with a readiness hook's annotation.
	GatedByAnnotation bool `json:"gatedByAnnotation,omitempty"`
	// Unclaimed is set while what the webhook added has no field manager.
	Unclaimed bool `json:"unclaimed,omitempty"`
	// Adopting is set when a policy selects a Machine that is already running, until its Node has been checked.
	Adopting bool `json:"adopting,omitempty"`
	// Round goes up each time the gates have to run again. A pass counts only for the round it was in.
	Round int `json:"round,omitempty"`
	// Updating is set during an in-place update, so that each one starts one round.
	Updating bool `json:"updating,omitempty"`
	// Update is set from the start of an in-place update until the gates have passed again.
	Update *Update `json:"update,omitempty"`
	// NodeName is set if its instance has registered again under another name. Cluster API never changes a nodeRef.
	NodeName string `json:"nodeName,omitempty"`
	// SilentSince is set while its Node is unreachable or missing, and MissingSince while it is missing.
	SilentSince  metav1.Time `json:"silentSince,omitzero"`
	MissingSince metav1.Time `json:"missingSince,omitzero"`
	// Served says that the Node had passed its gates when it went silent or its Machine was deleted. Such a Node may
	// have pods, even if it registers again.
	Served bool `json:"served,omitempty"`
	// Paused is set while a pause or a pod makes its drain wait. ResumedAt is when that ended, which restarts the drain's timeout.
	Paused    bool        `json:"paused,omitempty"`
	ResumedAt metav1.Time `json:"resumedAt,omitzero"`
	// Hooks has the runs of MachineHooks, by HookKey.
	Hooks map[string]HookRun `json:"hooks,omitempty"`
	// Surged is set before a pod of its Node is taken out of its ReplicaSet, and stays set until all are back or gone.
	Surged bool `json:"surged,omitempty"`
	// Pods is what its pods have been told, and how they make it wait.
	Pods Pods `json:"pods,omitzero"`
	// VolumesAwaitedSince is when its drain began to wait for volumes. The Machine's detach timeout counts from then.
	VolumesAwaitedSince metav1.Time `json:"volumesAwaitedSince,omitzero"`
	// Exclusion says why a Machine in service asks to be left out of rollouts. It is for readers that cannot see its Node.
	Exclusion string `json:"exclusion,omitempty"`
	// Halt is a copy of the halt of its template. It brings the halt back if the pool's MachineRollout is lost.
	Halt interlockv1.Halt `json:"halt,omitzero"`

	// BornAt is when its Node was created, if that was before the Machine, as after a move, and a policy limits its age.
	BornAt metav1.Time `json:"bornAt,omitzero"`
	// Renewal is set just before Interlock deletes the Machine to replace it, and has the cause of that deletion.
	Renewal interlockv1.DeletionCause `json:"renewal,omitempty"`

	// WaitsFor names the Machine or hook that the Held condition is about, if any.
	WaitsFor string `json:"waitsFor,omitempty"`
	// HeldBy names the policy whose limit or window that is, if any.
	HeldBy string `json:"heldBy,omitempty"`

	Deletion    *Deletion    `json:"deletion,omitempty"`
	SetAside    *SetAside    `json:"setAside,omitempty"`
	Maintenance *Maintenance `json:"maintenance,omitempty"`
}

// Pods is about the pods that a deletion or a maintenance is to move.
type Pods struct {
	// NoticeOf names that deletion or maintenance. NoticedAt is when the pods were told of it, and NoticedAgainAt when
	// those were that had come by the start of the drain.
	NoticeOf       string      `json:"noticeOf,omitempty"`
	NoticedAt      metav1.Time `json:"noticedAt,omitzero"`
	NoticedAgainAt metav1.Time `json:"noticedAgainAt,omitzero"`
	// AwaitedSince is when a pod first made the Machine wait. maxPodWaitSeconds counts from then, and Overruled is set
	// once that has ended a wait.
	AwaitedSince metav1.Time `json:"awaitedSince,omitzero"`
	Overruled    bool        `json:"overruled,omitempty"`
	// KeptUntil is set if a clusterctl move has undone the deletion. A new deletion before then goes on with these times.
	KeptUntil metav1.Time `json:"keptUntil,omitzero"`

	// Awaited is set while some pod makes the drain wait, which stops the drain's own limit.
	Awaited bool `json:"awaited,omitempty"`
	// OnlyWaits is set while the drain has nothing to evict, and only waits for such pods, or for pods to complete.
	OnlyWaits bool `json:"onlyWaits,omitempty"`
	// GaveUpSlot is set while it has no drain slot for that reason, and WantsSlot once it needs one again.
	GaveUpSlot bool `json:"gaveUpSlot,omitempty"`
	WantsSlot  bool `json:"wantsSlot,omitempty"`
}

// Update is one in-place update.
type Update struct {
	StartedAt metav1.Time `json:"startedAt"`
	EndedAt   metav1.Time `json:"endedAt,omitzero"`
	// BootID is its Node's at the start, to tell whether it has rebooted since.
	BootID string `json:"bootID,omitempty"`
}

// Deletion is the progress of a deleting Machine.
type Deletion struct {
	Cause interlockv1.DeletionCause `json:"cause"`
	// Outdated says that the Machine was outdated when it was deleted. A rollback does not clear it.
	Outdated bool `json:"outdated,omitempty"`
	// DrainHook is set when the Machine had the drain hook, so that its absence later reads as a manual release.
	DrainHook bool `json:"drainHook,omitempty"`
	// Emptied is set when an exclusion with untilEmpty has ended because the Node is empty.
	Emptied bool `json:"emptied,omitempty"`
	// Removed are the hook annotations that Interlock has taken off, to put back if the deletion is undone by a move.
	Removed []string `json:"removed,omitempty"`
	// OutOfService is set once its Node has been seen cordoned or dead after a hook ran. Returns counts how often the
	// Node has served again since. Its hooks run once more for each time.
	OutOfService bool `json:"outOfService,omitempty"`
	Returns      int  `json:"returns,omitempty"`
	// DrainedLate is set if pods had to leave after Cluster API had begun its wait for volumes, or had skipped it.
	DrainedLate bool `json:"drainedLate,omitempty"`
	// Unreplaced is set if it got its turn because its owner can make no replacement until it is gone.
	Unreplaced bool `json:"unreplaced,omitempty"`
	// NoRoomSince is set while waitForRoom keeps its drain from starting.
	NoRoomSince metav1.Time `json:"noRoomSince,omitzero"`
	// Displacing names the workloads that the drain moves, until they are copied to the Cluster's record.
	Displacing *Displacement `json:"displacing,omitempty"`
	// DrainStartedAt is when the drain started. Its timeout counts from then.
	DrainStartedAt metav1.Time `json:"drainStartedAt,omitzero"`
	// Workloads had pods on the Node when the drain started. Only waitForWorkloads needs them.
	Workloads []WorkloadRef `json:"workloads,omitempty"`
	// StuckOn names the Nodes on which the pods that its drain waits for are failing, or do not fit.
	StuckOn []string `json:"stuckOn,omitempty"`
	// Outcome is the reason of DrainingSucceeded once the drain has finished, and OutcomeMessage its message.
	Outcome        string      `json:"outcome,omitempty"`
	OutcomeMessage string      `json:"outcomeMessage,omitempty"`
	OutcomeAt      metav1.Time `json:"outcomeAt,omitzero"`
	// StandsBy is set while it is drained, and keeps its instance for its pool's canary.
	StandsBy bool `json:"standsBy,omitempty"`
	// Timeline has the latest reasons of the Held condition, oldest first.
	Timeline []Step `json:"timeline,omitempty"`
}

// Step is one entry of a timeline.
type Step struct {
	At       metav1.Time `json:"at"`
	Reason   string      `json:"reason"`
	WaitsFor string      `json:"waitsFor,omitempty"`
}

// WorkloadRef is the controller of pods that a drain moves.
type WorkloadRef struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Owner names what creates and deletes a pool of Machines. A standalone Machine has the zero Owner.
type Owner struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

func (o Owner) String() string { return o.Kind + " " + o.Name }

// SetAside describes a held Machine that Interlock has detached from its owner, so that the owner replaces it.
type SetAside struct {
	Owner Owner `json:"owner"`
	// Labels are those that were removed. Policies still select the Machine by them.
	Labels map[string]string `json:"labels,omitempty"`
	// ForExclusion tells an excluded Machine from one that only waits for its replacement.
	ForExclusion bool `json:"forExclusion,omitempty"`
	// ForRollback is set if its drain was stuck, and blocked a rollback.
	ForRollback bool `json:"forWayBack,omitempty"`
	// ForPods is set if its drain only waited for pods.
	ForPods bool `json:"forPods,omitempty"`
	// Cause and Outdated carry over to the deletion that follows a clusterctl move.
	Cause    interlockv1.DeletionCause `json:"cause"`
	Outdated bool                      `json:"outdated,omitempty"`
}

// Maintenance is the progress of a Machine that is out of service.
type Maintenance struct {
	// Requests are the names of the MachineMaintenances that it serves or is returning from.
	Requests  []string    `json:"requests,omitempty"`
	StartedAt metav1.Time `json:"startedAt"`
	// BootID is its Node's at that time, to tell whether it has rebooted since.
	BootID string `json:"bootID,omitempty"`
	// DrainStartedAt is set from when the Machine has a drain slot.
	DrainStartedAt metav1.Time `json:"drainStartedAt,omitzero"`
	// Returning is set while the gates run again.
	Returning      bool        `json:"returning,omitempty"`
	ReturningSince metav1.Time `json:"returningSince,omitzero"`
	// GivenUp is set if the gates time out during the return.
	GivenUp bool `json:"givenUp,omitempty"`
	// Served has, by name, the generation of each request that the Machine's conditions reflect.
	Served map[string]int64 `json:"served,omitempty"`

	// The rest is for its history. Reason joins the requests' reasons, and Drain is the last status of their drain.
	Reason   string                    `json:"reason,omitempty"`
	Drain    *interlockv1.HistoryDrain `json:"drain,omitempty"`
	Timeline []Step                    `json:"timeline,omitempty"`
}

// HookKey is the key of a run in Machine.Hooks.
func HookKey(phase interlockv1.HookPhase, name string) string {
	return string(phase) + "/" + name
}

// ParseHookKey is the reverse of HookKey.
func ParseHookKey(key string) (_ interlockv1.HookPhase, name string) {
	phase, name, _ := strings.Cut(key, "/")
	return interlockv1.HookPhase(phase), name
}
