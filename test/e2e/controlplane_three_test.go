//go:build long

package e2e

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func TestThreeMembersServeThroughABadImageAndItsFix(t *testing.T) {
	t.Parallel()
	e, old := newControlPlaneEnv(t, 3)

	e.must(e.controlPlane.SetImage(e.ctx, sandbox.BadImage))
	bad := e.newMember(old...)
	e.Eventually(e.machine(old[0])).Should(beHeld(interlockv1.WaitingForReplacementReason, bad, "CrashLoopBackOff"))
	e.awaitRefusals(1)
	for _, name := range old {
		e.Expect(e.tryDelete(name)).To(MatchError(ContainSubstring("not the turn")))
	}

	e.must(e.controlPlane.SetImage(e.ctx, sandbox.GoodImage))
	e.Eventually(func() error {
		members, err := e.controlPlane.Machines(e.ctx)
		e.must(err)
		serving := 0
		for _, member := range members {
			if member.DeletionTimestamp.IsZero() && meta.IsStatusConditionTrue(member.Status.Conditions, interlockv1.NodeReadyPlusPlusCondition) {
				serving++
			}
		}
		e.Expect(serving).To(BeNumerically(">=", 3))
		return e.controlPlane.Settled(e.ctx)
	}, 10*time.Minute, 200*time.Millisecond).Should(Succeed())
	e.Expect(e.Terminations()).To(And(HaveEach(beDrained()),
		HaveExactElements(HaveField("Name", bad), HaveField("Name", old[0]), HaveField("Name", old[1]), HaveField("Name", old[2]))))
}

func TestThreeMembersAreRenewedOneAtATime(t *testing.T) {
	t.Parallel()
	e, old := newControlPlaneEnv(t, 3)
	oneAtATime := func(name string) {
		t.Helper()
		e.Eventually(func() bool {
			machines, err := e.controlPlane.Machines(e.ctx)
			e.must(err)
			e.Expect(slices.DeleteFunc(machines, func(m clusterv1.Machine) bool { return !m.DeletionTimestamp.IsZero() || !m.Status.NodeRef.IsDefined() })).
				To(Or(HaveLen(2), HaveLen(3)))
			return e.InstanceRunning(name)
		}).WithTimeout(rolloutTimeout).Should(BeFalse())
		e.Expect(e.terminated(name)).To(beDrained())
	}

	t.Log("not while another member is unhealthy")
	e.must(e.StopKubelet(e.ctx, old[0]))
	e.Eventually(e.machine(old[0])).Should(haveCondition(clusterv1.MachineAvailableCondition, metav1.ConditionFalse, ""))
	e.Expect(e.admin().interlock("replace", old[2])).To(exitWith(0))
	e.Eventually(e.machine(old[2])).Should(And(notBeDeleting(), beHeld(interlockv1.RenewalPendingReason, old[0])))
	e.must(e.StartKubelet(e.ctx, old[0]))
	oneAtATime(old[2])

	t.Log("by age, the oldest goes first, and the next only once all are healthy again")
	e.editPolicy(e.policy, expiresAfterAMinute)
	oneAtATime(old[0])
	oneAtATime(old[1])
	e.editPolicy(e.policy, func(spec *interlockv1.LifecyclePolicySpec) { spec.Replacement.MaxAgeSeconds = nil })
	e.Expect(e.settledMembers()).To(HaveLen(3))
}
