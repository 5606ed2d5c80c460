package machine

import (
	"context"
	"fmt"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/text"
)

// takeLastLook lets the instance go if the Node is still cordoned and empty, and otherwise drains it again.
func (r *Reconciler) takeLastLook(ctx context.Context, d *deletion) (*wait, error) {
	remaining := d.hooksIn(interlockv1.PhasePreTerminate)
	if len(remaining) == 0 {
		return nil, nil
	}
	if d.drained() && !d.sawEmpty && !d.teardown {
		if d.nodeErr != nil {
			return nil, d.nodeErr
		}
		report := drain.Report{}
		if !r.nodeIsGone(d.scope) {
			var err error
			if report, err = r.drainPass(ctx, d.scope, drain.Request{Mode: drain.Observe, StartedAt: d.now}); err != nil {
				return nil, err
			}
		}
		// A Node that was emptied and has since been shut down, as a pre-terminate hook may do, is still drained.
		if !report.Empty && !r.nodeIsGone(d.scope) {
			d.reopen()
			if w, err := r.pursueDrain(ctx, d); w != nil || err != nil {
				return w, err
			}
		}
	}
	for _, key := range remaining {
		d.lift(key)
	}
	return nil, nil
}

func (r *Reconciler) waitForWorkloads(ctx context.Context, d *deletion) (*wait, error) {
	if len(d.progress.Workloads) == 0 || len(d.hooksIn(interlockv1.PhasePreTerminate)) == 0 {
		return nil, nil
	}
	givenUp := d.drainTimedOut() && d.onDrainTimeout() != interlockv1.DrainTimeoutHold
	if d.rules.Drain.WaitForWorkloads && d.drained() && !d.teardown && !givenUp && !r.nodeIsGone(d.scope) {
		if d.nodeErr != nil {
			return nil, d.nodeErr
		}
		started := d.progress.DrainStartedAt.Time
		shortfalls, err := drain.WaitingWorkloads(ctx, d.workload, d.progress.Workloads, d.node, started)
		if err != nil {
			return nil, err
		}
		if shortfalls != "" {
			return &wait{reason: interlockv1.WaitingForWorkloadsReason, message: fmt.Sprintf(
				"After the drain that began at %s, %s. To go on regardless, turn off the policy's drain.waitForWorkloads", text.Time(started), shortfalls)}, nil
		}
	}
	d.progress.Workloads = nil
	return nil, nil
}
