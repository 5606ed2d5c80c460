package status

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/status/hold"
)

// Machine is the summary of one Machine.
type Machine struct {
	Member *fleet.Member
	fleet.Progress
	State State
	// Degraded is set if it has passed before, and fails a continuous gate now.
	Degraded bool
	// ExpiresAt is zero unless a policy limits its age, and it still has its instance.
	ExpiresAt time.Time
	// Wait is nil if it waits for nothing.
	Wait *Wait
}

// State sums a Machine up in a word.
type State string

// The states.
const (
	Passed      State = "Passed"
	Closed      State = "Closed"
	Pending     State = "Pending"
	Degraded    State = "Degraded"
	Maintenance State = "Maintenance"
	Held        State = "Held"
	Excluded    State = "Excluded"
	Deleting    State = "Deleting"
)

// Wait is what a Machine or a whole pool waits for. For a Machine it comes from one of its conditions.
type Wait struct {
	Condition string      `json:"condition"`
	Reason    string      `json:"reason"`
	Message   string      `json:"message,omitempty"`
	Since     metav1.Time `json:"since,omitzero"`
	// WaitsFor names a Machine or a hook.
	WaitsFor string `json:"waitsFor,omitempty"`
	// Stalled is set when a person has to act. A wait that will come to that has the time in StallsAt.
	Stalled  bool      `json:"stalled,omitempty"`
	StallsAt time.Time `json:"-"`
}

// IsStalled is false for a nil Wait.
func (w *Wait) IsStalled() bool { return w != nil && w.Stalled }

// IsHold reports whether the wait, which may be nil, is a hold of Interlock's.
func (w *Wait) IsHold() bool { return w != nil && w.Condition == interlockv1.HeldCondition }

// IsHeld reports whether Interlock holds the Machine for a reason that should end or be fixed. An exclusion does not
// count, nor does a maintenance that has nothing left to drain.
func (m Machine) IsHeld() bool { return m.State == Held || m.IsUndrained() }

// IsUndrained reports whether the Machine's maintenance has pods left to evict.
func (m Machine) IsUndrained() bool {
	return m.State == Maintenance && m.Wait.IsHold() && m.Wait.Reason != interlockv1.InMaintenanceReason
}

// SummarizeMachine sums up one of the fleet's Machines.
func SummarizeMachine(f *fleet.Fleet, m *fleet.Member) Machine {
	s := Machine{Member: m, Progress: m.Progress(), Wait: WaitOf(m)}
	s.Degraded = conditions.GetReason(m, interlockv1.NodeReadyPlusPlusCondition) == interlockv1.DegradedReason
	if s.Wait != nil {
		s.Wait.StallsAt = renewalStallsAt(m, s.Wait)
		s.Wait.Stalled = needsPerson(f, m, s.Wait.Reason) || inspect.HasExpired(s.Wait.StallsAt, f.Now)
	}
	if m.Stage != stage.Terminated {
		s.ExpiresAt = m.ExpiresAt()
	}
	switch {
	case s.Excluded:
		s.State = Excluded
	case m.Record.Maintenance != nil && !m.Stage.Deleting():
		s.State = Maintenance
	case s.Wait.IsHold():
		s.State = Held
	case m.Stage.Deleting():
		s.State = Deleting
	case conditions.GetReason(m, interlockv1.SchedulableCondition) == interlockv1.ClosedReason:
		s.State = Closed
	case s.Passed:
		s.State = Passed
	case s.Degraded:
		s.State = Degraded
	default:
		s.State = Pending
	}
	return s
}

// WaitOf returns what the Machine waits for, or nil. A hold comes before its gates. It leaves Stalled unset.
func WaitOf(m *fleet.Member) *Wait {
	waitFor := func(c *metav1.Condition) *Wait {
		return &Wait{Condition: c.Type, Reason: c.Reason, Message: c.Message, Since: c.LastTransitionTime}
	}
	if held := conditions.Get(m, interlockv1.HeldCondition); held != nil && held.Status == metav1.ConditionTrue {
		wait := waitFor(held)
		// The message begins with a time, which Since shows better.
		wait.Message, wait.WaitsFor = strings.TrimPrefix(held.Message, hold.Since(held.LastTransitionTime.Time)), m.Record.WaitsFor
		// A condition's own time does not move when only its reason does.
		if d := m.Record.Deletion; d != nil && len(d.Timeline) > 0 && d.Timeline[len(d.Timeline)-1].Reason == held.Reason {
			wait.Since = d.Timeline[len(d.Timeline)-1].At
		}
		return wait
	}
	if m.Stage.Deleting() {
		if conditions.IsTrue(m, clusterv1.MachineDeletingCondition) {
			return waitFor(conditions.Get(m, clusterv1.MachineDeletingCondition))
		}
		return nil
	}
	for _, conditionType := range []string{interlockv1.NodeReadyPlusPlusCondition, interlockv1.RunnableCondition, interlockv1.SchedulableCondition} {
		// A cordon is someone else's wait, and a closed Node's is its pool's.
		c := conditions.Get(m, conditionType)
		if c != nil && c.Status != metav1.ConditionTrue && c.Reason != interlockv1.CordonedReason && c.Reason != interlockv1.ClosedReason {
			return waitFor(c)
		}
	}
	return nil
}

// renewalStallsAt gives the replacement of a Machine that Interlock has deleted as long as any new Machine gets to pass. It
// is zero for other waits.
func renewalStallsAt(m *fleet.Member, wait *Wait) time.Time {
	if wait.Reason != interlockv1.WaitingForReplacementReason || m.Record.Renewal == "" {
		return time.Time{}
	}
	return wait.Since.Add(m.Policies.Merge().Readiness.Timeout)
}

// needsPerson reports whether a Machine's wait stalls its rollout. It is false once the pool has left the bad template.
func needsPerson(f *fleet.Fleet, m *fleet.Member, reason string) bool {
	if topology := conditions.Get(f.Cluster, clusterv1.ClusterTopologyReconciledCondition); topology != nil && topology.ObservedGeneration < f.Cluster.Generation {
		// The change that has yet to reach the pools may be the rollback.
		return false
	}
	switch reason {
	case interlockv1.GatesTimedOutReason:
		// Once a MachineHealthCheck sees remediate-machine it fails the Machine and, within its limit, asks for remediation.
		markUnseen := annotations.HasRemediateMachine(m) && !inspect.IsUnhealthy(m.Machine)
		return !m.Outdated && !markUnseen && !inspect.IsBeingRemediated(m.Machine, m.Record)
	case interlockv1.DrainTimedOutReason:
		// A Machine that is not deleting is being drained for a maintenance.
		return m.Stage.Deleting() && !planner.GivesWay(f, m)
	default:
		// A pool's own wait says whether the pool is stalled. Its Machines learn of a rollback later.
		return hold.Of(reason).NeedsPerson() && !hold.Of(reason).OfPool
	}
}
