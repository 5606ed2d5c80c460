package policy

import (
	"fmt"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/record"
)

// maxRolloutMessage keeps the status of 50 pools small.
const maxRolloutMessage = 1024

// addPacing fills in what the Cluster's record says of a pool's rollout.
func (s *summary) addPacing(f *fleet.Fleet, status *interlockv1.RolloutStatus) {
	pool := f.Pools[record.Owner{Kind: status.Kind, Name: status.Name}]
	s.notePacingLimits(f, pool)
	rollout, underWay := f.RolloutOf(pool)
	if status.Release = pool.Release; !underWay {
		return
	}
	status.Complete, status.Release, status.Canary = false, rollout.Change.Release, rollout.Canary.Status()
	wait := rollout.Wait
	if wait == nil {
		return
	}
	status.Reason, status.Message = wait.Reason, text.Truncate(wait.Message, maxRolloutMessage)
	s.recheck(wait.StallsAt.Time)
	// A halt is the cause of the waits that follow it.
	if wait.IsStalled(s.now) && (s.stalledRollout == nil || (rollout.Halted() && s.stalledRollout.reason != wait.Reason)) {
		s.stalledRollout = &health{stalled: true, reason: wait.Reason, message: fmt.Sprintf("%s of Cluster %s: %s", pool.Owner, f.Cluster.Name, wait.Message)}
	}
}

func (s *summary) notePacingLimits(f *fleet.Fleet, pool *fleet.Pool) {
	if s.policy.Paces() {
		s.providerLimits.Insert(f.PacingLimits(pool, s.policy.Spec.Replacement.Canary != nil)...)
	}
}
