package e2e

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// The tests of canaries, control planes and ClusterClass check the health of a halt and of those kinds.
func TestGitOpsToolsWaitForTheRollout(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withOwnManager)
	policy := &interlockv1.LifecyclePolicy{ObjectMeta: metav1.ObjectMeta{Name: "workers"}}
	allWorkers(&policy.Spec)
	withGates(agentGate(e.newAgent("cni")))(&policy.Spec)
	policy.Spec.Replacement.Freezes = freezeUntil(farOff)
	e.create(policy)
	e.Expect(policy).To(haveHealth(progressing), "before Interlock has seen it")
	e.Eventually(latest(e, policy)).Should(And(haveCondition(interlockv1.ReadyCondition, metav1.ConditionTrue, interlockv1.NoMachinesReason), haveHealth(progressing)))
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 1, Instance: bornTainted()})
	e.Eventually(latest(e, policy)).Should(haveHealth(healthy))
	e.Eventually(latest(e, pool.Object())).Should(haveHealth(healthy))

	t.Log("while the policy's status is stale, no version of the changed pool is healthy")
	e.manager.Kill()
	before, err := latest(e, pool.Object())()
	e.must(err)
	changes, err := e.Management.Watch(e.ctx, &clusterv1.MachineDeploymentList{}, client.InNamespace(e.Namespace))
	e.must(err)
	defer changes.Stop()
	time.AfterFunc(rolloutTimeout, changes.Stop)
	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	for hasNewMachine := false; !hasNewMachine; {
		event := <-changes.ResultChan()
		e.Expect(event.Object).To(BeAssignableToTypeOf(before))
		if version := event.Object.(*clusterv1.MachineDeployment); version.Generation > before.Generation {
			e.Expect(version).To(haveHealth(progressing))
			hasNewMachine = *version.Status.Replicas > 1
		}
	}
	e.Expect(latest(e, policy)()).To(haveHealth(healthy))
	e.must(e.manager.Start(e.ctx))

	t.Log("a frozen rollout is Ready, but not healthy")
	e.Eventually(e.machine(old[0])).Should(beHeld(interlockv1.WaitingForWindowReason))
	e.Eventually(latest(e, policy)).Should(And(haveCondition(interlockv1.ReadyCondition, metav1.ConditionTrue, ""), haveHealth(progressing)))
	e.must(e.Management.Edit(e.ctx, policy, func() { policy.Spec.Replacement.Freezes = nil }))
	e.settled(pool)
	e.Eventually(latest(e, policy)).Should(haveHealth(healthy))
	e.Eventually(latest(e, pool.Object())).Should(haveHealth(healthy))

	t.Log("a stall is degraded, but not in a dry run")
	e.must(e.Management.Edit(e.ctx, policy, func() { policy.Spec.Readiness.TimeoutSeconds = new(int32(1)) }))
	e.Expect(policy).To(haveHealth(progressing))
	e.must(pool.SetImage(e.ctx, sandbox.BadImage))
	e.Eventually(latest(e, policy)).Should(And(haveCondition(interlockv1.StalledCondition, metav1.ConditionTrue, interlockv1.GatesTimedOutReason), haveHealth(degraded)))
	trial := e.newPolicy("trial", withGates(vettedGate), func(spec *interlockv1.LifecyclePolicySpec) { spec.Mode = interlockv1.ModeDryRun })
	e.Expect(latest(e, trial)()).To(And(Not(haveCompleted()), haveHealth(healthy)))
}

func TestAClusterIsHealthyOnlyOnceItRuns(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.Eventually(latest(e, e.Object())).Should(haveHealth(healthy))

	empty := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "empty"}}
	empty.Spec.InfrastructureRef = clusterv1.ContractVersionedObjectReference{APIGroup: clusterv1.GroupVersionInfrastructure.Group, Kind: "SimCluster", Name: "missing"}
	e.create(empty)
	e.Eventually(latest(e, empty)).Should(And(HaveField("Status.Conditions", ContainElement(HaveField("Type", clusterv1.ClusterRollingOutCondition))), haveHealth(progressing)))

	t.Log("nor is a pool whose first Machines do not pass")
	e.newPolicy("workers", withGates(vettedGate))
	pool, err := e.NewPool(e.ctx, sandbox.PoolOptions{Replicas: 1})
	e.must(err)
	e.Eventually(latest(e, pool.Object())).Should(And(HaveField("Status.UpToDateReplicas", HaveValue(BeEquivalentTo(1))), haveHealth(progressing)))

	cluster := e.Object()
	e.must(e.Management.Edit(e.ctx, cluster, func() { cluster.Spec.Paused = new(true) }))
	e.Expect(cluster).To(haveHealthInArgoCD(suspended))
	e.must(e.Management.Edit(e.ctx, cluster, func() { cluster.Spec.Paused = nil }))
}
