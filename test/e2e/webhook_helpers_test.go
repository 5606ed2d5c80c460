package e2e

import (
	"context"
	"encoding/pem"
	"net/http/httptest"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// webhookInForce is what a test's webhook answers to a probe.
const webhookInForce = "the test's webhook is in force"

// newWorkloadWebhook has the workload API server ask handle about one operation on a core resource. That server is
// shared, so narrow must keep the webhook to the test's own objects.
func (e *env) newWorkloadWebhook(operation admissionregistrationv1.OperationType, resource string, handle admission.HandlerFunc,
	narrow func(*admissionregistrationv1.ValidatingWebhook),
) {
	e.t.Helper()
	server := httptest.NewTLSServer(&admission.Webhook{Handler: handle})
	e.t.Cleanup(server.Close)
	webhook := admissionregistrationv1.ValidatingWebhook{
		Name: "test.example.com",
		ClientConfig: admissionregistrationv1.WebhookClientConfig{
			URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
		},
		Rules: []admissionregistrationv1.RuleWithOperations{{
			Operations: []admissionregistrationv1.OperationType{operation},
			Rule:       admissionregistrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{resource}},
		}},
		SideEffects:             new(admissionregistrationv1.SideEffectClassNoneOnDryRun),
		AdmissionReviewVersions: []string{"v1"},
	}
	narrow(&webhook)
	configuration := &admissionregistrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{GenerateName: e.Name + "-"}, Webhooks: []admissionregistrationv1.ValidatingWebhook{webhook},
	}
	e.must(e.Workload.Create(e.ctx, configuration))
	e.cleanup(func(ctx context.Context) error { return e.Workload.Delete(ctx, configuration) })
}
