package load

import (
	"context"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

// versions has resource versions by Machine name.
type versions map[string]string

func (v versions) reader(g Gomega, gets *int) client.Reader {
	scheme := runtime.NewScheme()
	g.Expect(clusterv1.AddToScheme(scheme)).To(Succeed())
	builder := fake.NewClientBuilder().WithScheme(scheme).
		WithIndex(&clusterv1.Machine{}, ClusterIndex, func(o client.Object) []string { return []string{ClusterKey(o).Name} }).
		WithInterceptorFuncs(interceptor.Funcs{Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, o client.Object, _ ...client.GetOption) error {
			*gets++
			return c.Get(ctx, key, o)
		}})
	for name, version := range v {
		builder.WithObjects(&clusterv1.Machine{
			ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: version, Labels: labelled("prod")},
			Spec:       clusterv1.MachineSpec{ClusterName: "prod"},
		})
	}
	return builder.Build()
}

func TestLiveMachinesAreThoseOfTheAPIServer(t *testing.T) {
	many := versions{}
	for i := range maxFetched + 1 {
		many[fmt.Sprint("m", i)] = "2"
	}
	for name, tc := range map[string]struct {
		cached, live versions
		gets         int
	}{
		"the cache is current":     {versions{"a": "1", "b": "1"}, versions{"a": "1", "b": "1"}, 0},
		"one has changed":          {versions{"a": "1", "b": "1"}, versions{"a": "1", "b": "2"}, 1},
		"one is new":               {versions{"a": "1"}, versions{"a": "1", "b": "1"}, 1},
		"one is gone":              {versions{"a": "1", "b": "1"}, versions{"a": "1"}, 0},
		"too many to fetch singly": {versions{"m0": "1"}, many, 0},
	} {
		t.Run(name, func(t *testing.T) {
			g, gets := NewWithT(t), 0
			cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "prod"}}
			machines, err := liveMachines(t.Context(), tc.live.reader(g, &gets), tc.cached.reader(g, new(int)), cluster)
			g.Expect(machines, err).To(HaveLen(len(tc.live)))
			for _, m := range machines {
				g.Expect(tc.live).To(HaveKeyWithValue(m.Name, m.ResourceVersion))
			}
			g.Expect(gets).To(Equal(tc.gets))
		})
	}
}
