package lifecycle

import (
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/gate"
	"github.com/capi-interlock/interlock/internal/hook"
	"github.com/capi-interlock/interlock/internal/inspect"
	"github.com/capi-interlock/interlock/internal/state"
)

// Effect is something that Step needs from outside.
type Effect interface {
	// key is the same for effects that have the same answer within one reconcile.
	key() string
	reach() reach
}

// reach is what an effect does to the world.
type reach int

const (
	onlyLooks reach = iota
	// changes is tried at most once in a reconcile.
	changes
	// changesAndLooks also reports what it saw.
	changesAndLooks
)

// The effects that only look.
type (
	// ReadNode reads the Machine's Node live, which also shows that the workload cluster answers now.
	ReadNode struct{}
	// ReadPolicies asks the API server which policies govern the Machine.
	ReadPolicies struct{}
	// ReadPool looks at the Machine's owner.
	ReadPool struct{}
	// CheckGates checks gates other than hooks.
	CheckGates struct{ Gates []interlockv1.Gate }
	// CountDegraded counts the Cluster's degraded Nodes. No other Machine can count until this reconcile is over.
	CountDegraded struct{}
	// CallRoll counts the Cluster's silent Nodes.
	CallRoll struct{}
	// CheckWorkloads finds the workloads that are not Ready on other Nodes yet.
	CheckWorkloads struct {
		Workloads []state.Workload
		Since     time.Time
	}
	// Claim takes what the board has granted, and keeps the board from withdrawing that while it is stored.
	Claim struct{}
)

// The effects that change something.
type (
	// WriteNode gives the Node the metadata and spec of Wanted.
	WriteNode struct {
		Purpose string
		Wanted  *corev1.Node
		// Notes are to be told once it is written.
		Notes []Note
		// ReportEarlyPods asks for a warning if pods reached the Node before the start-up taint did.
		ReportEarlyPods bool
	}
	// Cordon cordons the Node, and marks the cordon as Interlock's.
	Cordon struct{}
	// Uncordon lifts Interlock's own cordon.
	Uncordon struct{}
	// Drain goes over the Node's pods once for each pass. If all passes are drain.Observe, it only looks.
	Drain struct{ Passes []Pass }
	// StepHook takes one step of a hook's run.
	StepHook struct{ HookRun }
	// AbandonHook stops a run that is no longer wanted.
	AbandonHook struct{ HookRun }
	// WriteCluster stores the record on the Cluster, unless the Cluster has changed since it was read.
	WriteCluster struct{ Record state.Cluster }
	// Delete deletes the Machine.
	Delete struct{}
)

// Pass is one pass of a Drain.
type Pass struct {
	Mode      drain.Mode
	StartedAt time.Time
	// Maintenance is nil for a deletion.
	Maintenance *interlockv1.MaintenanceDrain
}

// HookRun is one hook on this Machine. See hook.Request.
type HookRun struct {
	Phase        interlockv1.HookPhase
	Name, Scope  string
	NodeDead     bool
	Cause        interlockv1.DeletionCause
	DrainOutcome string
	Run          state.HookRun
}

func (ReadNode) key() string       { return "read Node" }
func (ReadPolicies) key() string   { return "read policies" }
func (ReadPool) key() string       { return "read pool" }
func (CheckGates) key() string     { return "check gates" }
func (CountDegraded) key() string  { return "count degraded" }
func (CallRoll) key() string       { return "call roll" }
func (CheckWorkloads) key() string { return "check workloads" }
func (Claim) key() string          { return "claim" }
func (e WriteNode) key() string    { return "write Node for " + e.Purpose }
func (Cordon) key() string         { return "cordon" }
func (Uncordon) key() string       { return "uncordon" }
func (e StepHook) key() string     { return "step hook " + state.HookKey(e.Phase, e.Name) }
func (e AbandonHook) key() string  { return "abandon hook " + state.HookKey(e.Phase, e.Name) }
func (WriteCluster) key() string   { return "write Cluster" }
func (Delete) key() string         { return "delete" }

func (e Drain) key() string {
	key := "drain"
	for _, pass := range e.Passes {
		key += fmt.Sprintf(" %d/%d/%t", pass.Mode, pass.StartedAt.UnixNano(), pass.Maintenance != nil)
	}
	return key
}

func (ReadNode) reach() reach       { return onlyLooks }
func (ReadPolicies) reach() reach   { return onlyLooks }
func (ReadPool) reach() reach       { return onlyLooks }
func (CheckGates) reach() reach     { return onlyLooks }
func (CountDegraded) reach() reach  { return onlyLooks }
func (CallRoll) reach() reach       { return onlyLooks }
func (CheckWorkloads) reach() reach { return onlyLooks }
func (Claim) reach() reach          { return onlyLooks }
func (WriteNode) reach() reach      { return changes }
func (Cordon) reach() reach         { return changes }
func (Uncordon) reach() reach       { return changes }
func (StepHook) reach() reach       { return changes }
func (AbandonHook) reach() reach    { return changes }
func (WriteCluster) reach() reach   { return changes }
func (Delete) reach() reach         { return changes }

func (e Drain) reach() reach {
	for _, pass := range e.Passes {
		if pass.Mode != drain.Observe {
			return changesAndLooks
		}
	}
	return onlyLooks
}

// Answer is what an effect came to. Each effect sets only the fields that are about it.
type Answer struct {
	Trouble *Trouble
	// Node and Cluster are set by an effect that has read or written them. They replace those in the facts.
	Node    *NodeView
	Cluster *clusterv1.Cluster

	// Policies are names.
	Policies []string
	Pool     PoolView
	// Gates are by gate.ID.
	Gates map[string]gate.Result
	// Degraded counts the degraded Nodes among a Cluster's Machines.
	Degraded, Machines int
	Roll               inspect.Roll
	Shortfall          drain.Shortfall
	Claimed            bool
	// Reports has one for each pass.
	Reports []drain.Report
	Hook    hook.Progress
}

// PoolView is what is known of the Machine's owner.
type PoolView struct {
	Owner state.Owner
	// Exists is false if no owner would replace the Machine.
	Exists bool
	// Revision names the owner's current template, if that can be told.
	Revision string
	// Set refers to the MachineSet that makes its Machines now, if there is one.
	Set *metav1.OwnerReference
	// Outdated is about the Machine. InOldSet is set if it is outdated and has a MachineSet.
	Outdated, InOldSet bool
	// HealthChecked is set if a MachineHealthCheck selects the Machine.
	HealthChecked bool
}

// Answers has the answers to the effects of one reconcile.
type Answers map[string]answered

type answered struct {
	Answer
	reach reach
}

func (a Answers) to(effect Effect) (Answer, bool) {
	found, exists := a[effect.key()]
	return found.Answer, exists
}

// Learn adds an effect's answer to the facts. What was seen before a change is forgotten, and has to be looked at
// again: a Node that was empty before a hook ran need not be empty after it.
func (f *Facts) Learn(effect Effect, answer Answer) {
	answers := Answers{}
	maps.Copy(answers, f.Answers)
	if effect.reach() != onlyLooks {
		maps.DeleteFunc(answers, func(_ string, a answered) bool { return a.reach != changes })
	}
	answers[effect.key()] = answered{answer, effect.reach()}
	f.Answers = answers
	if answer.Node != nil {
		f.Node = *answer.Node
	}
	if answer.Cluster != nil {
		f.Cluster = answer.Cluster
	}
}
