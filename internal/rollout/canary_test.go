package rollout

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/record"
)

const (
	passes, fails, isUnknown = interlockv1.CheckPassed, interlockv1.CheckFailed, interlockv1.CheckUnknown
	soaks, isHalted          = interlockv1.SoakingReason, interlockv1.RolloutHaltedReason
)

var (
	twoSteps = all(canary(stepOf("1", time.Hour, false), stepOf("75%", 0, true)), ships("v2", "v2"))
	oneStep  = all(canary(stepOf("1", 0, false)), ships("v2", "v2"))
	inSoak   = all(twoSteps, replaces("m1"))
	flaps    = all(says("errors", fails), looks, says("errors", passes), watched(2*Interval))
	atPause  = all(inSoak, watched(time.Hour), replaces("m2", "m3"))
)

func TestSteps(t *testing.T) {
	excluded := func(m *Machine) { m.Excluded = true }
	tell(t, map[string]story{
		"without a canary nothing is held":   when(ships("v2", "v2"), drains("m1")).expect(allows(9), readsNothing, verdict("m1", "Drain", MayDrain)),
		"the first turn needs no reading":    when(twoSteps, says("errors", isUnknown)).expect(allows(1), readsNothing, sleeps),
		"but a new Node, if one can come":    when(twoSteps).expect(of(func(s *scene) bool { return s.Paces[s.pool.Owner].NeedsNewNode }, true)),
		"a drain waits to be put on record":  when(twoSteps, at("m1", stage.Waiting)).expect(verdict("m1", "Drain", NotYet)),
		"with what was Ready on its Node":    when(twoSteps, drains("m1")).expect(verdict("m1", "Drain", DrainAndStandBy), onRecord("Moved", ConsistOf("on m1"))),
		"which takes the workload cluster":   when(twoSteps, func(s *scene) { s.podsKnown = false }, drains("m1")).expect(verdict("m1", "Why.Reason", interlockv1.WorkloadUnreachableReason)),
		"and the Node's name":                when(twoSteps, with("m1", func(m *Machine) { m.Node = "" }), drains("m1")).expect(verdict("m1", "Drain", NotYet)),
		"steps count turns, not new Nodes":   when(twoSteps, surges, surges, after(2*time.Hour)).expect(allows(1), onRecord("Canary", BeNil())),
		"no soak begins in mid-drain":        when(twoSteps, drains("m1"), after(2*time.Hour)).expect(allows(0), onRecord("Canary.SoakFrom.Time", BeZero())),
		"nor before the replacement passes":  when(twoSteps, drains("m1"), with("m5", func(m *Machine) { m.Passed = false }), gone("m1")).expect(onRecord("Canary.SoakFrom.Time", BeZero())),
		"unless none will come":              when(twoSteps, at("m1", stage.Leaving), looks, gone("m1")).expect(holds("m2", soaks, "soaks until")),
		"a soak says when it ends":           when(inSoak, watched(time.Hour-time.Second)).expect(holds("m2", soaks, "step 1 of 2 soaks until 2026-03-06T13:00:00Z"), wakesIn(time.Second)),
		"steps are cumulative":               when(inSoak, watched(time.Hour)).expect(allows(2)),
		"a percentage ignores later scaling": when(inSoak, func(s *scene) { s.pool.Desired = 40 }, watched(time.Hour)).expect(allows(2)),
		"expedited, there is no soak":        when(inSoak, expedited).expect(allows(2)),
		"but still a step that pauses":       when(atPause, expedited).expect(holds("m4", interlockv1.WaitingForPromotionReason, "")),
		"and checks":                         when(inSoak, expedited, says("errors", isUnknown)).expect(holds("m2", soaks, "check errors")),
		"and halts":                          when(inSoak, halts("errors"), expedited).expect(holds("m2", isHalted, "")),
		"a pause lasts":                      when(atPause, after(1000*time.Hour)).expect(holds("m4", interlockv1.WaitingForPromotionReason, "step 2 of 2"), stalled(false)),
		"until it is promoted":               when(atPause, promoted("workers")).expect(allows(9)),
		"a promotion ends one step":          when(inSoak, promoted("")).expect(allows(2)),
		"also if its annotation stays a while": when(canary(stepOf("1", time.Hour, false), stepOf("2", time.Hour, false)), ships("v2", "v2"), replaces("m1"),
			promoted(""), failsToRemoveRequests, surges, at("m2", stage.Leaving), failsToRemoveRequests, gone("m2"), failsToRemoveRequests).expect(holds("m3", soaks, "step 2 of 2")),
		"and only of the pools it names":   when(inSoak, promoted("storage, gpu")).expect(allows(0)),
		"not of one that it does not hold": when(twoSteps, drains("m1"), promoted(""), looks, gone("m1")).expect(holds("m2", soaks, "soaks until")),
		"nor of the next revision":         when(inSoak, promoted(""), edits("v3", "v3"), looks, replaces("m2")).expect(holds("m3", soaks, "soaks until")),
		"steps are clamped to what can go": when(canary(stepOf("3", time.Hour, false), stepOf("100%", 2*time.Hour, false)), with("m3", excluded), with("m4", excluded), ships("v2", "v2"), replaces("m1", "m2")).
			expect(onRecord("Canary.Steps", int32(1)), onRecord("Canary.SoakUntil.Time", BeTemporally("==", noon.Add(2*time.Hour))), unfinished),
		"two policies' steps add up":         when(canary(stepOf("2", 0, true), stepOf("1", time.Minute, false), stepOf("25%", time.Hour, false)), ships("v2", "v2"), replaces("m1")).expect(holds("m2", soaks, "1 of 2 soaks until 2026-03-06T13")),
		"a broken Node's turn tries nothing": when(twoSteps, with("m1", func(m *Machine) { m.Works = false }), replaces("m1")).expect(allows(1)),
		"nor does one from the last revision": when(twoSteps, drains("m1"), edits("v3", "v3"), looks, gone("m1")).
			expect(allows(1), onRecord("Canary", BeNil())),
		"a move undoes a turn":                 when(twoSteps, drains("m1"), at("m1", stage.InService)).expect(allows(1)),
		"once the hooks are back":              when(twoSteps, drains("m1"), with("m1", func(m *Machine) { m.Stage, m.TurnOnRecord = stage.InService, true }), looks, gone("m1")).expect(allows(0)),
		"the last soak is part of the rollout": when(canary(stepOf("100%", time.Hour, false)), ships("v2", "v2"), rolls).expect(unfinished, wakesIn(Interval)),
		"which then ends":                      when(canary(stepOf("100%", time.Hour, false)), ships("v2", "v2"), rolls, watched(time.Hour)).expect(finished, readsNothing, sleeps),
		"a pool that is short has not":         when(oneStep, replaces("m1", "m2", "m3"), at("m4", stage.Terminated)).expect(unfinished),
		"an owner that has yet to act holds":   when(twoSteps, edits("", "v3")).expect(holds("m1", interlockv1.WaitingForReplacementReason, "yet to act")),
	})
}

func scaledToZero(s *scene) { s.pool.Desired, s.pool.Machines = 0, nil }

func TestAPoolScaledToZero(t *testing.T) {
	proofs := func(want types.GomegaMatcher) types.GomegaMatcher {
		return of(func(s *scene) []record.Proof { return s.Record.Proofs }, want)
	}
	ofV2 := ContainElement(HaveField("Release", "v2"))
	hasPlace := all(limitedTo(1), ships("v2", "v2"), drains("m1"))
	tell(t, map[string]story{
		"finishes":                    when(ships("v2", "v2"), scaledToZero).expect(finished),
		"also in a soak":              when(inSoak, scaledToZero, says("errors", isUnknown), looks).expect(finished, readsNothing, sleeps),
		"gives up its place":          when(in("other", hasPlace, scaledToZero, looks), limitedTo(1), ships("v2", "v2"), at("m4", stage.Waiting)).expect(lets("m4")),
		"proves nothing":              when(ships("v2", "v2"), scaledToZero, looks).expect(proofs(Not(ofV2))),
		"until it has run the change": when(ships("v2", "v2"), scaledToZero, looks, surges).expect(proofs(ofV2)),
		"is nothing to roll back to":  when(ships("v2", "v2"), scaledToZero, looks, ships("v3", "v3"), surges, ships("v2", "v2")).expect(onRecord("RolledBack", false)),
		"unless it has run since":     when(ships("v2", "v2"), scaledToZero, looks, surges, ships("v3", "v3"), ships("v2", "v2")).expect(onRecord("RolledBack", true)),
		"keeps a halt":                when(inSoak, halts("apps"), scaledToZero).expect(unfinished, onRecord("Halted()", true)),
	})
}

func TestAPoolWhoseMachinesAreAllExcluded(t *testing.T) {
	excludes := func(excluded bool) act {
		return func(s *scene) {
			for i := range s.pool.Machines {
				s.pool.Machines[i].Excluded = excluded
			}
		}
	}
	hadPlace := all(limitedTo(1), twoSteps, at("m1", stage.Waiting), looks, excludes(true), looks)
	tell(t, map[string]story{
		"is not rolling, and says why":        when(hadPlace).expect(onRecord("IsRolling()", false), onRecord("Wait.Reason", interlockv1.ExcludedReason), stalled(false)),
		"gives up its place":                  when(hadPlace).expect(of(func(s *scene) *interlockv1.ClusterPlace { return s.Record.Place }, BeNil())),
		"has yet to try its template, though": when(hadPlace, excludes(false)).expect(onRecord("IsRolling()", true), onRecord("Wait", BeNil()), allows(1)),
	})
}

func reads(check string, result interlockv1.CheckResult) types.GomegaMatcher {
	return onRecord("Canary.Readings", ContainElement(And(HaveField("Check", check), HaveField("Result", result))))
}

func TestChecks(t *testing.T) {
	past := all(oneStep, replaces("m1"))
	blinks := all(says("errors", fails), looks, after(time.Second), says("errors", passes), looks, after(time.Second))
	failing := all(past, says("errors", fails), looks, after(Interval), looks)
	tell(t, map[string]story{
		"they run in mid-drain":          when(twoSteps, drains("m1")).expect(of(func(s *scene) []Trial { return s.trials }, HaveEach(And(HaveField("New", ConsistOf("m5")), HaveField("Old", HaveLen(4))))), wakesIn(Interval)),
		"and after the last step":        when(past).expect(allows(9), wakesIn(Interval)),
		"each turn needs a good reading": when(past, says("apps", isUnknown)).expect(holds("m2", soaks, "check apps has not passed: it says so"), stalled(false)),
		"of all the pool's Nodes":        when(past, with("m5", func(m *Machine) { m.Node = "" })).expect(holds("m2", soaks, "yet to be read"), readsNothing),
		"and a fresh one":                when(past, func(s *scene) { s.takenAt = s.now }, after(2*Interval)).expect(holds("m2", soaks, "read again")),
		"so does the rollout's end":      when(past, replaces("m2", "m3"), drains("m4"), gone("m4"), says("errors", isUnknown)).expect(unfinished),
		"no reading never halts":         when(past, says("errors", isUnknown), looks, after(time.Hour)).expect(holds("m2", soaks, "errors"), stalled(true), closes()),
		"a promotion goes on without it": when(past, says("errors", isUnknown), looks, promoted("")).expect(allows(9), reads("errors", interlockv1.CheckOverruled), reads("apps", passes)),
		"but not one from a pause":       when(atPause, says("errors", isUnknown), looks, promoted("")).expect(allows(0), reads("errors", isUnknown)),
		"two failures hold":              when(failing).expect(holds("m2", soaks, "errors"), closes()),
		"looking often makes no more":    when(failing, looks, after(Interval-time.Second), looks).expect(holds("m2", soaks, "errors"), wakesIn(time.Second)),
		"nor does one reading":           when(past, func(s *scene) { s.takenAt = s.now }, halts("errors")).expect(onRecord("Halted()", false)),
		"three halt":                     when(failing, after(Interval)).expect(holds("m2", isHalted, "check errors has halted the rollout: it says so"), stalled(true)),
		"also with others in between":    when(past, flaps, flaps, says("errors", fails)).expect(holds("m2", isHalted, "errors")),
		"but not within an Interval":     when(past, blinks, blinks, blinks, blinks).expect(holds("m2", soaks, "errors has not passed"), onRecord("Halted()", false)),
		"nor in different steps":         when(inSoak, flaps, flaps, watched(time.Hour), flaps, flaps).expect(allows(2)),
		"nor of different checks":        when(past, flaps, flaps, says("apps", fails)).expect(onRecord("Halted()", false)),
		"a steady reading costs no write": when(past, after(time.Hour)).
			expect(onRecord("Canary.Readings", HaveEach(HaveField("At.Time", BeTemporally("==", noon))))),
	})
}

func TestHalts(t *testing.T) {
	midDrain := all(twoSteps, drains("m1"), halts("apps"))
	stopped := all(midDrain, at("m1", stage.Waiting), says("apps", passes), looks)
	grows := func(s *scene) { s.pool.Desired++ }
	fixed := all(inSoak, halts("errors"), edits("v3", "v3"), looks)
	tell(t, map[string]story{
		"evictions stop, and new Nodes close":   when(midDrain).expect(verdict("m1", "Drain", GiveTurnBack), closes("m5"), verdict("m5", "Abandoned", false)),
		"so do those that come later":           when(midDrain, surges).expect(closes("m5", "m6")),
		"but not a pool's only Nodes":           when(canary(stepOf("100%", time.Hour, false)), ships("v2", "v2"), rolls, halts("apps")).expect(closes(), unfinished),
		"half of the pool is enough to close":   when(oneStep, replaces("m1", "m2"), halts("apps")).expect(closes("m5", "m6")),
		"with less, the rollout only stops":     when(oneStep, replaces("m1", "m2", "m3"), halts("apps")).expect(closes(), holds("m4", isHalted, "apps")),
		"so it does when old Nodes break":       when(oneStep, replaces("m1", "m2"), halts("apps"), with("m3", func(m *Machine) { m.Works = false })).expect(closes()),
		"a Node that the pool grows by is open": when(stopped, grows, surges).expect(closes("m5")),
		"but none from before the halt":         when(stopped, grows).expect(closes("m5")),
		"nor more than it has grown by":         when(stopped, grows, surges, surges).expect(closes("m5", "m7")),
		"nor for growth before the halt":        when(twoSteps, drains("m1"), grows, halts("apps"), surges).expect(closes("m5", "m6")),
		"it is latched":                         when(stopped, after(time.Hour)).expect(holds("m1", isHalted, "apps"), readsNothing, sleeps),
		"also while a new template waits":       when(stopped, edits("", "v3")).expect(closes("m5"), onRecord("Halted()", true)),
		"a retry starts the step again":         when(stopped, retried).expect(allows(1), closes()),
		"and its soak":                          when(inSoak, watched(50*time.Minute), halts("apps"), says("apps", passes), retried).expect(holds("m2", soaks, "13:50:20")),
		"but not while the check fails":         when(stopped, says("apps", fails), retried).expect(allows(0), closes()),
		"which halts it again":                  when(stopped, retried, halts("apps")).expect(holds("m1", isHalted, "")),
		"a promotion overrules the workload":    when(inSoak, halts("apps"), promoted(""), halts("apps")).expect(allows(2), onRecord("Canary.Overruled", ConsistOf("web"))),
		"and no other check":                    when(inSoak, halts("apps"), promoted(""), halts("errors")).expect(holds("m2", isHalted, "errors")),
		"so does taking the canary out":         when(stopped, canary()).expect(allows(9), closes()),
		"a rollback skips the steps":            when(stopped, edits("v1", "v1")).expect(allows(9), lets("m1"), readsNothing, closes("m5")),
		"also after a whole rollout":            when(oneStep, rolls, looks, edits("v1", "v1")).expect(allows(9)),
		"a fix takes them":                      when(fixed).expect(allows(1), onRecord("Halted()", false)),
		"but not its halted Machines": when(fixed, says("errors", passes), replaces("m2")).expect(holds("m3", soaks, "soaks until"), lets("m5"),
			verdict("m5", "OfHaltedRevision", true), verdict("m5", "Abandoned", true), of(func(s *scene) bool { return s.Paces[s.pool.Owner].RemovingHalted }, true)),
		"which count for no step":             when(fixed, replaces("m5")).expect(allows(1)),
		"and are nothing to compare with":     when(fixed, drains("m2")).expect(of(func(s *scene) Trial { return s.trials[0] }, And(HaveField("Untrusted", HaveKey("m5")), HaveField("Old", Not(ContainElement("m5")))))),
		"the old harm does not halt a fix":    when(fixed, replaces("m2"), halts("errors")).expect(onRecord("Halted()", false), allows(0)),
		"new harm does":                       when(fixed, says("errors", passes), replaces("m2"), halts("errors")).expect(onRecord("Halted()", true)),
		"a return to a halted template halts": when(fixed, edits("v2", "v2")).expect(holds("m2", isHalted, "halted before"), closes("m5")),
		"nothing is kept once it is all over": when(stopped, edits("v1", "v1"), looks, replaces("m1"), gone("m5"), looks).expect(finished, onRecord("Abandoned", BeEmpty()), onRecord("Moved", BeEmpty())),
	})
}

func TestNewNodesThatDie(t *testing.T) {
	dies := func(s *scene) { s.dead = []string{"m5"} }
	trial := func(want types.GomegaMatcher) types.GomegaMatcher {
		return of(func(s *scene) Trial { return s.trials[0] }, want)
	}
	unhealthy := with("m5", func(m *Machine) { m.Unhealthy, m.Works, m.Passed = true, false, false })
	tell(t, map[string]story{
		"are watched":                          when(inSoak).expect(trial(And(HaveField("Watched", ConsistOf("m5")), HaveField("Going", ConsistOf("m2", "m3", "m4"))))),
		"also while they are remediated":       when(inSoak, unhealthy, at("m5", stage.Leaving)).expect(trial(And(HaveField("Watched", ConsistOf("m5")), HaveField("Unhealthy", ConsistOf("m5"))))),
		"but not in a maintenance":             when(inSoak, with("m5", func(m *Machine) { m.InMaintenance = true })).expect(trial(HaveField("Watched", BeEmpty()))),
		"nor when someone has deleted them":    when(inSoak, at("m5", stage.Leaving)).expect(trial(HaveField("Watched", BeEmpty()))),
		"an excluded Node is not going":        when(inSoak, with("m2", func(m *Machine) { m.Excluded = true })).expect(trial(HaveField("Going", ConsistOf("m3", "m4")))),
		"are remembered once they have gone":   when(inSoak, dies, looks, gone("m5"), surges).expect(trial(HaveField("Deaths.Died", ConsistOf("m5")))),
		"start the soak again":                 when(inSoak, watched(59*time.Minute), dies, looks).expect(holds("m2", soaks, "soaks until 2026-03-06T13:59")),
		"and it waits for their pods to move":  when(inSoak, after(2*time.Hour), dies, says("apps", isUnknown)).expect(onRecord("Canary.SoakFrom.Time", BeZero()), allows(0)),
		"a retry forgets them, and notes when": when(inSoak, dies, halts("apps"), retried).expect(trial(And(HaveField("Deaths.Died", BeEmpty()), HaveField("Deaths.Down", HaveLen(1)), HaveField("RetriedAt", BeTemporally(">", noon))))),
	})
}

func TestControlPlanes(t *testing.T) {
	// Members have no MachineSet, and say only whether they are up to date.
	noSets := func(s *scene) {
		for i := range s.pool.Machines {
			s.pool.Machines[i].Set = ""
		}
	}
	spec := func(digest string, upToDate ...string) act {
		return func(s *scene) {
			s.pool.Revision = digest
			for i := range s.pool.Machines {
				s.pool.Machines[i].Outdated = !slices.Contains(upToDate, s.pool.Machines[i].Name)
			}
		}
	}
	begun := all(func(s *scene) { s.pool.Change.ControlPlane = true }, noSets, canary(stepOf("1", time.Hour, false)), looks)
	stopped := all(begun, spec("b"), looks, surges, noSets, at("m1", stage.Leaving), looks, gone("m1"), halts("apps"))
	tell(t, map[string]story{
		"a halt closes its new members":       when(stopped).expect(closes("m5"), holds("m2", isHalted, "")),
		"an edit that replaces none keeps it": when(stopped, spec("c", "m5")).expect(holds("m2", isHalted, "")),
		"one that does ends it":               when(stopped, spec("c", "m5"), looks, spec("c")).expect(allows(1), verdict("m5", "OfHaltedRevision", true)),
		"a rollback skips the steps":          when(stopped, spec("v1", "m2", "m3", "m4")).expect(allows(9), verdict("m5", "OfHaltedRevision", true), verdict("m2", "OfHaltedRevision", false)),
		"also if a halted member is late to say that it is outdated": when(stopped, surges, noSets, looks, copiesHalts, spec("v1", "m2", "m3", "m4", "m6"), looks, copiesHalts, spec("v1", "m2", "m3", "m4")).
			expect(allows(9), verdict("m6", "Halt", Not(BeZero()))),
		"members may be late to say so": when(begun, spec("b", "m2", "m3", "m4"), looks, spec("b", "m4"), looks, spec("b")).expect(allows(1), onRecord("Revision.Members", BeEmpty())),
	})
}

func TestAnswersThatWereNotStoredLetNothingGo(t *testing.T) {
	s := &scene{t: t, now: noon}
	all(in("prod"), twoSteps, at("m1", stage.Waiting), looks)(s)
	before := s.Answers
	drains("m1")(s)
	s.Answers = Withhold(s.Answers, before, Hold{Reason: interlockv1.RetryingReason})
	NewWithT(t).Expect(s).To(And(holds("m2", interlockv1.RetryingReason, ""), verdict("m1", "Drain", NotYet)))
}
