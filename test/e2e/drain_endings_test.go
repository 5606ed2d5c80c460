package e2e

import (
	"context"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

// slowEvictions has a webhook hang on each eviction in the test's namespace, until the API server fails open.
func (e *env) slowEvictions() {
	e.t.Helper()
	e.newWorkloadWebhook(admissionregistrationv1.Create, "pods/eviction", func(ctx context.Context, request admission.Request) admission.Response {
		if request.Name != "probe" {
			<-ctx.Done()
		}
		return admission.Denied(webhookInForce)
	}, func(webhook *admissionregistrationv1.ValidatingWebhook) {
		webhook.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: e.Namespace}}
		webhook.FailurePolicy, webhook.TimeoutSeconds = new(admissionregistrationv1.Ignore), new(int32(5))
	})
	probe := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: "probe"}}
	e.Eventually(func() error { return e.Workload.SubResource("eviction").Create(e.ctx, probe, &policyv1.Eviction{}) }).
		Should(MatchError(ContainSubstring(webhookInForce)))
}

func TestADrainOutlastsASlowEvictionWebhook(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers")
	name := e.servingMachine("a")
	for i := range 8 {
		e.barePodOn(name, fmt.Sprint("pod-", i))
	}
	e.slowEvictions()
	e.must(e.DeleteMachine(e.ctx, name))
	e.Expect(e.terminated(name)).To(beDrained())
}

func TestVolumes(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers", withDrain(interlockv1.Drain{OnTimeout: interlockv1.DrainTimeoutProceed}))
	givenUp := e.servingMachine("given-up")
	e.must(e.runningApp("db", 1).SetBudget(e.ctx, 0))
	e.must(e.EditMachine(e.ctx, givenUp, func(m *clusterv1.Machine) { m.Spec.Deletion.NodeDrainTimeoutSeconds = new(int32(1)) }))
	drained := e.servingMachine("drained")
	for _, name := range []string{givenUp, drained} {
		e.must(e.EditNodeStatus(e.ctx, name, func(node *corev1.Node) {
			node.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/csi/disk.example.com^vol-1", DevicePath: "/dev/sdb"}}
		}))
		e.must(e.DeleteMachine(e.ctx, name))
	}
	e.Expect(e.terminated(givenUp).Machine).To(notDrained(interlockv1.DrainAbandonedReason))

	e.Eventually(e.machine(drained)).Should(haveCondition(interlockv1.HeldCondition, metav1.ConditionFalse, interlockv1.WaitingForClusterAPIReason, "vol-1"))
	e.Expect(e.admin().interlock("why", drained).Stdout).To(ContainSubstring("vol-1"))
	e.must(e.EditNodeStatus(e.ctx, drained, func(node *corev1.Node) { node.Status.VolumesAttached = nil }))
	e.Expect(e.terminated(drained)).To(beDrained())
}

func TestADisruptedScriptRunsAgain(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newMachineHook("backup", e.scriptSpec(interlockv1.RunInManagement))
	name := e.servingMachine("a", interlockv1.PhasePreTerminate.Annotation("backup"))
	e.must(e.DeleteMachine(e.ctx, name))

	evicted := e.hookPod(e.Management, "backup")
	e.must(e.Management.EditStatus(e.ctx, evicted, func() {
		evicted.Status.Conditions = append(evicted.Status.Conditions, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue})
	}))
	e.must(e.Management.EndPod(e.ctx, evicted, 137, ""))
	refused := e.hookPod(e.Management, "backup")
	e.must(e.Management.EditStatus(e.ctx, refused, func() { refused.Status.Phase, refused.Status.Reason = corev1.PodFailed, "OutOfcpu" }))

	t.Log("only the script's own exit code is a failure")
	e.must(e.Management.EndPod(e.ctx, e.hookPod(e.Management, "backup"), 3, "no space left"))
	e.Eventually(e.machine(name)).Should(beHeld(interlockv1.HookFailedReason, "no space left"))
}
