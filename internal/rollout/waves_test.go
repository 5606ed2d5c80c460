package rollout

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
)

func waitsForWave(part string) types.GomegaMatcher {
	return holds("m4", interlockv1.WaitingForWaveReason, part)
}

func proves(release string) act { return all(ships(release, release), rolls) }

func TestWaves(t *testing.T) {
	ring, day := all(follows("dev", 0), in("dev", looks)), all(follows("dev", 24*time.Hour), in("dev", looks))
	waiting, goes := all(ring, ships("v2", "v2")), lets("m4")
	upgrade := all(looks, func(s *scene) { s.pool.Change.Version = "1.35" }, edits("v2", ""), looks)
	unnamed := edits("v1", "")
	tell(t, map[string]story{
		"an idle wave proves nothing":     when(waiting).expect(waitsForWave("Cluster dev has not been given it"), stalled(false), sleeps),
		"and stalls after an hour":        when(waiting, after(time.Hour)).expect(waitsForWave(""), stalled(true)),
		"it never times out":              when(waiting, after(10_000*time.Hour)).expect(waitsForWave("")),
		"one that rolls does not stall":   when(waiting, in("dev", ships("v2", "v2")), looks, after(2*time.Hour)).expect(waitsForWave("has yet to finish"), stalled(false)),
		"a proof lets it go":              when(waiting, in("dev", proves("v2"))).expect(goes, closes()),
		"also one that came first":        when(ring, in("dev", proves("v2")), ships("v2", "v2")).expect(goes),
		"every selected Cluster counts":   when(waiting, in("dev", proves("v2")), in("dev-2", looks)).expect(waitsForWave("Cluster dev-2")),
		"and every wave":                  when(waiting, follows("lab", 0), in("dev", proves("v2")), in("lab", looks)).expect(waitsForWave("Cluster lab")),
		"those selected do not wait":      when(follows("pro", 0), in("prod-2", looks), ships("v2", "v1")).expect(goes),
		"no selected Cluster":             when(follows("dev", 0), ships("v2", "v2"), after(time.Hour)).expect(waitsForWave("selects no Cluster (ring=dev)"), stalled(true)),
		"a paused one":                    when(waiting, in("dev", proves("v2"), isPaused), looks, after(time.Hour)).expect(waitsForWave("dev is paused"), stalled(true)),
		"one that cannot be seen":         when(waiting, in("dev", proves("v2")), cannotSee).expect(waitsForWave("it is a shard"), stalled(true)),
		"one whose manager keeps no list": when(follows("dev", 0), in("dev", func(s *scene) { s.OtherManager = true }), ships("v2", "v2")).expect(waitsForWave("has no record")),
		"a cycle":                         when(waiting, in("dev", follows("lab", 0), proves("v2")), in("lab", follows("pro", 0))).expect(waitsForWave("prod waits for dev waits for lab waits for prod"), stalled(true)),
		"a cycle of others is theirs":     when(waiting, in("dev", follows("lab", 0)), in("lab", follows("dev", 0))).expect(waitsForWave("has not been given it")),

		"the soak follows the rollout":   when(day, ships("v2", "v2"), in("dev", proves("v2")), after(23*time.Hour)).expect(waitsForWave("soaks it until 2026-03-07T12:00:00Z"), wakesIn(time.Hour), stalled(false)),
		"and then it goes":               when(day, ships("v2", "v2"), in("dev", proves("v2")), after(24*time.Hour)).expect(goes),
		"unless dev has left it by then": when(day, ships("v2", "v2"), in("dev", proves("v2"), after(time.Hour), proves("v3")), after(48*time.Hour)).expect(waitsForWave("left it before")),
		"it may have left it since":      when(day, ships("v2", "v2"), in("dev", proves("v2"), after(25*time.Hour), proves("v3"))).expect(goes),
		"a canary's steps come first":    when(waiting, in("dev", canary(stepOf("100%", time.Hour, false)), proves("v2"))).expect(waitsForWave("has yet to finish")),

		"the version is part of a change": when(waiting, in("dev", func(s *scene) { s.pool.Change.Version = "1.35" }, proves("v2"))).expect(waitsForWave("not been given")),
		"so is the role":                  when(waiting, in("dev", func(s *scene) { s.pool.Change.ControlPlane = true }, proves("v2"))).expect(waitsForWave("not been given")),
		"its revision is not":             when(waiting, in("dev", ships("other", "v2"), rolls)).expect(goes),
		"an upgrade needs no name":        when(unnamed, follows("dev", 0), in("dev", unnamed, upgrade, rolls), upgrade).expect(goes),
		"and still waits":                 when(unnamed, follows("dev", 0), in("dev", unnamed, looks), upgrade).expect(waitsForWave("no release name at 1.35")),
		"an image needs one":              when(unnamed, follows("dev", 0), in("dev", unnamed, looks), ships("v2", "")).expect(waitsForWave("give it a new name")),
		"also when it is first seen":      when(follows("dev", 0), in("dev", unnamed, looks), edits("v2", "")).expect(waitsForWave("give it a new name")),
		"an unchanged name holds":         when(ring, ships("v2", "v1")).expect(waitsForWave(`still has release "v1"`), stalled(true)),
		"until it is renamed":             when(ring, in("dev", proves("v2")), ships("v2", "v1"), edits("v2", "v2")).expect(goes),
		"a proven name is no cover":       when(waiting, in("dev", proves("v2")), ships("v3", "v2")).expect(waitsForWave("still has")),
		"the name may come first":         when(ring, in("dev", proves("v2")), ships("v1", "v2"), ships("v2", "v2")).expect(goes),
		"a rename alone proves nothing":   when(waiting, in("dev", ships("v1", "v2"))).expect(waitsForWave("not been given")),

		"what is first seen is proven": when(follows("dev", 24*time.Hour), in("dev", edits("v1", "v2"), after(24*time.Hour), looks), ships("v2", "v2")).expect(goes),
		"from its youngest Machine on": when(day, in("dev", after(time.Hour), proves("v2"), after(time.Hour), losesRecord, looks), ships("v2", "v2")).
			expect(waitsForWave("soaks it until 2026-03-07T13:00:00Z")),
		"if it is healthy":              when(follows("dev", 0), in("dev", edits("v1", "v2"), with("m1", func(m *Machine) { m.Passed = false }), looks), ships("v2", "v2")).expect(waitsForWave("yet to finish")),
		"a return does not wait":        when(waiting, in("dev", proves("v2")), rolls, in("dev", isPaused), ships("v3", "v1")).expect(lets("m8")),
		"nor does a revert":             when(waiting, surges, looks, edits("v1", "v1")).expect(lets("m5"), verdict("m5", "Abandoned", true), verdict("m5", "OfHaltedRevision", false)),
		"a new pool is no return":       when(waiting, addPool("extra"), edits("v1", "v2"), looks, onPool(0)).expect(waitsForWave("")),
		"every pool has to finish":      when(waiting, in("dev", addPool("gpu"), ships("v2", "v2"), onPool(0), proves("v2"))).expect(waitsForWave("yet to finish")),
		"and a ClusterClass's next one": when(waiting, in("dev", func(s *scene) { s.TopologyPending = true }, proves("v2"))).expect(waitsForWave("yet to finish")),
		"a halt holds":                  when(waiting, in("dev", oneStep, drains("m1"), halts("apps"))).expect(waitsForWave("dev has halted on it")),
		"also in mid-rollout": when(waiting, in("dev", proves("v2")), replaces("m1"), in("dev", canary(stepOf("1", 0, false)), ships("v3", "v2"), drains("m5"), halts("apps"))).
			expect(waitsForWave("has halted"), closes()),
		"another pool does not prove it": when(waiting, in("dev", addPool("gpu"), oneStep, drains("m5"), onPool(0), proves("v2"), onPool(1), halts("apps"), ships("v1", "v1"))).
			expect(waitsForWave("not been given")),
		"halted Machines wait for none": when(waiting, canary(stepOf("1", time.Hour, false)), in("dev", proves("v2")), replaces("m1"), halts("apps"), ships("v3", "v3")).expect(waitsForWave(""), lets("m5")),
	})
}

func TestUnprovenNodesTakeNoPods(t *testing.T) {
	waiting := all(follows("dev", 0), in("dev", looks), ships("v2", "v2"), surges)
	grown := all(waiting, func(s *scene) { s.pool.Desired++ }, surges)
	tell(t, map[string]story{
		"while the old ones are enough":   when(waiting, at("m1", stage.Waiting)).expect(closes("m5"), verdict("m5", "Abandoned", false)),
		"from before they pass":           when(waiting, with("m5", func(m *Machine) { m.Works = false })).expect(closes("m5")),
		"a pool that grows gets one":      when(grown).expect(closes("m6")),
		"one that works, if it can":       when(grown, with("m5", func(m *Machine) { m.Works = false })).expect(closes("m5")),
		"so does one that loses a Node":   when(waiting, with("m1", func(m *Machine) { m.Works = false })).expect(closes()),
		"or has one in maintenance":       when(waiting, with("m1", func(m *Machine) { m.Closed = true })).expect(closes()),
		"the next proof does not open it": when(waiting, ships("v3", "v3"), in("dev", proves("v3")), surges).expect(closes("m5"), lets("m4")),
		"nor does going unseen":           when(follows("dev", 0), looks, edits("v2", "v2"), surges, edits("v3", "v3")).expect(closes("m5")),
	})
}

func TestTenPastProofsAreKept(t *testing.T) {
	s := &scene{t: t, now: noon}
	all(in("prod"), addPool("steady"), edits("v1", "steady"), onPool(0))(s)
	for i := range 15 {
		all(after(time.Minute), proves(fmt.Sprint("r", i)))(s)
	}
	var releases []string
	for _, proof := range s.Record.Proofs {
		releases = append(releases, proof.Release)
	}
	NewWithT(t).Expect(releases).To(HaveExactElements("r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "r13", "steady", "r14"))
}

func TestPlaces(t *testing.T) {
	asks := all(limitedTo(1), ships("v2", "v2"), at("m4", stage.Waiting), after(time.Second), looks)
	behind, goes := all(in("other", asks), asks), lets("m4")
	waits := holds("m4", interlockv1.WaitingForClusterReason, "policy fleet lets 1")
	frozen := func(s *scene) {
		for i := range s.pool.Machines {
			s.pool.Machines[i].OutOfWindow = true
		}
	}
	noPlace := of(func(s *scene) *interlockv1.ClusterPlace { return s.Record.Place }, BeNil())
	tell(t, map[string]story{
		"the first takes one":              when(asks).expect(goes),
		"once a Machine asks for its turn": when(limitedTo(1), ships("v2", "v2")).expect(noPlace, waits),
		"the second waits":                 when(behind).expect(waits, stalled(false), sleeps),
		"unless there are two":             when(behind, limitedTo(2)).expect(goes),
		"also between two turns":           when(behind, in("other", replaces("m4"))).expect(waits),
		"and during a soak":                when(behind, in("other", canary(stepOf("100%", time.Hour, false)), rolls)).expect(waits),
		"until the first has finished":     when(behind, in("other", rolls)).expect(goes),
		"the line is kept":                 when(in("other", asks), in("second", asks), asks, in("other", rolls)).expect(waits),
		"but not for another manager":      when(in("other", asks), in("second", asks, func(s *scene) { s.OtherManager = true }), asks, in("other", rolls)).expect(goes),
		"a wave frees a place":             when(behind, in("other", drains("m4"), follows("dev", 0), looks)).expect(goes),
		"so does a halt":                   when(behind, in("other", canary(stepOf("1", 0, false)), drains("m4"), halts("apps"))).expect(goes),
		"and a step's pause":               when(behind, in("other", canary(stepOf("1", 0, true)), replaces("m4"))).expect(goes),
		"and a paused Cluster":             when(behind, in("other", isPaused)).expect(goes),
		"which then has to wait":           when(asks, isPaused, in("other", asks), func(s *scene) { s.Paused = false }).expect(waits),
		"and a window":                     when(behind, in("other", frozen, looks)).expect(goes),
		"once its drains have ended":       when(behind, in("other", drains("m4"), frozen, looks)).expect(waits),
		"OnDelete has one only as it acts": when(behind, in("other", func(s *scene) { s.pool.OnDelete = true }, replaces("m4"))).expect(goes),
	})
}

func TestTwoManagersDoNotBothKeepTheLastPlace(t *testing.T) {
	s := &scene{t: t, now: noon}
	asks := all(limitedTo(1), ships("v2", "v2"), at("m4", stage.Waiting), looks)
	in("prod", asks)(s)
	g, took := NewWithT(t), s.TookPlace
	g.Expect(Overbooked(s.Peer, s.Neighbours(s.Peer), took)).To(BeFalse())
	twin := s.Peer
	twin.Name = "twin"
	g.Expect(Overbooked(s.Peer, append(s.Neighbours(s.Peer), twin), took)).To(BeTrue())
}

func TestOnlyWhatAWaveReadsWakesIt(t *testing.T) {
	s := &scene{t: t, now: noon}
	all(in("dev"), twoSteps)(s)
	g, rolling := NewWithT(t), s.WaveFingerprint()
	all(replaces("m1"), says("apps", isUnknown), after(time.Hour), looks, says("apps", passes), looks, watched(time.Hour), replaces("m2", "m3"), promoted(""), looks)(s)
	g.Expect(s.WaveFingerprint()).To(Equal(rolling))
	replaces("m4")(s)
	g.Expect(s.WaveFingerprint()).NotTo(Equal(rolling))
}

func TestAWaitForALargeWaveChangesOnlyWithItsAnswer(t *testing.T) {
	s := &scene{t: t, now: noon}
	onEach := func(acts ...act) (answers []string) {
		for i := range 20 {
			all(in(fmt.Sprint("dev-", 20-i), acts...), after(time.Minute), looks)(s)
			answers = append(answers, s.hold("m4", 0))
		}
		return slices.Compact(answers)
	}
	in("prod", follows("dev", time.Hour), ships("v2", "v2"))(s)
	onEach(looks)
	onEach(canary(stepOf("1", 0, false)))

	g := NewWithT(t)
	g.Expect(onEach(ships("v2", "v2"))).To(HaveExactElements(ContainSubstring("(ring=dev) has not been given it"), ContainSubstring("has yet to finish")))
	g.Expect(onEach(drains("m1"), halts("apps"))).To(HaveExactElements(ContainSubstring("Cluster dev-20 has halted")))
	g.Expect(onEach(says("apps", passes), retried, looks, gone("m1"), rolls)).To(ContainElement(ContainSubstring("soaks it until")))
}

func TestPauseAndExpedite(t *testing.T) {
	waits := all(in("dev", looks), follows("dev", 0), ships("v2", "v2"), surges, at("m1", stage.Waiting), looks)
	rolling := all(limitedTo(1), ships("v2", "v2"), at("m1", stage.Waiting), looks)
	tell(t, map[string]story{
		"expedited, no wave holds":    when(waits, expedited).expect(lets("m1"), closes()),
		"until that has run out":      when(waits, expedited, looks, func(s *scene) { s.Expedited = false }).expect(holds("m1", interlockv1.WaitingForWaveReason, "dev"), closes("m5")),
		"the limit on Clusters holds": when(in("dev", rolling), expedited, rolling).expect(holds("m1", interlockv1.WaitingForClusterReason, "")),
		"a pause gives its place up":  when(rolling, isPaused).expect(of(func(s *scene) *interlockv1.ClusterPlace { return s.Record.Place }, BeNil())),
	})
}

func TestAProofIsAnnouncedOnlyWhereAWaveIsSet(t *testing.T) {
	announces := func(want bool) types.GomegaMatcher {
		return of(func(s *scene) bool { return slices.Contains(s.announced, "ChangeProven") }, want)
	}
	tell(t, map[string]story{
		"no wave":                when(proves("v2")).expect(announces(false)),
		"a wave waits for it":    when(in("later", follows("pro", 0)), proves("v2")).expect(announces(true)),
		"it is in the last wave": when(follows("dev", 0), in("dev", proves("v2")), func(s *scene) { s.announced = nil }, proves("v2")).expect(announces(true)),
	})
}
