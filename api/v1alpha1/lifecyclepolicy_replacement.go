package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Replacement says which old Nodes may go, when, and how many at once.
type Replacement struct {
	// maxConcurrentDrains limits the drains among this policy's Machines in one Cluster: a count, or a
	// percentage that is rounded down but is at least 1. Absent is no limit.
	// +optional
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 : self.matches('^(([1-9][0-9]?|100) ?%|[1-9][0-9]{0,5})$')",message="must be a count of at least 1, or a percentage from 1% to 100%"
	MaxConcurrentDrains *intstr.IntOrString `json:"maxConcurrentDrains,omitempty"`

	// windows are the times in which an outdated Machine may start to drain. Absent is any time.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Windows []Window `json:"windows,omitempty"`

	// freezes are the times in which no outdated Machine starts to drain, whatever the windows say.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	Freezes []Freeze `json:"freezes,omitempty"`

	// exclude leaves Nodes out of rollouts, beside those with the exclude-upgrades label.
	// +optional
	Exclude Exclusion `json:"exclude,omitempty,omitzero"`

	// replaceFirst gets a replacement first even where Cluster API would make none until the Machine is gone.
	// +optional
	ReplaceFirst *bool `json:"replaceFirst,omitempty"`

	// maxAgeSeconds replaces Machines that are older, one at a time in each pool, the replacement first. Windows, freezes
	// and exclusions apply. Absent is no limit.
	// +optional
	// +kubebuilder:validation:Minimum=60
	MaxAgeSeconds *int32 `json:"maxAgeSeconds,omitempty"`

	// canary replaces each pool in steps, and halts its rollout if the new Nodes break applications.
	// +optional
	Canary *Canary `json:"canary,omitempty"`

	// after holds a rollout until other Clusters have proven the same change.
	// +optional
	After *After `json:"after,omitempty"`

	// maxConcurrentClusters limits how many of this policy's Clusters roll at once. Absent is no limit.
	// +optional
	// +kubebuilder:validation:Minimum=1
	MaxConcurrentClusters *int32 `json:"maxConcurrentClusters,omitempty"`
}

// Window is a weekly span of wall-clock time.
type Window struct {
	// days on which the window opens, such as Sat, Saturday or Mon-Thu, in any case. Absent is every day.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=7
	// +kubebuilder:validation:items:MaxLength=24
	Days []string `json:"days,omitempty"`

	// start is when the window opens, such as 9:00 or 21:30.
	// +required
	// +kubebuilder:validation:Pattern=`^([01]?[0-9]|2[0-3]):[0-5][0-9](:00)?$`
	Start string `json:"start"`

	// end is when the window closes. One that is not after start is on the next day.
	// +required
	// +kubebuilder:validation:Pattern=`^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)(:00)?$`
	End string `json:"end"`

	// timeZone is an IANA name such as Europe/Berlin. Default UTC.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	TimeZone string `json:"timeZone,omitempty"`
}

// Freeze is one span of time.
// +kubebuilder:validation:XValidation:rule="self.until > self.from",message="must be after from",fieldPath=".until"
type Freeze struct {
	// from is the first instant of the freeze.
	// +required
	From metav1.Time `json:"from"`

	// until is the first instant after it.
	// +required
	Until metav1.Time `json:"until"`
}

// Exclusion picks the Nodes that a rollout leaves running.
type Exclusion struct {
	// nodeSelector excludes Nodes by their labels.
	// +optional
	// +kubebuilder:validation:XValidation:rule="(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",message="must not be empty: it would exclude every Node"
	NodeSelector *metav1.LabelSelector `json:"nodeSelector,omitempty"`

	// cordoned excludes Nodes that someone else has cordoned.
	// +optional
	Cordoned *bool `json:"cordoned,omitempty"`

	// untilEmpty cordons an excluded Node, and lets it go once something else has moved its pods.
	// +optional
	UntilEmpty *bool `json:"untilEmpty,omitempty"`

	// max is how many Machines of a pool may be excluded, by any means: a count, or a percentage of its replicas
	// that is rounded down but is at least 1. 0 refuses every exclusion. Absent is no limit.
	// +optional
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 : self.matches('^(([1-9]?[0-9]|100) ?%|[0-9]{1,6})$')",message="must be a count, or a percentage from 0% to 100%"
	Max *intstr.IntOrString `json:"max,omitempty"`
}
