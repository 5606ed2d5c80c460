package e2e

import (
	"context"
	"errors"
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
	tainted := func(variable string) string {
		return "(has(" + variable + ".spec.taints) && " + variable + ".spec.taints.exists(t, t.key == '" + interlockv1.NotReadyTaint + "'))"
	}
	e.newWorkloadWebhook(admissionregistrationv1.Update, "nodes", func(ctx context.Context, request admission.Request) admission.Response {
		if ptr.Deref(request.DryRun, false) {
			return admission.Denied(webhookInForce)
		}
		return intercept(ctx)
	}, func(webhook *admissionregistrationv1.ValidatingWebhook) {
		webhook.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelHostname: name}}
		webhook.MatchConditions = []admissionregistrationv1.MatchCondition{{Name: "untaints", Expression: tainted("oldObject") + " && !" + tainted("object")}}
	})
	e.Eventually(func() error {
		node, err := e.Node(e.ctx, name)
		removeTaint(node, interlockv1.NotReadyTaint)
		return errors.Join(err, e.Workload.Update(e.ctx, node, client.DryRunAll))
	}).Should(MatchError(ContainSubstring(webhookInForce)))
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
