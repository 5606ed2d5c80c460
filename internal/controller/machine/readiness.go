package machine

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/metrics"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/state"
	"github.com/capi-interlock/interlock/internal/workload"
)

// reconcileReadiness keeps the Node's taints and record, and the NodeReadyPlusPlus condition.
func (r *Reconciler) reconcileReadiness(ctx context.Context, s *scope) error {
	if !s.inService() || (s.deleting() && (s.damage != nil || !s.mayStillPass())) {
		r.abandonGateHooks(ctx, s, nil)
		return nil
	}
	if !s.gated() {
		return r.releaseNode(ctx, s)
	}
	s.followInPlaceUpdate()
	if s.nodeErr != nil {
		return r.reportUnreachable(s, s.nodeErr)
	}
	if s.node == nil {
		s.workload.Urgent()
		s.endAdoption()
		s.setCondition(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionFalse, interlockv1.WaitingForNodeReason, "the Machine has no Node")
		return nil
	}
	return r.judgeNode(ctx, s)
}

// mayStillPass is for a deleting Machine: one that never entered service is not let in on its way out.
func (s *scope) mayStillPass() bool {
	return conditions.Has(s.machine, interlockv1.NodeReadyPlusPlusCondition) && !fleet.NeverPassed(s.machine, s.record, s.node)
}

func (r *Reconciler) judgeNode(ctx context.Context, s *scope) error {
	checker := r.newGateChecker(ctx, s)
	facts := s.readinessFacts()
	facts.Check = checker.check
	verdict, checkErr := readiness.Judge(facts)
	if checkErr == nil && gains(s.node, verdict.Node, interlockv1.DegradedTaint) {
		defer r.degradeLocks.lock(s.cluster)()
		if facts.DegradedCapReached, checkErr = r.degradedCapReached(ctx, s); checkErr != nil {
			return checkErr
		}
		verdict, checkErr = readiness.Judge(facts)
	}

	before := s.node
	if err := s.patchNode(ctx, verdict.Node); err != nil {
		return err
	}
	if readiness.HasTaint(s.node, interlockv1.NotReadyTaint) {
		s.workload.Urgent()
	}
	if gains(before, s.node, interlockv1.NotReadyTaint) && !readiness.RecordOf(s.node, facts.Scope).PassedBefore {
		r.reportEarlyPods(ctx, s)
	}
	if checkErr != nil {
		return r.reportUnreachable(s, checkErr)
	}
	if verdict.Opened && !facts.Adopt && !facts.Waive {
		metrics.GatesPassed(s.now.Sub(facts.WaitingSince))
	}
	if gains(s.node, before, interlockv1.NotReadyTaint) {
		// The write wakes the Machine again at ordinary priority, so in a burst every taint goes before any condition.
		return errStop
	}

	s.endAdoption()
	if verdict.Passed {
		delete(s.machine.Annotations, interlockv1.WaiveGatesAnnotation)
	}
	r.abandonGateHooks(ctx, s, checker)
	s.recheck(verdict.RecheckAt)
	remedy, err := r.remediate(ctx, s, verdict.Reason == interlockv1.GatesTimedOutReason)
	if remedy != "" {
		verdict.Message += ". " + remedy
	}
	s.setCondition(interlockv1.NodeReadyPlusPlusCondition, reconciling.StatusOf(verdict.Passed), verdict.Reason, verdict.Message)
	if verdict.Passed && !conditions.IsTrue(s.original, interlockv1.NodeReadyPlusPlusCondition) {
		err = errors.Join(err, r.endStreak(ctx, s))
	}
	return err
}

func (s *scope) readinessFacts() readiness.Facts {
	// A damaged record on the Cluster reads as day 0 until its controller has rewritten it.
	clusterRecord, _ := state.Read[state.Cluster](s.cluster)
	reported := conditions.Get(s.original, interlockv1.NodeReadyPlusPlusCondition)
	facts := readiness.Facts{
		Node: s.node, Scope: readiness.ScopeOf(s.machine, s.record, s.node), Rules: s.rules.Readiness, Now: s.now,
		WaitingSince: s.transitionTime(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionFalse).Time,
		Adopt:        s.record.Adopting,
		Waive:        metav1.HasAnnotation(s.machine.ObjectMeta, interlockv1.WaiveGatesAnnotation),
		FirstLook:    reported != nil && reported.Reason == interlockv1.WaitingForNodeReason,
		Updating:     s.record.Updating,
		MayTaint:     clusterRecord.HadPassedNode && len(s.policies) > 0,
	}
	if s.node.CreationTimestamp.After(facts.WaitingSince) {
		facts.WaitingSince = s.node.CreationTimestamp.Time
	}
	return facts
}

func gains(before, after *corev1.Node, taint string) bool {
	return !readiness.HasTaint(before, taint) && readiness.HasTaint(after, taint)
}

// endAdoption adds the readiness gate that was put off until the Node had been judged.
func (s *scope) endAdoption() {
	if s.record.Adopting && !s.deleting() {
		s.record.Adopting = false
		policy.SetReadinessGate(s.machine, &s.record, true)
	}
}

// followInPlaceUpdate starts a new round of gates for each in-place update.
func (s *scope) followInPlaceUpdate() {
	updating := conditions.IsTrue(s.machine, clusterv1.MachineUpdatingCondition) ||
		metav1.HasAnnotation(s.machine.ObjectMeta, clusterv1.UpdateInProgressAnnotation)
	if updating && !s.record.Updating {
		s.record.Round++
	}
	s.record.Updating = updating
}

// reportUnreachable lets a condition stand for a grace period, so that a blip does not make a whole pool unavailable.
func (r *Reconciler) reportUnreachable(s *scope, err error) error {
	if !errors.Is(err, workload.ErrUnreachable) {
		return err
	}
	since := s.workload.FailingSince()
	if since.IsZero() {
		since = s.now
	}
	if deadline := since.Add(r.RemoteGracePeriod); s.now.Before(deadline) && conditions.IsTrue(s.machine, interlockv1.NodeReadyPlusPlusCondition) {
		s.recheck(deadline)
		return nil
	}
	s.setCondition(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionUnknown, interlockv1.WorkloadUnreachableReason, err.Error())
	return nil
}

// releaseNode takes Interlock's things off a Node that nothing gates. One that its kubelet tainted, and that no
// policy has ever had, passes like any Node with no gates: by being Ready.
func (r *Reconciler) releaseNode(ctx context.Context, s *scope) error {
	wasGated := conditions.Has(s.original, interlockv1.NodeReadyPlusPlusCondition)
	conditions.Delete(s.machine, interlockv1.NodeReadyPlusPlusCondition)
	s.record.Round, s.record.Updating = 0, false
	s.record.TakeBack(s.machine, clusterv1.RemediateMachineAnnotation)
	r.abandonGateHooks(ctx, s, nil)
	if s.node == nil {
		return nil
	}
	ours := wasGated || state.Has(s.node) || metav1.HasAnnotation(s.node.ObjectMeta, interlockv1.TaintedAtAdmissionAnnotation)
	if !ours && (!s.hasStartUpTaint() || !readiness.IsReady(s.node)) {
		return nil
	}
	released := s.node.DeepCopy()
	readiness.Release(released)
	if err := s.patchNode(ctx, released); err != nil {
		return err
	}
	if !ours {
		r.event(ctx, s.original, corev1.EventTypeWarning, "NoPolicy", fmt.Sprintf(
			"Node %s registered with the start-up taint, but no LifecyclePolicy governs this Machine. It is Ready, so the taint is removed", s.node.Name))
	}
	return nil
}
