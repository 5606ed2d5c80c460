// Package observer records what the API servers' watch streams show, and checks Interlock's promises against it.
// It shares no code with Interlock, not even the names, and never reads Interlock's own record of its progress.
package observer

import (
	"slices"
	"strings"
)

// ByHandAnnotation gets a new value in every write that the run makes as a person or as another controller. That is
// how such a write is told from one of Interlock's.
const ByHandAnnotation = "chaos.interlock.test/by-hand"

// Interlock's public contract.
const (
	owner          = "interlock"
	domain         = "interlock.cluster.x-k8s.io/"
	startUpTaint   = domain + "not-ready"
	rolloutTaint   = "status-taint.cluster-autoscaler.kubernetes.io/interlock-rollout"
	releaseName    = domain + "release"
	passed         = "NodeReadyPlusPlus"
	drained        = "DrainingSucceeded"
	held           = "Held"
	preDrain       = "pre-drain.delete.hook.machine.cluster.x-k8s.io/"
	preTerminate   = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/"
	postTerminate  = "post-terminate.hook." + domain
	turnHook       = preDrain + "interlock-wait-for-replacement"
	drainHook      = preDrain + "interlock-drain"
	finalCheckHook = preTerminate + "interlock-wait-for-drain"
	poolLabel      = "pool"
	appLabel       = "app"
	clonedFrom     = "cluster.x-k8s.io/cloned-from-name"
	instanceExists = "machine.cluster.x-k8s.io" // Cluster API's finalizer
)

// Kind is a kind of object. Its value is the name of the resource.
type Kind string

// The kinds that are watched.
const (
	Machines    Kind = "machines"
	Instances   Kind = "simmachines"
	Deployments Kind = "machinedeployments"
	Policies    Kind = "lifecyclepolicies"
	Nodes       Kind = "nodes"
	Pods        Kind = "pods"
)

// Event is one write.
type Event struct {
	// Revision is etcd's. Both API servers store in one etcd, so it orders writes across them.
	Revision int64
	Kind     Kind
	Gone     bool
	Object   *Object
}

// Object has the fields of any watched kind that the checks read. A Machine, its instance and its Node share a name.
type Object struct {
	Metadata `json:"metadata"`
	Spec     spec
	Status   status
}

// Metadata is an object's metadata.
type Metadata struct {
	Name, ResourceVersion, DeletionTimestamp string
	Labels, Annotations                      map[string]string
	Finalizers                               []string
	OwnerReferences                          []struct{ Kind string }
	ManagedFields                            []struct{ Manager string }
}

type spec struct {
	ReadinessGates []readinessGate

	Unschedulable bool
	Taints        []taint

	NodeName string

	Replicas int
	Rollout  struct {
		Strategy struct {
			RollingUpdate struct{ MaxSurge, MaxUnavailable int }
		}
	}
	Template struct {
		Metadata struct{ Annotations map[string]string }
		Spec     struct{ InfrastructureRef struct{ Name string } }
	}

	MachineSelector struct{ MatchLabels map[string]string }
	Replacement     struct {
		MaxConcurrentDrains int
		Canary              *struct{}
		// After selects a Cluster by the name of its only pool.
		After struct {
			ClusterSelector struct{ MatchLabels map[string]string }
		}
	}
}

type status struct {
	Conditions         []condition
	NodeRef            struct{ Name string }
	ObservedGeneration int
	ContainerStatuses  []struct{ RestartCount int }
}

type (
	readinessGate struct{ ConditionType string }
	taint         struct{ Key string }
	condition     struct{ Type, Status, Reason, Message string }
)

// Deleting reports whether the object's deletion has been asked for.
func (o *Object) Deleting() bool { return o.DeletionTimestamp != "" }

// Pool is the name of the MachineDeployment that a Machine or Node belongs to, or "".
func (o *Object) Pool() string { return o.Labels[poolLabel] }

// Open reports whether a Node is Ready and has lost the start-up taint.
func (o *Object) Open() bool { return o.is("Ready") && !o.tainted() }

// Reason is the reason of a condition, or "".
func (o *Object) Reason(conditionType string) string { return o.condition(conditionType).Reason }

func (o *Object) condition(conditionType string) condition {
	for _, c := range o.Status.Conditions {
		if c.Type == conditionType {
			return c
		}
	}
	return condition{}
}

func (o *Object) is(conditionType string) bool { return o.condition(conditionType).Status == "True" }
func (o *Object) has(hook string) bool         { return o.Annotations[hook] == owner }
func (o *Object) tainted() bool                { return slices.Contains(o.Spec.Taints, taint{startUpTaint}) }
func (o *Object) closed() bool                 { return slices.Contains(o.Spec.Taints, taint{rolloutTaint}) }
func (o *Object) template() string             { return o.Spec.Template.Spec.InfrastructureRef.Name }

// isAgent tells the pods of the DaemonSet that the policies' gate names from ordinary ones.
func (o *Object) isAgent() bool {
	return len(o.OwnerReferences) > 0 && o.OwnerReferences[0].Kind == "DaemonSet"
}

func (o *Object) crashes() bool {
	return len(o.Status.ContainerStatuses) > 0 && o.Status.ContainerStatuses[0].RestartCount > 0
}

// standsBy is true of a Machine that is drained, and held for its pool's canary. No other drained one waits for a silent Node.
func (o *Object) standsBy() bool {
	return o.is(drained) && slices.Contains([]string{"Soaking", "RolloutHalted", "NodesSilent", "NodeMissing"}, o.Reason(held))
}

// isSetAside is true of a pool's Machine that its Cluster has taken over.
func (o *Object) isSetAside() bool {
	return slices.Contains(o.OwnerReferences, struct{ Kind string }{"Cluster"})
}

func isHook(key string) bool {
	return strings.HasPrefix(key, preDrain) || strings.HasPrefix(key, preTerminate) || strings.HasPrefix(key, postTerminate)
}

func isBuiltIn(key string) bool { return key == turnHook || key == drainHook || key == finalCheckHook }

func byHand(before, after *Object) bool {
	return before.Annotations[ByHandAnnotation] != after.Annotations[ByHandAnnotation]
}
