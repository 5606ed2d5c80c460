package lifecycle

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/rollout"
)

var othersToo = answering(CountSilentNodes{}, inspect.SilentNodes{Expected: 5, Silent: 4})

func TestSilence(t *testing.T) {
	declaredDead := annotated(clusterv1.DeleteMachineAnnotation, "")
	registersAgain := func(s *scene) { s.Node.Node = newNode("m", s.Now, startUpTaint) }
	dead := drainIs("False NodeDead")
	runStories(t, map[string]story{
		"a missing Node has time": when(draining, nodeDeleted, reconciled, after(time.Minute)).
			expect(heldFor(interlockv1.NodeMissingReason, "until 2026-03-06T12:05:00Z"), wakesIn(4*time.Minute), has(drainHook)),
		"and then is dead":               when(draining, nodeDeleted, reconciled, after(5*time.Minute)).expect(dead),
		"its time as unreachable counts": when(draining, goesSilent, reconciled, after(4*time.Minute), nodeDeleted).expect(wakesIn(time.Minute)),
		"but it may have been back unseen": when(draining, goesSilent, othersToo, reconciled, after(time.Hour), answering(CountSilentNodes{}, inspect.SilentNodes{}), nodeDeleted).
			expect(heldFor(interlockv1.NodeMissingReason), wakesIn(30*time.Second)),
		"one that rises from the dead is drained": when(draining, goesSilent, after(time.Hour), reconciled, clusterAPIDone, registersAgain).
			expect(makes("Cordon", "Evict"), has(instanceHook), drainIs("False Draining")),
		"also if only a live read shows it": when(draining, goesSilent, after(time.Hour), reconciled, clusterAPIDone,
			answering(ReadNode{}, &NodeView{Node: newNode("m", time.Time{})})).expect(has(instanceHook), drainIs("False Draining")),
		"an outage does not keep a dead one":               when(draining, goesSilent, after(time.Hour), reconciled, clusterAPIDone, cutOff).expect(dead, released),
		"the time before deletion counts":                  when(serving, nodeDeleted, reconciled, after(time.Hour), deleted, letGo).expect(dead),
		"one that returns is drained":                      when(draining, nodeDeleted, reconciled, registersAgain).expect(makes("Cordon", "Evict"), recordField("SilentSince", BeZero())),
		"one that returns before its turn is let in again": when(waiting, reconciled, nodeDeleted, reconciled, registersAgain).expect(untainted),
		"a person can say that it is dead":                 when(draining, nodeDeleted, declaredDead).expect(dead),
		"so can a MachineHealthCheck":                      when(hasTurn, remediated, nodeDeleted).expect(dead),
		"and takes no pods when it is gone":                when(emptied, reconciled, nodeDeleted).expect(reports(interlockv1.SchedulableCondition, "False Cordoned")),
		"nothing more is recorded of it":                   when(emptied, reconciled, nodeDeleted).expect(recordField("Served", true), recordField("MissingSince", BeZero())),
		"one that was drained first goes":                  when(emptied, nodeDeleted).expect(released, drainIs("True Drained")),

		"in a mass silence none is dead": when(draining, goesSilent, othersToo, after(time.Hour)).
			expect(heldFor(interlockv1.NodesSilentReason, clusterv1.DeleteMachineAnnotation), has(drainHook), HaveField("RecheckAt", BeZero())),
		"nor one that is missing":    when(draining, nodeDeleted, othersToo, reconciled, after(time.Hour)).expect(heldFor(interlockv1.NodesSilentReason)),
		"and no pod is forced":       when(limitedTo(60, interlockv1.DrainTimeoutForce), draining, goesSilent, othersToo, after(2*time.Minute)).expect(makes()),
		"a Node that reports drains": when(draining, othersToo).expect(makes("Evict")),
		"a person overrides it":      when(draining, goesSilent, othersToo, after(time.Hour), declaredDead).expect(dead),
		"a remediation goes on":      when(hasTurn, remediated, goesSilent, othersToo).expect(dead),
		"a bad image's Nodes go":     when(agentFails, hasTurn, goesSilent, othersToo, after(time.Hour)).expect(dead),
		"so does a whole Cluster":    when(draining, goesSilent, othersToo, tornDown).expect(released),
	})
}

func TestADrainedNodeIsNotGivenUpInAMassSilence(t *testing.T) {
	uncordoned := withNode(uncordonedByUs)
	held := And(heldFor(interlockv1.NodesSilentReason), has(instanceHook), Not(drainIs("False NodeDead")))
	paced := withPolicy(func(spec *interlockv1.LifecyclePolicySpec) { spec.Replacement.Canary = &interlockv1.Canary{} })
	soaks := judged(rollout.Verdict{Drain: rollout.DrainAndStandBy, Why: rollout.Hold{Reason: interlockv1.SoakingReason}})
	standing := all(paced, soaks, draining, podsGone, reconciled)
	inOutage := all(goesSilent, othersToo, after(time.Hour))
	hooks := withHooks(interlockv1.Hooks{PreDrain: []interlockv1.HookName{"evacuate"}, PreTerminate: []interlockv1.HookName{"backup"}})
	backingUp := all(hooks, draining, mayCordon, reconciled, podsGone, hookHolds("backup", interlockv1.HookRunningReason), reconciled, clusterAPIDone, reconciled)
	runStories(t, map[string]story{
		"if it is uncordoned":                       when(emptied, inOutage, uncordoned, reconciled).expect(held),
		"also while it has its drain hook":          when(standing, inOutage, uncordoned, reconciled).expect(held, has(drainHook)),
		"and its step has just passed":              when(standing, inOutage, uncordoned, judged(rollout.Verdict{Drain: rollout.MayDrain}), reconciled).expect(held, has(drainHook)),
		"it is counted again before it is judged":   when(emptied, goesSilent, after(time.Hour), uncordoned).expect(has(instanceHook), drainIs("False Draining")),
		"and is dead if it is the only one":         when(emptied, goesSilent, after(time.Hour), uncordoned, reconciled).expect(drainIs("False NodeDead")),
		"no hook runs again, and no pod is evicted": when(backingUp, podsLeft, goesSilent, othersToo, uncordoned).expect(makes()),

		"if it is kept for its canary":        when(standing, inOutage).expect(held, has(drainHook), drainIs("True Drained"), recordField("Deletion.StandsBy", true)),
		"which goes on when the Nodes report": when(standing, inOutage, reconciled, reportsAgain).expect(heldFor(interlockv1.SoakingReason), has(drainHook)),
		"nor while it has time to register again": when(standing, nodeDeleted).
			expect(heldFor(interlockv1.NodeMissingReason), has(drainHook), recordField("Deletion.StandsBy", true)),
		"but nothing keeps it once its step has passed": when(standing, inOutage, reconciled, judged(rollout.Verdict{Drain: rollout.MayDrain})).expect(lacks(drainHook)),
	})
}
