package rollout

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// describeMachine takes a Machine for broken only on evidence, since its turn then counts for no step. It looks at the
// Node where the status does not tell, as after a clusterctl move, which leaves the status behind.
func describeMachine(m *fleet.Member, nodeOf func(*clusterv1.Machine) (*corev1.Node, error)) rollout.Machine {
	machine := rollout.Machine{
		Name: m.Name, Set: m.Revision(), Node: m.Status.NodeRef.Name, Version: m.Spec.Version, Stage: m.Stage, Outdated: m.Outdated,
		Closed:    m.Record.Maintenance != nil || inspect.IsMarked(m.Machine),
		Excluded:  !m.Stage.HadTurn() && conditions.GetReason(m, interlockv1.HeldCondition) == interlockv1.ExcludedReason,
		Drained:   m.Stage == stage.Terminated,
		Unhealthy: inspect.IsUnhealthy(m.Machine), InMaintenance: m.Record.Maintenance != nil,
	}
	if deletion := m.Record.Deletion; deletion != nil {
		machine.Surplus, machine.Drained = deletion.Cause == interlockv1.CauseScaleDown, machine.Drained || deletion.Outcome != ""
	}
	ready := conditions.Get(m, interlockv1.NodeReadyPlusPlusCondition)
	if ready == nil && !policy.HasReadinessGate(m.Machine) {
		ready = conditions.Get(m, clusterv1.MachineNodeReadyCondition)
	}
	decided := ready != nil && ready.Status != metav1.ConditionUnknown
	if decided {
		machine.Passed = ready.Status == metav1.ConditionTrue
		machine.Closed = machine.Closed || ready.Reason == interlockv1.DegradedReason
		machine.Works = machine.Passed || slices.Contains([]string{interlockv1.DegradedReason, interlockv1.AbandonedReason}, ready.Reason)
	}
	switch {
	case machine.Unhealthy, machine.Node == "" && m.Spec.ProviderID == "":
		machine.Passed, machine.Works = false, false
	case decided && (machine.Node != "" || !machine.Works):
	default:
		node, err := nodeOf(m.Machine)
		if node != nil {
			machine.Node = node.Name
		}
		// A workload cluster that is out of reach is no reason to think that its Nodes have stopped.
		machine.Works = err != nil || (node != nil && readiness.IsReady(node) && !inspect.NeverPassed(m.Machine, m.Record, node))
	}
	return machine
}

// mayBeOutdated is for a control plane's Machine of which it has yet to say so or not, as after a clusterctl move.
func mayBeOutdated(m *fleet.Member) bool {
	return m.Spec.ProviderID != "" && !m.Stage.Deleting() && !conditions.Has(m, clusterv1.MachineUpToDateCondition)
}
