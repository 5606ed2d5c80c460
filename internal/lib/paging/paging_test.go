package paging

import (
	"context"
	goruntime "runtime"
	"testing"
	"weak"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

func TestEveryListIsPagedAndTrimmed(t *testing.T) {
	for name, asked := range map[string]metav1.ListOptions{"the first": {ResourceVersion: "0", Limit: 500}, "a later one": {ResourceVersion: "7"}} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			source := &cache.ListWatch{ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
				g.Expect(options).To(Equal(metav1.ListOptions{Limit: 500, Continue: options.Continue}))
				return &corev1.NodeList{
					ListMeta: metav1.ListMeta{Continue: map[string]string{"": "more"}[options.Continue]},
					Items:    []corev1.Node{{Status: corev1.NodeStatus{Images: make([]corev1.ContainerImage, 1)}}},
				}, nil
			}}
			trimmed := Trimmed(source, func(object any) (any, error) {
				object.(*corev1.Node).Status.Images = nil
				return object, nil
			})
			g.Expect(cache.ToListerWithContext(trimmed).ListWithContext(t.Context(), asked)).
				To(And(HaveField("Continue", ""), HaveField("Items", And(HaveLen(2), HaveEach(HaveField("Status.Images", BeEmpty()))))))
		})
	}
}

func TestACachedObjectDoesNotKeepItsPage(t *testing.T) {
	g := NewWithT(t)
	var pages []weak.Pointer[corev1.Node]
	source := &cache.ListWatch{ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page := &corev1.NodeList{ListMeta: metav1.ListMeta{Continue: map[string]string{"": "more"}[options.Continue]}, Items: make([]corev1.Node, 3)}
		pages = append(pages, weak.Make(&page.Items[0]))
		return page, nil
	}}
	trimmed := Trimmed(source, func(object any) (any, error) { return object, nil })
	list, err := cache.ToListerWithContext(trimmed).ListWithContext(t.Context(), metav1.ListOptions{})
	g.Expect(err).NotTo(HaveOccurred())
	// This is how an informer takes the objects out of a list.
	cached, err := meta.ExtractListWithAlloc(list)
	g.Expect(err).NotTo(HaveOccurred())

	goruntime.GC()
	g.Expect(pages).To(And(HaveLen(2), HaveEach(HaveField("Value()", BeNil()))))
	g.Expect(cached).To(HaveLen(6))
}
