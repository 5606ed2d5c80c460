package e2e

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// backupHook is another owner's, and keeps a drained Machine in its slot.
const backupHook = clusterv1.PreTerminateDeleteHookAnnotationPrefix + "/backup"

var oneDrain = new(intstr.FromInt32(1))

func (e *env) finishBackup(name string) {
	e.t.Helper()
	e.must(e.EditMachine(e.ctx, name, func(m *clusterv1.Machine) { delete(m.Annotations, backupHook) }))
}

// watchDrains follows every change to the Machines. The function it returns ends that, and gives the most that
// were past their turn at once while they had an instance.
func (e *env) watchDrains() func() int {
	e.t.Helper()
	changes, err := e.Management.Watch(e.ctx, &clusterv1.MachineList{}, client.InNamespace(e.Namespace))
	e.must(err)
	result := make(chan int, 1)
	go func() {
		draining, most := sets.New[string](), 0
		for change := range changes.ResultChan() {
			if m, ok := change.Object.(*clusterv1.Machine); ok {
				draining.Delete(m.Name)
				if change.Type != watch.Deleted && m.DeletionTimestamp != nil && slices.Contains(m.Finalizers, clusterv1.MachineFinalizer) &&
					!metav1.HasAnnotation(m.ObjectMeta, interlockv1.WaitForReplacementAnnotation) {
					most = max(most, draining.Insert(m.Name).Len())
				}
			}
		}
		result <- most
	}()
	return func() int {
		e.Expect(result).To(BeEmpty(), "the watch ended early")
		changes.Stop()
		return <-result
	}
}

func TestOneBudgetCoversAllPoolsThroughRestartsAndAChangeOfLeader(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withOwnManager)
	storage := map[string]string{"tier": "storage"}
	e.newPolicy("storage", withReplacement(interlockv1.Replacement{MaxConcurrentDrains: new(intstr.FromString("10%"))}),
		func(spec *interlockv1.LifecyclePolicySpec) { spec.MachineSelector.MatchLabels = storage })
	metal := e.newPool(sandbox.PoolOptions{Name: "metal", Replicas: 1, MaxUnavailable: 1, Labels: storage})
	ssd := e.newPool(sandbox.PoolOptions{Name: "ssd", Replicas: 1, Labels: storage})
	hdd := e.newPool(sandbox.PoolOptions{Name: "hdd", Replicas: 1, Labels: storage})
	first, second, last := e.settled(metal)[0], e.settled(ssd)[0], e.settled(hdd)[0]
	e.must(e.EditMachine(e.ctx, first, func(m *clusterv1.Machine) { m.Annotations[backupHook] = "someone-else" }))
	mostAtOnce := e.watchDrains()

	t.Log("with maxSurge 0 no replacement is waited for, and a Machine held before termination is in flight")
	e.must(metal.SetImage(e.ctx, sandbox.GoodImage))
	e.Eventually(e.machine(first)).Should(beHeld(interlockv1.WaitingForOtherHooksReason, "backup"))
	e.Eventually(e.eventNotes(first)).Should(ContainElement(ContainSubstring("can make no replacement")))
	e.must(ssd.SetImage(e.ctx, sandbox.GoodImage))
	e.Eventually(e.machine(second)).Should(beHeld(interlockv1.WaitingForDrainSlotReason, "policy storage", first))
	e.must(hdd.SetImage(e.ctx, sandbox.GoodImage))
	e.Eventually(e.machine(last)).Should(beHeld(interlockv1.WaitingForDrainSlotReason, first))

	e.manager.Kill()
	e.eraseHeld(second)
	e.must(e.manager.Start(e.ctx))
	e.Eventually(e.machine(second)).Should(beHeld(interlockv1.WaitingForDrainSlotReason, first))
	e.Consistently(e.servingNodes(ssd), 3*time.Second).Should(ContainElement(second))

	t.Log("a new manager finds the slot free and both asking at once, and serves the longest-waiting first")
	e.manager.Kill()
	e.must(e.EditMachine(e.ctx, first, func(m *clusterv1.Machine) {
		delete(m.Annotations, backupHook)
		delete(m.Annotations, interlockv1.WaitForDrainAnnotation)
	}))
	e.terminated(first)
	e.must(e.EditMachine(e.ctx, second, func(m *clusterv1.Machine) { m.Annotations[backupHook] = "someone-else" }))
	leader := e.startManager(sandbox.InterlockOptions{LeaderElect: true})
	e.Eventually(e.machine(second)).Should(beHeld(interlockv1.WaitingForOtherHooksReason, "backup"))
	e.Eventually(e.machine(last)).Should(beHeld(interlockv1.WaitingForDrainSlotReason, second))

	t.Log("a standby takes over from a leader that dies with the slot taken")
	e.startManager(sandbox.InterlockOptions{LeaderElect: true})
	leader.Kill()
	e.finishBackup(second)
	for _, pool := range []*sandbox.Pool{metal, ssd, hdd} {
		e.settled(pool)
	}
	e.Expect(mostAtOnce()).To(Equal(1))
	e.Expect(e.Terminations()).To(HaveExactElements(HaveField("Name", first), HaveField("Name", second), HaveField("Name", last)))
	e.Expect(e.Terminations()).To(HaveEach(beDrained()))
}
