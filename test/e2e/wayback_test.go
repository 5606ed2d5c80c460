package e2e

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func TestTheWayBackFromAnImageThatCrashesTheApp(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		waitForWorkloads bool
		stuckAs, then    string
	}{
		"rollback under waitForWorkloads": {true, interlockv1.WaitingForWorkloadsReason, sandbox.OldImage},
		"fix under a budget":              {false, interlockv1.DrainBlockedReason, sandbox.GoodImage},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newEnv(t)
			e.newPolicy("workers", withDrain(interlockv1.Drain{WaitForWorkloads: &tc.waitForWorkloads}),
				withReplacement(interlockv1.Replacement{MaxConcurrentDrains: new(intstr.FromInt32(1))}))
			pool, _ := e.runningPool(sandbox.PoolOptions{Replicas: 2})
			app, err := e.NewApp(e.ctx, "web", 2, sandbox.Fragile)
			e.must(err)
			e.must(app.WaitReady(e.ctx))
			if !tc.waitForWorkloads {
				e.must(app.SetBudget(e.ctx, 1))
			}

			e.must(pool.SetImage(e.ctx, sandbox.CrashingImage))
			e.Eventually(pool.Machines).WithArguments(e.ctx).Should(ContainElement(beHeld(tc.stuckAs, "is failing on Node")))
			e.Expect(pool.Machines(e.ctx)).NotTo(ContainElement(beSetAside()), "the pool still wants that image")

			if !tc.waitForWorkloads {
				e.Expect(e.admin().interlock("why", "workers").Stdout).To(And(
					MatchRegexp(`Pod \S+/web-\S+ on Node workers-`), ContainSubstring("# Roll back to SimMachineTemplate "), Not(ContainSubstring("loosen"))))
			}
			e.must(pool.SetImage(e.ctx, tc.then))
			e.Eventually(pool.Machines).WithArguments(e.ctx).WithTimeout(4 * time.Minute).Should(And(HaveLen(2), HaveEach(And(
				notBeDeleting(), HaveField("Status.NodeInfo", HaveValue(HaveField("OSImage", tc.then)))))))
			e.must(app.WaitReady(e.ctx))
			e.Expect(e.Terminations()).To(HaveEach(beDrained()))
		})
	}
}

func TestTheWayBackFromARolloutThatWasStuckBeforeItsPolicy(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	pool, _ := e.runningPool(sandbox.PoolOptions{Replicas: 1})
	app, err := e.NewApp(e.ctx, "web", 2, sandbox.Fragile)
	e.must(err)
	e.must(app.WaitReady(e.ctx))
	e.must(app.SetBudget(e.ctx, 1))
	e.must(pool.SetImage(e.ctx, sandbox.CrashingImage))
	e.Eventually(pool.Machines).WithArguments(e.ctx).Should(ContainElement(
		haveCondition(clusterv1.MachineDeletingCondition, metav1.ConditionTrue, clusterv1.MachineDeletingDrainingNodeReason, "disruption budget")))

	e.newPolicy("workers")
	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	e.Eventually(pool.Machines).WithArguments(e.ctx).Should(ContainElement(beSetAside()))
	e.settled(pool)
	e.must(app.WaitReady(e.ctx))
}

func TestARollbackDoesNotWaitBehindAJob(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers", withReplacement(interlockv1.Replacement{MaxConcurrentDrains: oneDrain}))
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 1})
	busy := e.servingMachine("busy")
	e.awaitedPodOn(busy)
	e.must(e.DeleteMachine(e.ctx, busy))
	e.Eventually(e.machine(busy)).Should(beHeld(interlockv1.DrainingReason, "to finish, with no deadline"))

	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	regretted := e.newMachineIn(pool, old[0], busy)
	e.terminated(old[0])
	e.must(pool.SetImage(e.ctx, sandbox.OldImage))
	e.Expect(e.terminated(regretted)).To(beDrained())
	e.Expect(e.InstanceRunning(busy)).To(BeTrue())
}
