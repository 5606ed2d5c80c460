package e2e

import (
	"context"
	"encoding/pem"
	"errors"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func removeTaint(node *corev1.Node, key string) {
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

// onUntaint has the API server call intercept in the middle of each write that takes the start-up taint off the Node.
func (e *env) onUntaint(name string, intercept func(context.Context) admission.Response) {
	e.t.Helper()
	const inForce = "the test's webhook is in force"
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(ctx context.Context, request admission.Request) admission.Response {
		if ptr.Deref(request.DryRun, false) {
			return admission.Denied(inForce)
		}
		return intercept(ctx)
	})})
	e.t.Cleanup(server.Close)
	tainted := func(variable string) string {
		return "(has(" + variable + ".spec.taints) && " + variable + ".spec.taints.exists(t, t.key == '" + interlockv1.NotReadyTaint + "'))"
	}
	configuration := &admissionregistrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Webhooks: []admissionregistrationv1.ValidatingWebhook{{
			Name: "untaint.example.com",
			ClientConfig: admissionregistrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Update},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"nodes"}},
			}},
			ObjectSelector:          &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelHostname: name}},
			MatchConditions:         []admissionregistrationv1.MatchCondition{{Name: "untaints", Expression: tainted("oldObject") + " && !" + tainted("object")}},
			SideEffects:             new(admissionregistrationv1.SideEffectClassNoneOnDryRun),
			AdmissionReviewVersions: []string{"v1"},
		}},
	}
	e.must(e.Workload.Create(e.ctx, configuration))
	e.cleanup(func(ctx context.Context) error { return e.Workload.Delete(ctx, configuration) })
	e.Eventually(func() error {
		node, err := e.Node(e.ctx, name)
		removeTaint(node, interlockv1.NotReadyTaint)
		return errors.Join(err, e.Workload.Update(e.ctx, node, client.DryRunAll))
	}).Should(MatchError(ContainSubstring(inForce)))
}

func TestUntaintingSurvivesOtherWriters(t *testing.T) {
	t.Parallel()
	const otherTaint = "example.com/installing"
	e := newEnv(t, workersOnly)
	e.newPolicy("workers", withGates(vettedGate))
	instance := bornTainted()
	instance.Taints = append(instance.Taints, corev1.Taint{Key: otherTaint, Effect: corev1.TaintEffectNoSchedule})
	conflicting, raced := e.loneWorker("conflicting", bornTainted()), e.loneWorker("raced", instance)
	e.Eventually(e.Machines).WithArguments(e.ctx).Should(HaveEach(And(failGates("vetted"), HaveField("Status.NodeRef.Name", Not(BeEmpty())))))

	t.Log("five writes in a row conflict, and the Node does not change, so no event comes")
	var attempts atomic.Int32
	e.onUntaint(conflicting, func(context.Context) admission.Response {
		response := admission.Allowed("")
		if attempts.Add(1) <= 5 {
			conflict := apierrors.NewConflict(corev1.Resource("nodes"), conflicting, errors.New("the object has been modified")).Status()
			response.Allowed, response.Result = false, &conflict
		}
		return response
	})
	e.vet(conflicting)
	e.Eventually(e.machine(conflicting)).Should(havePassed())
	e.Expect(e.node(conflicting)()).To(beUntainted())
	e.Expect(attempts.Load()).To(BeNumerically(">", 5))

	t.Log("another controller removes its own taint between Interlock's read and its write")
	var removed atomic.Bool
	e.onUntaint(raced, func(ctx context.Context) admission.Response {
		if err := e.EditNode(ctx, raced, func(n *corev1.Node) { removeTaint(n, otherTaint) }); err != nil {
			return admission.Denied(err.Error())
		}
		removed.Store(true)
		return admission.Allowed("")
	})
	e.vet(raced)
	e.Eventually(e.machine(raced)).Should(havePassed())
	e.Expect(removed.Load()).To(BeTrue())
	e.Expect(e.node(raced)()).To(Satisfy(sandbox.Serving))
}
