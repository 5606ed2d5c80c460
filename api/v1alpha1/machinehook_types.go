package v1alpha1

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MachineHook is something to run, call or wait for at a point in a Machine's life. A Machine asks for it by name.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=mhook,categories=cluster-api;interlock
// +kubebuilder:metadata:labels="clusterctl.cluster.x-k8s.io/move="
// +kubebuilder:printcolumn:name="Timeout",type=integer,JSONPath=".spec.timeoutSeconds"
// +kubebuilder:printcolumn:name="On Failure",type=string,JSONPath=".spec.onFailure"
// +kubebuilder:printcolumn:name="Run On",type=string,JSONPath=".spec.runOn"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="metadata.name must be at most 63 characters, to fit in an annotation's key"
// +kubebuilder:validation:XValidation:rule="!(self.metadata.name in ['interlock-wait-for-replacement', 'interlock-drain', 'interlock-wait-for-drain', 'kcp-cleanup'])",message="metadata.name is the name of a built-in hook"
type MachineHook struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec MachineHookSpec `json:"spec"`
}

// MachineHookList is a list of MachineHooks.
//
// +kubebuilder:object:root=true
type MachineHookList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []MachineHook `json:"items"`
}

// MachineHookSpec is what a hook does. It has exactly one kind.
// +kubebuilder:validation:XValidation:rule="[has(self.script), has(self.job), has(self.http), has(self.wait), has(self.approval)].exists_one(set, set)",message="needs exactly one of script, job, http, wait and approval"
type MachineHookSpec struct {
	// script runs shell text as a Job.
	// +optional
	Script *ScriptHook `json:"script,omitempty"`

	// job runs a Job from a full template.
	// +optional
	Job *JobHook `json:"job,omitempty"`

	// http sends the Machine's facts, or a body of your own, as JSON.
	// +optional
	HTTP *HTTPHook `json:"http,omitempty"`

	// wait waits until an expression is true.
	// +optional
	Wait *WaitHook `json:"wait,omitempty"`

	// approval waits for a person's annotation.
	// +optional
	Approval *ApprovalHook `json:"approval,omitempty"`

	// runOn lists the causes of deletion for which the hook runs. Rollout includes Expiry. A readiness gate ignores it.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=6
	// +kubebuilder:default={Rollout,ScaleDown,Manual,Remediation}
	RunOn []DeletionCause `json:"runOn,omitempty"`

	// timeoutSeconds is how long the hook has to succeed before it has failed.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:default=600
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`

	// onFailure Hold keeps the Machine until the hook is retried or released. Continue moves on.
	// +optional
	// +kubebuilder:default=Hold
	OnFailure FailureAction `json:"onFailure,omitempty"`
}

// DeletionCause is why a Machine is being deleted.
// +kubebuilder:validation:Enum=Rollout;Expiry;ScaleDown;Manual;Remediation;ClusterDeletion
type DeletionCause string

// The causes of a deletion.
const (
	CauseRollout         DeletionCause = "Rollout"
	CauseExpiry          DeletionCause = "Expiry"
	CauseScaleDown       DeletionCause = "ScaleDown"
	CauseManual          DeletionCause = "Manual"
	CauseRemediation     DeletionCause = "Remediation"
	CauseClusterDeletion DeletionCause = "ClusterDeletion"
)

// FailureAction is what happens to a Machine whose hook has failed.
// +kubebuilder:validation:Enum=Hold;Continue
type FailureAction string

// The actions on a failure.
const (
	FailureHold     FailureAction = "Hold"
	FailureContinue FailureAction = "Continue"
)

// JobLocation is where a hook's Job runs.
// +kubebuilder:validation:Enum=Management;Workload;Node
type JobLocation string

// The places where a Job can run.
const (
	RunInManagement JobLocation = "Management"
	RunInWorkload   JobLocation = "Workload"
	RunOnNode       JobLocation = "Node"
)

// JobPlacement says where a hook's Job runs.
// +kubebuilder:validation:XValidation:rule="!has(self.__namespace__) || (has(self.runIn) && self.runIn != 'Management')",message="applies to the workload cluster only: in the management cluster a Job runs in the hook's namespace",fieldPath=".namespace"
type JobPlacement struct {
	// runIn is the Management cluster, the Workload cluster, or the Machine's own Node there.
	// +optional
	// +kubebuilder:default=Management
	RunIn JobLocation `json:"runIn,omitempty"`

	// namespace of the Job in the workload cluster. Default kube-system.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`
}

// ScriptHook is shell text, run once by /bin/sh. Its exit status is the result.
type ScriptHook struct {
	JobPlacement `json:",inline"`

	// image is the container image, which needs /bin/sh.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	Image string `json:"image"`

	// source is the shell text. The Machine's facts reach it as INTERLOCK_* environment variables.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=65536
	Source string `json:"source"`

	// serviceAccountName is the pod's service account.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	ServiceAccountName string `json:"serviceAccountName,omitempty"`

	// runAsUser runs the script as this user and not as the image's, with all that the restricted Pod Security level asks for.
	// +optional
	// +kubebuilder:validation:Minimum=1
	RunAsUser int32 `json:"runAsUser,omitempty"`

	// env adds environment variables.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=128
	Env []corev1.EnvVar `json:"env,omitempty"`
}

// JobHook is a Job. Its completion is the result.
type JobHook struct {
	JobPlacement `json:",inline"`

	// template is the Job's metadata and spec. Its schema is left out of the CRD, which would otherwise be too
	// large for kubectl apply; the webhook checks it.
	// +required
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=object
	// +kubebuilder:pruning:PreserveUnknownFields
	Template batchv1.JobTemplateSpec `json:"template"`
}

// HTTPHook is an endpoint that is sent the Machine's facts.
// +kubebuilder:validation:XValidation:rule="has(self.url) || has(self.secretName)",message="needs a url, or a secretName whose Secret has one",fieldPath=".url"
type HTTPHook struct {
	// url to call. Leave it out to take it from the Secret, if it is a secret itself.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^(?i)https?://[^\s/?#@]+([/?]\S*)?$`
	URL string `json:"url,omitempty"`

	// secretName names a Secret in the hook's namespace. Its key ca.crt is the CA to trust, its key url is the
	// URL, and every other key is a header.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	SecretName string `json:"secretName,omitempty"`

	// method is POST, PUT, PATCH, DELETE or GET. Default POST. A GET has no body.
	// +optional
	// +kubebuilder:validation:MaxLength=16
	Method string `json:"method,omitempty"`

	// body is CEL over node, machine, cluster, facts, now and secret. Its value is sent as JSON, in place of the facts.
	// A key body.NAME of the Secret is then no header, but secret.NAME here.
	// +optional
	// +kubebuilder:validation:MaxLength=16384
	Body string `json:"body,omitempty"`

	// successCodes are the status codes that mean success. Default every 2xx but 202, which means "ask again".
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:Minimum=200
	// +kubebuilder:validation:items:Maximum=499
	SuccessCodes []int32 `json:"successCodes,omitempty"`
}

// WaitHook is a condition to wait for.
type WaitHook struct {
	// expression is CEL over machine, node and cluster.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=4096
	Expression string `json:"expression"`
}

// ApprovalHook waits for the annotation approve.interlock.cluster.x-k8s.io/<hook> on the Machine.
type ApprovalHook struct {
	// message tells the approver what to check.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Message string `json:"message,omitempty"`
}
