package webhook

import (
	"context"
	"net/http"
	"reflect"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capi-interlock/interlock/internal/webhook/validation"
)

// +kubebuilder:webhook:name=validation.lifecyclepolicy.interlock.cluster.x-k8s.io,path=/validate-lifecyclepolicy,mutating=false,failurePolicy=fail,sideEffects=None,groups=interlock.cluster.x-k8s.io,resources=lifecyclepolicies,verbs=create;update,versions=v1alpha1,admissionReviewVersions=v1
// +kubebuilder:webhook:name=validation.machinehook.interlock.cluster.x-k8s.io,path=/validate-machinehook,mutating=false,failurePolicy=fail,sideEffects=None,groups=interlock.cluster.x-k8s.io,resources=machinehooks,verbs=create;update,versions=v1alpha1,admissionReviewVersions=v1
// +kubebuilder:webhook:name=validation.machinemaintenance.interlock.cluster.x-k8s.io,path=/validate-machinemaintenance,mutating=false,failurePolicy=fail,sideEffects=None,groups=interlock.cluster.x-k8s.io,resources=machinemaintenances,verbs=create;update,versions=v1alpha1,admissionReviewVersions=v1

// SetupValidation serves the validating webhooks of Interlock's own kinds.
func SetupValidation(mgr ctrl.Manager) error {
	server := mgr.GetWebhookServer()
	server.Register("/validate-lifecyclepolicy", specValidator(validation.Policy))
	server.Register("/validate-machinehook", specValidator(validation.Hook))
	server.Register("/validate-machinemaintenance", specValidator(validation.Maintenance))
	return nil
}

// specValidator works on the raw object, because controller-runtime's typed validators drop unknown fields.
func specValidator[T any](validate func(*T) field.ErrorList) *admission.Webhook {
	handle := func(_ context.Context, request admission.Request) admission.Response {
		spec, err := specOf(request.Object.Raw)
		if err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		var stored *T
		if old, err := specOf(request.OldObject.Raw); err == nil && request.Operation == admissionv1.Update {
			// Finalizers and labels must stay writable on an object that an earlier release accepted.
			if reflect.DeepEqual(old, spec) {
				return admission.Allowed("")
			}
			stored, _ = validation.Decode[T](old)
		}
		object, errs := validation.Decode[T](spec)
		if len(errs) == 0 {
			errs = append(validate(object), validation.Cost(object, stored)...)
		}
		if len(errs) == 0 {
			return admission.Allowed("")
		}
		status := apierrors.NewInvalid(schema.GroupKind{Group: request.Kind.Group, Kind: request.Kind.Kind}, request.Name, errs).Status()
		return admission.Response{AdmissionResponse: admissionv1.AdmissionResponse{Result: &status}}
	}
	return &admission.Webhook{Handler: admission.HandlerFunc(handle)}
}

func specOf(raw []byte) (any, error) {
	var object map[string]any
	err := json.Unmarshal(raw, &object)
	return object["spec"], err
}
