package lifecycle

import (
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

// noticeReturnToService finds out whether the Node has served again since its hooks ran: it was uncordoned, registered
// again, or counted as dead and is back. In a pause or a halt that is left for later, since the Node goes on serving.
func (d *deletion) noticeReturnToService() *stepResult {
	if !d.hasRunHooks() || !d.blocksTermination() || d.Teardown || d.Node.Err != nil || d.losesItsTurn() {
		return nil
	}
	gone := d.nodeIsGone()
	cameBack := d.progress.Outcome == interlockv1.NodeDeadReason && d.node != nil && d.silence().Since.IsZero()
	switch state := d.deletionDrain(); {
	case !cameBack && (gone || d.node.Spec.Unschedulable):
		d.progress.OutOfService = true
	case !cameBack && (!d.progress.OutOfService || state == drainStopped || state == drainSkipped):
		// Nothing has changed, or no drain will follow.
	case d.holdIfPaused() == nil:
		d.rerunHooks()
		if state.started() || cameBack {
			return d.restartDrain()
		}
	}
	return nil
}

// hasRunHooks reports whether a pre-drain or pre-terminate hook has begun since the Node last served.
func (d *deletion) hasRunHooks() bool {
	for key, run := range d.record.Hooks {
		if phase, _ := record.ParseHookKey(key); (phase == interlockv1.PhasePreDrain || phase == interlockv1.PhasePreTerminate) && run.Scope == d.drainScope() {
			return true
		}
	}
	return false
}

// rerunHooks has the pre-drain and pre-terminate hooks run again, each with a new idempotency key. What they did, such
// as moving data off the Node, may have been undone while it served. A hook that a person has removed stays removed.
func (d *deletion) rerunHooks() {
	if !d.hasRunHooks() {
		return
	}
	p := d.progress
	p.Returns, p.OutOfService = p.Returns+1, false
	p.Removed = slices.DeleteFunc(p.Removed, func(key string) bool {
		if policy.IsBuiltInHook(key) {
			return false
		}
		metav1.SetMetaDataAnnotation(&d.machine.ObjectMeta, key, interlockv1.Owner)
		return true
	})
}

// drainScope is the scope of a deleting Machine's hooks. It changes each time that the Node has served again.
func (l *lifecycle) drainScope() string {
	if l.record.Deletion.Returns == 0 {
		return ""
	}
	return strconv.Itoa(l.record.Deletion.Returns)
}
