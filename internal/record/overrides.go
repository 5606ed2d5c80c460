package record

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/text"
)

const maxOverrides, maxOverrideText = 8, 300

// Overrides are apart from the record, since the plugin writes them too. Any that cannot be read are left out.
func Overrides(machine metav1.Object) (overrides []interlockv1.Override) {
	if json.Unmarshal([]byte(machine.GetAnnotations()[interlockv1.OverridesAnnotation]), &overrides) != nil {
		return nil
	}
	overrides = slices.DeleteFunc(overrides, func(o interlockv1.Override) bool { return o.At.IsZero() })
	for i := range overrides {
		o := &overrides[i]
		o.What, o.Reason = text.Truncate(o.What, maxOverrideText), text.Truncate(o.Reason, maxOverrideText)
	}
	return overrides[max(0, len(overrides)-maxOverrides):]
}

// AddOverride notes one more.
func AddOverride(machine *metav1.ObjectMeta, override interlockv1.Override) {
	// Strings and times always marshal.
	encoded, _ := json.Marshal(append(Overrides(machine), override))
	metav1.SetMetaDataAnnotation(machine, interlockv1.OverridesAnnotation, string(encoded))
}
