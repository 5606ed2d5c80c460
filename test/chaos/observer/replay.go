package observer

import (
	"cmp"
	"fmt"
	"slices"
)

// Promise is one of Interlock's promises, by its number.
type Promise int

// The promises.
const (
	NoPodLandsEarly Promise = iota + 1
	NoGoodNodeGivenUp
	NoInstanceDiesUnderPods
	NothingStranded
	OnlyItsOwnThings
	NoStateInMemory
	TheWayBackIsOpen
	NoGoodNodeLost
	NoEvidenceNoProof
	// NoEndpointLost is what drain.surge adds to them.
	NoEndpointLost
	// AHaltHolds and NoWaveGoesEarly are what replacement.canary and replacement.after add.
	AHaltHolds
	NoWaveGoesEarly
)

// Violation is a write that broke a promise.
type Violation struct {
	Promise  Promise
	Revision int64
	Message  string
}

func (v Violation) String() string {
	return fmt.Sprintf("promise %d, revision %d: %s", v.Promise, v.Revision, v.Message)
}

// Report is what a history shows. The counts say how much there was to check.
type Report struct {
	Violations []Violation
	// Opened counts the Nodes that lost the start-up taint after their gate had passed.
	Opened int
	// KeptClosed counts the Nodes that went without ever losing it.
	KeptClosed int
	// Turns counts the good Nodes that were given up, and Drains the final checks.
	Turns, Drains int
	// Recovered counts the Machines that went after the app had crashed on them, and GaveWay the drains that made room for that.
	Recovered, GaveWay int
	// Handovers counts the pods of single-replica apps that went while another served.
	Handovers int
	// Halts counts the releases that were halted. HeldForHalt and HeldForWave count Machines, and ClosedForWave Nodes.
	Halts, HeldForHalt, HeldForWave, ClosedForWave int
	// Reopened counts the drained Machines that got their turn hook back.
	Reopened int
	// Excused counts the checks that were left out because the pool had been without a policy.
	Excused int
	// Terminated counts the Machines that are gone, and MissedByWebhook those that were born without hooks.
	Terminated, MissedByWebhook int
	// HooksDue has, by Machine, the annotations of the MachineHooks that it carried when it was deleted.
	HooksDue map[string][]string
}

// replay is the world as of one revision, and what is remembered of the way there.
type replay struct {
	Report
	now     int64
	objects Snapshot
	lives   map[string]*life
	pools   map[string]*pool
	// flappedAt has, by app, the last revision at which a pod of it was not Ready after it had been, and wasReady those pods.
	flappedAt map[string]int64
	wasReady  map[string]bool
	// releases maps a template's name to its release name.
	releases map[string]string
}

// life is the past of one Machine with its instance and Node.
type life struct {
	// versions are the revisions of the Machine's writes before the present one.
	versions []int64
	template string
	// ungoverned is set if its pool has been without a policy during its life.
	ungoverned bool
	// hooked is set if it had the built-in hooks when it was deleted.
	hooked bool

	bornTainted, gatePassed, opened, cordonedByHand bool
	// drainedWhenLastSeen is set if its Node is cordoned and empty, or was when it was deleted and has had no pod since.
	drainedWhenLastSeen bool
	// crashed is set once the app has crashed on it, stuck once its drain was blocked, and gaveWay if it was then set aside.
	crashed, stuck, gaveWay                 bool
	heldForHalt, heldForWave, closedForWave bool
	// lastCordoned and lastEmpty are the latest revisions at which the Node was cordoned, and empty.
	lastCordoned, lastEmpty int64
	firstCordoned           int64
	deletedAt, turnAt       int64
	// stoodByAt is the latest revision at which it was drained, and held for its canary.
	stoodByAt              int64
	goodAtTurn, terminated bool
	// returns counts the times that its Node was put back in service: uncordoned, registered again, or its turn taken back.
	// Those before the deletion count too, since Interlock's watch may show them only afterwards.
	returns int
	// ranAgain counts, by annotation, the times that a MachineHook was put back for such a return.
	ranAgain map[string]int
}

// readSince is the earliest that Interlock can have read what it based the present write to the Machine on. That write
// is locked to the version that it read, with at most one write of conditions in between.
func (l *life) readSince() int64 { return l.versions[max(0, len(l.versions)-2)] }

type pool struct {
	// governed goes with the pool's last policy, and comes back once Interlock has reported on another.
	governed bool
	slots    int
	// awaitingSince is since when a replacement has been on its way without a break, or 0.
	awaitingSince int64
	pacing
	firstStep
}

// Check replays a history, which must be complete and in order.
func Check(history []Event) Report {
	r := &replay{objects: Snapshot{}, lives: map[string]*life{}, pools: map[string]*pool{}, flappedAt: map[string]int64{}, wasReady: map[string]bool{}}
	r.HooksDue, r.releases = map[string][]string{}, map[string]string{}
	for _, e := range history {
		r.now = e.Revision
		before := r.objects[e.Kind][e.Object.Name]
		r.objects.apply(e)
		r.remember(e, before)
		if before == nil {
			before = &Object{}
		}
		r.checkStartUp(e, before)
		r.checkTurn(e, before)
		r.checkPacing(e, before)
		r.checkFirstStep(e, before)
		r.checkDrain(e, before)
		r.checkHold(e)
		r.checkOwnership(e, before)
		r.checkProgress(e, before)
		r.checkEndpoints(e, before)
		r.followWayBack(e)
		r.rememberAfterChecks(e, before)
	}
	r.checkWayBack()
	return r.Report
}

func (r *replay) violate(promise Promise, format string, args ...any) {
	r.Violations = append(r.Violations, Violation{promise, r.now, fmt.Sprintf(format, args...)})
}

// excused is true of a Machine that Interlock may rightly have treated as none of its business.
func (r *replay) excused(l *life) bool {
	if l.ungoverned {
		r.Excused++
	}
	return l.ungoverned
}

func (r *replay) life(name string) *life {
	if r.lives[name] == nil {
		r.lives[name] = &life{ranAgain: map[string]int{}}
	}
	return r.lives[name]
}

func (r *replay) pool(name string) *pool {
	if r.pools[name] == nil {
		r.pools[name] = &pool{}
	}
	return r.pools[name]
}

func (r *replay) machinesOf(pool string) []*Object {
	var machines []*Object
	for _, machine := range r.objects[Machines] {
		if machine.Pool() == pool {
			machines = append(machines, machine)
		}
	}
	return machines
}

func (r *replay) ordinaryPodsOn(node string) []string {
	var names []string
	for _, pod := range r.objects[Pods] {
		if pod.Spec.NodeName == node && !pod.isAgent() {
			names = append(names, pod.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (r *replay) remember(e Event, before *Object) {
	o := e.Object
	switch e.Kind {
	case Policies:
		r.rememberPolicies(o.Spec.MachineSelector.MatchLabels[poolLabel])
	case Instances:
		r.life(o.Name).template = o.Annotations[clonedFrom]
	case Pods:
		if o.isAgent() && o.is("Ready") {
			r.life(o.Spec.NodeName).gatePassed = true
		}
	case Nodes:
		r.rememberNode(o, before)
	case Machines:
		r.rememberMachine(e, before)
	}
}

func (r *replay) rememberNode(node, before *Object) {
	l := r.life(node.Name)
	if before == nil {
		l.bornTainted, l.cordonedByHand = node.tainted(), false
	}
	registeredAgain := before == nil && l.opened
	uncordoned := before != nil && before.Spec.Unschedulable && !node.Spec.Unschedulable
	if registeredAgain || uncordoned {
		l.returns++
	}
}

func (r *replay) rememberPolicies(name string) {
	p, exists := r.pool(name), false
	for _, policy := range r.objects[Policies] {
		if policy.Spec.MachineSelector.MatchLabels[poolLabel] == name && !policy.Deleting() {
			exists, p.slots = true, policy.Spec.Replacement.MaxConcurrentDrains
			p.hasCanary, p.after = policy.Spec.Replacement.Canary != nil, policy.Spec.Replacement.After.ClusterSelector.MatchLabels[poolLabel]
			p.governed = p.governed || policy.Status.ObservedGeneration > 0
		}
	}
	if !exists {
		p.governed = false
		for _, machine := range r.machinesOf(name) {
			r.life(machine.Name).ungoverned = true
		}
	}
}

func (r *replay) rememberMachine(e Event, before *Object) {
	machine, l := e.Object, r.life(e.Object.Name)
	switch {
	case before == nil:
		l.ungoverned = !r.pool(machine.Pool()).governed
		if !l.ungoverned && !machine.has(finalCheckHook) {
			r.MissedByWebhook++
		}
	case e.Gone:
		r.Terminated++
	case before.Deleting() && machine.has(turnHook) && !before.has(turnHook):
		l.returns++
	case machine.Deleting() && !before.Deleting():
		l.hooked = machine.has(finalCheckHook)
		for key := range machine.Annotations {
			// One that is deleted before Cluster API has taken it up never has an instance to run hooks for.
			if isHook(key) && machine.has(key) && !isBuiltIn(key) && slices.Contains(machine.Finalizers, instanceExists) {
				r.HooksDue[machine.Name] = append(r.HooksDue[machine.Name], key)
			}
		}
	}
}

func (r *replay) rememberAfterChecks(e Event, before *Object) {
	if e.Kind == Machines {
		l := r.life(e.Object.Name)
		l.versions = append(l.versions, r.now)
	}
	for name := range r.objects[Machines] {
		r.rememberDrain(name)
		if r.objects[Machines][name].standsBy() {
			r.life(name).stoodByAt = r.now
		}
	}
	r.rememberAwaited(e, before)
	r.rememberPacing(e, before)
}

// rememberDrain notes whether a Machine's Node is cordoned, and whether it is empty.
//
// A Node that was both when it was deleted stays so until it registers again: the scheduler cannot use it, and a
// pre-terminate hook that shuts the instance down must not strand the Machine. Any other deleted Node is neither. Its
// pod objects can be garbage collected while their containers still run.
func (r *replay) rememberDrain(name string) {
	l, node := r.life(name), r.objects[Nodes][name]
	cordoned, empty := l.drainedWhenLastSeen, len(r.ordinaryPodsOn(name)) == 0
	if node != nil {
		cordoned = node.Spec.Unschedulable
	}
	l.drainedWhenLastSeen = cordoned && empty
	if node == nil && !l.drainedWhenLastSeen {
		return
	}
	if cordoned {
		l.firstCordoned, l.lastCordoned = cmp.Or(l.firstCordoned, r.now), r.now
	}
	if empty {
		l.lastEmpty = r.now
	}
}
