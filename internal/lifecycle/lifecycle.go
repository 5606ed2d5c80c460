// Package lifecycle decides what happens to one Machine, from its creation to the end of its deletion. It may import
// API types and the other packages that decide, but no client and no clock: all that it knows is in Facts.
//
// Step takes Facts and returns the Machine as it should be. Where it needs something from outside, such as a live
// read or an eviction, it stops and returns that as an Effect. Run has the World carry the effect out, adds the answer
// to the facts, and calls Step again from the top. So every step here finds out from the Machine whether it is already
// done, and a crash between any two of them loses nothing.
//
// Start with phases, below, and deletionSteps, in deletion.go.
package lifecycle

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/lib/wake"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

// phases run in order for every Machine, and each returns at once if it does not apply. A phase that has to wait does
// not keep the later ones from running. The Held condition reports the first wait.
var phases = []func(*lifecycle) *stepResult{
	(*lifecycle).awaitRollout,
	(*lifecycle).undoMovedDeletion,
	(*lifecycle).enrol,
	(*lifecycle).recordNodeName,
	(*lifecycle).recordSilence,
	(*lifecycle).forgetPodWaits,
	(*lifecycle).recordPause,
	(*lifecycle).forgetVolumeWait,
	(*lifecycle).recordExclusion,
	(*lifecycle).recordHalt,
	(*lifecycle).beginMaintenance,
	(*lifecycle).announceMaintenance,
	(*lifecycle).reconcileReadiness,
	(*lifecycle).syncRolloutTaint,
	(*lifecycle).runRequestedGateHooks,
	(*lifecycle).restoreNode,
	(*lifecycle).endMaintenance,
	(*lifecycle).recordMaintenanceStep,
	(*lifecycle).guardControlPlane,
	(*lifecycle).renew,
	(*lifecycle).deleteAgainAfterMove,
	(*lifecycle).reconcileDeletion,
	(*lifecycle).putSurgedPodsBack,
	(*lifecycle).evictFailingPods,
}

// Step decides as far as the facts allow. It changes nothing that it is given.
func Step(facts Facts) Result {
	l := newLifecycle(facts)
	if l.holdIfRecordTooNew() {
		l.setHeldCondition()
		return Result{Machine: l.machine, Transitions: l.transitions()}
	}
	for _, phase := range phases {
		switch s := phase(l); {
		case s == nil:
		case s.undecided, s.err.is(Syncing):
			// An answer is moments away. Reporting Unknown meanwhile would make the conditions flap at every restart.
			return Result{Undecided: true, RequeueHints: l.hints}
		case s.effect != nil:
			result := l.result(s.effect)
			result.carryOut = s.carryOut
			return result
		case l.held == nil:
			l.held = s.hold
		}
	}
	l.setServiceConditions()
	l.setHeldCondition()
	return l.result(nil)
}

// lifecycle is the working state of one call to Step. Facts.Machine is the Machine as stored.
type lifecycle struct {
	Facts
	// machine and record are what should be stored.
	machine *clusterv1.Machine
	record  record.Machine
	// recordErr is why the stored record could not be read.
	recordErr error
	node      *corev1.Node

	// evictionsOver is set once a maintenance's drain has finished, or has run out of time.
	evictionsOver bool

	held  *Hold
	notes []Note
	hints RequeueHints
}

func newLifecycle(facts Facts) *lifecycle {
	l := &lifecycle{Facts: facts, machine: facts.Machine.DeepCopy(), node: facts.Node.Node}
	l.record, l.recordErr = record.Read[record.Machine](facts.Machine)
	if l.recordErr != nil || !record.Has(facts.Machine) {
		l.record = record.Recover(facts.Machine)
	}
	if len(facts.ScheduledMaintenances) > 0 {
		l.requeueAt(startOf(&facts.ScheduledMaintenances[0]))
	}
	return l
}

func (l *lifecycle) result(effect Effect) Result {
	// A deleting Machine's damaged record is left for a person to see.
	if l.recordErr == nil || !l.deleting() {
		record.Write(l.machine, l.record)
	}
	result := Result{Machine: l.machine, Effect: effect, Transitions: l.transitions(), Notes: l.notes, RequeueHints: l.hints}
	if effect == nil {
		result.Node, result.ClaimFields = l.nodeWithConditions(), l.record.Unclaimed && !l.deleting()
	}
	return result
}

// stepResult says why a step cannot go on. A step that is done returns nil.
type stepResult struct {
	// effect has yet to be carried out.
	effect   Effect
	carryOut func(context.Context, World, Facts) (any, error)
	// err is why an effect failed.
	err *EffectError
	// hold is what the Machine waits for.
	hold *Hold
	// undecided ends the reconcile with nothing more stored. Set it only if something will trigger another reconcile.
	undecided bool
}

func failed(err *EffectError) *stepResult {
	if err == nil {
		return nil
	}
	return &stepResult{err: err}
}

// needsEffect reports whether an effect has yet to be carried out.
func (s *stepResult) needsEffect() bool { return s != nil && s.effect != nil }

func (l *lifecycle) stage() stage.Stage { return stage.Of(l.machine, l.recordErr != nil) }

func (l *lifecycle) deleting() bool { return l.stage().Deleting() }

// clusterDeleting is true once the Cluster is being deleted. The built-in hooks then let go, and the workload cluster
// is not called.
func (l *lifecycle) clusterDeleting() bool {
	return l.Cluster == nil || !l.Cluster.DeletionTimestamp.IsZero()
}

// inService is true for as long as the Node is meant to serve, which includes a deleting Machine before its turn.
func (l *lifecycle) inService() bool { return !l.clusterDeleting() && !l.stage().HadTurn() }

// gated reports whether anything depends on the Machine's NodeReadyPlusPlus.
func (l *lifecycle) gated() bool {
	return l.Policies.Gates(l.machine) || l.record.Maintenance != nil || policy.HasReadinessGate(l.machine)
}

func (l *lifecycle) hasHook(key string) bool { return policy.HasHook(l.machine, key) }

// timestamp is the time in whole seconds, as the record stores it, so that a message reads the same after it is stored.
func (l *lifecycle) timestamp() metav1.Time { return metav1.NewTime(l.Now.Truncate(time.Second)) }

func (l *lifecycle) requeueAt(at time.Time) { l.hints.RecheckAt = wake.Earliest(l.hints.RecheckAt, at) }

// reached reports whether the deadline has passed. If not, it has the Machine requeued at the deadline.
func (l *lifecycle) reached(deadline time.Time) bool {
	if l.Now.Before(deadline) {
		l.requeueAt(deadline)
		return false
	}
	return true
}
