package machine

import (
	"context"
	"fmt"
	"strings"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/gate"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/state"
)

// gateChecker runs a Machine's gates for one reconcile.
type gateChecker struct {
	ctx context.Context
	r   *Reconciler
	s   *scope
	// hooks has the results so far, because two gates may name one hook and it takes one step per reconcile.
	hooks map[string]gate.Result
}

func (r *Reconciler) newGateChecker(ctx context.Context, s *scope) *gateChecker {
	return &gateChecker{ctx: ctx, r: r, s: s, hooks: map[string]gate.Result{}}
}

func (c *gateChecker) check(g interlockv1.Gate) (gate.Result, error) {
	s, name := c.s, string(g.Hook)
	if name == "" {
		return gate.Check(c.ctx, g, gate.Subject{Node: s.node, Machine: s.machine, Cluster: s.cluster, Workload: s.workload, Now: s.now})
	}
	if result, stepped := c.hooks[name]; stepped {
		return result, nil
	}
	if _, started := s.record.Hooks[state.HookKey(interlockv1.PhaseReadiness, name)]; !started && !readiness.IsReady(s.node) {
		return gate.Result{Message: "hook " + name + " runs once the Node is Ready"}, nil
	}
	progress, err := c.r.stepHook(c.ctx, s, interlockv1.PhaseReadiness, name)
	c.hooks[name] = gate.Result{Passed: progress.Done, Message: progress.Message, RecheckAt: progress.RecheckAt}
	return c.hooks[name], err
}

// gateHookScope makes a readiness hook run again for a new Node object or a new round.
func (s *scope) gateHookScope() string {
	if s.node == nil {
		return ""
	}
	return fmt.Sprintf("%s/%s/%d", s.node.UID, s.machine.Spec.Version, s.record.Round)
}

// abandonGateHooks ends and forgets the readiness runs that the checker, which may be nil, had no use for.
func (r *Reconciler) abandonGateHooks(ctx context.Context, s *scope, checker *gateChecker) {
	for key := range s.record.Hooks {
		name, isGate := strings.CutPrefix(key, state.HookKey(interlockv1.PhaseReadiness, ""))
		if !isGate {
			continue
		}
		if checker != nil {
			if _, stepped := checker.hooks[name]; stepped {
				continue
			}
		}
		r.abandonHook(ctx, s, interlockv1.PhaseReadiness, name)
		delete(s.record.Hooks, key)
	}
}
