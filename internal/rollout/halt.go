package rollout

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

const haltAdvice = "To go on, roll back or fix the template, or else retry or promote the pool"

func (r *run) halt(why string) {
	since := r.timestamp()
	if !since.After(r.record.LiftedHalt.Time) {
		// Its time is what tells this halt from the lifted one, also if the clock has gone back.
		since = metav1.NewTime(r.record.LiftedHalt.Add(time.Second))
	}
	r.setHalt(interlockv1.Halt{Message: why + ". " + haltAdvice, Since: since, Replicas: int32(r.pool.Desired)})
}

// setHalt also works for a pool that has begun no canary. It may have no old Node left to run one with, and its template
// would then pass unchecked.
func (r *run) setHalt(halt interlockv1.Halt) {
	if r.record.Canary == nil {
		r.record.Canary = &interlockv1.CanaryProgress{StartedAt: r.timestamp(), Size: int32(r.pool.Desired), Step: 1, Steps: 1}
	}
	r.record.Halt, r.record.RolledBack, r.record.Replaces, r.wait = &halt, false, true, nil
	// A check that fails in a wave's soak halts a rollout that had finished.
	r.record.Finished = false
	r.holdIfHalted()
}

// holdIfHalted holds all of a halted pool's Machines.
func (r *run) holdIfHalted() {
	if r.record.Halted() {
		r.pace.Stop = r.waitFor(wait{Hold: Hold{interlockv1.RolloutHaltedReason, r.record.Halt.Message}, needsPerson: true})
	}
}

func liftHalt(rollout *interlockv1.PoolRollout) {
	if rollout.Halted() {
		rollout.Halt, rollout.LiftedHalt = nil, rollout.Halt.Since
	}
}

// haltOf is the halt of which the Machine should have a copy.
func (r *run) haltOf(m *Machine) interlockv1.Halt {
	switch {
	case r.record.Halted() && r.isOnTrial(m):
		return *r.record.Halt
	case r.wasLeftHalted(m), r.record.Revision.Name == "":
		// In the second case a lost record has yet to be made again.
		return m.Halt
	default:
		return interlockv1.Halt{}
	}
}

// wasLeftHalted is also true of a control-plane Machine that has yet to report that it is outdated.
func (r *run) wasLeftHalted(m *Machine) bool {
	return slices.ContainsFunc(r.record.Abandoned, func(left interlockv1.AbandonedRevision) bool { return left.Halted && left.Made(m.Name, m.Set) })
}

// restoreHalts takes the halts that the record lacks from the Machines' copies. The record may have been deleted, or
// restored from a backup that is older than the halt.
func (r *run) restoreHalts() {
	if len(r.pool.Rules.Steps) == 0 || (r.record.Finished && r.record.Canary == nil) {
		return
	}
	for i := range r.pool.Machines {
		m := &r.pool.Machines[i]
		switch onTrial := r.isOnTrial(m); {
		case !m.Halt.Since.After(r.record.LiftedHalt.Time), r.wasLeftHalted(m):
		case onTrial && !r.record.Halted() && !m.Stage.Deleting():
			r.setHalt(m.Halt)
		case !onTrial && m.Outdated:
			left := interlockv1.AbandonedRevision{Revision: interlockv1.Revision{Name: m.Set}, Halted: true}
			if m.Set == "" {
				left.Members = []string{m.Name}
			}
			r.record.Abandoned, r.record.AfterHalt = append(slices.Clone(r.record.Abandoned), left), true
		}
	}
}

// letHaltedMachinesGoFirst gives no turn that would end in standing by while the owner has Machines of a halted
// revision to delete. It cannot do that while a drained Machine uses up its surge.
func (r *run) letHaltedMachinesGoFirst() {
	r.pace.RemovingHalted = r.count(func(m *Machine) bool { return r.isOfHaltedRevision(m) && !m.Stage.Deleting() && !m.Excluded }) > 0
	rolling := !r.pool.OnDelete && !r.pool.Change.ControlPlane
	if r.pace.RemovingHalted && rolling && r.pace.Turns > 0 && !r.pace.NeedsNewNode {
		r.pace.Step, r.pace.Turns = holding(interlockv1.SoakingReason, "the Machines of the halted template are removed before the canary begins"), 0
	}
}

func (r *run) isOfHaltedRevision(m *Machine) bool {
	left, _ := r.abandonedRevision(m)
	return left.Halted
}

// suspects are the pod templates that have worked on old Nodes, or that a check has found failing on new ones. It
// returns none unless a pool is halted.
func (c *cluster) suspects() (digests []string) {
	halted := false
	for _, r := range c.runs {
		if r.record.Halted() {
			halted = true
			for _, reading := range r.progress().Readings {
				digests = append(digests, reading.Culprits...)
			}
		}
	}
	if !halted {
		return nil
	}
	return append(digests, c.movedByAnyPool()...)
}
