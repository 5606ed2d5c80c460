package lifecycle

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// awaitRollout keeps the start-up taint on until the rollout has said whether the Node may take pods, which it does
// within moments.
func (l *lifecycle) awaitRollout() *stepResult {
	if l.Rollout.Known || !l.Rules.Replacement.Paces() || l.clusterDeleting() || l.Teardown {
		return nil
	}
	return &stepResult{undecided: true}
}

// recordHalt keeps the Machine's copy of its template's halt.
func (l *lifecycle) recordHalt() *stepResult {
	switch {
	case len(l.Policies) == 0:
		l.record.Halt = interlockv1.Halt{}
	case l.Rollout.Known:
		l.record.Halt = l.Rollout.Halt
	}
	return nil
}

// syncRolloutTaint adds or removes the rollout taint, if reconcileReadiness has not done so in its own write.
func (l *lifecycle) syncRolloutTaint() *stepResult {
	if l.node == nil || !l.inService() {
		return nil
	}
	return l.writeNode(WriteNode{purpose: toSetRolloutTaint, Wanted: l.withRolloutTaint(l.node)})
}

// withRolloutTaint leaves the taint off while the start-up taint is on, since the gates' agents tolerate only that one.
func (l *lifecycle) withRolloutTaint(node *corev1.Node) *corev1.Node {
	taint := rollout.Taint(l.Rollout.TaintValue)
	wanted := taint.Value != "" && !readiness.HasTaint(node, interlockv1.NotReadyTaint)
	if !l.Rollout.Known || (wanted && slices.Contains(node.Spec.Taints, taint)) || (!wanted && !readiness.HasTaint(node, taint.Key)) {
		return node
	}
	node = node.DeepCopy()
	if readiness.SetTaint(node, taint.Key, false); wanted {
		node.Spec.Taints = append(node.Spec.Taints, taint)
	}
	// A maintenance or a hold that has set the guard also takes it off.
	if guard := l.isClosedForLater(node); guard || (l.record.Maintenance == nil && !l.deleting() && hasScaleDownGuard(node)) {
		setScaleDownGuard(node, guard)
	}
	return node
}

// isClosedForLater reports whether the Node is closed, and its rollout may yet use it. The autoscaler would remove such
// a Node for being empty, and shrink the pool.
func (l *lifecycle) isClosedForLater(node *corev1.Node) bool {
	return node != nil && readiness.HasTaint(node, interlockv1.RolloutTaint) && !l.Rollout.Abandoned
}

// evictFailingPods heals a halt: the pods that fail on a closed Node go back to the Nodes on which they worked.
func (l *lifecycle) evictFailingPods() *stepResult {
	closed := l.node != nil && readiness.HasTaint(l.node, interlockv1.RolloutTaint)
	if len(l.Rollout.Suspects) == 0 || !closed || !l.inService() || l.holdIfPaused() != nil {
		return nil
	}
	recheckAt, s := ask(l, EvictFailing{Suspects: l.Rollout.Suspects})
	l.requeueAt(recheckAt)
	return s
}
