package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/drain/consent"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/fleettest"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/hook"
	"github.com/capi-interlock/interlock/internal/planner/board"
	"github.com/capi-interlock/interlock/internal/readiness/gate"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// This file models the manager around the real Run, Step and board. Nothing is reconciled unless something has woken
// it, so a wake-up that is missing strands a Machine.

var (
	errCrash    = errors.New("killed")
	errConflict = errors.New("conflict")
)

// planKey stands for the Cluster's loop in the queue.
const planKey = "(board)"

// manager is one process. All of it is lost in a crash.
type manager struct {
	*sim
	gate.WorkloadCluster
	board board.Board
	// answers are those of the rollout, if there is a canary.
	answers rollout.Answers
	soaks   map[record.Owner]rollout.Soak
	cache   map[string]*clusterv1.Machine
	// timers have when each key is due. running are being reconciled.
	timers  map[string]time.Time
	running sets.Set[string]
	// nodeWatchers have read every Node, and are woken by a change to any.
	nodeWatchers sets.Set[string]
	// calls are the hooks under way, by Machine and key. True is for one that has succeeded.
	calls map[[2]string]bool
}

func (s *sim) restart() {
	s.manager = &manager{sim: s, timers: map[string]time.Time{}, running: sets.New[string](), nodeWatchers: sets.New[string](), calls: map[[2]string]bool{}}
	s.manager.syncCache()
}

// alive is false once another process has taken this one's place.
func (m *manager) alive() bool { return m.manager == m }

func (m *manager) wake(key string) { m.wakeAt(key, m.now) }

func (m *manager) wakeAt(key string, at time.Time) {
	if due, set := m.timers[key]; !at.IsZero() && (!set || at.Before(due)) {
		m.timers[key] = at
	}
}

func (m *manager) nodeChanged(name string) {
	m.wake(name)
	m.wake(planKey)
	for caller := range m.nodeWatchers {
		m.wake(caller)
	}
}

func (m *manager) syncCache() bool {
	for name, machine := range m.machines {
		if m.cache[name] != machine {
			m.wake(name)
		}
	}
	if maps.Equal(m.cache, m.machines) {
		return false
	}
	m.cache = maps.Clone(m.machines)
	m.wake(planKey)
	return true
}

// work reconciles one of the keys that are due.
func (m *manager) work() bool {
	due := slices.DeleteFunc(slices.Sorted(maps.Keys(m.timers)), func(key string) bool { return m.timers[key].After(m.now) || m.running.Has(key) })
	if len(due) == 0 {
		return false
	}
	key := due[m.IntN(len(due))]
	delete(m.timers, key)
	m.running.Insert(key)
	defer m.running.Delete(key)
	if key == planKey {
		m.plan()
	} else if m.cache[key] != nil && !m.awaitsOwnWrite(key) {
		m.reconcile(m.cache[key])
	}
	return true
}

// awaitsOwnWrite is the controller's wait until its cache has its last write. Only giving up a drain slot relies on that,
// so in all other cases the model reconciles the stale Machine.
func (m *manager) awaitsOwnWrite(name string) bool {
	return m.machines[name] != nil && gaveUpSlot(m.machines[name]) && !gaveUpSlot(m.cache[name])
}

func (m *manager) plan() {
	if (m.canary != nil && !m.advance()) || m.board.Idle() {
		return
	}
	outcome, _ := m.board.Plan(context.Background(), board.Inputs{
		Cached: func(context.Context) (*fleet.Fleet, error) { return m.fleetOf(m.cache), nil },
		Live: func(context.Context) (*fleet.Fleet, time.Time, error) {
			read := m.fleetOf(m.machines)
			m.meanwhile()
			return read, m.now, nil
		},
		Workload: m, Pacing: m.answers, Now: m.now, DeadAfter: settings.NodeDeadAfter,
	})
	for _, name := range outcome.Wake {
		m.wake(name)
	}
	m.wakeAt(planKey, outcome.RecheckAt)
}

func (m *manager) NodeOf(machine *clusterv1.Machine) (*corev1.Node, error) {
	if m.unreachable {
		return nil, outage
	}
	return m.instances[machine.Name].node, nil
}

func (*manager) WatchHeartbeats(string) {}

func (m *manager) viewNode(machine *clusterv1.Machine) *NodeView {
	if m.unreachable {
		return &NodeView{Err: outage}
	}
	return &NodeView{Node: m.instances[machine.Name].node}
}

func (m *manager) reconcile(machine *clusterv1.Machine) {
	facts := Facts{
		Now: m.now, Settings: settings, Cluster: m.cluster, Machine: machine, Node: *m.viewNode(machine),
		Policies: m.policies(), Rules: m.policies().Merge(), Board: m.board.Read(machine, m.now), Rollout: m.answers.Verdicts[machine.Name],
	}
	facts.Maintenances, _ = inspect.ActiveMaintenances(slices.Collect(maps.Values(m.maintenances)), machine.Name, m.now)
	if facts.Board.Err != nil {
		facts.BoardErr = outage
	}
	r := &reconcile{manager: m, name: machine.Name, knewOfHalt: m.canary != nil && m.canary.halted}
	var world World = r
	if m.broken.world != nil {
		world = m.broken.world(r)
	}
	hints, err := Run(context.Background(), world, facts)
	if r.claimed {
		m.board.Release(r.name)
		m.wake(planKey)
	}
	if hints.AsksBoard {
		m.board.Ask(r.name)
		m.wake(planKey)
	}
	switch {
	case errors.Is(err, errConflict):
		m.wakeAt(r.name, m.now.Add(time.Second))
	case err != nil && !errors.Is(err, errCrash):
		m.fail(nothingStranded, "%s: %v", r.name, err)
	case !m.broken.forgetsTimers:
		m.wakeAt(r.name, hints.RecheckAt)
	}
}

// reconcile is the World of one reconcile.
type reconcile struct {
	// World is nil, so an effect that the model lacks panics.
	World
	*manager
	name    string
	claimed bool
	// knewOfHalt is set if a halt was stored before the reconcile began.
	knewOfHalt bool
}

// at is a point at which others can act, and the process can be killed. Before a write there can be a conflict.
func (r *reconcile) at(name string, write bool) error {
	r.meanwhile()
	if !r.alive() {
		return errCrash
	}
	switch fault := r.faults.next(r.sim, point{name, write}); {
	case fault == crash:
		r.seen["crash "+name]++
		r.restart()
		return errCrash
	case fault == conflict && write && r.machines[r.name] != nil:
		r.seen["conflict "+name]++
		r.edit(r.name, func(*clusterv1.Machine) {})
		if r.instances[r.name].node != nil {
			r.editNode(r.name, func(*corev1.Node) {})
		}
	}
	return nil
}

func (r *reconcile) writeMachine(point string, read *clusterv1.Machine, change func(*clusterv1.Machine)) (*clusterv1.Machine, error) {
	if err := r.at("before "+point, true); err != nil {
		return nil, err
	}
	before := r.machines[r.name]
	if before == nil || before.ResourceVersion != read.ResourceVersion {
		return nil, errConflict
	}
	after := before.DeepCopy()
	change(after)
	r.checkMachineWrite(before, after)
	r.checkCanary(before, after, r.knewOfHalt)
	return r.edit(r.name, change), r.at("after "+point, false)
}

func (r *reconcile) writeNode(point string, read *corev1.Node, change func(*corev1.Node)) (*NodeView, error) {
	if err := r.at("before "+point, true); err != nil {
		return nil, err
	}
	before := r.instances[r.name].node
	if before == nil || before.ResourceVersion != read.ResourceVersion {
		return nil, errConflict
	}
	after := r.editNode(r.name, change)
	r.checkNodeWrite(r.name, before, after)
	return &NodeView{Node: after}, r.at("after "+point, false)
}

func (r *reconcile) Store(_ context.Context, facts Facts, result Result) (stored *clusterv1.Machine, err error) {
	stored, wanted := facts.Machine, result.Machine.DeepCopy()
	if !reflect.DeepEqual(stored.Status.Conditions, wanted.Status.Conditions) {
		stored, err = r.writeMachine("the conditions", stored, func(m *clusterv1.Machine) { m.Status.Conditions = wanted.Status.Conditions })
	}
	if err == nil && !reflect.DeepEqual([]any{stored.Labels, stored.Annotations, stored.Finalizers, stored.Spec}, []any{wanted.Labels, wanted.Annotations, wanted.Finalizers, wanted.Spec}) {
		stored, err = r.writeMachine("the record", stored, func(m *clusterv1.Machine) {
			m.Labels, m.Annotations, m.Finalizers, m.OwnerReferences, m.Spec = wanted.Labels, wanted.Annotations, wanted.Finalizers, wanted.OwnerReferences, wanted.Spec
		})
	}
	if err == nil && result.ClaimFields {
		stored, err = r.writeMachine("the field claim", stored, func(m *clusterv1.Machine) {
			saved := recordOf(m)
			saved.Unclaimed = false
			record.Write(m, saved)
		})
	}
	if err == nil && result.Node != nil {
		_, err = r.writeNode("the Node's conditions", facts.Node.Node, func(node *corev1.Node) { node.Status = *result.Node.Status.DeepCopy() })
	}
	return stored, err
}

func nameOf(effect Effect) string { return reflect.TypeOf(effect).Name() }

// between carries out an effect between two points at which faults strike.
func between[A any](r *reconcile, effect Effect, carryOut func() A) (value A, err error) {
	if err := r.at("before "+nameOf(effect), false); err != nil {
		return value, err
	}
	value = carryOut()
	return value, r.at("after "+nameOf(effect), false)
}

func (*reconcile) HandleError(err error) (*EffectError, error) { return effectErrorOrFatal(err) }

func (r *reconcile) ReadNode(_ context.Context, facts Facts, e ReadNode) (*NodeView, error) {
	return between(r, e, func() *NodeView { return r.viewNode(facts.Machine) })
}

func (r *reconcile) ReadPolicies(_ context.Context, _ Facts, e ReadPolicies) ([]string, error) {
	return between(r, e, func() []string { return r.policies().Names() })
}

func (r *reconcile) ReadPool(_ context.Context, _ Facts, e ReadPool) (PoolView, error) {
	return between(r, e, func() PoolView { return PoolView{} })
}

func (r *reconcile) CheckGates(_ context.Context, facts Facts, e CheckGates) (GateResults, error) {
	return between(r, e, func() GateResults { return checked(facts, e) })
}

func (r *reconcile) CheckWorkloads(_ context.Context, _ Facts, e CheckWorkloads) (drain.Shortfall, error) {
	return between(r, e, func() drain.Shortfall { return drain.Shortfall{} })
}

func (r *reconcile) ReadPeers(_ context.Context, _ Facts, e ReadPeers) (fleet.Peers, error) {
	return between(r, e, func() fleet.Peers { return fleet.Peers{} })
}

func (r *reconcile) CheckFit(_ context.Context, _ Facts, e CheckFit) (drain.Fit, error) {
	return between(r, e, func() drain.Fit { return drain.Fit{} })
}

func (r *reconcile) FindVolumes(_ context.Context, _ Facts, e FindVolumes) ([]string, error) {
	return between(r, e, func() []string {
		if r.instances[r.name].attached {
			return []string{"data"}
		}
		return nil
	})
}

func (r *reconcile) LockAndFindBalancedNode(_ context.Context, _ Facts, e LockAndFindBalancedNode) (bool, error) {
	return between(r, e, func() bool { return true })
}

func (r *reconcile) ObservePods(_ context.Context, _ Facts, e ObservePods) ([]drain.Report, error) {
	return between(r, e, func() []drain.Report { return r.passes(e.Passes) })
}

func (r *reconcile) Drain(_ context.Context, _ Facts, e Drain) ([]drain.Report, error) {
	return between(r, e, func() []drain.Report { return r.passes(e.Passes) })
}

func (r *reconcile) StepHook(_ context.Context, _ Facts, e StepHook) (hook.Progress, error) {
	return between(r, e, func() hook.Progress { return r.stepHook(e.HookRun) })
}

func (r *reconcile) ClaimGrant(_ context.Context, facts Facts, e ClaimGrant) (bool, error) {
	return between(r, e, func() bool {
		claimed := r.board.Claim(facts.Machine, facts.Node.Node, facts.Board.Decision, facts.Now)
		r.claimed = r.claimed || claimed
		return claimed
	})
}

func (r *reconcile) AbandonHook(_ context.Context, _ Facts, e AbandonHook) (Done, error) {
	return between(r, e, func() Done {
		delete(r.calls, [2]string{r.name, record.HookKey(e.Phase, e.Name)})
		return Done{}
	})
}

func (r *reconcile) PutBack(_ context.Context, _ Facts, e PutBack) (Done, error) {
	return between(r, e, func() Done {
		if i := r.instances[r.name]; i.out {
			i.out, i.succeeded = false, false
			r.seen["put back"]++
		}
		return Done{}
	})
}

func (r *reconcile) CountSilentNodes(_ context.Context, _ Facts, e CountSilentNodes) (inspect.SilentNodes, error) {
	var countErr error
	silent, err := between(r, e, func() (silent inspect.SilentNodes) {
		silent, countErr = board.CountSilentNodes(r.fleetOf(r.cache), r.manager)
		r.nodeWatchers.Insert(r.name)
		return silent
	})
	return silent, cmp.Or(err, countErr)
}

func (r *reconcile) WriteNode(_ context.Context, facts Facts, e WriteNode) (*NodeView, error) {
	return r.writeNode(nameOf(e), facts.Node.Node, func(n *corev1.Node) {
		n.Spec, n.Labels, n.Annotations = e.Wanted.Spec, e.Wanted.Labels, e.Wanted.Annotations
	})
}

func (r *reconcile) Cordon(_ context.Context, facts Facts, e Cordon) (*NodeView, error) {
	return r.writeNode(nameOf(e), facts.Node.Node, cordonedByUs)
}

func (r *reconcile) Uncordon(_ context.Context, facts Facts, e Uncordon) (*NodeView, error) {
	return r.writeNode(nameOf(e), facts.Node.Node, uncordonedByUs)
}

func (r *reconcile) Delete(_ context.Context, facts Facts, e Delete) (Done, error) {
	_, err := r.writeMachine(nameOf(e), facts.Machine, func(m *clusterv1.Machine) { m.DeletionTimestamp = new(metav1.NewTime(r.now)) })
	return Done{}, err
}

func (r *reconcile) passes(passes []Pass) (reports []drain.Report) {
	for _, pass := range passes {
		report := r.pass(pass)
		report.Asked = pass.Notice.Of != "" && report.Message != "not cordoned"
		reports = append(reports, report)
	}
	return reports
}

func (r *reconcile) pass(pass Pass) drain.Report {
	i := r.instances[r.name]
	wait := pass.Terms.WaitOf(i.request(), r.now)
	waiting := drain.Report{Awaits: true, OnlyWaits: true, Message: "a pod waits", RecheckAt: wait.RecheckAt}
	if wait.Waits() && pass.Mode != drain.Announce && i.awaitedSince.IsZero() {
		i.awaitedSince = r.now
	}
	switch {
	case pass.Mode == drain.Survey && wait.Waits():
		return waiting
	case pass.Mode == drain.Survey, pass.Mode == drain.Announce:
		return drain.Report{}
	case i.node == nil || !i.node.Spec.Unschedulable:
		return drain.Report{Message: "not cordoned", RecheckAt: r.now.Add(5 * time.Second)}
	case wait.Waits() && i.pods == 1:
		r.seen["waited for a pod"]++
		return waiting
	}
	if i.pods == 0 {
		return drain.Report{Empty: true, Message: "empty"}
	}
	if pass.Mode != drain.Observe && pass.Surge && i.lone && !i.succeeded {
		if pass.MayStartSurge {
			r.checkTakeOut(r.name)
			i.out = true
		}
		return drain.Report{Surging: true, NeedsSurge: true, Message: "a pod is kept"}
	}
	if pass.Mode == drain.DryRun {
		return drain.Report{Blocked: i.guarded, DryRunPassed: !i.guarded, Message: "pods are left"}
	}
	if pass.Mode != drain.Observe {
		r.checkEviction(r.name, pass)
		r.evict(r.name)
	}
	return drain.Report{Blocked: i.guarded, Evictable: true, Awaits: wait.Waits(), Message: "pods are left", Workloads: []record.WorkloadRef{{Name: "web"}}}
}

// request is that of the pod that goes last. Only a kubelet that is Ready has Ready pods.
func (i *instance) request() consent.Request {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(fleettest.Noon)}}
	if i.pods > 0 && i.health == healthy && !i.asksUntil.IsZero() {
		pod.Annotations = map[string]string{interlockv1.DoNotDisruptAnnotation: i.asksUntil.Sub(fleettest.Noon).String()}
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	return consent.RequestOf(pod, nil)
}

// stepHook is like an http hook: only the process that made the call knows its answer.
func (r *reconcile) stepHook(h HookRun) hook.Progress {
	key, run := [2]string{r.name, record.HookKey(h.Phase, h.Name)}, h.Run
	succeeded, called := r.calls[key]
	switch {
	case run.Action == "" || run.Scope != h.Scope:
		delete(r.calls, key)
		return hook.Progress{Run: record.HookRun{Action: "call", Scope: h.Scope}, Again: true}
	case run.Result != "":
		return hook.Progress{Run: run, Done: true}
	case succeeded:
		run.Result = record.HookSucceeded
		return hook.Progress{Run: run, Done: true}
	case !called:
		r.checkHookStart(r.name, h)
		r.calls[key] = false
	}
	return hook.Progress{Run: run, Reason: interlockv1.HookRunningReason, Message: "hook " + h.Name + " runs"}
}

// answerCall lets one of a Machine's hooks succeed.
func (m *manager) answerCall(name string) bool {
	if c := m.canary; c != nil && c.slowHooks && !c.halted && m.machines[name].DeletionTimestamp != nil {
		return false
	}
	for _, key := range slices.SortedFunc(maps.Keys(m.calls), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		if key[0] == name && !m.calls[key] {
			m.calls[key], m.instances[name].hooksDone[key[1]] = true, true
			m.wake(name)
			return true
		}
	}
	return false
}
