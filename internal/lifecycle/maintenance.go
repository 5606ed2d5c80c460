package lifecycle

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/noderefutil"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/record"
)

// beginMaintenance takes the Machine as far out of service as its MachineMaintenances ask. When none is left, it
// starts the round of gates that endMaintenance waits for.
func (l *lifecycle) beginMaintenance() *stepResult {
	if !l.inService() || (l.deleting() && (l.record.Maintenance == nil || l.recordErr != nil)) {
		return nil
	}
	var drains, others []*interlockv1.MachineMaintenance
	for i := range l.Maintenances {
		if request := &l.Maintenances[i]; request.Spec.Drains() {
			drains = append(drains, request)
		} else {
			others = append(others, request)
		}
	}
	if len(drains) == 0 {
		conditions.Delete(l.machine, interlockv1.DrainingSucceededCondition)
	}
	if len(l.Maintenances) == 0 {
		l.reconcileReturn()
		return nil
	}

	hasSlot := l.maintenanceDrain().started()
	if len(drains) > 0 && !hasSlot && !l.deleting() {
		decision, s := l.askForSlot(drains)
		switch {
		case s.needsEffect() || (s != nil && s.err != nil):
			return s.holdOnError()
		case s != nil:
			l.held = s.hold
		case !decision.Go:
			l.held = holdFromDecision(decision)
		}
		hasSlot = decision.Go
	}
	// A request that waits for its slot does not cordon meanwhile, or the budget would not protect capacity.
	if !hasSlot && len(others) == 0 && l.record.Maintenance == nil {
		return nil
	}
	inForce := slices.Concat(drains, others)
	if !hasSlot {
		if drains = nil; len(others) > 0 {
			inForce = others
		}
	}
	l.recordMaintenance(len(drains) > 0)
	s := l.leaveService(inForce, drains)
	if s != nil && l.deleting() {
		// Held is then about the deletion. The maintenance's wait shows in DrainingSucceeded.
		s.hold = nil
	}
	return s
}

func (l *lifecycle) askForSlot(drains []*interlockv1.MachineMaintenance) (planner.Decision, *stepResult) {
	if s := l.waitForRoomToMaintain(drains); s != nil {
		return planner.Decision{}, s
	}
	return l.decision(planner.AsksForSlot)
}

func (l *lifecycle) recordMaintenance(draining bool) {
	m := l.record.Maintenance
	if m == nil || m.Returning {
		m = &record.Maintenance{StartedAt: l.timestamp()}
		l.normalEvent("MaintenanceStarted", "Out of service for %s", describeMaintenances(l.Maintenances))
	}
	m.Requests = nil
	var reasons []string
	for _, request := range l.Maintenances {
		if m.Requests = append(m.Requests, request.Name); request.Spec.Reason != "" {
			reasons = append(reasons, text.Truncate(request.Spec.Reason, 200))
		}
	}
	m.Reason = text.List(reasons, 3)
	l.record.Maintenance = m
	switch {
	case !draining:
		m.DrainStartedAt = metav1.Time{}
	case l.maintenanceDrain() == drainNotStarted:
		m.DrainStartedAt = l.timestamp()
	}
	if l.node != nil && m.BootID == "" {
		m.BootID = l.node.Status.NodeInfo.BootID
	}
	l.record.Add(l.machine, clusterv1.MachineSkipRemediationAnnotation, "")
}

// leaveService cordons or taints the Node for the requests in force, and drains it for those that ask for that.
func (l *lifecycle) leaveService(inForce, drains []*interlockv1.MachineMaintenance) *stepResult {
	if l.node == nil {
		return failed(l.Node.Err)
	}
	s := l.guardFromAutoscaler(true)
	if s == nil {
		s = l.cordonOrTaint(inForce)
	}
	if s != nil {
		return s
	}
	if len(drains) > 0 {
		if s = l.drainForMaintenance(drains); s.needsEffect() {
			return s
		}
	}
	// From here on, the Machine's conditions reflect these generations of the requests.
	served := map[string]int64{}
	for _, request := range l.Maintenances {
		if len(drains) > 0 || !request.Spec.Drains() {
			served[request.Name] = request.Generation
		}
	}
	l.record.Maintenance.Served = served
	return s
}

// reconcileReturn starts a new round of gates. If they time out, it lets a MachineHealthCheck remediate the Machine
// again.
func (l *lifecycle) reconcileReturn() {
	m := l.record.Maintenance
	if m == nil {
		return
	}
	if !m.Returning {
		m.Returning, m.ReturningSince, m.Served = true, l.timestamp(), nil
		m.Timeline = l.appendStep(m.Timeline, interlockv1.ReturningReason, "")
		l.record.Round++
	}
	if l.reached(m.ReturningSince.Add(l.Rules.Readiness.Timeout)) {
		m.GivenUp = true
		l.record.TakeBack(l.machine, clusterv1.MachineSkipRemediationAnnotation)
	}
}

// endMaintenance puts the Node back in service once its gates have passed again. It also removes a cordon of
// Interlock's that is no longer needed, as after a clusterctl move.
func (l *lifecycle) endMaintenance() *stepResult {
	m := l.record.Maintenance
	if !l.inService() || l.Node.Err != nil || (m == nil && l.deleting()) || (l.record.SetAside != nil && inspect.IsKept(l.machine)) || (m != nil && !l.mayReturn()) {
		return nil
	}
	if s := l.uncordon(); s != nil {
		return s
	}
	if s := l.guardFromAutoscaler(l.isClosedForLater(l.node)); s != nil {
		return s
	}
	l.record.TakeBack(l.machine, clusterv1.MachineSkipRemediationAnnotation)
	if m != nil {
		l.record.Maintenance = nil
		l.normalEvent("MaintenanceEnded", "The gates have passed again, and the Machine is back in service")
	}
	return nil
}

func (l *lifecycle) mayReturn() bool {
	return l.record.Maintenance.Returning && l.node != nil && noderefutil.IsNodeReady(l.node) &&
		!readiness.RecordOf(l.node, readiness.ScopeOf(l.machine, l.record, l.node)).PassedAt.Time.IsZero()
}

// describeMaintenances names the requests and their reasons.
func describeMaintenances(requests []interlockv1.MachineMaintenance) string {
	var parts []string
	for _, request := range requests {
		if reason := request.Spec.Reason; reason != "" {
			parts = append(parts, fmt.Sprintf("%s (%q)", request.Name, text.Truncate(reason, 200)))
		} else {
			parts = append(parts, request.Name)
		}
	}
	return "MachineMaintenance " + text.List(parts, 3)
}
