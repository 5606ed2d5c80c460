package intern

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestMetaLosesOnlyTheManagedFields(t *testing.T) {
	want := metav1.ObjectMeta{
		Namespace: "team", Labels: map[string]string{"pool": "workers", "empty": ""},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "MachineSet", Name: "workers", UID: "1"}},
	}
	meta := want.DeepCopy()
	meta.ManagedFields = make([]metav1.ManagedFieldsEntry, 1)
	Meta(meta)
	NewWithT(t).Expect(*meta).To(Equal(want))
}

func TestOnlyEqualResourcesAreShared(t *testing.T) {
	g := NewWithT(t)
	list := func(name corev1.ResourceName, quantity string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110"), name: resource.MustParse(quantity)}
	}
	first := Resources(list("cpu", "4"))
	g.Expect(Resources(list("cpu", "8"))).To(Equal(list("cpu", "8")))
	g.Expect(Resources(list("gpu", "4"))).To(Equal(list("gpu", "4")))
	first["marked"] = resource.Quantity{}
	t.Cleanup(resourceLists.Clear)
	g.Expect(Resources(list("cpu", "4"))).To(HaveKey(corev1.ResourceName("marked")))
}
