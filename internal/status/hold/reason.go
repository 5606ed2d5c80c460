package hold

import (
	"slices"
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/text"
)

// Reason is one reason of the Held condition.
type Reason struct {
	Name string
	// WaitsFor completes "The Machine waits for", in the docs.
	WaitsFor string
	// Runbook is its section of docs/tasks/runbooks.md, if that has another name.
	Runbook string

	Outlook Outlook
	Event   Event
	Time    Time
	// Quiet keeps it out of the alert on long holds, because its cause is reported by itself.
	Quiet bool
	// OfPool is set if the reason is about the whole pool's rollout. The pool's MachineRollout then overrides the condition.
	OfPool bool
	// DelaysMaintenance is set if it also keeps a MachineMaintenance from starting, whose status then repeats it.
	DelaysMaintenance bool

	// Trail is where `kubectl interlock why` looks for the cause, and Remedies are what it always suggests.
	Trail    Trail
	Remedies []Remedy
}

// Of returns the reason of that name. An unknown reason, as from a later release, counts as an ordinary hold.
func Of(name string) Reason {
	if at := slices.IndexFunc(Reasons, func(r Reason) bool { return r.Name == name }); at >= 0 {
		return Reasons[at]
	}
	return Reason{Name: name}
}

// Since is how the message of Held begins while that is True.
func Since(at time.Time) string { return "Held since " + text.Time(at) + ": " }

// Holds reports whether Held is True with this reason.
func (r Reason) Holds() bool { return r.Outlook != NotHeld }

// NeedsPerson reports whether the hold will not end by itself.
func (r Reason) NeedsPerson() bool { return r.Outlook == NeedsPerson || r.Outlook == StallsPolicy }

// Outlook says how a hold is expected to end.
type Outlook int

// The outlooks.
const (
	// Moving ends by itself.
	Moving Outlook = iota
	// AtRest is what the user asked for, however long it lasts.
	AtRest
	// NeedsPerson fails `kubectl interlock wait`.
	NeedsPerson
	// StallsPolicy also fails `kubectl interlock wait`, and turns the Machine's policies Stalled.
	StallsPolicy
	// NotHeld is for the reasons of Held False.
	NotHeld
)

// Time says how a hold counts when the end of a rollout is estimated.
type Time int

// The kinds of time.
const (
	// Unforeseeable has no usual length, so nothing is estimated.
	Unforeseeable Time = iota
	// Working is part of every removal, and takes about as long as it has before.
	Working
	// InLine lasts as long as other Machines, the soaks and the windows make it.
	InLine
)

// Event is the type of the event that a Machine gets when it takes on a reason.
type Event int

// The types of event.
const (
	Normal Event = iota
	Warning
	NoEvent
)

// Trail is a place to look for the cause of a hold.
type Trail int

// The trails.
const (
	NoTrail Trail = iota
	OtherHooks
	Pause
	Maintenance
	Exclusion
	Replacement
	SlotHolder
	Hook
	Budgets
	Pods
	Successors
	Workloads
	Canary
	Renewal
)

// Remedy is one way to end a hold. In What and Command, {machine}, {node}, {pool}, {cluster} and {hook} stand for
// names.
type Remedy struct {
	What string
	// Command has the words after kubectl.
	Command string
	// Policies is set instead of Command. The remedy is then to edit each of the Machine's policies that it matches, or
	// only the one that its record names as the cause.
	Policies func(interlockv1.LifecyclePolicySpec) bool
	// Override is set if it gives up a protection.
	Override bool
	// Workaround is set if it does not fix the cause. It is then listed after the remedies that the Trail finds.
	Workaround bool
	// SkipsTurn is set if it helps only the Machine that was asked about, and only before that has had its turn.
	SkipsTurn bool
}
