package rollout

import (
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

// StepLeft is a step of a canary that has yet to pass.
type StepLeft struct {
	// After is how many more Machines have to drain before it soaks.
	After int
	// Soak is what is left of its soak.
	Soak  time.Duration
	Pause bool
}

// StepsLeft says what a pool's canary has ahead of it. drained counts the old Machines that are drained and still exist,
// and toDrain the other old ones.
func StepsLeft(written []interlockv1.CanaryStep, r interlockv1.PoolRollout, desired, drained, toDrain int, now time.Time) (left []StepLeft) {
	if r.RolledBack {
		return nil
	}
	p := interlockv1.CanaryProgress{Size: int32(desired)}
	if r.Canary != nil {
		p = *r.Canary
	}
	done := int(p.Gone) + drained
	for _, s := range resolve(written, p.Size, int32(done+toDrain)) {
		if s.replaced <= p.Passed {
			continue
		}
		step := StepLeft{After: min(toDrain, max(0, int(max(s.replaced, p.RaisedTo))-done)), Soak: s.soak, Pause: s.pause}
		if len(left) == 0 && !p.SoakUntil.IsZero() {
			step.Soak = max(0, p.SoakUntil.Sub(now))
		}
		left = append(left, step)
	}
	return left
}
