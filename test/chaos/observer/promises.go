package observer

import (
	"regexp"
	"slices"
	"strings"
)

// checkStartUp is the promise that no pod lands early. The gate is the agent: it passes once its pod is Ready.
func (r *replay) checkStartUp(e Event, before *Object) {
	switch o := e.Object; {
	case e.Kind == Nodes && before.tainted() && !o.tainted():
		l := r.life(o.Name)
		l.opened = true
		if l.gatePassed {
			r.Opened++
		} else if !r.excused(l) {
			r.violate(NoPodLandsEarly, "Node %s lost the start-up taint before its gate passed", o.Name)
		}
	case e.Kind == Nodes && e.Gone:
		if l := r.life(o.Name); l.bornTainted && !l.opened {
			r.KeptClosed++
		}
	case e.Kind == Pods && !o.isAgent() && o.Spec.NodeName != before.Spec.NodeName:
		if l := r.life(o.Spec.NodeName); l.bornTainted && !l.gatePassed && !r.excused(l) {
			r.violate(NoPodLandsEarly, "pod %s landed on Node %s before its gate passed", o.Name, o.Spec.NodeName)
		}
	}
}

// checkDrain is the promise that no instance dies under its pods.
func (r *replay) checkDrain(e Event, before *Object) {
	o := e.Object
	switch {
	case e.Kind == Machines && o.Deleting() && before.has(finalCheckHook) && !o.has(finalCheckHook):
		r.verifyFinalCheck(o)
	case e.Kind == Machines && o.is(drained) && !before.is(drained):
		// The condition may repeat an outcome that was stored earlier, so any time will do.
		if l := r.life(o.Name); l.firstCordoned == 0 || l.lastEmpty < l.firstCordoned {
			r.violate(NoInstanceDiesUnderPods, "Machine %s reports a drain, but its Node has not been cordoned and empty", o.Name)
		}
	case e.Kind == Instances && (e.Gone || o.Deleting()):
		l, machine := r.life(o.Name), r.objects[Machines][o.Name]
		if l.terminated || machine == nil {
			return
		}
		l.terminated = true
		if machine.has(finalCheckHook) || (!l.hooked && l.opened && !r.excused(l)) {
			r.violate(NoInstanceDiesUnderPods, "instance %s was terminated without Interlock's final check", o.Name)
		}
	}
}

// verifyFinalCheck does not go by the moment of termination: nothing can keep a person from uncordoning after the check.
func (r *replay) verifyFinalCheck(machine *Object) {
	l, outcome := r.life(machine.Name), machine.condition(drained)
	switch {
	case outcome.Status == "True":
		r.Drains++
		if l.lastCordoned < l.readSince() || l.lastEmpty < l.readSince() {
			r.violate(NoInstanceDiesUnderPods, "Machine %s was let go, but since revision %d its Node was not cordoned and empty (pods %v)",
				machine.Name, l.readSince(), r.ordinaryPodsOn(machine.Name))
		}
	// No Node of a run is away for long enough to be dead.
	case (outcome.Reason == "NoNode" || (outcome.Reason == "NodeDead" && r.objects[Nodes][machine.Name] == nil)) && (!l.opened || r.excused(l)):
	default:
		r.violate(NoInstanceDiesUnderPods, "Machine %s was let go undrained, for a reason that does not hold: %q", machine.Name, outcome.Reason)
	}
}

var saysSinceAndWhat = regexp.MustCompile(`^Held since \d{4}-\d\d-\d\dT\S+: \S`)

// checkHold is the half of "nothing is stranded" that a single write can break. Unsettled is the other.
func (r *replay) checkHold(e Event) {
	if c := e.Object.condition(held); e.Kind == Machines && c.Status == "True" && !saysSinceAndWhat.MatchString(c.Message) {
		r.violate(NothingStranded, "Machine %s is held without saying since when and for what: %q", e.Object.Name, c.Message)
	}
}

// checkOwnership is the promise that Interlock changes only its own things. Leftovers checks that it takes them back.
func (r *replay) checkOwnership(e Event, before *Object) {
	o := e.Object
	switch e.Kind {
	case Deployments:
		if slices.Contains(o.ManagedFields, struct{ Manager string }{owner}) {
			r.violate(OnlyItsOwnThings, "Interlock wrote to MachineDeployment %s", o.Name)
		}
	case Machines:
		for key, value := range before.Annotations {
			if isHook(key) && value != owner && o.Annotations[key] != value && !byHand(before, o) {
				r.violate(OnlyItsOwnThings, "Machine %s lost another owner's hook %s", o.Name, key)
			}
		}
		for _, gate := range before.Spec.ReadinessGates {
			if gate.ConditionType != passed && !slices.Contains(o.Spec.ReadinessGates, gate) && !o.Deleting() {
				r.violate(OnlyItsOwnThings, "Machine %s lost another owner's readiness gate %s", o.Name, gate.ConditionType)
			}
		}
	case Nodes:
		for _, t := range before.Spec.Taints {
			// Kubernetes manages its own taints.
			others := !strings.HasPrefix(t.Key, domain) && !strings.Contains(t.Key, "kubernetes.io/") && !strings.Contains(t.Key, "cluster.x-k8s.io/")
			if others && !slices.Contains(o.Spec.Taints, t) && !byHand(before, o) {
				r.violate(OnlyItsOwnThings, "Node %s lost another owner's taint %s", o.Name, t.Key)
			}
		}
		if l := r.life(o.Name); o.Spec.Unschedulable != before.Spec.Unschedulable {
			if l.cordonedByHand && !byHand(before, o) {
				r.violate(OnlyItsOwnThings, "Node %s lost a person's cordon", o.Name)
			}
			l.cordonedByHand = o.Spec.Unschedulable && byHand(before, o)
		}
	}
}

// checkProgress is the promise that no state is in memory: whatever happens to the manager, no step is taken back.
func (r *replay) checkProgress(e Event, before *Object) {
	switch o := e.Object; {
	case e.Kind == Nodes && o.tainted() && !before.tainted() && before.Name != "":
		if l := r.life(o.Name); l.opened && !r.excused(l) {
			r.violate(NoStateInMemory, "Node %s had passed, and got the start-up taint again", o.Name)
		}
	case e.Kind == Machines && before.Deleting():
		for key := range o.Annotations {
			switch {
			case !isHook(key) || !o.has(key) || before.has(key):
			case key == turnHook && (r.mayHalt(o.Pool()) || r.mayHaveLostSuccessor(o)):
				l := r.life(o.Name)
				if l.stoodByAt > l.turnAt {
					r.Reopened++
				}
				l.turnAt = 0
			case r.mayRunAgain(o, key):
				r.life(o.Name).ranAgain[key]++
			default:
				r.violate(NoStateInMemory, "deleting Machine %s got hook %s back", o.Name, key)
			}
		}
	case e.Kind == Machines && !o.Deleting() && before.has(finalCheckHook) && !o.has(finalCheckHook):
		if !r.excused(r.life(o.Name)) {
			r.violate(NoStateInMemory, "Machine %s lost its hooks while a policy governed it", o.Name)
		}
	}
}

// mayRunAgain is true of a MachineHook that comes before termination, once for each time that its Node was put back in service.
func (r *replay) mayRunAgain(machine *Object, hook string) bool {
	l := r.life(machine.Name)
	return !isBuiltIn(hook) && !strings.HasPrefix(hook, postTerminate) && l.ranAgain[hook] < l.returns
}
