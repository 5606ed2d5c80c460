package planner

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/policy/window"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// controller is how the simulated controller uses the planner.
type controller struct {
	rules []rule
	// trustsCache acts on the cached view without deciding again on live reads.
	trustsCache bool
	// neverGivesWay does not tell the planner where a drain is stuck.
	neverGivesWay bool
	// renews is set if Machines expire, and people ask for them to be replaced.
	renews bool
}

// world is one history: pools under one policy, their users, their instances and the controller.
type world struct {
	controller
	random *rand.Rand
	pools  []modelPool
	// cached is what the controller's cache shows.
	cached []modelPool
	// app runs on all the pools, if there is one.
	app  *modelApp
	now  time.Time
	born int

	budget   int
	freeze   interlockv1.Freeze
	policies []string
	merged   policy.Replacement
	// pacing is the latest of package rollout, in a fleet.
	pacing rollout.Answers

	violation *violation
	// seen counts the kinds of decision acted on, to show that the histories reach them.
	seen map[string]int
}

func newWorld(seed uint64, c controller, seen map[string]int) *world {
	random := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // Histories must be repeatable.
	w := &world{controller: c, random: random, now: noon, budget: random.IntN(3), policies: []string{"all"}, seen: seen}
	if w.budget > 0 {
		w.merged.Budgets = []policy.Budget{{Policy: "all", Limit: intstr.FromInt(w.budget)}}
	}
	for i := range 1 + random.IntN(2) {
		p := modelPool{
			owner: record.Owner{Kind: "MachineDeployment", Name: strconv.Itoa(i)}, kind: strategy.OnDelete,
			desired: 1 + random.IntN(4), gated: random.IntN(2) == 0, replaceFirst: random.IntN(3) == 0,
		}
		if random.IntN(4) > 0 {
			p.kind, p.maxSurge, p.maxUnavailable = strategy.Rolling, random.IntN(3), random.IntN(3)
			if p.maxSurge == 0 {
				p.maxUnavailable = max(p.maxUnavailable, 1)
			}
		}
		p.sets = []modelSet{{wanted: p.desired, replicas: p.desired, available: p.desired}}
		for range p.desired {
			p.machines = append(p.machines, modelMachine{name: w.newName(), health: passed})
		}
		if random.IntN(4) > 0 {
			w.rollForward(&p)
		}
		w.pools = append(w.pools, p)
	}
	w.cached = w.snapshot()
	return w
}

func (w *world) newName() string {
	w.born++
	return strconv.Itoa(w.born)
}

func (w *world) snapshot() []modelPool {
	pools := make([]modelPool, len(w.pools))
	for i := range w.pools {
		pools[i] = w.pools[i].clone()
	}
	return pools
}

func (w *world) rollForward(p *modelPool) {
	p.sets = append(p.sets, modelSet{bad: w.random.IntN(3) == 0})
	p.current = len(p.sets) - 1
}

// step lets one actor, picked at random, do one thing.
func (w *world) step() {
	w.now = w.now.Add(time.Minute)
	p := &w.pools[w.random.IntN(len(w.pools))]
	switch dice := w.random.IntN(20); {
	case dice < 6:
		w.stepOwner(p)
	case dice < 8:
		w.cached = w.snapshot()
	case dice < 9:
		w.editPool(p)
	case len(p.machines) == 0:
	case dice == 9 && w.renews:
		w.age(&p.machines[w.random.IntN(len(p.machines))])
	case dice < 11:
		w.disturb(p, &p.machines[w.random.IntN(len(p.machines))])
	case dice < 15:
		p.advance(func() bool { return w.random.IntN(2) == 0 })
	default:
		w.reconcile(p)
	}
}

func (w *world) stepOwner(p *modelPool) {
	if w.random.IntN(3) == 0 {
		p.reconcileDeployment()
		return
	}
	for i := range p.sets {
		if w.random.IntN(4) > 0 {
			p.reconcileSet(i, w.newName, w.now)
		}
	}
}

func (w *world) editPool(p *modelPool) {
	switch w.random.IntN(4) {
	case 0:
		w.rollForward(p)
	case 1:
		p.current = w.random.IntN(len(p.sets))
	case 2:
		p.desired = w.random.IntN(6)
	default:
		w.freeze = interlockv1.Freeze{From: metav1.NewTime(w.now), Until: metav1.NewTime(w.now.Add(20 * time.Minute))}
		w.merged.Schedules = []window.Schedule{{Freezes: []interlockv1.Freeze{w.freeze}}}
	}
}

func (w *world) disturb(p *modelPool, m *modelMachine) {
	switch dice := w.random.IntN(10); {
	case dice < 3:
		m.excluded = !m.excluded
	case dice < 6 && m.stage == stage.InService:
		p.remove(m, interlockv1.CauseManual, w.now)
	case dice == 6:
		m.marked = true
	case dice > 6 && m.health == booting:
		m.dud = true
	case dice > 6 && !m.exempt():
		m.health = passed + health(w.random.IntN(4))
	}
}

// advance moves the chosen Machines on, as instances boot and terminate. It reports whether any moved.
func (p *modelPool) advance(chosen func() bool) bool {
	moved := false
	for i := len(p.machines) - 1; i >= 0; i-- {
		switch m := &p.machines[i]; {
		case m.stage == stage.Terminated && chosen():
			p.machines = slices.Delete(p.machines, i, i+1)
		case m.stage == stage.Leaving && !m.draining && !m.kept && chosen():
			m.stage, m.health = stage.Terminated, dead
		case m.stage == stage.InService && m.health == booting && chosen():
			m.health = failing
		case m.stage == stage.InService && m.health == failing && !m.dud && chosen():
			m.health = passed
		default:
			continue
		}
		moved = true
	}
	return moved
}

// reconcile has the controller look at one of the pool's waiting Machines.
func (w *world) reconcile(p *modelPool) {
	name, waiting := "", 0
	for i := range p.machines {
		if m := &p.machines[i]; m.stage == stage.Waiting || m.asksToRenew() {
			if waiting++; w.random.IntN(waiting) == 0 {
				name = m.name
			}
		}
	}
	if name == "" {
		return
	}
	decision := plan(w.view(w.cached, w.cached), w.rules)[name]
	if !decision.Go && decision.SetAside == stage.NotAside {
		return
	}
	if !w.trustsCache {
		// Live reads are not one snapshot: the owner goes on between the list of its sets and that of the Machines.
		owners := w.snapshot()
		w.stepOwner(p)
		decision = plan(w.view(owners, w.pools), w.rules)[name]
	}
	w.act(p, p.machine(name), decision)
}

func (p *modelPool) machine(name string) *modelMachine {
	if i := slices.IndexFunc(p.machines, func(m modelMachine) bool { return m.name == name }); i >= 0 {
		return &p.machines[i]
	}
	return nil
}

// act carries a decision out, and reports whether there was anything to do.
func (w *world) act(p *modelPool, m *modelMachine, decision Decision) bool {
	switch {
	case decision.Go && decision.Question == AsksToRenew:
		if m.asksToRenew() {
			w.renew(p, m)
		}
	case decision.Go:
		w.checkGo(p, m, decision)
		m.stage, m.draining, m.needsReady = stage.Leaving, w.app != nil, w.readyPods()
	case decision.SetAside != stage.NotAside:
		w.checkSetAside(p, m, decision)
		m.aside = decision.SetAside
	default:
		return false
	}
	return true
}

// view is the planner's input, with the owners as of one moment and the Machines as of another.
func (w *world) view(owners, members []modelPool) Fleet {
	fleet := Fleet{Now: w.now, Pools: make(map[record.Owner]Pool, len(owners)), Machines: make([]Machine, 0, 12)}
	for i := range owners {
		owner, seen := &owners[i], 0
		surge := strategy.Surge{Desired: owner.desired, MaxSurge: owner.maxSurge, Sets: make([]strategy.Set, len(owner.sets))}
		for j, set := range owner.sets {
			surge.Sets[j] = strategy.Set{Wanted: set.wanted, Size: members[i].size(j), Current: j == owner.current}
			seen += surge.Sets[j].Size
		}
		fleet.Pools[owner.owner] = Pool{
			Kind: owner.kind, Desired: owner.desired, MaxUnavailable: owner.maxUnavailable,
			Due:  seen < owner.desired || (owner.kind == strategy.Rolling && surge.Due()),
			Pace: w.pacing.Paces[owner.owner], PaceUnknown: w.merged.Paces() && w.pacing.Paces[owner.owner].Fingerprint != owner.revision(),
		}
		for j := range members[i].machines {
			fleet.Machines = append(fleet.Machines, w.describe(owner, &members[i].machines[j]))
		}
	}
	return fleet
}

func (w *world) describe(p *modelPool, m *modelMachine) Machine {
	planned := Machine{
		Name: m.name, Owner: p.owner, Stage: m.stage, Since: m.since, Cause: m.cause, Outdated: p.isOutdated(m),
		Marked: m.marked, Serving: m.serving(), Exempt: m.exempt(), SetAside: m.aside, Policies: w.policies, Rules: w.merged, Renewal: m.renewal(),
	}
	planned.Rules.ReplaceFirst, planned.Verdict = p.replaceFirst, w.pacing.Verdicts[m.name]
	planned.Node, planned.Revision, planned.StandsBy = m.name, fmt.Sprint(p.owner, m.set), m.standsBy
	if m.draining && !w.neverGivesWay {
		planned.StuckOn = w.failingNodes(m)
	}
	if m.health != passed || m.abandoned {
		planned.Problem = "is not good"
	}
	// As in inspect.Exclusion, a Machine that is marked for deletion is not excluded.
	if m.excluded && !m.marked {
		planned.Exclusion = "it is excluded"
	}
	return planned
}

func (w *world) String() string {
	out := fmt.Sprintf("budget %d", w.budget)
	for _, p := range w.pools {
		machines := p.machines
		p.machines = nil
		out += fmt.Sprintf("\n%+v", p)
		for _, m := range machines {
			out += fmt.Sprintf("\n  %s: set %d, pods %d, health %d, stage %d, aside %d, excluded %t, marked %t, outdated %t, cause %q",
				m.name, m.set, m.pods, m.health, m.stage, m.aside, m.excluded, m.marked, p.isOutdated(&m), m.cause)
		}
	}
	return out
}
