package e2e

import (
	"context"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"testing"

	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// slowEvictions has a webhook hang on each eviction in the test's namespace, until the API server fails open.
func (e *env) slowEvictions() {
	e.t.Helper()
	const inForce = "the test's webhook is in force"
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(ctx context.Context, request admission.Request) admission.Response {
		if request.Name != "probe" {
			<-ctx.Done()
		}
		return admission.Denied(inForce)
	})})
	e.t.Cleanup(server.Close)
	configuration := &admissionregistrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: e.Name},
		Webhooks: []admissionregistrationv1.ValidatingWebhook{{
			Name: "evictions.example.com",
			ClientConfig: admissionregistrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods/eviction"}},
			}},
			NamespaceSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: e.Namespace}},
			FailurePolicy:           new(admissionregistrationv1.Ignore),
			TimeoutSeconds:          new(int32(5)),
			SideEffects:             new(admissionregistrationv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
		}},
	}
	e.must(e.Workload.Create(e.ctx, configuration))
	e.cleanup(func(ctx context.Context) error { return e.Workload.Delete(ctx, configuration) })
	probe := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: "probe"}}
	e.Eventually(func() error { return e.Workload.SubResource("eviction").Create(e.ctx, probe, &policyv1.Eviction{}) }).
		Should(MatchError(ContainSubstring(inForce)))
}

func TestADrainOutlastsASlowEvictionWebhook(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withNoManager)
	// With one worker, a drain that waited for its evictions would keep every other Machine waiting.
	e.startManager(sandbox.InterlockOptions{Args: []string{"--machine-concurrency-per-cluster=1"}})
	e.newPolicy("workers")
	slow, other := e.servingMachine("slow"), e.servingMachine("other")
	for i := range 8 {
		e.barePodOn(slow, fmt.Sprint("pod-", i))
	}
	e.slowEvictions()
	e.must(e.DeleteMachine(e.ctx, slow))
	e.Eventually(e.machine(slow)).Should(beHeld(interlockv1.DrainingReason))
	e.must(e.DeleteMachine(e.ctx, other))
	e.Expect(e.terminated(other)).To(beDrained())
	e.Expect(e.terminated(slow)).To(beDrained())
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
