package machine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/hook"
	"github.com/capi-interlock/interlock/internal/metrics"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/state"
)

func (r *Reconciler) runPreDrainHooks(ctx context.Context, d *deletion) (*wait, error) {
	return r.runHooks(ctx, d, interlockv1.PhasePreDrain)
}

func (r *Reconciler) runPreTerminateHooks(ctx context.Context, d *deletion) (*wait, error) {
	return r.runHooks(ctx, d, interlockv1.PhasePreTerminate)
}

func (r *Reconciler) runPostTerminateHooks(ctx context.Context, d *deletion) (*wait, error) {
	w, err := r.runHooks(ctx, d, interlockv1.PhasePostTerminate)
	if w == nil && err == nil {
		controllerutil.RemoveFinalizer(d.machine, interlockv1.PostTerminateFinalizer)
	}
	return w, err
}

// runHooks runs a phase's hooks one after another: the policies' in their order, then the others by name.
func (r *Reconciler) runHooks(ctx context.Context, d *deletion, phase interlockv1.HookPhase) (*wait, error) {
	ordered := d.rules.Hooks[phase]
	rank := func(name string) int {
		if at := slices.Index(ordered, name); at >= 0 {
			return at
		}
		return len(ordered)
	}
	names := policy.Hooks(d.machine, phase)
	slices.SortStableFunc(names, func(a, b string) int { return rank(a) - rank(b) })

	// Cluster API skips pre-drain hooks at times. One that it did not wait for must not hold a Machine with no instance.
	overtaken := phase != interlockv1.PhasePostTerminate && !controllerutil.ContainsFinalizer(d.machine, clusterv1.MachineFinalizer)

	for _, name := range names {
		if overtaken {
			r.skipHook(ctx, d, phase, name, "the instance is gone")
			d.lift(phase.Annotation(name))
			continue
		}
		progress, err := r.stepHook(ctx, d.scope, phase, name)
		if err != nil {
			return nil, err
		}
		if !progress.Done {
			d.recheck(progress.RecheckAt)
			return &wait{reason: progress.Reason, message: progress.Message, waitsFor: name}, nil
		}
		// The last pre-terminate annotation is what keeps the instance until the last look.
		if phase != interlockv1.PhasePreTerminate || len(d.hooksIn(phase)) > 1 {
			d.lift(phase.Annotation(name))
		}
	}
	return nil, nil
}

// stepHook takes one step of a run and records it.
func (r *Reconciler) stepHook(ctx context.Context, s *scope, phase interlockv1.HookPhase, name string) (hook.Progress, error) {
	request := r.hookRequest(s, phase, name)
	machineHook := &interlockv1.MachineHook{}
	switch err := r.Client.Get(ctx, client.ObjectKey{Namespace: s.machine.Namespace, Name: name}, machineHook); {
	case err == nil:
		request.Hook = machineHook
	case !apierrors.IsNotFound(err):
		return hook.Progress{}, fmt.Errorf("reading MachineHook %s: %w", name, err)
	}
	progress, err := r.hooks.Step(ctx, request)
	if err != nil {
		return progress, err
	}
	if s.record.Hooks == nil {
		s.record.Hooks = map[string]state.HookRun{}
	}
	s.record.Hooks[state.HookKey(phase, name)] = progress.Run

	if run := progress.Run; run.Result != "" && run.Result != request.Run.Result {
		s.after(func() { metrics.HookFinished(phase, run.Result) })
		outcome := strings.TrimSuffix(fmt.Sprintf("%s hook %s: %s: %s", phase, name, run.Result, run.Message), ": ")
		switch {
		case run.Result != state.HookFailed:
			r.note(ctx, s, "Hook"+string(run.Result), "%s", outcome)
		case progress.Reason != interlockv1.HookFailedReason || phase == interlockv1.PhaseReadiness:
			// Otherwise the Held condition's own event says so.
			r.warn(ctx, s, "HookRunFailed", "%s", outcome)
		}
	}
	return progress, nil
}

func (r *Reconciler) hookRequest(s *scope, phase interlockv1.HookPhase, name string) hook.Request {
	request := hook.Request{
		Name: name, Phase: phase, Cluster: s.cluster, Machine: s.machine, Node: s.node, NodeDead: r.nodeIsGone(s),
		Workload: s.workload, Run: s.record.Hooks[state.HookKey(phase, name)],
	}
	if phase == interlockv1.PhaseReadiness {
		request.Scope = s.gateHookScope()
	} else {
		request.Cause, request.DrainOutcome = s.record.Deletion.Cause, s.record.Deletion.Outcome
	}
	return request
}

// abandonReleasedHooks stops the runs whose annotation a person has removed.
func (r *Reconciler) abandonReleasedHooks(ctx context.Context, d *deletion) {
	for key := range d.record.Hooks {
		phaseName, name, _ := strings.Cut(key, "/")
		phase := interlockv1.HookPhase(phaseName)
		annotation := phase.Annotation(name)
		if phase == interlockv1.PhaseReadiness || d.hasHook(annotation) || slices.Contains(d.progress.Removed, annotation) {
			continue
		}
		r.skipHook(ctx, d, phase, name, "its annotation was removed")
	}
}

// skipHook stops a run, if there is one. A result that let the Machine move on stays on record.
func (r *Reconciler) skipHook(ctx context.Context, d *deletion, phase interlockv1.HookPhase, name, why string) {
	key := state.HookKey(phase, name)
	run, started := d.record.Hooks[key]
	if !started {
		return
	}
	r.abandonHook(ctx, d.scope, phase, name)
	run.Job = state.HookJob{}
	if run.Result == "" || (run.Result == state.HookFailed && !run.MovedOn) {
		run = state.HookRun{StartedAt: run.StartedAt, FinishedAt: d.stamp(), Result: state.HookSkipped, Message: why}
		d.after(func() { metrics.HookFinished(phase, state.HookSkipped) })
		r.note(ctx, d.scope, "HookSkipped", "%s hook %s: %s: %s", phase, name, state.HookSkipped, why)
	}
	d.record.Hooks[key] = run
}

func (r *Reconciler) abandonHook(ctx context.Context, s *scope, phase interlockv1.HookPhase, name string) {
	if err := r.hooks.Abandon(ctx, r.hookRequest(s, phase, name)); err != nil {
		ctrl.LoggerFrom(ctx).Info("Left a hook's Job to its deadline and TTL", "hook", name, "err", err)
	}
}
