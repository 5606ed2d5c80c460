package history

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	clocktesting "k8s.io/utils/clock/testing"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/record"
)

func TestEntriesOutlastAFailedWriteAndARest(t *testing.T) {
	g, scheme := NewWithT(t), runtime.NewScheme()
	g.Expect(errors.Join(clusterv1.AddToScheme(scheme), interlockv1.AddToScheme(scheme))).To(Succeed())
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "prod"}}
	key, refusal := client.ObjectKeyFromObject(cluster), errors.New("over quota")
	c := fake.NewClientBuilder().WithScheme(scheme).WithObjects(cluster).WithInterceptorFuncs(interceptor.Funcs{
		Create: func(ctx context.Context, c client.WithWatch, object client.Object, _ ...client.CreateOption) error {
			if refusal != nil {
				return refusal
			}
			return c.Create(ctx, object)
		},
	}).Build()
	now := clocktesting.NewFakePassiveClock(time.Now())
	r := &Reconciler{Client: c, API: c, Clock: now, Serves: func(*clusterv1.Cluster) bool { return true }, Limit: 10}
	ended := func(names ...string) (stored []string) {
		for _, name := range names {
			r.note(key, func(b *backlog) { b.entries = append(b.entries, interlockv1.HistoryEntry{Machine: name}) })
			r.Record(key, interlockv1.HistoryEvent{What: interlockv1.HistoryRolloutHalted})
		}
		_, _ = r.Reconcile(t.Context(), ctrl.Request{NamespacedName: key})
		object := &interlockv1.MachineHistory{}
		g.Expect(client.IgnoreNotFound(c.Get(t.Context(), key, object))).To(Succeed())
		for _, entry := range object.Entries {
			stored = append(stored, entry.Machine)
		}
		g.Expect(object.Events).To(HaveLen(len(stored)))
		return stored
	}
	g.Expect(ended("a")).To(BeEmpty())
	refusal = nil
	g.Expect(ended("b")).To(ConsistOf("a", "b"))
	g.Expect(ended("c")).To(ConsistOf("a", "b"))
	now.SetTime(now.Now().Add(time.Second))
	g.Expect(ended()).To(ConsistOf("a", "b", "c"))
	now.SetTime(now.Now().Add(time.Second))
	ended()
	g.Expect(r.backlogs).To(BeEmpty(), "a Cluster at rest takes no memory")
}

func TestWhatEndsOnAMachineIsStoredForItsCluster(t *testing.T) {
	now := metav1.NewTime(time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC))
	machine := func(name string, stored record.Machine) *clusterv1.Machine {
		m := &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: name, CreationTimestamp: now}, Spec: clusterv1.MachineSpec{ClusterName: "prod"}}
		record.Write(m, stored)
		return m
	}
	for name, test := range map[string]struct {
		cluster metav1.ObjectMeta
		limit   int
		// stored is nil if no MachineHistory is to be created.
		stored []string
	}{
		"a deletion and a maintenance": {metav1.ObjectMeta{Name: "prod", UID: "ours"}, 10, []string{"deleted Rollout", "repaired Maintenance"}},
		"more than the limit":          {metav1.ObjectMeta{Name: "prod", UID: "ours"}, 1, []string{"repaired Maintenance"}},
		"another shard's Cluster":      {metav1.ObjectMeta{Name: "prod", UID: "theirs"}, 10, nil},
		"a deleting Cluster":           {metav1.ObjectMeta{Name: "prod", UID: "ours", DeletionTimestamp: &now, Finalizers: []string{clusterv1.ClusterFinalizer}}, 10, nil},
		"no such Cluster":              {metav1.ObjectMeta{Name: "staging", UID: "ours"}, 10, nil},
	} {
		t.Run(name, func(t *testing.T) {
			g, scheme := NewWithT(t), runtime.NewScheme()
			g.Expect(errors.Join(clusterv1.AddToScheme(scheme), interlockv1.AddToScheme(scheme))).To(Succeed())
			test.cluster.Namespace = "fleet"
			c := fake.NewClientBuilder().WithScheme(scheme).WithObjects(&clusterv1.Cluster{ObjectMeta: test.cluster}).Build()
			r := &Reconciler{
				Client: c, API: c, Clock: clocktesting.NewFakePassiveClock(now.Time), Limit: test.limit,
				Serves: func(cluster *clusterv1.Cluster) bool { return cluster.UID == "ours" },
			}
			queue := workqueue.NewTypedRateLimitingQueue(reconciling.Backoff())
			defer queue.ShutDown()
			g.Expect(r.clusters.Start(t.Context(), queue)).To(Succeed())

			r.onMachineChange(nil, machine("repaired", record.Machine{}))
			g.Expect(queue.Len()).To(BeZero(), "nothing has ended yet")
			r.onMachineChange(machine("deleted", record.Machine{Deletion: &record.Deletion{Cause: interlockv1.CauseRollout}}), nil)
			r.onMachineChange(machine("repaired", record.Machine{Maintenance: &record.Maintenance{StartedAt: now}}), machine("repaired", record.Machine{}))
			g.Expect(queue.Len()).To(Equal(1))
			request, _ := queue.Get()
			g.Expect(r.Reconcile(t.Context(), request)).Error().NotTo(HaveOccurred())
			g.Expect(r.backlogs[request.NamespacedName].hasWork()).To(BeFalse())

			object := &interlockv1.MachineHistory{}
			err := c.Get(t.Context(), client.ObjectKey{Namespace: "fleet", Name: "prod"}, object)
			if test.stored == nil {
				g.Expect(err).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
				return
			}
			g.Expect(err).NotTo(HaveOccurred())
			var stored []string
			for _, entry := range object.Entries {
				stored = append(stored, entry.Machine+" "+entry.Cause)
			}
			g.Expect(stored).To(Equal(test.stored))
			g.Expect(object.OwnerReferences).To(ConsistOf(And(HaveField("Kind", "Cluster"), HaveField("UID", test.cluster.UID))))
		})
	}
}
