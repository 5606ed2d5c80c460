package e2e

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/secret"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func TestAForgedRecordDeletesNoMachine(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers")
	name := e.servingMachine("a")
	e.must(e.EditMachine(e.ctx, name, func(m *clusterv1.Machine) {
		stored, err := record.Read[record.Machine](m)
		e.must(err)
		stored.SetAside = &record.SetAside{Owner: record.Owner{Kind: "MachineDeployment", Name: "workers"}}
		record.Write(m, stored)
	}))
	e.Eventually(e.machine(name)).Should(And(notBeDeleting(), HaveField("Annotations", HaveKeyWithValue(interlockv1.StateAnnotation, Not(ContainSubstring("setAside"))))))
}

func TestExclusionsAreCapped(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	policy := e.newPolicy("workers", withReplacement(interlockv1.Replacement{Exclude: interlockv1.Exclusion{Max: new(intstr.FromString("50%"))}}))
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 2})
	for _, name := range old {
		e.must(e.EditNode(e.ctx, name, func(node *corev1.Node) { node.Labels[interlockv1.ExcludeUpgradesLabel] = "true" }))
	}
	e.Eventually(latest(e, policy)).Should(haveCondition(interlockv1.LimitedCondition, metav1.ConditionTrue, interlockv1.TooManyExcludedReason, old[1]))
	e.Expect(e.admin().interlock("plan").Stdout).To(ContainSubstring("exclude.max is reached"))

	e.rollOut(pool, sandbox.GoodImage, policy)
	e.Expect(e.Terminations()).To(ConsistOf(And(HaveField("Name", old[1]), beDrained())))
	e.Expect(e.machine(old[0])()).To(beHeld(interlockv1.ExcludedReason))
	e.Eventually(latest(e, policy)).ShouldNot(HaveField("Status.Conditions", ContainElement(HaveField("Type", interlockv1.LimitedCondition))))
}

func TestAKubeconfigThatNamesAFileIsRefused(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withNoManager)
	name := e.servingMachine("a")
	stored := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: secret.Name(e.Name, secret.Kubeconfig)}}
	e.must(e.Management.Edit(e.ctx, stored, func() {
		kubeconfig, err := clientcmd.Load(stored.Data[secret.KubeconfigDataName])
		e.must(err)
		for _, user := range kubeconfig.AuthInfos {
			user.ClientKey = filepath.Join(t.TempDir(), "key")
			e.must(os.WriteFile(user.ClientKey, user.ClientKeyData, 0o600))
			user.ClientKeyData = nil
		}
		stored.Data[secret.KubeconfigDataName], err = clientcmd.Write(*kubeconfig)
		e.must(err)
	}))
	manager := e.startManager(sandbox.InterlockOptions{})
	e.newPolicy("workers")
	e.Eventually(e.machine(name)).Should(haveCondition(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionUnknown, interlockv1.WorkloadUnreachableReason))
	e.Expect(os.ReadFile(manager.LogPath)).To(ContainSubstring("is refused, because it names a file"))
}
