package machine

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/lib/wake"
	"github.com/capi-interlock/interlock/internal/lifecycle"
	"github.com/capi-interlock/interlock/internal/rollout"
	"github.com/capi-interlock/interlock/internal/rollout/podhealth"
)

func (w *world) Drain(ctx context.Context, facts lifecycle.Facts, e lifecycle.Drain) ([]drain.Report, error) {
	return w.runPasses(ctx, facts, e.Passes)
}

func (w *world) ObservePods(ctx context.Context, facts lifecycle.Facts, e lifecycle.ObservePods) ([]drain.Report, error) {
	return w.runPasses(ctx, facts, e.Passes)
}

func (w *world) runPasses(ctx context.Context, facts lifecycle.Facts, passes []lifecycle.Pass) (reports []drain.Report, err error) {
	for _, pass := range passes {
		report, err := drain.Pass(ctx, w.Client, w.session, w.drainRequest(facts, pass))
		if err != nil {
			return nil, err
		}
		// Send the event now: a conflict at the next Store would lose it, and no later pass sees those pods.
		if len(report.Unsurged) > 0 {
			message := "Pods are evicted without a successor: " + strings.Join(report.Unsurged, "; ")
			w.report(ctx, facts.Machine, []lifecycle.Note{lifecycle.Event{Type: corev1.EventTypeWarning, Reason: "SurgeSkipped", Message: message}})
		}
		reports = append(reports, report)
	}
	return reports, nil
}

func (w *world) drainRequest(facts lifecycle.Facts, pass lifecycle.Pass) drain.Request {
	if w.state.refusals == nil {
		w.state.refusals, w.state.attempts, w.state.memo = drain.Refusals{}, drain.Attempts{}, &drain.Memo{}
	}
	return drain.Request{
		Order: pass, Cluster: facts.Cluster, Machine: facts.Machine, Node: facts.Node.Node, Now: facts.Now,
		SurgeLock: w.surgeLocks.of(facts.Cluster), Refusals: w.state.refusals, Attempts: w.state.attempts, Memo: w.state.memo,
	}
}

func (w *world) EvictFailing(ctx context.Context, facts lifecycle.Facts, e lifecycle.EvictFailing) (time.Time, error) {
	taint := rollout.Taint(facts.Rollout.TaintValue)
	var overdueAt time.Time
	evicted, retryAt, err := drain.EvictSome(ctx, w.Client, w.session, w.drainRequest(facts, lifecycle.Pass{}), func(pods []*corev1.Pod) (failing []*corev1.Pod) {
		failing, overdueAt = podhealth.ToEvict(pods, facts.Node.Node, taint, e.Suspects, facts.Now)
		return failing
	})
	if len(evicted) > 0 {
		message := "The rollout is halted, so the pods that fail on this Node are evicted: " + text.List(evicted, 5)
		w.report(ctx, facts.Machine, []lifecycle.Note{lifecycle.Event{Type: corev1.EventTypeNormal, Reason: "FailingPodsEvicted", Message: message}})
	}
	return wake.Earliest(overdueAt, retryAt), err
}

func (w *world) PutBack(ctx context.Context, facts lifecycle.Facts, _ lifecycle.PutBack) (lifecycle.Done, error) {
	return lifecycle.Done{}, drain.PutBack(ctx, w.session, facts.Node.Node)
}

func (w *world) CheckWorkloads(ctx context.Context, facts lifecycle.Facts, e lifecycle.CheckWorkloads) (drain.Shortfall, error) {
	return drain.WaitingWorkloads(ctx, w.session, e.Workloads, facts.Node.Node, e.Since, facts.Now)
}

func (w *world) CheckFit(ctx context.Context, facts lifecycle.Facts, e lifecycle.CheckFit) (drain.Fit, error) {
	return drain.CheckFit(ctx, w.Client, w.session, w.drainRequest(facts, e.Pass), e.To)
}

func (w *world) FindVolumes(ctx context.Context, facts lifecycle.Facts, _ lifecycle.FindVolumes) ([]string, error) {
	return drain.AttachedVolumes(ctx, w.session, facts.Node.Node)
}

func (w *world) FindUnplaced(ctx context.Context, _ lifecycle.Facts, e lifecycle.FindUnplaced) ([]drain.Unplaced, error) {
	return drain.FindUnplaced(ctx, w.session, e.Workloads)
}

func (w *world) ReadPeers(ctx context.Context, facts lifecycle.Facts, _ lifecycle.ReadPeers) (fleet.Peers, error) {
	f, err := load.Cached(ctx, w.Client, facts.Cluster)
	if err != nil {
		return fleet.Peers{}, err
	}
	return f.PeersOf(facts.Machine.Name, w.session.NodeOf)
}
