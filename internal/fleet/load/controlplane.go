package load

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/fleet"
)

// ControlPlaneTemplate is what a control plane makes its Machines from.
type ControlPlaneTemplate struct {
	// Digest changes with any part of the spec that may replace Machines.
	Digest string
	// Infrastructure is the name of the infrastructure template.
	Infrastructure, Version, Release string
}

// ControlPlane reads a control plane's template. Its kind is its provider's, so there is no type for it. The fields read
// here are those of Cluster API's contract.
func ControlPlane(ctx context.Context, api client.Reader, pool *fleet.Pool) (template ControlPlaneTemplate, _ error) {
	member, object := pool.Members[0], &unstructured.Unstructured{}
	object.SetAPIVersion(metav1.GetControllerOfNoCopy(member).APIVersion)
	object.SetKind(pool.Owner.Kind)
	if err := api.Get(ctx, client.ObjectKey{Namespace: member.Namespace, Name: pool.Owner.Name}, object); err != nil {
		return template, fmt.Errorf("reading %s: %w", pool.Owner, err)
	}
	// A field that is missing, or of another type, reads as empty.
	spec, _, _ := unstructured.NestedMap(object.Object, "spec")
	annotations, _, _ := unstructured.NestedStringMap(spec, "machineTemplate", "metadata", "annotations")
	template.Release = fleet.ReleaseOf(annotations)
	template.Version, _, _ = unstructured.NestedString(spec, "version")
	if template.Infrastructure, _, _ = unstructured.NestedString(spec, "machineTemplate", "spec", "infrastructureRef", "name"); template.Infrastructure == "" {
		// This is where the contract v1beta1 has it.
		template.Infrastructure, _, _ = unstructured.NestedString(spec, "machineTemplate", "infrastructureRef", "name")
	}

	// These two change no Machine's template.
	unstructured.RemoveNestedField(spec, "replicas")
	unstructured.RemoveNestedField(spec, "machineTemplate", "metadata")
	text, err := json.Marshal(spec)
	template.Digest = fmt.Sprintf("%.5x", sha256.Sum256(text))
	return template, err
}
