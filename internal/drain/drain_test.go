package drain

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

func TestWhatCountsAsEmpty(t *testing.T) {
	agent := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "agent"}}
	completed := func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded }
	for name, tc := range map[string]struct {
		pod   *corev1.Pod
		empty bool
	}{
		"ordinary pod":               {pod("web"), false},
		"pod on another Node":        {pod("web", func(p *corev1.Pod) { p.Spec.NodeName = "n2" }), true},
		"DaemonSet pod":              {pod("agent", ownedBy("DaemonSet")), true},
		"orphaned DaemonSet pod":     {pod("old-agent", ownedBy("DaemonSet")), false},
		"skipped by label":           {pod("web", labelled(clusterv1.PodDrainLabel, "skip")), true},
		"skipped by rule":            {pod("storage"), true},
		"completed":                  {pod("web", completed), true},
		"long past its grace period": {pod("web", goingAt(-time.Hour, 30)), false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Observe, tc.pod, agent.DeepCopy(), rule("storage", skip))
			r.Node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
			r.Expect(r.client.Status().Update(t.Context(), r.Node)).To(Succeed())
			r.Expect(r.pass().Empty).To(Equal(tc.empty))
			r.Expect(r.writes).To(BeEmpty())
		})
	}
}

func TestAFinishedPodIsLeftAlone(t *testing.T) {
	agent := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "agent"}}
	failed := func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed }
	for _, mode := range []Mode{Observe, Evict, Force} {
		r := newRig(t, mode, agent.DeepCopy(), pod("agent", ownedBy("DaemonSet"), failed),
			pod("awaited", labelled(clusterv1.PodDrainLabel, "wait-completed"), failed), pod("kept", goingAt(0, 30), failed))
		r.Expect(r.pass()).To(And(HaveField("Empty", true), HaveField("Finished", true)))
		r.Expect(r.writes).To(BeEmpty())
	}
}

func TestCordonIsReadLive(t *testing.T) {
	r := newRig(t, Evict)
	live := r.Node.DeepCopy()
	live.Spec.Unschedulable = false
	r.Expect(r.client.Update(t.Context(), live)).To(Succeed())
	r.Expect(r.pass()).To(And(HaveField("Empty", false), HaveField("Message", "Node n1 is not cordoned")))
}

func refusedByBudget() error {
	refusal := apierrors.NewTooManyRequests("no", 0)
	refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause}}
	return refusal
}

func TestARefusedEvictionIsTriedAgainOnlyWhenItsBudgetOrTimeAllows(t *testing.T) {
	keepDB := budget("keep-db", "db")
	r := newRig(t, Evict, pod("db"), pod("api"), keepDB, budget("keep-api", "api"))
	r.refuse["db"], r.refuse["api"] = refusedByBudget(), refusedByBudget()
	first := r.pass()
	r.Expect(r.writes).To(ConsistOf("evict api", "evict db"))

	r.Now = r.Now.Add(time.Second)
	r.Expect(r.pass()).To(Equal(first))
	r.Expect(r.writes).To(BeEmpty())

	keepDB.Status.DisruptionsAllowed = 1
	r.Expect(r.client.Status().Update(t.Context(), keepDB)).To(Succeed())
	r.pass()
	r.Expect(r.writes).To(ConsistOf("evict db"))

	r.Now = first.RecheckAt
	r.pass()
	r.Expect(r.writes).To(ContainElement("evict api"))
}

func TestOrderAndRefusals(t *testing.T) {
	r := newRig(t, Evict, pod("web"), pod("db"), pod("api"), pod("storage"), pod("batch", labelled(clusterv1.PodDrainLabel, "wait-completed")),
		rule("storage", last), budget("keep-db", "db"), budget("keep-api", "api"))
	r.refuse["db"] = refusedByBudget()

	report := r.pass()
	r.Expect(r.writes).To(Equal([]string{"evict api", "evict db", "evict web"}))
	r.Expect(report.Blocked).To(BeTrue())
	r.Expect(report.Message).To(Equal(
		"PodDisruptionBudget shop/keep-db allows 0 disruptions (pod shop/db); terminating: pods shop/api, shop/web; " +
			"waiting for ReplicaSet batch (pod shop/batch) to finish, with no deadline; later in the drain order: pod shop/storage"))
	r.Expect(r.watches).To(ConsistOf("/pods", "shop/poddisruptionbudgets/keep-db"))
	r.Expect(report.RecheckAt).To(Equal(r.Now.Add(safetyRecheck)))
	r.Expect(report.Workloads).To(HaveLen(5))

	r.refuse["api"] = errors.New("a webhook says no")
	report = r.pass()
	r.Expect(report.Message).To(ContainSubstring("cannot evict pod shop/api: a webhook says no"))
	r.Expect(report.RecheckAt).To(Equal(r.Now.Add(errorRecheck)))

	r.Expect(r.client.Create(t.Context(), budget("also-api", "api"))).To(Succeed())
	r.Expect(r.pass().Message).To(ContainSubstring("PodDisruptionBudgets shop/also-api, shop/keep-api overlap"))
}

func TestReturningPodIsReportedWithARuleThatEndsTheLoop(t *testing.T) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{corev1.LabelMetadataName: "shop"}}}
	r := newRig(t, Evict, namespace, pod("osd", labelled(appsv1.DefaultDeploymentUniqueLabelKey, "5d"), func(pod *corev1.Pod) {
		pod.CreationTimestamp = metav1.NewTime(start.Add(55 * time.Second))
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "n1"}
	}))
	report := r.pass()
	r.Expect(report.Blocked).To(BeTrue())
	r.Expect(report.Message).To(And(ContainSubstring("ReplicaSet shop/osd keeps recreating"), Not(ContainSubstring("5d"))))
	r.Expect(r.writes).To(BeEmpty())

	r.Now = report.RecheckAt
	r.Expect(r.pass().Message).To(Equal(report.Message))
	r.Expect(r.writes).To(ConsistOf("evict osd"))

	r.Mode = Force
	r.Expect(r.pass().Unremovable).To(BeTrue())

	suggested := rule("suggested", skip)
	suggested.Spec = clusterv1.MachineDrainRuleSpec{}
	r.Expect(json.Unmarshal([]byte(report.Message[strings.Index(report.Message, "{"):]), &suggested.Spec)).To(Succeed())
	r.Expect(r.client.Create(t.Context(), suggested)).To(Succeed())
	r.Expect(r.pass().Empty).To(BeTrue())
}

func TestAnApplicationsReturningPodIsNotToBeSkipped(t *testing.T) {
	r := newRig(t, Evict, pod("web", func(pod *corev1.Pod) {
		pod.CreationTimestamp = metav1.NewTime(start.Add(55 * time.Second))
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}))
	r.Expect(r.pass().Message).To(And(ContainSubstring("ReplicaSet shop/web keeps recreating"), Not(ContainSubstring("Skip"))))
}

func TestForce(t *testing.T) {
	r := newRig(t, Force, pod("web"), pod("batch", labelled(clusterv1.PodDrainLabel, "wait-completed")), pod("storage"), rule("storage", last),
		pod("graceful", goingAt(70*time.Second, 30)), pod("overdue", goingAt(50*time.Second, 30)))
	report := r.pass()
	r.Expect(r.writes).To(ConsistOf("delete web", "delete batch", "delete(0s) overdue"))
	r.Expect(report.RecheckAt).To(BeTemporally("==", start.Add(70*time.Second)))
	r.Expect(report.Unremovable).To(BeFalse())

	r = newRig(t, Force, pod("finalized", goingAt(0, 0)), pod("guarded"), pod("storage"), rule("storage", last))
	r.refuse["guarded"] = apierrors.NewForbidden(corev1.Resource("pods"), "guarded", errors.New("no"))
	r.Expect(r.pass().Unremovable).To(BeFalse())
	r.Expect(r.writes).To(ConsistOf("delete guarded", "delete storage"), "what cannot go does not keep later pods from their turn")

	r = newRig(t, Force, pod("finalized", goingAt(55*time.Second, 0)))
	report = r.pass()
	r.Expect(report.Unremovable).To(BeFalse())
	r.Now = report.RecheckAt
	r.Expect(r.pass()).To(And(HaveField("Unremovable", true), HaveField("Message", ContainSubstring("finalizers keep pod shop/finalized"))))
}

func TestMaintenanceFilters(t *testing.T) {
	scratch := func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	}
	r := newRig(t, Evict, pod("web"), pod("cache", scratch), pod("bare", func(pod *corev1.Pod) { pod.OwnerReferences = nil }),
		pod("storage", scratch), rule("storage", skip), pod("agent", ownedBy("DaemonSet"), scratch))
	r.Maintenance = &interlockv1.MachineMaintenanceSpec{}
	r.Expect(r.pass().Message).To(And(
		ContainSubstring("data of pod shop/cache would be lost; set spec.drain.deleteEmptyDirData"),
		ContainSubstring("recreate pod shop/bare; set spec.drain.deleteUnmanagedPods"),
	))
	r.Expect(r.writes).To(BeEmpty())

	r.Maintenance = &interlockv1.MachineMaintenanceSpec{Drain: interlockv1.MaintenanceDrain{PodSelector: selecting("web"), GracePeriodSeconds: ptr.To[int32](5)}}
	r.Expect(r.pass().Blocked).To(BeFalse())
	r.Expect(r.writes).To(ConsistOf("evict(5s) web"))

	r.Maintenance = &interlockv1.MachineMaintenanceSpec{Drain: interlockv1.MaintenanceDrain{DeleteEmptyDirData: true, DeleteUnmanagedPods: true}}
	r.pass()
	r.Expect(r.writes).To(ConsistOf("evict web", "evict cache", "evict bare"))
}

func TestAPodThatGoesBeforeKubectlLooksIsNotRefused(t *testing.T) {
	r := newRig(t, Evict, pod("web"))
	r.Maintenance = &interlockv1.MachineMaintenanceSpec{}
	r.clientset.PrependReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, &corev1.PodList{}, nil })
	r.Expect(r.pass().Blocked).To(BeFalse())
}

func TestOnlyInterlocksOwnCordonIsLifted(t *testing.T) {
	r := newRig(t, Evict)
	ctx, node := t.Context(), r.Node
	r.Expect(Cordon(ctx, nodes{r}, node)).To(Succeed())
	r.Expect(Uncordon(ctx, nodes{r}, node)).To(Succeed())
	r.Expect(node.Spec.Unschedulable).To(BeTrue())

	stale := node.DeepCopy()
	stale.Spec.Unschedulable, node.Spec.Unschedulable = false, false
	r.Expect(r.client.Update(ctx, node)).To(Succeed())
	r.Expect(Cordon(ctx, nodes{r}, stale)).To(MatchError(apierrors.IsConflict, "a conflict"))

	r.Expect(Cordon(ctx, nodes{r}, node)).To(Succeed())
	r.Expect(r.pass().Empty).To(BeTrue())
	r.Expect(Uncordon(ctx, nodes{r}, node)).To(Succeed())
	r.Expect(node.Annotations).To(BeEmpty())
	r.Expect(r.pass().Empty).To(BeFalse())
}

func TestAReturningPodHidesNoBudget(t *testing.T) {
	r := newRig(t, Observe, budget("web", "web"), pod("web", func(pod *corev1.Pod) {
		pod.CreationTimestamp, pod.Spec.Tolerations = metav1.NewTime(start.Add(time.Second)), []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}))
	r.Expect(r.pass().Message).To(And(ContainSubstring("keeps recreating"), ContainSubstring("PodDisruptionBudget shop/web allows 0 disruptions")))
}
