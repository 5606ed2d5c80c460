package state

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// HookRun is the progress of one MachineHook on one Machine.
type HookRun struct {
	// Scope is what a readiness run is about: a Node's UID and a round. A run of another scope does not count.
	Scope      string      `json:"scope,omitempty"`
	StartedAt  metav1.Time `json:"startedAt,omitzero"`
	FinishedAt metav1.Time `json:"finishedAt,omitzero"`
	// Result is empty while the hook runs.
	Result  HookResult `json:"result,omitempty"`
	Message string     `json:"message,omitempty"`
}

// HookResult is how a run ended.
type HookResult string

// The results of a run.
const (
	HookSucceeded HookResult = "Succeeded"
	HookFailed    HookResult = "Failed"
	HookSkipped   HookResult = "Skipped"
)
