package state

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Cluster is the record on a Cluster.
type Cluster struct {
	// HadPassedNode ends day 0: from then on Interlock taints new Nodes itself.
	HadPassedNode bool `json:"hadPassedNode,omitempty"`
	// AdmissionPolicyFor names the policies for which the workload cluster may hold the admission policy.
	AdmissionPolicyFor []string `json:"admissionPolicyFor,omitempty"`
	// AdmissionPolicyError says why it could not be put there.
	AdmissionPolicyError string `json:"admissionPolicyError,omitempty"`
	// Remediations has the current streak of each pool, by Owner.String. It outlives the Machines it counts.
	Remediations map[string]Streak `json:"remediations,omitempty"`
}

// Streak is a run of Machines of one pool that were remediated without one passing in between.
type Streak struct {
	// Revision is the template they were made from. A new template starts afresh.
	Revision string      `json:"revision"`
	Count    int32       `json:"count"`
	Machine  string      `json:"machine"`
	At       metav1.Time `json:"at"`
}
