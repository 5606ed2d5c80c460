package e2e

import (
	"maps"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func TestForegroundDeletionEndsNoInstanceUnderItsPods(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withOwnManager)
	e.newPolicy("workers")
	pool, names := e.runningPool(sandbox.PoolOptions{Replicas: 1})
	app := e.runningApp("web", 1)
	e.must(app.SetBudget(e.ctx, 0))
	e.manager.Kill()
	foreground := client.PropagationPolicy(metav1.DeletePropagationForeground)
	machine, err := e.Machine(e.ctx, names[0])
	e.must(err)
	e.Expect(e.Management.Delete(e.ctx, machine, foreground)).To(MatchError(ContainSubstring("--cascade=background")))

	t.Log("the garbage collector may, if the Machine is a MachinePool's")
	ofPool, err := e.NewMachine(e.ctx, sandbox.MachineOptions{
		Name: "of-pool", Labels: map[string]string{clusterv1.MachinePoolNameLabel: "pool"}, Annotations: map[string]string{interlockv1.DrainAnnotation: interlockv1.Owner},
	})
	e.must(err)
	dryRun := "kubectl delete machine " + ofPool.Name + " -n " + e.Namespace + " --cascade=foreground --dry-run=server --as-group=system:masters --as="
	e.Expect(e.admin().paste(dryRun + "someone")).To(exitWith(1, "--cascade=background"))
	e.Expect(e.admin().paste(dryRun + "system:serviceaccount:kube-system:generic-garbage-collector")).To(exitWith(0))
	e.must(e.Management.Delete(e.ctx, ofPool))

	t.Log("a pool that is pruned that way still goes")
	e.must(e.Management.Delete(e.ctx, pool.Object(), foreground))
	e.Eventually(e.machine(machine.Name)).ShouldNot(notBeDeleting())
	e.must(e.manager.Start(e.ctx))
	e.Eventually(e.machine(machine.Name)).Should(beHeld(interlockv1.DrainBlockedReason))
	e.Consistently(e.InstanceRunning, 2*time.Second).WithArguments(machine.Name).Should(BeTrue())
	e.must(app.SetBudget(e.ctx, 1))
	e.Expect(e.terminated(machine.Name)).To(beDrained())
	e.gone(pool.Object())

	t.Log("and so does a Cluster")
	e.runningPool(sandbox.PoolOptions{Replicas: 1})
	e.must(e.Management.Delete(e.ctx, e.Object(), foreground))
	e.gone(e.Object())
}

func TestSettingAsideDoesNoHarm(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	role := map[string]string{"node-role.kubernetes.io/storage": ""}
	policy := e.newPolicy("workers", withReplacement(interlockv1.Replacement{Exclude: interlockv1.Exclusion{NodeSelector: &metav1.LabelSelector{MatchLabels: role}}}))
	pool, names := e.runningPool(sandbox.PoolOptions{Replicas: 1, Labels: role, Customize: func(d *clusterv1.MachineDeployment) {
		maps.Copy(d.Spec.Selector.MatchLabels, role)
	}})
	old, keepItsRole := names[0], HaveField("Labels", HaveKey("node-role.kubernetes.io/storage"))
	e.Eventually(e.node(old)).Should(keepItsRole)
	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	e.Eventually(e.machine(old)).Should(And(beSetAside(), beHeld(interlockv1.ExcludedReason)))
	e.Eventually(e.node(old)).Should(HaveField("Annotations", HaveKeyWithValue(interlockv1.AutoscalerScaleDownDisabledAnnotation, "true")))
	e.Consistently(e.node(old), 3*time.Second).Should(keepItsRole)

	othersHook := interlockv1.PhasePreTerminate.Annotation("backup")
	e.setMachineAnnotation(old, othersHook, "someone-else")
	e.must(e.Management.Edit(e.ctx, policy, func() { policy.Spec.Replacement.Exclude = interlockv1.Exclusion{} }))
	e.Eventually(e.machine(old)).Should(beHeld(interlockv1.WaitingForOtherHooksReason))

	t.Log("Cluster API would never finish with a Machine whose MachineSet is gone")
	sets := func() ([]clusterv1.MachineSet, error) {
		list := &clusterv1.MachineSetList{}
		err := e.Management.List(e.ctx, list, client.InNamespace(e.Namespace))
		return list.Items, err
	}
	var present []clusterv1.MachineSet
	e.Eventually(sets).Should(And(HaveLen(1), ContainElement(notBeDeleting(), &present)))
	e.must(pool.SetImage(e.ctx, "v3"))
	e.Eventually(sets).Should(And(HaveLen(1), ContainElement(HaveField("Name", Not(Equal(present[0].Name))), &present)))
	e.Eventually(e.machine(old)).Should(HaveField("OwnerReferences", ConsistOf(HaveField("Kind", clusterv1.ClusterKind), HaveField("Name", present[0].Name))))
	e.dropMachineAnnotation(old, othersHook)
	// Metal3 looks for the MachineSet when it releases the host.
	e.Expect(e.terminated(old)).To(And(beDrained(), HaveField("Machine.OwnerReferences", ContainElement(HaveField("Kind", "MachineSet")))))
	e.settled(pool)
}

func TestAHoldThatUsesUpAHealthChecksAllowanceSaysSo(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers", withReplacement(interlockv1.Replacement{Freezes: freezeUntil(farOff)}))
	pool, names := e.runningPool(sandbox.PoolOptions{Replicas: 1})
	held := names[0]
	check, err := pool.NewHealthCheck(e.ctx, func(check *clusterv1.MachineHealthCheck) {
		check.Spec.Remediation.TriggerIf.UnhealthyLessThanOrEqualTo = new(intstr.FromInt32(1))
	})
	e.must(err)
	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	e.Eventually(e.machine(held)).Should(awaitOpeningAt(farOff))
	sick := e.newMachineIn(pool, held)
	oneOfTwo := And(HaveField("Status.ExpectedMachines", HaveValue(BeEquivalentTo(2))), HaveField("Status.CurrentHealthy", HaveValue(BeEquivalentTo(1))))
	e.Eventually(latest(e, check)).Should(And(oneOfTwo, haveHealthInArgoCD(healthy)), "the hold alone is no fault")
	e.must(e.SetNodeCondition(e.ctx, sick, corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionFalse}))

	e.Eventually(e.eventNotes(held)).Should(ContainElement(And(HavePrefix("HoldBlocksRemediation"), ContainSubstring("does not remediate Machine "+sick))))
	e.Eventually(latest(e, check)).Should(haveHealthInArgoCD(degraded))
	e.Expect(e.machine(sick)()).To(notBeDeleting())
	e.must(e.Management.Edit(e.ctx, check, func() { check.Spec.Remediation.TriggerIf.UnhealthyLessThanOrEqualTo = new(intstr.FromInt32(2)) }))
	e.terminated(sick)
}

func TestAPolicyWarnsOfAProvidersLimits(t *testing.T) {
	t.Parallel()
	e := newEnv(t, workersOnly)
	policy := e.newPolicy("workers")
	_, err := e.NewMachine(e.ctx, sandbox.MachineOptions{Name: "a", Labels: map[string]string{sandbox.PoolLabel: "workers"}, Customize: func(m *clusterv1.Machine) {
		m.OwnerReferences = []metav1.OwnerReference{{
			APIVersion: clusterv1.GroupVersionControlPlane.Group + "/v1alpha3", Kind: "TalosControlPlane", Name: "cp", UID: "cp", Controller: new(true),
		}}
	}})
	e.must(err)
	e.Eventually(latest(e, policy)).Should(haveCondition(interlockv1.LimitedCondition, metav1.ConditionTrue, interlockv1.ProviderLimitsReason, "windows and exclusion"))
	e.Eventually(e.eventNotes(policy.Name)).Should(ContainElement(HavePrefix(interlockv1.ProviderLimitsReason)))
	e.Expect(e.admin().interlock("plan").Stdout).To(ContainSubstring("under a TalosControlPlane"))
}
