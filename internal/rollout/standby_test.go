package rollout

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/rollout/podhealth"
)

// emptied ends a Machine's drain.
func emptied(name string) act {
	return func(s *scene) {
		with(name, func(m *Machine) { m.Drained, m.DrainedAt = true, metav1.NewTime(s.now) })(s)
		looks(s)
	}
}

func reopens(name string) act {
	return with(name, func(m *Machine) { m.Stage, m.Drained, m.DrainedAt = stage.Waiting, false, metav1.Time{} })
}

func told(name string, drain Drain) types.GomegaMatcher { return verdict(name, "Drain", drain) }

func tells(reason, part string) types.GomegaMatcher {
	return of(func(s *scene) []Event { return s.Events }, ContainElement(And(HaveField("Reason", reason), HaveField("Message", ContainSubstring(part)))))
}

var standingBy = all(twoSteps, drains("m1"), emptied("m1"))

func TestTheOldNodeStaysUntilItsStepHasPassed(t *testing.T) {
	twoAtOnce := all(canary(stepOf("2", time.Hour, false)), ships("v2", "v2"))
	broken := with("m5", func(m *Machine) { m.Works, m.Passed = false, false })
	due := func(s *scene) { s.pool.Due = true }
	fixed := all(standingBy, halts("apps"), reopens("m1"), says("apps", passes), edits("v3", "v3"), surges)
	tell(t, map[string]story{
		"through the soak":                           when(standingBy, watched(time.Hour-time.Second)).expect(told("m1", DrainAndStandBy), verdict("m1", "Why.Message", ContainSubstring("soaks until"))),
		"and no longer":                              when(standingBy, watched(time.Hour)).expect(told("m1", MayDrain)),
		"though the next step's stay":                when(standingBy, watched(time.Hour), drains("m3"), drains("m2"), emptied("m2")).expect(told("m1", MayDrain), told("m2", DrainAndStandBy)),
		"through a pause":                            when(canary(stepOf("1", 0, true)), ships("v2", "v2"), drains("m1"), emptied("m1")).expect(verdict("m1", "Why.Reason", interlockv1.WaitingForPromotionReason)),
		"while a check says nothing":                 when(oneStep, says("errors", isUnknown), drains("m1"), emptied("m1"), after(100*time.Hour)).expect(told("m1", DrainAndStandBy)),
		"while its owner cannot be read":             when(standingBy, edits("", "v2")).expect(told("m1", DrainAndStandBy), verdict("m1", "Why.Reason", Not(BeEmpty()))),
		"after its record was lost":                  when(standingBy, losesRecord).expect(told("m1", DrainAndStandBy)),
		"not after the last step":                    when(oneStep, replaces("m1"), drains("m2"), emptied("m2")).expect(told("m2", MayDrain)),
		"a halt reopens it":                          when(standingBy, halts("apps")).expect(told("m1", GiveTurnBack), verdict("m1", "Why.Reason", isHalted)),
		"so does its successor's death":              when(standingBy, broken).expect(told("m1", GiveTurnBack), onRecord("Halted()", false)),
		"or remediation":                             when(standingBy, gone("m5"), due).expect(told("m1", GiveTurnBack)),
		"but not a successor that still serves":      when(twoSteps, drains("m1"), at("m5", stage.Waiting), emptied("m1")).expect(told("m1", DrainAndStandBy), holds("m2", soaks, "soaks until")),
		"a dead one has nothing to offer":            when(standingBy, with("m1", func(m *Machine) { m.Works = false })).expect(told("m1", MayDrain)),
		"without surge it has to go":                 when(twoSteps, at("m1", stage.Leaving), looks, emptied("m1")).expect(told("m1", MayDrain)),
		"also beside other new Nodes":                when(standingBy, with("m1", func(m *Machine) { m.Unreplaced = true })).expect(told("m1", MayDrain)),
		"so has one whose room the step needs":       when(twoAtOnce, drains("m1"), emptied("m1")).expect(told("m1", MayDrain)),
		"but not the step's last":                    when(twoAtOnce, replaces("m1"), drains("m2"), emptied("m2")).expect(told("m2", DrainAndStandBy)),
		"with surge for all, all stay":               when(twoAtOnce, surges, drains("m1"), emptied("m1"), at("m2", stage.Waiting), after(time.Hour)).expect(told("m1", DrainAndStandBy), allows(1)),
		"the owner gets a moment to delete the next": when(twoAtOnce, surges, drains("m1"), emptied("m1"), after(time.Second)).expect(told("m1", DrainAndStandBy), wakesIn(Interval-time.Second)),
		"if it does not, it needs the room":          when(twoAtOnce, surges, drains("m1"), emptied("m1"), after(Interval)).expect(told("m1", MayDrain)),
		"so does a pool that cannot spare the next":  when(twoAtOnce, surges, drains("m1"), emptied("m1"), at("m2", stage.Waiting), gone("m3"), after(Interval)).expect(told("m1", MayDrain)),
		"and pods that lack a Node need its room":    when(standingBy, says("apps", isUnknown), func(s *scene) { s.lacksRoom = true }).expect(told("m1", MayDrain), allows(0)),
		"a control plane's does not":                 when(func(s *scene) { s.pool.Change.ControlPlane = true }, standingBy).expect(told("m1", MayDrain)),
		"a move keeps the soak": when(standingBy, watched(30*time.Minute), reopens("m1"), looks, after(time.Hour), at("m1", stage.Leaving), looks, emptied("m1")).
			expect(holds("m2", soaks, "soaks until 2026-03-06T14:00")),
		"another successor does not": when(standingBy, watched(30*time.Minute), broken, reopens("m1"), looks, gone("m5"), drains("m1"), emptied("m1")).
			expect(holds("m2", soaks, "soaks until 2026-03-06T13:30")),
		"nor does a larger step": when(standingBy, watched(30*time.Minute), surges, canary(stepOf("2", time.Hour, false)), looks, at("m2", stage.Leaving), looks, emptied("m2")).
			expect(holds("m3", soaks, "soaks until 2026-03-06T13:30")),
		"it would keep a fix from the halted Machines": when(fixed).expect(holds("m1", soaks, "halted template are removed before")),
		"so those go first":                            when(fixed, at("m5", stage.Waiting)).expect(lets("m1"), lets("m5")),
	})
}

func TestAHaltNamesThePodsToMoveBack(t *testing.T) {
	tell(t, map[string]story{
		"those that were moved, or found failing": when(standingBy, halts("apps")).expect(verdict("m5", "Suspects", ConsistOf("web", "on m1")), verdict("m2", "Suspects", BeEmpty())),
		"also after a query's halt":               when(standingBy, halts("errors")).expect(verdict("m5", "Suspects", ConsistOf("on m1"))),
		"none from a Node that stays open":        when(oneStep, replaces("m1", "m2", "m3"), halts("apps")).expect(verdict("m5", "Suspects", BeEmpty())),
		"nor for a wave":                          when(follows("dev", 0), in("dev", looks), ships("v2", "v2"), surges).expect(closes("m5"), verdict("m5", "Suspects", BeEmpty())),
	})
}

func TestAStepNeedsAWitness(t *testing.T) {
	sees := func(w podhealth.Witness) act { return func(s *scene) { s.witness = w } }
	elsewhere := all(sees(podhealth.WitnessOnOldNode), standingBy)
	raised := all(elsewhere, after(Interval), looks)
	tell(t, map[string]story{
		"evicted pods get a moment to come":                        when(elsewhere).expect(allows(0), told("m1", DrainAndStandBy), holds("m2", soaks, "waits for a moved pod"), wakesIn(Interval)),
		"then one more Machine goes":                               when(elsewhere, after(Interval)).expect(allows(1), told("m1", MayDrain), tells("CanaryStepRaised", "one more")),
		"only one":                                                 when(raised, looks, after(time.Hour)).expect(allows(1), onRecord("Canary.SoakFrom.Time", BeZero())),
		"unless a witness comes first":                             when(raised, sees(podhealth.Witnessed)).expect(allows(0), told("m1", DrainAndStandBy)),
		"the further one stays, even with no successor of its own": when(raised, gone("m1"), at("m2", stage.Leaving), looks, sees(podhealth.Witnessed), emptied("m2")).expect(told("m2", DrainAndStandBy)),
		"and so on": when(raised, gone("m1"), replaces("m2")).expect(allows(1), onRecord("Canary.Step", int32(1))),
		"the soak begins with the witness": when(raised, gone("m1"), drains("m2"), sees(podhealth.Witnessed), emptied("m2")).
			expect(holds("m3", soaks, "step 1 of 2 soaks until 2026-03-06T13:00:10"), told("m2", DrainAndStandBy)),
		"no later step is skipped": when(canary(stepOf("1", 0, false), stepOf("2", 0, true)), ships("v2", "v2"), sees(podhealth.WitnessOnOldNode), replaces("m1"), sees(podhealth.Witnessed), replaces("m2")).
			expect(holds("m3", interlockv1.WaitingForPromotionReason, "step 2 of 2")),
		"one that is starting is waited for": when(sees(podhealth.WitnessAwaited), standingBy, after(time.Hour)).expect(allows(0), stalled(true)),
		"until a promotion":                  when(sees(podhealth.WitnessAwaited), standingBy, promoted(""), sees(podhealth.Witnessed)).expect(allows(2)),
		"none goes while a check holds":      when(elsewhere, says("errors", isUnknown), after(Interval)).expect(allows(0), told("m1", DrainAndStandBy)),
		"expediting does not spare it":       when(elsewhere, expedited).expect(allows(0)),
		"a pool with no pod to move says so": when(sees(podhealth.NoWitness), standingBy, after(Interval)).expect(holds("m2", soaks, "no application has tried")),
		"also when it has passed":            when(sees(podhealth.NoWitness), oneStep, drains("m1"), emptied("m1"), after(Interval)).expect(allows(9), tells("CanaryStepPassed", "no application has tried")),
	})
}
