package lifecycle

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
)

func judged(verdict rollout.Verdict) act {
	verdict.Known = true
	return func(s *scene) { s.Rollout = verdict }
}

func TestWhatARolloutAsksOfAMachine(t *testing.T) {
	paced := withPolicy(func(spec *interlockv1.LifecyclePolicySpec) { spec.Replacement.Canary = &interlockv1.Canary{} })
	open, unproven := judged(rollout.Unpaced), judged(rollout.Verdict{TaintValue: rollout.ClosedByWave})
	halted, unknown := judged(rollout.Verdict{Drain: rollout.GiveTurnBack}), func(s *scene) { s.Rollout = rollout.Verdict{} }
	ofHalted := judged(rollout.Verdict{Halt: interlockv1.Halt{Message: "web fails"}})
	closed := nodeField("Spec.Taints", ConsistOf(HaveField("Key", interlockv1.RolloutTaint)))
	runStories(t, map[string]story{
		"no Node is opened before the verdict":    when(paced, reconciled).expect(nodeField("Spec.Taints", ConsistOf(HaveField("Key", interlockv1.NotReadyTaint)))),
		"one taint takes the other's place":       when(paced, unproven).expect(closed, makes("WriteNode")),
		"but not while the gates' agents start":   when(paced, unproven, agentFails).expect(nodeField("Spec.Taints", ConsistOf(HaveField("Key", interlockv1.NotReadyTaint)))),
		"a closed Node counts as available":       when(paced, unproven, serving).expect(reports(interlockv1.NodeReadyPlusPlusCondition, "True "+interlockv1.GatesPassedReason), makes()),
		"but says that it takes no pods":          when(paced, unproven, serving).expect(reports(interlockv1.SchedulableCondition, "False Closed"), reports(interlockv1.RunnableCondition, "True InService")),
		"not once its pool has left its template": when(paced, open, serving, judged(rollout.Verdict{TaintValue: rollout.ClosedByHalt, Abandoned: true}), reconciled).expect(closed, reports(interlockv1.NodeReadyPlusPlusCondition, "False "+interlockv1.AbandonedReason)),
		"a restart leaves it closed":              when(paced, unproven, serving, unknown).expect(closed),
		"it keeps a copy of a halt":               when(paced, open, serving, ofHalted, reconciled, unknown).expect(recordField("Halt.Message", "web fails")),
		"until that is lifted":                    when(paced, open, serving, ofHalted, reconciled, open).expect(recordField("Halt", BeZero())),
		"a proof opens it":                        when(paced, unproven, serving, open).expect(nodeField("Spec.Taints", BeEmpty()), reports(interlockv1.SchedulableCondition, "True InService")),
		"no drain before its turn is on record":   when(hasTurn, judged(rollout.Verdict{Drain: rollout.NotYet})).expect(makes(), has(drainHook)),
		"but for one that never had a Node":       when(neverHadNode, reconciled, deleted, letGo, cutOff, judged(rollout.Verdict{Drain: rollout.NotYet})).expect(lacks(drainHook)),
		"a halt gives the turn back":              when(draining, halted).expect(makes("Uncordon"), has(turnHook), tells("DrainStopped"), recordField("Deletion.DrainStartedAt.Time", BeZero())),
		"once the Node can be uncordoned":         when(draining, halted, cutOff).expect(lacks(turnHook), heldFor(interlockv1.WorkloadUnreachableReason)),
		"not one that a person gave":              when(waiting, reconciled, without(turnHook), podsBlocked, reconciled, halted).expect(lacks(turnHook), heldFor(interlockv1.DrainBlockedReason)),
		"nor once Cluster API has gone on":        when(draining, podsGone, reconciled, halted).expect(lacks(turnHook), drainIs("True Drained")),
	})
}

func TestADrainedMachineStandsBy(t *testing.T) {
	paced := withPolicy(func(spec *interlockv1.LifecyclePolicySpec) { spec.Replacement.Canary = &interlockv1.Canary{} })
	soaks := judged(rollout.Verdict{Drain: rollout.DrainAndStandBy, Why: rollout.Hold{Reason: interlockv1.SoakingReason, Message: "step 1 soaks"}})
	halted := judged(rollout.Verdict{Drain: rollout.GiveTurnBack, Why: rollout.Hold{Reason: interlockv1.RolloutHaltedReason}})
	passed := judged(rollout.Verdict{Drain: rollout.MayDrain})
	standing := all(paced, soaks, draining, podsGone, reconciled)
	pastHook := all(standing, passed, reconciled, func(s *scene) { atPreTerminate(s.Machine, s.Now) })
	guarded := nodeField("Annotations", HaveKey(interlockv1.AutoscalerScaleDownDisabledAnnotation))
	waitsForWorkloads := all(withPolicy(func(spec *interlockv1.LifecyclePolicySpec) { spec.Drain.WaitForWorkloads = new(true) }), paced, passed, hasTurn,
		withPods(drain.Report{Workloads: []record.WorkloadRef{{Name: "db"}}}), answering(CheckWorkloads{}, drain.Shortfall{Message: "db is short"}), reconciled, podsGone, reconciled)
	runStories(t, map[string]story{
		"it keeps its drain hook":                                             when(standing).expect(has(drainHook), drainIs("True Drained"), heldFor(interlockv1.SoakingReason, "in case its pods have to come back", "step 1 soaks"), guarded, makes()),
		"and gives up its drain slot":                                         when(standing).expect(recordField("Deletion.StandsBy", true)),
		"also while the record cannot be stored":                              when(standing, judged(rollout.Verdict{Drain: rollout.NotYet})).expect(has(drainHook)),
		"or no verdict is known, if only its siblings' policy has the canary": when(soaks, draining, podsGone, reconciled, func(s *scene) { s.Rollout = rollout.Verdict{} }).expect(has(drainHook)),
		"or its Node cannot be read":                                          when(standing, cutOff).expect(has(drainHook)),
		"until the step has passed":                                           when(standing, passed).expect(lacks(drainHook), recordField("Deletion.StandsBy", false)),
		"or its Node is gone":                                                 when(standing, nodeDeleted, reconciled, after(time.Hour)).expect(lacks(drainHook)),
		"an uncordon has it drained again":                                    when(standing, withNode(uncordonedByUs), podsBlocked).expect(heldFor(interlockv1.DrainBlockedReason)),
		"a halt reopens it":                                                   when(standing, halted).expect(makes("Uncordon"), has(turnHook), has(drainHook), drainIs("False "+interlockv1.DrainNotStartedReason)),
		"and Cluster API would drain it again":                                when(paced, soaks, draining, withPods(drain.Report{Empty: true, Finished: true}), reconciled, halted).expect(lacks(clusterv1.ExcludeNodeDrainingAnnotation)),
		"also one that waits for its workloads":                               when(waitsForWorkloads, halted).expect(makes("Uncordon"), has(turnHook)),
		"one that a person let go does not":                                   when(paced, soaks, waiting, reconciled, without(turnHook)).expect(lacks(drainHook)),
		"past its drain hook, a halt keeps the instance":                      when(pastHook, halted).expect(has(instanceHook), heldFor(interlockv1.RolloutHaltedReason)),
		"until it is lifted":                                                  when(pastHook, halted, reconciled, passed).expect(lacks(instanceHook)),
	})
}

func TestAClosedNode(t *testing.T) {
	paced := withPolicy(func(spec *interlockv1.LifecyclePolicySpec) { spec.Replacement.Canary = &interlockv1.Canary{} })
	open, unproven := judged(rollout.Unpaced), judged(rollout.Verdict{TaintValue: rollout.ClosedByWave})
	halted := judged(rollout.Verdict{TaintValue: rollout.ClosedByHalt, Suspects: []string{"web"}})
	guarded := nodeField("Annotations", HaveKey(interlockv1.AutoscalerScaleDownDisabledAnnotation))
	paused := func(s *scene) { s.Cluster.Annotations[interlockv1.PausedAnnotation] = "" }
	runStories(t, map[string]story{
		"is kept from the autoscaler":              when(paced, unproven).expect(guarded, makes("WriteNode")),
		"until it opens":                           when(paced, unproven, serving, open).expect(Not(guarded), makes("WriteNode")),
		"or is abandoned":                          when(paced, unproven, serving, judged(rollout.Verdict{TaintValue: rollout.ClosedByWave, Abandoned: true})).expect(Not(guarded)),
		"loses its failing pods once it is closed": when(paced, open, serving, halted).expect(makes("WriteNode", "EvictFailing")),
		"and tries again when it is told to":       when(paced, halted, serving, func(s *scene) { answering(EvictFailing{}, s.Now.Add(time.Second))(s) }).expect(wakesIn(time.Second)),
		"but not in a pause":                       when(paced, open, serving, paused, halted).expect(makes("WriteNode")),
	})
}

func TestAMoveDoesNotHideTheNode(t *testing.T) {
	losesStatus := func(s *scene) { s.Machine.Status = clusterv1.MachineStatus{} }
	runStories(t, map[string]story{
		"from a Machine that is deleted again while its cluster is out of reach": when(waiting, reconciled, losesStatus, cutOff).
			expect(has(turnHook), has(instanceHook), heldFor(interlockv1.WorkloadUnreachableReason)),
		"nor from one that is deleted in maintenance, and has to give its drain slot back": when(
			serving, drainAsked, slotGranted, reconciled, moved, deleted, awaitsReplacement, reconciled, maintenanceOver, reconciled, reconciled).
			expect(recordField("Maintenance", BeNil()), has(turnHook)),
	})
}
