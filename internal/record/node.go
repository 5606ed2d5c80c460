package record

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Node is the record on a Node. It is written together with the taints, so the two never disagree.
type Node struct {
	// Scope is what the rest was established for. Under another scope the gates run again.
	Scope Scope `json:"scope,omitzero"`
	// PassedAt is zero until the gates pass.
	PassedAt metav1.Time `json:"passedAt,omitzero"`
	// PassedBefore is set when the Node passed under an earlier scope, and so may be running pods.
	PassedBefore bool `json:"passedBefore,omitempty"`
	// Adopted is set when the Node counts as passed because it was already serving, or its gates were waived.
	Adopted bool `json:"adopted,omitempty"`
	// Gates are the IDs of the gates that the Node has been seen to pass. Only these can count against it later.
	Gates []string `json:"gates,omitempty"`
	// PassingSince and FailingSince time a change that has yet to last long enough to be acted on.
	PassingSince metav1.MicroTime `json:"passingSince,omitzero"`
	FailingSince metav1.MicroTime `json:"failingSince,omitzero"`
}

// Scope identifies one Node object serving one Machine in one round. It leaves out the Machine's UID, which
// clusterctl move changes.
type Scope struct {
	Machine string    `json:"machine"`
	NodeUID types.UID `json:"nodeUID"`
	// Version catches an in-place upgrade that began and ended while the manager was down.
	Version string `json:"version,omitempty"`
	Round   int    `json:"round,omitempty"`
}
