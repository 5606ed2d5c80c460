package webhook

import (
	"testing"

	"github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capi-interlock/interlock/internal/webhook/validation"
)

func TestValidationSparesAnUnchangedSpec(t *testing.T) {
	const (
		stored    = `{"metadata": {"finalizers": ["a"]}, "spec": {"wait": {"expression": "1"}}}`
		finalized = `{"metadata": {}, "spec": {"wait": {"expression": "1"}}}`
		edited    = `{"spec": {"wait": {"expression": "2"}}}`
		mended    = `{"spec": {"wait": {"expression": "true"}}}`
	)
	review := func(operation admissionv1.Operation, object string) admission.Response {
		var request admission.Request
		request.Operation, request.Object.Raw, request.OldObject.Raw = operation, []byte(object), []byte(stored)
		return specValidator(validation.Hook).Handle(t.Context(), request)
	}
	g := gomega.NewWithT(t)
	g.Expect(review(admissionv1.Update, finalized).Allowed).To(gomega.BeTrue())
	g.Expect(review(admissionv1.Update, mended).Allowed).To(gomega.BeTrue())
	g.Expect(review(admissionv1.Create, stored).Allowed).To(gomega.BeFalse())
	refusal := review(admissionv1.Update, edited)
	g.Expect(refusal.Allowed).To(gomega.BeFalse())
	g.Expect(refusal.Result.Details.Causes).To(gomega.ConsistOf(gomega.HaveField("Field", "spec.wait.expression")))
}
