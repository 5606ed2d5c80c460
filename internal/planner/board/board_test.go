package board

import (
	"errors"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	. "github.com/capi-interlock/interlock/internal/fleet/fleettest"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// queue has n deleting Machines, m000 first, that nothing holds but one drain slot.
func queue(t *testing.T, n int) *scene {
	var machines []clusterv1.Machine
	for i := range n {
		machines = append(machines, Machine(fmt.Sprintf("m%03d", i), "v1", Deleted))
	}
	s := sceneOf(t, Rollout(0, 0, machines...))
	s.Deployments[0].Spec.Replicas = new(int32(0))
	s.policy.Spec.Replacement.MaxConcurrentDrains = new(intstr.FromInt32(1))
	return s
}

func takeTurn(m *clusterv1.Machine) {
	delete(m.Annotations, interlockv1.WaitForReplacementAnnotation)
	m.ResourceVersion += "0"
}

func exclude(node *corev1.Node) { node.Labels[interlockv1.ExcludeUpgradesLabel] = "true" }

var (
	goes        = HaveField("Decision.Go", true)
	waitsInLine = HaveField("Decision.Reason", interlockv1.WaitingForDrainSlotReason)
)

func TestABurstSharesOneLiveReadAndLaterWakesFew(t *testing.T) {
	g, s := NewWithT(t), queue(t, 200)
	g.Expect(s.plan("m007")).To(HaveField("Wake", HaveLen(200)))
	g.Expect(s.read("m199")).To(And(waitsInLine, HaveField("Cause", interlockv1.CauseRollout), HaveField("Outdated", true)))
	g.Expect(s.plan()).To(HaveField("Wake", BeEmpty()))
	g.Expect(s.liveReads).To(Equal(1))

	s.Machines = s.Machines[1:]
	g.Expect(s.plan()).To(HaveField("Wake", ConsistOf("m001", "m002", "m003", "m004")))
	g.Expect(s.read("m001")).To(goes)
	g.Expect(s.liveReads).To(Equal(2))
}

func TestAStaleCacheGrantsNothing(t *testing.T) {
	g, s := NewWithT(t), queue(t, 2)
	s.freezeCache()
	takeTurn(s.machine("m001"))
	g.Expect(s.plan("m000")).Error().To(Succeed())
	g.Expect(s.read("m000")).To(waitsInLine)
	g.Expect(s.claim("m000")).To(BeFalse())
}

func TestTheCauseComesFromTheLiveOwner(t *testing.T) {
	g, s := NewWithT(t), sceneOf(t, Rollout(0, 2, Machine("a", "v2", Deleted), Machine("b", "v2")))
	s.freezeCache()
	s.Deployments[0].Spec.Template.Spec.Version = "v3"
	Deleted(s.machine("b"))
	g.Expect(s.plan("a")).Error().To(Succeed())
	g.Expect(s.read("a")).To(And(HaveField("Cause", interlockv1.CauseRollout), HaveField("Outdated", true)))
	g.Expect(s.read("b")).To(And(HaveField("Cause", BeEmpty()), HaveField("Decision", BeZero())), "it was deleted during the read")
}

func TestAGrantCountsUntilItIsWritten(t *testing.T) {
	g, s := NewWithT(t), queue(t, 2)
	Annotated(clusterv1.PausedAnnotation, "")(s.machine("m000"))
	g.Expect(s.plan("m001")).Error().To(Succeed())
	g.Expect(s.claim("m001")).To(BeTrue())

	t.Log("neither a Machine that is ahead in line nor a new reason to hold takes a claimed slot away")
	delete(s.machine("m000").Annotations, clusterv1.PausedAnnotation)
	exclude(s.nodes["m001"])
	for range 2 {
		g.Expect(s.plan("m000")).Error().To(Succeed())
		g.Expect(s.read("m000")).To(waitsInLine)
	}

	t.Log("the write failed, so the slot is free")
	s.board.Release("m001")
	g.Expect(s.plan()).To(HaveField("RecheckAt", s.now))
	g.Expect(s.plan()).To(HaveField("Wake", ContainElement("m000")))
	g.Expect(s.read("m000")).To(goes)
}

func TestWhatSpoilsAGrant(t *testing.T) {
	for name, tc := range map[string]struct {
		change    func(*scene)
		liveReads int
	}{
		"the Machine has changed": {func(s *scene) { s.machine("a").ResourceVersion = "2" }, 1},
		"the Node has changed":    {func(s *scene) { s.nodes["a"].ResourceVersion = "2" }, 1},
		"the live read is old":    {func(s *scene) { s.now = s.now.Add(GrantLasts) }, 2},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), newScene(t)
			g.Expect(s.decide()).To(HaveField("Go", true))
			readBefore := s.read("a").Decision
			tc.change(s)
			g.Expect(s.board.Claim(s.machine("a"), s.nodes["a"], readBefore, s.now)).To(BeFalse())
			g.Expect(s.claim("a")).To(BeFalse())
			g.Expect(s.plan("a")).To(HaveField("Wake", ConsistOf("a")))
			g.Expect(s.claim("a")).To(BeTrue())
			g.Expect(s.liveReads).To(Equal(tc.liveReads))
		})
	}
}

// When a large pool is scaled down, many Machines read their grants too late. None of them should read its Node in vain.
func TestAnExpiredGrantIsNoDecision(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	g.Expect(s.decide()).To(HaveField("Go", true))
	s.now = s.now.Add(GrantLasts)
	g.Expect(s.read("a")).To(HaveField("Decision", BeZero()))
	g.Expect(s.decide()).To(HaveField("Go", true))
}

func TestASlowLiveReadStillGrants(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	s.liveTakes = 3 * GrantLasts
	g.Expect(s.decide()).To(HaveField("Go", true))
	g.Expect(s.claim("a")).To(BeTrue())
	g.Expect(s.liveReads).To(Equal(1))
}

func TestANamesakeInheritsNothing(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	g.Expect(s.decide()).To(HaveField("Go", true))
	s.machine("a").UID = "another"
	g.Expect(s.read("a")).To(BeZero())
}

func TestAFailedLiveReadIsReportedAndTriedAgain(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	s.liveErr = errors.New("no answer")
	_, err := s.plan("a")
	g.Expect(err).To(MatchError(ErrManagement))
	g.Expect(s.read("a")).To(And(HaveField("Err", MatchError(ErrManagement)), HaveField("Decision", BeZero())))
	s.liveErr = nil
	g.Expect(s.plan()).To(HaveField("Wake", ConsistOf("a")))
	g.Expect(s.read("a")).To(And(goes, HaveField("Err", BeNil())))
}

func TestABoardWithNoQuestionLeftIsIdle(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	g.Expect(s.decide()).To(HaveField("Go", true))
	g.Expect(s.board.Idle()).To(BeFalse())
	takeTurn(s.machine("a"))
	Recording(record.Machine{Deletion: &record.Deletion{Cause: interlockv1.CauseRollout}})(s.machine("a"))
	g.Expect(s.plan()).To(HaveField("RecheckAt", BeZero()))
	g.Expect(s.board.Idle()).To(BeTrue())
}

func TestAPaceIsGoodOnlyForThePoolAsItWas(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	s.policy.Spec.Replacement.Canary = &interlockv1.Canary{}
	g.Expect(s.decide()).To(BeZero())

	s.Policies = policy.NewSet([]interlockv1.LifecyclePolicy{s.policy})
	f := fleet.New(s.Objects)
	s.pacing.Paces = map[record.Owner]rollout.Pace{Workers: {Fingerprint: f.Fingerprint(f.Pools[Workers])}}
	g.Expect(s.decide()).To(HaveField("Go", true))

	s.board = Board{}
	s.policy.Generation++
	g.Expect(s.decide()).To(BeZero())
}
