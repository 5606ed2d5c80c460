package lifecycle

import (
	"cmp"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/noderefutil"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/record"
)

// reconcileReadiness updates the Node's taints and record, and the NodeReadyPlusPlus condition.
func (l *lifecycle) reconcileReadiness() *stepResult {
	if !l.inService() || (l.deleting() && (l.recordErr != nil || !l.mayStillPass())) {
		return l.abandonGateHooks(nil)
	}
	if l.node != nil && record.TooNew(l.node) {
		if l.gated() && !l.deleting() {
			return tooNew("its Node's")
		}
		return nil
	}
	if !l.gated() {
		return l.releaseNode()
	}
	l.recordInPlaceUpdate()
	if l.Node.Err != nil {
		return l.reportUnreachable(l.Node.Err)
	}
	if l.node == nil {
		l.hints.Urgent = true
		l.endAdoption()
		l.setCondition(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionFalse, interlockv1.WaitingForNodeReason, "the Machine has no Node")
		return nil
	}
	if at := indexOfAnswer(l.answers, WriteNode{purpose: toRemoveStartUpTaint}); at >= 0 && l.answers[at].err == nil {
		// That write wakes the Machine again, at ordinary priority. So when many Nodes pass at once, every taint
		// goes before any condition is written.
		return &stepResult{undecided: true}
	}
	return l.evaluateGates()
}

// mayStillPass is false for a deleting Machine that never entered service. Its Node must not start to take pods now.
func (l *lifecycle) mayStillPass() bool {
	// A clusterctl move drops the condition, and a Machine in maintenance keeps its drain slot until it passes again.
	wasGated := conditions.Has(l.machine, interlockv1.NodeReadyPlusPlusCondition) || l.record.Maintenance != nil
	return wasGated && !inspect.NeverPassed(l.machine, l.record, l.node)
}

func (l *lifecycle) evaluateGates() *stepResult {
	facts := l.readinessFacts()
	gates, s := l.checkGates(readiness.Needed(facts))
	if s != nil {
		return s
	}
	facts.Check = gates.check
	verdict, unchecked := readiness.Judge(facts)
	if unchecked == nil && gainsTaint(l.node, verdict.Node, interlockv1.DegradedTaint) {
		if facts.DegradedCapReached, s = l.degradedCapReached(); s != nil {
			return s
		}
		verdict, unchecked = readiness.Judge(facts)
	}
	// A Node whose gates cannot be checked may need its start-up taint all the same.
	if s := l.writeVerdict(facts, verdict); s != nil {
		return s
	}
	if unchecked != nil {
		return l.reportUnreachable(gates.err)
	}
	if s := l.abandonGateHooks(gates.hooks); s != nil {
		return s
	}
	return l.reportVerdict(verdict)
}

func (l *lifecycle) readinessFacts() readiness.Facts {
	reported := conditions.Get(l.Machine, interlockv1.NodeReadyPlusPlusCondition)
	facts := readiness.Facts{
		Node: l.node, Scope: readiness.ScopeOf(l.machine, l.record, l.node), Rules: l.Rules.Readiness, Now: l.Now,
		WaitingSince: l.transitionTime(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionFalse).Time,
		Adopt:        l.record.Adopting,
		Waive:        metav1.HasAnnotation(l.machine.ObjectMeta, interlockv1.WaiveGatesAnnotation),
		Unreported:   reported != nil && reported.Reason == interlockv1.WaitingForNodeReason,
		Updating:     l.record.Updating,
		MayTaint:     l.Policies.Gates(l.machine) && l.clusterRecord().HadPassedNode,
	}
	if l.node.CreationTimestamp.After(facts.WaitingSince) {
		facts.WaitingSince = l.node.CreationTimestamp.Time
	}
	return facts
}

// clusterRecord is empty if it is damaged, until the Cluster's controller has written it again.
func (l *lifecycle) clusterRecord() record.Cluster {
	stored, _ := record.Read[record.Cluster](l.Cluster)
	return stored
}

func (l *lifecycle) degradedCapReached() (bool, *stepResult) {
	count, s := ask(l, LockAndCountDegraded{})
	if s != nil {
		return false, s
	}
	for _, limit := range l.Rules.Readiness.MaxDegraded {
		if count.Degraded >= policy.Resolve(limit, count.Machines) {
			return true, nil
		}
	}
	return false, nil
}

func (l *lifecycle) writeVerdict(facts readiness.Facts, verdict readiness.Verdict) *stepResult {
	l.hints.Urgent = readiness.HasTaint(verdict.Node, interlockv1.NotReadyTaint)
	write := WriteNode{purpose: toRecordReadiness, Wanted: l.withRolloutTaint(verdict.Node)}
	switch {
	case gainsTaint(verdict.Node, l.node, interlockv1.NotReadyTaint):
		write.purpose = toRemoveStartUpTaint
	case gainsTaint(l.node, verdict.Node, interlockv1.NotReadyTaint):
		write.ReportEarlyPods = !readiness.RecordOf(verdict.Node, facts.Scope).PassedBefore
	}
	if verdict.Opened && !facts.Adopt && !facts.Waive {
		write.Notes = []Note{GatesPassed{l.Now.Sub(facts.WaitingSince)}}
	}
	return l.writeNode(write)
}

// writeNode does nothing if the Node is already as wanted.
func (l *lifecycle) writeNode(write WriteNode) *stepResult {
	if equality.Semantic.DeepEqual(l.node.Spec, write.Wanted.Spec) && maps.Equal(l.node.Labels, write.Wanted.Labels) &&
		maps.Equal(l.node.Annotations, write.Wanted.Annotations) {
		return nil
	}
	return do(l, write)
}

func gainsTaint(before, after *corev1.Node, taint string) bool {
	return !readiness.HasTaint(before, taint) && readiness.HasTaint(after, taint)
}

func (l *lifecycle) reportVerdict(verdict readiness.Verdict) *stepResult {
	l.requeueAt(verdict.RecheckAt)
	if verdict.Passed && l.Rollout.Abandoned {
		// Make it unavailable, so that its owner deletes it first and does not count it as capacity.
		verdict.Passed, verdict.Reason = false, interlockv1.AbandonedReason
		verdict.Message = "it runs a template that was " + l.Rollout.TaintValue + ", and has since been rolled back or changed. It takes no pods, and will be replaced"
	}
	remedy, s := l.remediate(verdict.Reason == interlockv1.GatesTimedOutReason)
	if s == nil && verdict.Passed && !conditions.IsTrue(l.Machine, interlockv1.NodeReadyPlusPlusCondition) {
		s = l.resetRemediationCount()
	}
	if s.needsEffect() {
		return s
	}
	if remedy != "" {
		verdict.Message += ". " + remedy
	}
	l.endAdoption()
	if verdict.Passed {
		l.consumeWaiver()
		l.record.Update = nil
	}
	l.setCondition(interlockv1.NodeReadyPlusPlusCondition, statusOf(verdict.Passed), verdict.Reason, verdict.Message)
	return s
}

// recordInPlaceUpdate starts a new round of gates for each in-place update.
func (l *lifecycle) recordInPlaceUpdate() {
	updating := conditions.IsTrue(l.machine, clusterv1.MachineUpdatingCondition) ||
		metav1.HasAnnotation(l.machine.ObjectMeta, clusterv1.UpdateInProgressAnnotation)
	if updating && !l.record.Updating {
		l.record.Round++
		if l.node != nil && l.node.Status.NodeInfo.BootID != "" {
			l.record.Update = &record.Update{StartedAt: l.timestamp(), BootID: l.node.Status.NodeInfo.BootID}
		}
	}
	if u := l.record.Update; u != nil && !updating && u.EndedAt.IsZero() {
		u.EndedAt = l.timestamp()
	}
	l.record.Updating = updating
}

// reportUnreachable keeps a True condition for a grace period, so that a short outage does not make a whole pool
// unavailable.
func (l *lifecycle) reportUnreachable(err *EffectError) *stepResult {
	if err.Kind != Unreachable {
		return failed(err)
	}
	passed := conditions.IsTrue(l.machine, interlockv1.NodeReadyPlusPlusCondition)
	if !passed || l.reached(cmp.Or(err.Since, l.Now).Add(l.RemoteGracePeriod)) {
		l.setCondition(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionUnknown, interlockv1.WorkloadUnreachableReason, err.Message)
	}
	return nil
}

// releaseNode removes Interlock's conditions, taints and record once nothing gates the Machine.
func (l *lifecycle) releaseNode() *stepResult {
	if s := l.abandonGateHooks(nil); s != nil {
		return s
	}
	s := l.untaintUngated()
	if !s.needsEffect() {
		conditions.Delete(l.machine, interlockv1.NodeReadyPlusPlusCondition)
		l.record.Round, l.record.Updating, l.record.Update = 0, false, nil
		l.record.TakeBack(l.machine, clusterv1.RemediateMachineAnnotation)
	}
	return s
}

// untaintUngated also removes the taint from a Node that registered with it and never had a policy. Like any Node with
// no gates, that passes by being Ready.
func (l *lifecycle) untaintUngated() *stepResult {
	if l.node == nil {
		return nil
	}
	ours := conditions.Has(l.Machine, interlockv1.NodeReadyPlusPlusCondition) || record.Has(l.node) ||
		metav1.HasAnnotation(l.node.ObjectMeta, interlockv1.TaintedAtAdmissionAnnotation)
	if !ours && (!l.hasStartUpTaint() || !noderefutil.IsNodeReady(l.node)) {
		return nil
	}
	if s := l.recallAdmissionPolicy(); s != nil {
		return s
	}
	write := WriteNode{purpose: toReleaseNode, Wanted: l.node.DeepCopy()}
	readiness.Release(write.Wanted)
	if !ours {
		write.Notes = []Note{warning("NoPolicy", fmt.Sprintf(
			"Node %s registered with the start-up taint, but no LifecyclePolicy governs this Machine. It is Ready, so the taint is removed", l.node.Name))}
	}
	return l.writeNode(write)
}

// recallAdmissionPolicy tells the Cluster's controller of an admission policy that has tainted this Node, if the
// Cluster's record has lost it. That controller then removes it, unless a policy wants it.
func (l *lifecycle) recallAdmissionPolicy() *stepResult {
	stored, err := record.Read[record.Cluster](l.Cluster)
	if err != nil || len(stored.AdmissionPolicyFor) > 0 || !metav1.HasAnnotation(l.node.ObjectMeta, interlockv1.TaintedAtAdmissionAnnotation) {
		return nil
	}
	stored.AdmissionPolicyFor = []string{record.UnknownPolicy}
	return do(l, WriteCluster{Record: stored})
}
