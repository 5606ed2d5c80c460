package lifecycle

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/policy"
)

func (l *lifecycle) silence() inspect.Silence {
	return inspect.SilenceOf(l.machine, l.record, l.node, l.Now)
}

// recordSilence records what would be lost if the Node were deleted: since when it is silent, and that it has served. A
// deleting Machine records the latter too, because clusterctl move loses its status, and its owner deletes it again at
// once.
func (l *lifecycle) recordSilence() *stepResult {
	switch {
	case len(policy.HookKeys(l.machine)) == 0 && l.deleting():
		// The Machine has been released, and a change to its record would only cost a write.
	case len(policy.HookKeys(l.machine)) == 0:
		l.record.SilentSince, l.record.MissingSince, l.record.Served = metav1.Time{}, metav1.Time{}, false
	case l.Node.Err == nil && !l.clusterDeleting():
		silence := l.silence()
		l.record.SilentSince, l.record.MissingSince = metav1.NewTime(silence.Since), metav1.NewTime(silence.MissingSince)
		if (l.deleting() || !l.record.SilentSince.IsZero()) && conditions.IsTrue(l.Machine, interlockv1.NodeReadyPlusPlusCondition) {
			l.record.Served = true
		}
	}
	return nil
}

// waitForSilentNode keeps the later steps from taking a silent Node for dead too early. Before a Machine's turn, the
// board does that.
func (d *deletion) waitForSilentNode() *stepResult {
	silence, standsBy := d.silence(), d.stillStandsBy()
	needsNode := !d.deletionDrain().finished() || standsBy
	if !d.blocksDeletion() || !needsNode || d.userSkipsDrain() || d.Teardown || d.stage() == stage.Terminated || d.Node.Err != nil || !silence.MayBeAlive() {
		return nil
	}
	silent, s := ask(d.lifecycle, CountSilentNodes{})
	if s != nil {
		return s
	}
	reason, message := silence.Hold(silent, d.NodeDeadAfter, d.Now)
	if reason == "" {
		return nil
	}
	if diesAt := silence.DiesAt(d.NodeDeadAfter); diesAt.After(d.Now) {
		d.requeueAt(diesAt)
	}
	d.standsBy = standsBy
	return holding(reason, message)
}

// nodeIsGone reports whether the Node is missing or dead. For a silent Node, it has the Machine requeued for when it
// would count as dead.
func (l *lifecycle) nodeIsGone() bool {
	if l.node == nil {
		return l.Node.Err == nil
	}
	diesAt := l.silence().DiesAt(l.NodeDeadAfter)
	return !diesAt.IsZero() && l.reached(diesAt)
}
