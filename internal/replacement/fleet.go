// Package replacement decides which Machines of a Cluster may start to drain. It has no client: plain values go
// in and decisions come out.
package replacement

import (
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/state"
)

// Fleet is all the Machines of one Cluster.
type Fleet struct {
	Machines []Machine
	// Pools lacks owners that are gone or being deleted: they want no Machines.
	Pools map[state.Owner]Pool
	Now   time.Time
}

// Pool is what an owner of Machines wants and can do.
type Pool struct {
	Desired int
	// Due is set when the owner is about to create a Machine and has room for it.
	Due            bool
	MaxUnavailable int
	Kind           PoolKind
}

// PoolKind groups owners by how they replace Machines.
type PoolKind int

// The kinds of pool.
const (
	// Unmanaged is an owner that Interlock cannot steer, such as a MachinePool.
	Unmanaged PoolKind = iota
	// Rolling is a MachineDeployment with the RollingUpdate strategy.
	Rolling
	// OnDelete is a MachineDeployment with that strategy, or a MachineSet of its own.
	OnDelete
	// ControlPlane does nothing while one of its Machines is deleting.
	ControlPlane
)

// CanSetAside reports whether the owner replaces a Machine that is taken out of its sight.
func (k PoolKind) CanSetAside() bool { return k == Rolling || k == OnDelete }

// Stage is how far a Machine is on its way out.
type Stage int

// The stages.
const (
	// InService is not deleting.
	InService Stage = iota
	// Candidate is an outdated control-plane Machine that is not deleting. The webhook goes by its decision.
	Candidate
	// Blocked is deleting and still serves, but is not asking for its turn: it is paused, or waits for other hooks.
	Blocked
	// Waiting is deleting and asks for its turn.
	Waiting
	// Leaving has had its turn.
	Leaving
	// Terminated has no instance any more, though its owner still counts it.
	Terminated
)

// Maintenance is how far a Machine is in a MachineMaintenance.
type Maintenance struct {
	// Active keeps rollouts off the Machine.
	Active    bool
	WantsSlot bool
	HasSlot   bool
}

// Machine is what the planner knows of one Machine.
type Machine struct {
	Name  string
	Owner state.Owner
	Stage Stage
	// Since is when it was deleted, or else when its maintenance was due.
	Since    time.Time
	Cause    interlockv1.DeletionCause
	Outdated bool
	// Marked is set when a person or the autoscaler has put delete-machine on it.
	Marked bool

	// Serving is passed and Ready, which is what its owner sees.
	Serving bool
	// Problem says why it is not good: not Serving, unhealthy, or failing a gate now. It reads on from its name.
	Problem string
	// Exempt is set when there is nothing to protect: it never passed, is unhealthy, or its Node is dead.
	Exempt    bool
	Unhealthy bool

	// Exclusion says why it is left out of rollouts and how to end that, or is empty.
	Exclusion   string
	SetAside    SetAside
	Maintenance Maintenance

	Policies []string
	Rules    policy.Replacement
}

// SetAside says whether a Machine is out of its owner's sight, and why.
type SetAside int

// The reasons to be set aside.
const (
	NotAside SetAside = iota
	ForExclusion
	ForReplacement
)

// Decision is the answer for one Machine that asks for its turn or for a drain slot.
type Decision struct {
	// Go lets it start. Otherwise Reason and Message say what it waits for.
	Go       bool
	Reason   string
	Message  string
	WaitsFor string
	// RecheckAt is when time alone changes the decision.
	RecheckAt time.Time
	// SetAside asks for the Machine to be taken out of its owner's sight.
	SetAside SetAside
	// Unreplaced is set when it goes before its replacement, because the owner can make none until it has.
	Unreplaced bool
	// Warning tells of harm that the hold does to another Machine.
	Warning string
}

func (m *Machine) deleting() bool { return m.Stage >= Blocked }
func (m *Machine) leaving() bool  { return m.Stage >= Leaving }
func (m *Machine) good() bool     { return m.Serving && m.Problem == "" }
