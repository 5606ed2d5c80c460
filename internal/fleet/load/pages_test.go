package load

import (
	"context"
	"strconv"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

func TestALongListOfMachinesIsReadInPagesAndTrimmed(t *testing.T) {
	const total = 2*pageSize + 1
	g := NewWithT(t)
	var limits []int64
	api := interceptor.NewClient(nil, interceptor.Funcs{List: func(_ context.Context, _ client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
		asked := new(client.ListOptions).ApplyOptions(options)
		limits = append(limits, asked.Limit)
		from, _ := strconv.Atoi(asked.Continue)
		until := min(from+pageSize, total)
		for i := from; i < until; i++ {
			object := metav1.ObjectMeta{Namespace: asked.Namespace, Name: strconv.Itoa(i), ManagedFields: []metav1.ManagedFieldsEntry{{}}}
			switch page := list.(type) {
			case *clusterv1.MachineList:
				page.Items = append(page.Items, clusterv1.Machine{ObjectMeta: object})
			case *metav1.PartialObjectMetadataList:
				page.Items = append(page.Items, metav1.PartialObjectMetadata{ObjectMeta: object})
			}
		}
		if until < total {
			list.SetContinue(strconv.Itoa(until))
		}
		return nil
	}})

	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "prod"}}
	machines, err := liveMachines(t.Context(), api, versions{}.reader(g, new(int)), cluster)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(limits).To(And(HaveLen(6), HaveEach(int64(pageSize))), "three pages of versions, and three of Machines")
	g.Expect(machines).To(HaveLen(total))
	for i, m := range machines {
		g.Expect(m.ObjectMeta).To(And(HaveField("Namespace", "prod"), HaveField("Name", strconv.Itoa(i)), HaveField("ManagedFields", BeEmpty())))
	}
}
