// Package planner decides which Machines of a Cluster may start to drain, and what the others wait for. Start with Plan.
// It may import fleet, policy and rollout, but no client, and reads no clock.
package planner

import (
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// Fleet is all the Machines of one Cluster.
type Fleet struct {
	Machines []Machine
	// Pools lacks owners that are gone or being deleted: they want no Machines.
	Pools map[record.Owner]Pool
	Now   time.Time
	// Pause is the message for the Machines that a pause holds, or empty if there is none.
	Pause string
}

// Pool is what an owner of Machines wants and can do.
type Pool struct {
	Desired int
	// Due is set when the owner is about to create a Machine and has room for it.
	Due            bool
	MaxUnavailable int
	Kind           strategy.Kind
	// Warning says how holding any of its Machines harms other pools.
	Warning string
	// Pace is what its canary, its waves and maxConcurrentClusters allow. PaceUnknown is set until that is worked out.
	Pace        rollout.Pace
	PaceUnknown bool
}

// Maintenance is how far a Machine is in a MachineMaintenance.
type Maintenance struct {
	// Active keeps rollouts off the Machine.
	Active    bool
	WantsSlot bool
	HasSlot   bool
}

// Renewal says whether Interlock is to replace a Machine, or has deleted it for that.
type Renewal struct {
	Requested, Expired bool
	// Kept is set if it is to stay after it has been replaced.
	Kept bool
	// Refusal says why it must not be deleted, if that is so.
	Refusal string
}

// Machine is what the planner knows of one Machine.
type Machine struct {
	Name  string
	Owner record.Owner
	Stage stage.Stage
	// Since is when it was deleted, or else when its maintenance was due, or else when it was born.
	Since    time.Time
	Cause    interlockv1.DeletionCause
	Outdated bool
	// Marked is set when a person or the autoscaler has put delete-machine on it.
	Marked bool
	// Revision names the template that it was made from, if that can be told.
	Revision string
	// AwaitsCordon is set from the turn that it was given until its drain starts.
	AwaitsCordon bool
	// StandsBy is set while it is drained, and keeps its instance for its pool's canary.
	StandsBy bool
	// OnlyWaits is set while its drain has nothing to evict, and waits for pods. GaveUpSlot is set while it has no drain
	// slot for that reason, and WantsSlotBack once it needs one again.
	OnlyWaits, GaveUpSlot, WantsSlotBack bool
	// RolledBack is set if its pool has gone back to an earlier template than this Machine's.
	RolledBack bool
	// Pause is the message of its hold if its owner is paused, or else empty.
	Pause string
	// Node is its Node's name. StuckOn names the Nodes on which the pods that its drain waits for fail or do not fit.
	Node    string
	StuckOn []string

	// Serving is set if it has passed its gates and is Ready, so its owner sees it as available.
	Serving bool
	// Problem says why it is not Serving, is unhealthy or fails a gate now. The text follows its name in a message.
	Problem string
	// Exempt is set if the rules do not apply, since it has no pods to protect: it never passed, is dead, or is being
	// remediated.
	Exempt    bool
	Unhealthy bool
	// BeingRemediated is set if the MachineHealthCheck has also asked for it to be replaced.
	BeingRemediated bool
	// SilenceHold is set if its Node is silent but may still be alive.
	SilenceHold struct{ Reason, Message string }

	// Exclusion says why it is left out of rollouts and how to end that, or is empty.
	Exclusion string
	// OverCap is set if exclude.max refuses its Exclusion.
	OverCap     bool
	SetAside    stage.Aside
	Maintenance Maintenance
	Renewal     Renewal
	// Unavailable is set if it is a control-plane member that its control plane does not call healthy.
	Unavailable bool

	Policies []string
	Rules    policy.Replacement
	// Verdict is what the pool's rollout says about this Machine. It is read together with the pool's Pace.
	Verdict rollout.Verdict

	// Granted is an earlier plan's grant that the Machine may not have stored yet. The planner counts it as carried out.
	Granted Grant

	// position is its index in the queue.
	position int
	// mayGiveUpSlot is set once its maintenance may do so. The slot counts as taken until the Machine has stored that.
	mayGiveUpSlot bool
}

// Question is what a Machine wants from the planner.
type Question int

// The questions.
const (
	NoQuestion Question = iota
	// AsksForTurn is a deleting Machine that wants to start its drain.
	AsksForTurn
	// AsksToBeDeleted is an outdated control-plane Machine, whose deletion the webhook refuses until the answer is Go.
	AsksToBeDeleted
	// AsksForSlot is a Machine whose maintenance wants to drain it.
	AsksForSlot
	// AsksToCordon is a Machine whose turn was some time ago, and which is about to start its drain.
	AsksToCordon
	// AsksIfBlocksRollback is a Machine whose drain is stuck on other Nodes, and so may block a rollback.
	AsksIfBlocksRollback
	// AsksToStepAside is a Machine whose drain only waits for pods, and should hold nothing else up.
	AsksToStepAside
	// AsksForSlotBack is a Machine that gave up its drain slot while it waited for pods, and needs one again.
	AsksForSlotBack
	// AsksToRenew is a Machine in service that Interlock is to delete, on request or for its age.
	AsksToRenew
)

// Question says what the Machine wants now.
func (m *Machine) Question() Question {
	switch {
	case m.WantsSlotBack && m.Stage != stage.Terminated:
		return AsksForSlotBack
	case m.Stage == stage.Waiting:
		return AsksForTurn
	case m.Maintenance.WantsSlot && !m.deleting():
		return AsksForSlot
	case m.OnlyWaits && !m.GaveUpSlot && !m.deleting():
		return AsksToStepAside
	case m.Stage == stage.Candidate:
		return AsksToBeDeleted
	case m.Stage == stage.Leaving && len(m.StuckOn) > 0 && m.SetAside != stage.ForRollback:
		return AsksIfBlocksRollback
	case m.Stage == stage.Leaving && m.OnlyWaits && m.GaveUpSlot && m.SetAside != stage.ForPods && m.SetAside != stage.ForRollback:
		return AsksToStepAside
	case m.Stage == stage.Leaving && m.AwaitsCordon && !m.GaveUpSlot:
		return AsksToCordon
	case m.Stage == stage.InService && m.isRenewed():
		return AsksToRenew
	default:
		return NoQuestion
	}
}

// NeedsReplacement reports whether the answer depends on the Nodes of the Machine's pool.
func (q Question) NeedsReplacement() bool {
	return q == AsksForTurn || q == AsksToBeDeleted || q == AsksToCordon || q == AsksToRenew
}

// Decision is the answer to one Machine's Question.
type Decision struct {
	Question Question
	// Go lets it start. Otherwise Reason and Message say what it waits for.
	Go       bool
	Reason   string
	Message  string
	WaitsFor string
	// Policy names the policy whose limit or window holds it, if that is the reason.
	Policy string
	// RecheckAt is when time alone changes the decision.
	RecheckAt time.Time
	// SetAside asks for the Machine to be detached from its owner, which then creates a replacement.
	SetAside stage.Aside
	// Unreplaced is set if it goes before its replacement exists, because the owner has no room to create that first.
	Unreplaced bool
	// OverCap is set when it goes although it asks to be excluded.
	OverCap bool
	// Warning says how the hold harms other Machines.
	Warning string
}

// Grant is the part of a decision that changes a Machine, and so affects the decisions for others.
type Grant struct {
	Question Question
	// SetAside is NotAside if the Machine was let go.
	SetAside stage.Aside
}

// Grant is zero for a decision that does not change the Machine.
func (d Decision) Grant() Grant {
	if d.SetAside == stage.NotAside && (!d.Go || d.Question == AsksToBeDeleted) {
		return Grant{}
	}
	return Grant{d.Question, d.SetAside}
}

func (m *Machine) deleting() bool { return m.Stage.Deleting() }
func (m *Machine) leaving() bool  { return m.Stage.HadTurn() }
func (m *Machine) good() bool     { return m.Serving && m.Problem == "" }

// isOnWayBack reports whether the Machine has to go because its template was rolled back or halted.
func (m *Machine) isOnWayBack() bool {
	return m.RolledBack || m.Verdict.OfHaltedRevision || m.Verdict.Abandoned
}
