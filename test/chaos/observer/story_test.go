package observer

import (
	"encoding/json"
	"slices"
	"strconv"
)

const (
	otherHook = preDrain + "backup"
	// callHook is the annotation of a MachineHook.
	callHook = preDrain + "call"
)

// story writes a history, one write at a time.
type story struct {
	history []Event
	objects Snapshot
}

// newStory has a governed pool of the Machines a and b, each with one pod, at the start of a rollout.
func newStory() *story {
	s := &story{objects: Snapshot{}}
	s.policy("first")
	s.write(Deployments, "workers", func(o *Object) {
		o.Spec.Replicas, o.Spec.Rollout.Strategy.RollingUpdate.MaxSurge = 2, 1
	})
	s.rollTo("v1")
	for _, name := range []string{"a", "b"} {
		s.boot(name)
		s.pass(name)
		s.land("web-"+name, name)
	}
	s.rollTo("v2")
	return s
}

func (s *story) write(kind Kind, name string, change func(*Object)) {
	o := &Object{Metadata: Metadata{Name: name, Labels: map[string]string{poolLabel: "workers"}, Annotations: map[string]string{}}}
	if before := s.objects[kind][name]; before != nil {
		data, _ := json.Marshal(before)
		_ = json.Unmarshal(data, o)
	}
	change(o)
	s.add(Event{Kind: kind, Object: o})
}

func (s *story) remove(kind Kind, name string) {
	s.add(Event{Kind: kind, Gone: true, Object: s.objects[kind][name]})
}

func (s *story) add(e Event) {
	e.Revision = int64(len(s.history) + 1)
	s.history = append(s.history, e)
	s.objects.apply(e)
}

func set(c condition) func(*Object) {
	return func(o *Object) {
		o.Status.Conditions = append(slices.DeleteFunc(o.Status.Conditions, func(old condition) bool { return old.Type == c.Type }), c)
	}
}

func setTrue(conditionType string) func(*Object) {
	return set(condition{Type: conditionType, Status: "True"})
}

func (s *story) policy(name string) {
	s.write(Policies, name, func(o *Object) {
		o.Spec.MachineSelector.MatchLabels = map[string]string{poolLabel: "workers"}
		o.Spec.Replacement.MaxConcurrentDrains, o.Status.ObservedGeneration = 1, 1
		setTrue("Ready")(o)
	})
}

func (s *story) rollTo(template string) {
	s.write(Deployments, "workers", func(o *Object) {
		o.Spec.Template.Spec.InfrastructureRef.Name, o.Spec.Template.Metadata.Annotations = template, map[string]string{releaseName: template}
	})
}

// halt has a canary halt the pool, once the app has crashed on c.
func (s *story) halt() {
	s.write(Policies, "first", func(o *Object) { o.Spec.Replacement.Canary = &struct{}{} })
	s.crashOn("c")
	s.write(Machines, "b", set(condition{Type: held, Reason: "RolloutHalted"}))
}

// tryOn drains a under a canary, and moves a pod to its replacement c.
func (s *story) tryOn(ready string) {
	s.write(Policies, "first", func(o *Object) { o.Spec.Replacement.Canary = &struct{}{} })
	s.turnWithReplacement("a")
	s.cordon("a", true)
	s.remove(Pods, "web-a")
	s.write(Pods, "web-c", func(o *Object) {
		o.Spec.NodeName, o.Labels[appLabel] = "c", "web"
		set(condition{Type: "Ready", Status: ready})(o)
	})
	s.write(Machines, "a", setTrue(drained))
	s.write(Machines, "a", set(condition{Type: held, Reason: "Soaking"}))
}

func (s *story) crash(pod string) {
	s.write(Pods, pod, func(o *Object) { o.Status.ContainerStatuses = []struct{ RestartCount int }{{1}} })
}

// follow has the pool wait for another, which wants no Machines, and so has finished these releases.
func (s *story) follow(releases ...string) {
	for _, release := range releases {
		s.write(Deployments, "early", func(o *Object) {
			o.Spec.Template.Spec.InfrastructureRef.Name, o.Spec.Template.Metadata.Annotations = "early-"+release, map[string]string{releaseName: release}
		})
	}
	s.write(Policies, "first", func(o *Object) {
		o.Spec.Replacement.After.ClusterSelector.MatchLabels = map[string]string{poolLabel: "early"}
	})
	s.boot("c")
	s.pass("c")
}

func (s *story) takeTurnBack(name string) { s.put(name, turnHook) }

// put gives a Machine these hooks in one write.
func (s *story) put(name string, hooks ...string) {
	s.write(Machines, name, func(o *Object) {
		for _, hook := range hooks {
			o.Annotations[hook] = owner
		}
	})
}

// runHookAndCordon gives a its turn, runs its MachineHook, and cordons its Node.
func (s *story) runHookAndCordon() {
	s.put("a", callHook)
	s.turnWithReplacement("a")
	s.lift("a", callHook)
	s.cordon("a", true)
}

func (s *story) boot(name string) { s.bootWith(name, turnHook, drainHook, finalCheckHook) }

func (s *story) bootWith(name string, hooks ...string) {
	s.write(Instances, name, func(o *Object) { o.Annotations[clonedFrom] = s.objects[Deployments]["workers"].template() })
	s.write(Machines, name, func(o *Object) {
		o.Finalizers, o.Status.NodeRef.Name = []string{instanceExists}, name
		o.Spec.ReadinessGates = []readinessGate{{"Other"}, {passed}}
		o.Annotations[otherHook] = "someone"
		for _, hook := range hooks {
			o.Annotations[hook] = owner
		}
	})
	s.write(Nodes, name, func(o *Object) {
		o.Spec.Taints = []taint{{"example.com/other"}, {startUpTaint}}
		setTrue("Ready")(o)
	})
}

func (s *story) pass(name string) {
	s.write(Pods, "agent-"+name, func(o *Object) {
		o.Spec.NodeName, o.OwnerReferences = name, []struct{ Kind string }{{"DaemonSet"}}
		setTrue("Ready")(o)
	})
	s.untaint(name)
	s.write(Nodes, name, setTrue(passed))
	s.write(Machines, name, setTrue(passed))
	s.write(Machines, name, setTrue("Available"))
}

func (s *story) untaint(name string) {
	s.write(Nodes, name, func(o *Object) { o.Spec.Taints = o.Spec.Taints[:1] })
}

func (s *story) land(pod, node string) {
	s.write(Pods, pod, func(o *Object) { o.Spec.NodeName = node })
}

// single writes a pod of an app that must always serve, once for each status of its Ready condition.
func (s *story) single(pod, node string, statuses ...string) {
	for _, status := range statuses {
		s.write(Pods, pod, func(o *Object) {
			o.Spec.NodeName, o.Labels[AlwaysServesLabel] = node, "shop"
			set(condition{Type: "Ready", Status: status})(o)
		})
	}
}

// crashOn brings a Node that passes, and on which the app crashes.
func (s *story) crashOn(name string) {
	s.boot(name)
	s.pass(name)
	s.write(Pods, "web-"+name, func(o *Object) {
		o.Spec.NodeName, o.Status.ContainerStatuses = name, []struct{ RestartCount int }{{3}}
	})
}

func (s *story) delete(name string) {
	s.write(Machines, name, func(o *Object) { o.DeletionTimestamp = "now" })
	s.write(Machines, name, setTrue("Deleting"))
}

func (s *story) lift(name, hook string) {
	s.write(Machines, name, func(o *Object) { delete(o.Annotations, hook) })
}

func (s *story) turn(name string) {
	s.delete(name)
	s.lift(name, turnHook)
}

func (s *story) cordon(name string, cordoned bool) {
	s.write(Nodes, name, func(o *Object) { o.Spec.Unschedulable = cordoned })
}

func (s *story) cordonByHand(name string, cordoned bool) {
	s.write(Nodes, name, func(o *Object) {
		o.Spec.Unschedulable, o.Annotations[ByHandAnnotation] = cordoned, strconv.Itoa(len(s.history))
	})
}

func (s *story) drain(name string) {
	s.cordon(name, true)
	s.remove(Pods, "web-"+name)
	s.write(Machines, name, setTrue(drained))
	s.lift(name, drainHook)
}

// idle makes two writes to a Machine, so that Interlock's next one is based on what is so now.
func (s *story) idle(name string) {
	s.write(Machines, name, func(*Object) {})
	s.write(Machines, name, func(*Object) {})
}

func (s *story) terminate(name string) {
	for _, kind := range []Kind{Instances, Nodes, Machines} {
		s.remove(kind, name)
	}
}

// turnWithReplacement brings the replacement c, and gives a Machine its turn.
func (s *story) turnWithReplacement(name string) {
	s.boot("c")
	s.pass("c")
	s.turn(name)
}

// prepare brings the replacement c, and drains a.
func (s *story) prepare() {
	s.turnWithReplacement("a")
	s.drain("a")
}

func (s *story) rollOut() {
	s.prepare()
	s.lift("a", finalCheckHook)
	s.terminate("a")
	s.boot("d")
	s.pass("d")
	s.turn("b")
	s.drain("b")
	s.lift("b", finalCheckHook)
	s.terminate("b")
}
