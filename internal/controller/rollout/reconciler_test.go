package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	clocktesting "k8s.io/utils/clock/testing"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/fleettest"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
	"github.com/capi-interlock/interlock/internal/workload"
)

// unconnected is a clustercache that never connects.
type unconnected struct{ clustercache.ClusterCache }

func (unconnected) GetRESTConfig(context.Context, client.ObjectKey) (*rest.Config, error) {
	return nil, clustercache.ErrClusterNotConnected
}

func (unconnected) GetHealthCheckingState(context.Context, client.ObjectKey) clustercache.HealthCheckingState {
	return clustercache.HealthCheckingState{}
}

// rig is a management cluster with one Cluster, whose pool rolls from v1 to v2 under a canary of two steps that pause.
type rig struct {
	*WithT
	*Reconciler
	ctx     context.Context
	store   client.Client
	clock   *clocktesting.FakePassiveClock
	cluster *clusterv1.Cluster
	policy  *interlockv1.LifecyclePolicy
	old     *clusterv1.Machine
	// writes has each attempt, such as "create *v1alpha1.MachineRollout". Those in refused fail.
	writes, refused []string
	// rolloutsUncached hides the MachineRollouts from lists.
	rolloutsUncached bool
}

const (
	createsRollout, updatesRollout = "create *v1alpha1.MachineRollout", "update *v1alpha1.MachineRollout"
	deletesRollout, patchesCluster = "delete *v1alpha1.MachineRollout", "patch *v1beta2.Cluster"
)

func newRig(t *testing.T) *rig {
	r := &rig{WithT: NewWithT(t), ctx: t.Context(), clock: clocktesting.NewFakePassiveClock(fleettest.Noon)}
	ofSet := func(set string) fleettest.Trait {
		return func(m *clusterv1.Machine) { m.Labels = map[string]string{clusterv1.MachineSetNameLabel: set} }
	}
	f := fleettest.Rollout(2, 1, fleettest.Machine("a", "v1", fleettest.Passed, ofSet("v1")), fleettest.Machine("b", "v1", fleettest.Passed, ofSet("v1")),
		fleettest.Machine("new", "v2", fleettest.Passed, ofSet("v2")))
	r.cluster, r.old = &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "prod", UID: "prod"}}, &f.Machines[0]
	r.policy = &interlockv1.LifecyclePolicy{ObjectMeta: metav1.ObjectMeta{Name: "all"}}
	r.policy.Spec.Replacement.Canary = &interlockv1.Canary{
		Steps: []interlockv1.CanaryStep{{Replaced: intstr.FromInt32(1), Pause: true}, {Replaced: intstr.FromInt32(2), Pause: true}},
	}
	objects := []client.Object{r.cluster, r.policy, &f.Deployments[0], &f.Sets[0], &f.Sets[1], &f.Machines[0], &f.Machines[1], &f.Machines[2]}
	for _, object := range objects {
		object.SetNamespace("fleet")
		object.SetResourceVersion("")
	}
	f.Deployments[0].Spec.ClusterName, f.Sets[0].Spec.ClusterName, f.Sets[1].Spec.ClusterName = "prod", "prod", "prod"
	for i := range f.Machines {
		f.Machines[i].Spec.ClusterName = "prod"
	}

	scheme := runtime.NewScheme()
	r.Expect(errors.Join(clusterv1.AddToScheme(scheme), interlockv1.AddToScheme(scheme))).To(Succeed())
	builder := fake.NewClientBuilder().WithScheme(scheme).WithObjects(objects...)
	r.Expect(load.AddIndexes(r.ctx, indexer{builder})).To(Succeed())
	store := builder.Build()
	r.store = store
	r.Reconciler = &Reconciler{Client: interceptor.NewClient(store, r.interceptors()), API: store}
	r.restart()
	return r
}

type indexer struct{ *fake.ClientBuilder }

func (i indexer) IndexField(_ context.Context, object client.Object, field string, extract client.IndexerFunc) error {
	i.WithIndex(object, field, extract)
	return nil
}

func (r *rig) interceptors() interceptor.Funcs {
	attempt := func(verb string, object client.Object, write func() error) error {
		name := fmt.Sprintf("%s %T", verb, object)
		if r.writes = append(r.writes, name); slices.Contains(r.refused, name) {
			return errors.New("refused")
		}
		return write()
	}
	return interceptor.Funcs{
		Create: func(ctx context.Context, c client.WithWatch, o client.Object, _ ...client.CreateOption) error {
			return attempt("create", o, func() error { return c.Create(ctx, o) })
		},
		Update: func(ctx context.Context, c client.WithWatch, o client.Object, _ ...client.UpdateOption) error {
			return attempt("update", o, func() error { return c.Update(ctx, o) })
		},
		Delete: func(ctx context.Context, c client.WithWatch, o client.Object, _ ...client.DeleteOption) error {
			return attempt("delete", o, func() error { return c.Delete(ctx, o) })
		},
		Patch: func(ctx context.Context, c client.WithWatch, o client.Object, patch client.Patch, _ ...client.PatchOption) error {
			return attempt("patch", o, func() error { return c.Patch(ctx, o, patch) })
		},
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			if _, isRollouts := list.(*interlockv1.MachineRolloutList); isRollouts && r.rolloutsUncached {
				return nil
			}
			return c.List(ctx, list, options...)
		},
	}
}

// restart loses all that the manager had in memory.
func (r *rig) restart() {
	r.Reconciler = &Reconciler{
		Client: r.Client, API: r.API, Workloads: workload.NewTracker(unconnected{}), Recorder: events.NewFakeRecorder(100), Clock: r.clock,
		History: func(client.ObjectKey, interlockv1.HistoryEvent) {},
		Options: Options{Serves: func(*clusterv1.Cluster) bool { return true }},
	}
}

// reconcile returns the writes that it attempted.
func (r *rig) reconcile() ([]string, error) {
	r.writes = nil
	r.clock.SetTime(r.clock.Now().Add(time.Second))
	_, err := r.Reconcile(r.ctx, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(r.cluster)})
	return r.writes, err
}

func (r *rig) edit(object client.Object, change func()) {
	r.Expect(r.store.Get(r.ctx, client.ObjectKeyFromObject(object), object)).To(Succeed())
	change()
	r.Expect(r.store.Update(r.ctx, object)).To(Succeed())
}

func (r *rig) rollouts() []interlockv1.MachineRollout {
	var list interlockv1.MachineRolloutList
	r.Expect(r.store.List(r.ctx, &list)).To(Succeed())
	return list.Items
}

// storeRollout puts the pool's rollout on record, as an earlier manager would have.
func (r *rig) storeRollout(stored interlockv1.PoolRollout) {
	stored.Revision.Name, stored.Replaces = "v2", true
	for _, object := range (record.Rollouts{Pools: map[record.Owner]interlockv1.PoolRollout{fleettest.Workers: stored}}).Objects(r.cluster) {
		r.Expect(r.store.Create(r.ctx, &object)).To(Succeed())
	}
}

func (r *rig) pace() rollout.Pace {
	return r.memory.of(client.ObjectKeyFromObject(r.cluster)).answers.Paces[fleettest.Workers]
}

func TestAPacedPoolGetsOneMachineRollout(t *testing.T) {
	r := newRig(t)
	r.Expect(r.Verdict(r.old).Known).To(BeFalse())
	r.Expect(r.reconcile()).To(ConsistOf(createsRollout))
	r.Expect(r.rollouts()).To(ConsistOf(And(
		HaveField("ClusterName", "prod"), HaveField("Pool.Name", "workers"), HaveField("Revision.Name", "v2"), HaveField("State", interlockv1.ProgressingReason),
		HaveField("OwnerReferences", ConsistOf(HaveField("UID", r.cluster.UID))), HaveField("Halt", BeNil()))))
	r.Expect(r.Verdict(r.old)).To(And(HaveField("Known", true), HaveField("SkipsPacing", false)))

	t.Log("it is not written again, whether the cache has it or not, or by another manager")
	r.rolloutsUncached = true
	r.Expect(r.reconcile()).To(BeEmpty())
	r.rolloutsUncached = false
	r.restart()
	r.Expect(r.reconcile()).To(BeEmpty())

	t.Log("it goes with the canary")
	r.edit(r.policy, func() { r.policy.Spec.Replacement.Canary = nil })
	r.Expect(r.reconcile()).To(ConsistOf(deletesRollout))
	r.Expect(r.Verdict(r.old)).To(Equal(rollout.Unpaced))
}

func TestAPausedClusterIsLeftAlone(t *testing.T) {
	r := newRig(t)
	r.edit(r.cluster, func() { r.cluster.Spec.Paused = new(true) })
	r.Ask(r.old)
	r.Expect(r.reconcile()).To(BeEmpty())
	r.Expect(r.memory.clusters).To(BeEmpty())
}

func TestNothingGoesOnARecordThatWasNotStored(t *testing.T) {
	r := newRig(t)
	r.refused = []string{createsRollout}
	_, err := r.reconcile()
	r.Expect(err).To(MatchError(ContainSubstring("refused")))
	r.Expect(r.pace().Stop.Reason).To(Equal(interlockv1.RetryingReason))
}

// After a clusterctl move, the cache may show the Cluster unpaused before it has the MachineRollouts.
func TestAHaltThatTheCacheLacksIsNotWrittenOver(t *testing.T) {
	r := newRig(t)
	r.storeRollout(interlockv1.PoolRollout{Halt: &interlockv1.Halt{Message: "it crashes"}, Canary: &interlockv1.CanaryProgress{}})
	r.rolloutsUncached = true
	r.Expect(r.reconcile()).To(ConsistOf(createsRollout))
	r.Expect(r.Verdict(r.old).Known).To(BeFalse())

	r.rolloutsUncached = false
	r.Expect(r.reconcile()).NotTo(ContainElement(createsRollout))
	r.Expect(r.pace().Stop).To(Equal(rollout.Hold{Reason: interlockv1.RolloutHaltedReason, Message: "it crashes"}))
}

func TestAPromotionEndsOneStepThoughItsAnnotationCannotBeRemoved(t *testing.T) {
	r := newRig(t)
	// Two Machines have gone already, so the second step waits, and could be promoted, as soon as the first is over.
	r.storeRollout(interlockv1.PoolRollout{
		Canary: &interlockv1.CanaryProgress{Size: 2, Gone: 2, Step: 1, Steps: 2, Allowed: 1}, Wait: &interlockv1.RolloutWait{Reason: interlockv1.WaitingForPromotionReason},
	})
	r.edit(r.cluster, func() { r.cluster.Annotations = map[string]string{interlockv1.PromoteAnnotation: ""} })
	r.refused = []string{patchesCluster}
	for range 2 {
		_, err := r.reconcile()
		r.Expect(err).To(HaveOccurred())
		r.restart()
	}
	r.refused = nil
	r.Expect(r.reconcile()).To(HaveExactElements(patchesCluster, updatesRollout))
	r.Expect(r.rollouts()).To(ConsistOf(And(HaveField("Step", "2/2"), HaveField("Canary.Passed", int32(1)), HaveField("RequestTaken", false))))
}

func TestTheAnnotationKeepsARolloutUntilItIsAMachineRollout(t *testing.T) {
	r := newRig(t)
	r.edit(r.cluster, func() {
		record.Write(r.cluster, record.Cluster{HadPassedNode: true, Unmigrated: []byte(`{"rollouts":{"MachineDeployment workers":{
			"revision":{"name":"v2","halted":true},"replaces":true,"canary":{"step":1,"steps":2},"wait":{"reason":"RolloutHalted","message":"it crashes"}}}}`)})
	})
	r.refused = []string{createsRollout}
	attempted, err := r.reconcile()
	r.Expect(err).To(HaveOccurred())
	r.Expect(attempted).NotTo(ContainElement(patchesCluster))

	r.refused = nil
	r.Expect(r.reconcile()).To(HaveExactElements(createsRollout, patchesCluster))
	r.Expect(r.rollouts()).To(ConsistOf(HaveField("Halt.Message", "it crashes")))
	r.Expect(r.store.Get(r.ctx, client.ObjectKeyFromObject(r.cluster), r.cluster)).To(Succeed())
	r.Expect(record.Read[record.Cluster](r.cluster)).To(Equal(record.Cluster{HadPassedNode: true}))
}

func TestOnePassAdvancesTheRolloutAndAnswersAMachine(t *testing.T) {
	r := newRig(t)
	r.edit(r.old, func() { r.old.Labels[clusterv1.ClusterNameLabel] = "prod" })
	r.Expect(r.store.Delete(r.ctx, r.old)).To(Succeed())
	r.Ask(r.old)
	r.Expect(r.reconcile()).To(ConsistOf(createsRollout))
	r.Expect(r.Of(r.old).Read(r.old, r.clock.Now()).Cause).NotTo(BeEmpty())
}
