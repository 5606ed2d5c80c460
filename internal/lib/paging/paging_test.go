package paging

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

func TestAPageIsAskedForAndTrimmed(t *testing.T) {
	g := NewWithT(t)
	source := &cache.ListWatch{ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
		g.Expect(options).To(Equal(metav1.ListOptions{Limit: 500}))
		return &corev1.NodeList{
			ListMeta: metav1.ListMeta{Continue: "more"},
			Items:    []corev1.Node{{Status: corev1.NodeStatus{Images: make([]corev1.ContainerImage, 1)}}},
		}, nil
	}}
	trimmed := Trimmed(source, func(object any) (any, error) {
		object.(*corev1.Node).Status.Images = nil
		return object, nil
	})
	g.Expect(cache.ToListerWithContext(trimmed).ListWithContext(t.Context(), metav1.ListOptions{ResourceVersion: "0", Limit: 500})).
		To(And(HaveField("Continue", "more"), HaveField("Items", ConsistOf(HaveField("Status.Images", BeEmpty())))))
}
