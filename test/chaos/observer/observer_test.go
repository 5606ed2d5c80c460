package observer

import (
	"fmt"
	"go/build"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
)

func TestImportsOnlyTheStandardLibrary(t *testing.T) {
	g := NewWithT(t)
	pkg, err := build.ImportDir(".", 0)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(pkg.Imports).To(HaveEach(Not(ContainSubstring("."))))
}

func TestViolationsAreFound(t *testing.T) {
	for _, c := range []struct {
		promise Promise
		says    string
		tell    func(*story)
	}{
		{NoPodLandsEarly, "lost the start-up taint", func(s *story) { s.boot("c"); s.untaint("c") }},
		{NoPodLandsEarly, "landed on Node c", func(s *story) { s.boot("c"); s.land("web", "c") }},
		{NoPodLandsEarly, "Node renamed lost", func(s *story) {
			s.boot("renamed")
			s.policy("second")
			s.remove(Policies, "first")
			s.untaint("renamed")
		}},
		{NoGoodNodeGivenUp, "a had its turn before its replacement", func(s *story) { s.boot("c"); s.turn("a") }},
		{NoGoodNodeGivenUp, "b had its turn before its replacement", func(s *story) { s.turn("b") }},
		{NoGoodNodeGivenUp, "2 Nodes short", func(s *story) { s.rollTo("v1"); s.turn("a"); s.remove(Machines, "a"); s.turn("b") }},
		{NoGoodNodeGivenUp, "held all drain slots", func(s *story) { s.prepare(); s.boot("d"); s.pass("d"); s.turn("b") }},
		{NoGoodNodeGivenUp, "cordoned before its turn", func(s *story) { s.delete("a"); s.cordon("a", true) }},
		{NoInstanceDiesUnderPods, "reports a drain", func(s *story) { s.cordonByHand("a", true); s.write(Machines, "a", setTrue(drained)) }},
		{NoInstanceDiesUnderPods, "pods [late]", func(s *story) { s.prepare(); s.land("late", "a"); s.idle("a"); s.lift("a", finalCheckHook) }},
		{NoInstanceDiesUnderPods, "not cordoned and empty", func(s *story) {
			s.prepare()
			s.cordonByHand("a", false)
			s.idle("a")
			s.lift("a", finalCheckHook)
		}},
		{NoInstanceDiesUnderPods, "a reports a drain", func(s *story) {
			s.turnWithReplacement("a")
			s.cordon("a", true)
			s.remove(Nodes, "a")
			s.remove(Pods, "web-a")
			s.write(Machines, "a", setTrue(drained))
		}},
		{NoInstanceDiesUnderPods, "a was let go", func(s *story) {
			s.prepare()
			s.land("late", "a")
			s.remove(Nodes, "a")
			s.remove(Pods, "late")
			s.idle("a")
			s.lift("a", finalCheckHook)
		}},
		{NoInstanceDiesUnderPods, `"NodeDead"`, func(s *story) {
			s.delete("a")
			s.write(Machines, "a", set(condition{Type: drained, Status: "False", Reason: "NodeDead"}))
			s.lift("a", finalCheckHook)
		}},
		{NoInstanceDiesUnderPods, "instance a was terminated", func(s *story) { s.prepare(); s.terminate("a") }},
		{NoInstanceDiesUnderPods, "instance c was terminated", func(s *story) { s.bootWith("c"); s.pass("c"); s.delete("c"); s.terminate("c") }},
		{NothingStranded, "without saying", func(s *story) { s.write(Machines, "a", setTrue(held)) }},
		{OnlyItsOwnThings, "wrote to MachineDeployment", func(s *story) {
			s.write(Deployments, "workers", func(o *Object) { o.ManagedFields = []struct{ Manager string }{{owner}} })
		}},
		{OnlyItsOwnThings, "owner's hook", func(s *story) { s.lift("a", otherHook) }},
		{OnlyItsOwnThings, "owner's readiness gate", func(s *story) { s.write(Machines, "a", func(o *Object) { o.Spec.ReadinessGates = nil }) }},
		{OnlyItsOwnThings, "owner's taint", func(s *story) { s.write(Nodes, "a", func(o *Object) { o.Spec.Taints = nil }) }},
		{OnlyItsOwnThings, "person's cordon", func(s *story) { s.cordonByHand("a", true); s.cordon("a", false) }},
		{NoStateInMemory, "taint again", func(s *story) {
			s.write(Nodes, "a", func(o *Object) { o.Spec.Taints = append(o.Spec.Taints, taint{startUpTaint}) })
		}},
		{NoStateInMemory, "back", func(s *story) {
			s.prepare()
			s.write(Machines, "a", func(o *Object) { o.Annotations[drainHook] = owner })
		}},
		{NoStateInMemory, "call back", func(s *story) { s.runHookAndCordon(); s.put("a", callHook) }},
		{NoStateInMemory, "a got hook " + callHook, func(s *story) {
			s.runHookAndCordon()
			s.cordonByHand("a", false)
			s.put("a", callHook)
			s.lift("a", callHook)
			s.put("a", callHook)
		}},
		{NoStateInMemory, "interlock-drain back", func(s *story) { s.prepare(); s.cordonByHand("a", false); s.put("a", drainHook) }},
		{NoStateInMemory, postTerminate, func(s *story) { s.prepare(); s.cordonByHand("a", false); s.put("a", postTerminate+"call") }},
		{TheWayBackIsOpen, "crashes on Node c", func(s *story) { s.crashOn("c"); s.rollTo("v1") }},
		{NoInstanceDiesUnderPods, "does not hold", func(s *story) {
			s.delete("a")
			s.remove(Nodes, "a")
			s.write(Machines, "a", set(condition{Type: drained, Status: "False", Reason: "NodeDead"}))
			s.lift("a", finalCheckHook)
		}},
		{NoEndpointLost, "last ready endpoint", func(s *story) { s.single("old", "a", "True"); s.single("new", "b", "False"); s.remove(Pods, "old") }},
		{NoEndpointLost, "pod flapped", func(s *story) {
			s.single("flapped", "a", "True", "False", "True")
			s.idle("a")
			s.write(Pods, "flapped", func(o *Object) { o.DeletionTimestamp = "now" })
		}},
		{NoStateInMemory, "interlock-wait-for-replacement back", func(s *story) { s.crashOn("c"); s.turn("a"); s.takeTurnBack("a") }},
		{NoEvidenceNoProof, "web has yet to work", func(s *story) { s.tryOn("False"); s.lift("a", drainHook) }},
		{NoGoodNodeLost, "its pod web-c crashes", func(s *story) { s.tryOn("True"); s.lift("a", drainHook); s.crash("web-c") }},
		{NoGoodNodeLost, "instance of a was let go", func(s *story) {
			s.tryOn("True")
			s.remove(Pods, "web-c")
			s.lift("a", drainHook)
			s.write(Pods, "later", func(o *Object) { o.Spec.NodeName = "c" })
			s.crash("later")
			s.write(Machines, "a", set(condition{Type: held, Reason: "RolloutHalted"}))
			s.idle("a")
			s.lift("a", finalCheckHook)
		}},
		{NoStateInMemory, "Machine a got hook", func(s *story) { s.tryOn("True"); s.takeTurnBack("a") }},
		{AHaltHolds, "has been halted", func(s *story) { s.halt(); s.turn("a") }},
		{NoWaveGoesEarly, "a had its turn before pool early had finished release v2", func(s *story) { s.follow("v1"); s.turn("a") }},
		{NoWaveGoesEarly, "landed on Node c before pool early", func(s *story) { s.follow("v1"); s.land("web", "c") }},
		{NoStateInMemory, "lost its hooks", func(s *story) { s.lift("a", finalCheckHook) }},
	} {
		t.Run(c.says, func(t *testing.T) {
			s := newStory()
			c.tell(s)
			NewWithT(t).Expect(Check(s.history).Violations).To(ConsistOf(
				And(HaveField("Promise", c.promise), HaveField("Message", ContainSubstring(c.says)))))
		})
	}
}

func TestNoFalseAlarms(t *testing.T) {
	for name, tell := range map[string]func(*story){
		"a Machine that never passed goes at once":   func(s *story) { s.boot("c"); s.turn("c") },
		"the owner can make no replacement":          func(s *story) { s.rollTo("v1"); s.turn("a") },
		"a rollout begins after the decision":        func(s *story) { s.rollTo("v1"); s.delete("a"); s.rollTo("v3"); s.lift("a", turnHook) },
		"a person cordons and uncordons":             func(s *story) { s.cordonByHand("a", true); s.cordonByHand("a", false) },
		"a halt takes a turn back":                   func(s *story) { s.boot("d"); s.pass("d"); s.turn("a"); s.halt(); s.takeTurnBack("a") },
		"a step passes on a pod that works":          func(s *story) { s.tryOn("True"); s.lift("a", drainHook) },
		"a Machine that stands by has no slot":       func(s *story) { s.tryOn("True"); s.boot("d"); s.pass("d"); s.turn("b") },
		"and is reopened when its successor goes":    func(s *story) { s.tryOn("True"); s.remove(Nodes, "c"); s.takeTurnBack("a") },
		"a wave goes after its proof":                func(s *story) { s.follow("v1", "v2"); s.land("web", "c"); s.turn("a") },
		"a pool that is short uses an unproven Node": func(s *story) { s.follow("v1"); s.remove(Nodes, "a"); s.land("web", "c") },
		"the pool still wants the crashing image":    func(s *story) { s.crashOn("c") },
		"a pod goes after its successor is Ready":    func(s *story) { s.single("old", "a", "True"); s.single("new", "b", "True"); s.remove(Pods, "old") },
		"a hook runs again after an uncordon":        func(s *story) { s.runHookAndCordon(); s.cordonByHand("a", false); s.put("a", callHook) },
		"and after its Node has registered again": func(s *story) {
			s.runHookAndCordon()
			s.remove(Nodes, "a")
			s.write(Nodes, "a", setTrue("Ready"))
			s.put("a", callHook)
		},
		"and after a halt that came before the cordon": func(s *story) {
			s.put("a", callHook)
			s.boot("d")
			s.pass("d")
			s.turn("a")
			s.lift("a", callHook)
			s.halt()
			s.put("a", turnHook, callHook)
		},
		"a Machine that stands by has no slot while its Node is silent": func(s *story) {
			s.tryOn("True")
			s.write(Machines, "a", set(condition{Type: held, Reason: "NodesSilent"}))
			s.boot("d")
			s.pass("d")
			s.turn("b")
		},
		"the successor goes silent meanwhile": func(s *story) {
			s.single("old", "a", "True")
			s.single("new", "b", "True", "False")
			s.remove(Pods, "old")
		},
		"a stuck drain gives way": func(s *story) {
			s.crashOn("c")
			s.turn("a")
			s.rollTo("v1")
			s.write(Machines, "a", set(condition{Type: held, Reason: "DrainBlocked"}))
			s.write(Machines, "a", func(o *Object) { o.OwnerReferences = []struct{ Kind string }{{"Cluster"}} })
			s.boot("d")
			s.pass("d")
			s.turn("c")
			s.remove(Machines, "c")
		},
		"a person uncordons after the final check": func(s *story) {
			s.prepare()
			s.cordonByHand("a", false)
			s.land("late", "a")
			s.lift("a", finalCheckHook)
			s.terminate("a")
		},
		"a drained Node is deleted before the final check": func(s *story) {
			s.prepare()
			s.remove(Nodes, "a")
			s.idle("a")
			s.lift("a", finalCheckHook)
			s.remove(Instances, "a")
		},
		"a pool without a policy is let go": func(s *story) {
			s.boot("c")
			s.remove(Policies, "first")
			s.untaint("c")
			s.land("web", "c")
			s.lift("a", finalCheckHook)
			s.delete("a")
			s.terminate("a")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory()
			tell(s)
			NewWithT(t).Expect(Check(s.history).Violations).To(BeEmpty())
		})
	}
}

func TestARolloutIsCountedAndSettles(t *testing.T) {
	g, s := NewWithT(t), newStory()
	g.Expect(s.objects.Unsettled()).To(ConsistOf("Machine a is outdated", "Machine b is outdated"))
	s.rollOut()
	g.Expect(Check(s.history)).To(Equal(Report{Opened: 4, Turns: 2, Drains: 2, Terminated: 2, HooksDue: map[string][]string{}}))
	g.Expect(s.objects.Unsettled()).To(BeEmpty())

	s.cordon("c", true)
	s.delete("d")
	s.boot("e")
	s.write(Pods, "web", func(o *Object) { o.Annotations[domain+"surged"] = "{}" })
	s.write(Policies, "first", func(o *Object) { o.DeletionTimestamp = "now" })
	g.Expect(s.objects.Unsettled()).To(ConsistOf(
		"Node c is not in service", HavePrefix("Machine d is deleting"), HavePrefix("Machine e is not in service"),
		"pool workers has 3 of 2 Machines", HavePrefix("policy first"), "pod web is outside its ReplicaSet"))
}

func TestAHaltNeedsThePolicyAndEachDeletingOldMachine(t *testing.T) {
	g, s := NewWithT(t), newStory()
	unhalted := func() []string { return s.objects.Unhalted("workers") }
	s.crashOn("c")
	g.Expect(unhalted()).To(ConsistOf(HavePrefix("no policy")))
	s.write(Policies, "first", set(condition{Type: "Ready", Reason: "RolloutHalted"}))
	g.Expect(unhalted()).To(BeEmpty(), "no Machine is deleting, so none can be held")
	g.Expect(s.objects.Unhalted("other")).To(ConsistOf(HavePrefix("no policy")))

	s.delete("a")
	g.Expect(unhalted()).To(ConsistOf(HavePrefix("Machine a is not held")))
	s.write(Machines, "a", set(condition{Type: held, Reason: "RolloutHalted"}))
	s.idle("a")
	s.delete("c")
	g.Expect(unhalted()).To(BeEmpty())
	g.Expect(Check(s.history).HeldForHalt).To(Equal(1))

	s.lift("a", turnHook)
	g.Expect(unhalted()).To(ConsistOf(HavePrefix("Machine a is not held")), "the condition alone holds nothing")
}

func TestHooksAreDueOnlyForMachinesWithAnInstance(t *testing.T) {
	s := newStory()
	for _, name := range []string{"c", "d"} {
		s.bootWith(name, drainHook, callHook)
	}
	s.write(Machines, "d", func(o *Object) { o.Finalizers = nil })
	s.delete("c")
	s.delete("d")
	NewWithT(t).Expect(Check(s.history).HooksDue).To(Equal(map[string][]string{"c": {callHook}}))
}

func TestLeftovers(t *testing.T) {
	g, s := NewWithT(t), newStory()
	s.boot("c")
	g.Expect(s.objects.Leftovers()).To(ContainElements("policy first", "annotation "+drainHook+" on Machine a",
		"the readiness gate on Machine a", "condition "+passed+" on Node a", "taint "+startUpTaint+" on Node c"))
	g.Expect(s.objects.Leftovers()).NotTo(ContainElement(Or(ContainSubstring("backup"), ContainSubstring("other"))))
}

// The server ends each watch after one write, as a restart would.
func TestRecorderResumesOrdersAndAdmitsGaps(t *testing.T) {
	g := NewWithT(t)
	var started, compacted atomic.Bool
	next := map[string]int{"/nodes 1": 2, "/nodes 2": 5, "/pods 1": 3, "/pods 3": 4}
	last := map[string]int{"/nodes": 5, "/pods": 4}
	const object = `{"metadata":{"name":"x","resourceVersion":"%d"}}`
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch revision := next[r.URL.Path+" "+r.FormValue("resourceVersion")]; {
		case !strings.Contains(r.URL.RawQuery, "watch") && !started.Load():
			fmt.Fprint(w, `{"metadata":{"resourceVersion":"1"}}`)
		case !strings.Contains(r.URL.RawQuery, "watch"):
			fmt.Fprintf(w, `{"metadata":{"resourceVersion":"5"},"items":[`+object+`]}`, last[r.URL.Path])
		case compacted.Load():
			fmt.Fprint(w, `{"type":"ERROR","object":{"status":"Failure","code":410}}`)
		case revision != 0:
			fmt.Fprintf(w, `{"type":"MODIFIED","object":`+object+`}`, revision)
		}
	}))
	defer server.Close()
	api := Server{server.URL, server.Client()}
	recorder, err := record(t.Context(), stream{api, Nodes, "/"}, stream{api, Pods, "/"})
	g.Expect(err).NotTo(HaveOccurred())
	started.Store(true)

	at := func(revision int64) OmegaMatcher { return HaveField("Revision", revision) }
	g.Eventually(recorder.History, "30s").WithArguments(t.Context()).Should(HaveExactElements(at(2), at(3), at(4), at(5)))
	compacted.Store(true)
	g.Eventually(func() error { _, err := recorder.History(t.Context()); return err }, "30s").Should(MatchError(ErrGap))
}

func TestAHaltHasToHeal(t *testing.T) {
	g, s := NewWithT(t), newStory()
	s.write(Policies, "first", set(condition{Type: "Ready", Reason: "RolloutHalted"}))
	s.crashOn("c")
	s.write(Nodes, "c", func(o *Object) { o.Spec.Taints = []taint{{rolloutTaint}} })
	g.Expect(s.objects.Unhalted("workers")).To(ConsistOf(HavePrefix("pod web-c still crashes")))
	s.remove(Pods, "web-c")
	g.Expect(s.objects.Unhalted("workers")).To(BeEmpty())
}
