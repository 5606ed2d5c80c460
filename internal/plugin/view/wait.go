package view

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/status/hold"
)

// Wait is what a Machine waits for, from one of its conditions.
type Wait struct {
	Condition string      `json:"condition"`
	Reason    string      `json:"reason"`
	Message   string      `json:"message,omitempty"`
	Since     metav1.Time `json:"since,omitzero"`
	// WaitsFor names a Machine or a hook.
	WaitsFor string `json:"waitsFor,omitempty"`
	// Stalled is set when a person has to act.
	Stalled bool `json:"stalled,omitempty"`
}

// WaitOf returns what the Machine waits for, or nil. A hold comes before its gates.
func WaitOf(machine *clusterv1.Machine) *Wait {
	if held := conditions.Get(machine, interlockv1.HeldCondition); held != nil && held.Status == metav1.ConditionTrue {
		wait := newWait(held)
		stored, _ := record.Read[record.Machine](machine)
		wait.WaitsFor, wait.Since = stored.WaitsFor, inspect.HeldSince(machine, held)
		// Since has the time.
		wait.Message = strings.TrimPrefix(held.Message, hold.Since(held.LastTransitionTime.Time))
		return wait
	}
	if !machine.DeletionTimestamp.IsZero() {
		if deleting := conditions.Get(machine, clusterv1.MachineDeletingCondition); deleting != nil && deleting.Status == metav1.ConditionTrue {
			return newWait(deleting)
		}
		return nil
	}
	for _, conditionType := range []string{interlockv1.NodeReadyPlusPlusCondition, interlockv1.RunnableCondition, interlockv1.SchedulableCondition} {
		condition := conditions.Get(machine, conditionType)
		if condition != nil && condition.Status != metav1.ConditionTrue && condition.Reason != interlockv1.CordonedReason {
			wait := newWait(condition)
			_, remediating := machine.Annotations[clusterv1.RemediateMachineAnnotation]
			wait.Stalled = wait.Stalled && !remediating && !inspect.IsUnhealthy(machine)
			return wait
		}
	}
	return nil
}

func newWait(condition *metav1.Condition) *Wait {
	// Whether a pool is stalled is for the Cluster's record to say, since its Machines learn of a rollback later.
	reason := hold.Of(condition.Reason)
	return &Wait{
		Condition: condition.Type, Reason: condition.Reason, Message: condition.Message, Since: condition.LastTransitionTime,
		Stalled: condition.Reason == interlockv1.GatesTimedOutReason || (reason.NeedsPerson() && !reason.OfPool),
	}
}

// stallsRollout is for a Machine whose wait needs a person. It is false once they have acted, by leaving the bad template.
func stallsRollout(f *fleet.Fleet, m *fleet.Member, wait *Wait) bool {
	switch topology := conditions.Get(f.Cluster, clusterv1.ClusterTopologyReconciledCondition); {
	case topology != nil && topology.ObservedGeneration < f.Cluster.Generation:
		// The change that has yet to reach the pools may be the rollback.
		return false
	case wait.Reason == interlockv1.GatesTimedOutReason:
		return !m.Outdated
	case wait.Reason != interlockv1.DrainTimedOutReason:
		return true
	case !m.Stage.Deleting():
		// That drain is a maintenance's.
		return false
	default:
		return !slices.ContainsFunc(f.Members, func(other *fleet.Member) bool { return other.Outdated && isStuckOn(m, other) })
	}
}

func isStuckOn(m, other *fleet.Member) bool {
	return m.Record.Deletion != nil && slices.Contains(m.Record.Deletion.StuckOn, other.Status.NodeRef.Name)
}

// hasPassed takes a Ready Node for a Machine that nothing gates.
func hasPassed(m *fleet.Member) bool {
	if !m.Policies.Gates(m) && !conditions.Has(m, interlockv1.NodeReadyPlusPlusCondition) {
		return conditions.IsTrue(m, clusterv1.MachineNodeReadyCondition)
	}
	return conditions.IsTrue(m, interlockv1.NodeReadyPlusPlusCondition)
}
