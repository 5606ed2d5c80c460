package e2e

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
	"github.com/capi-interlock/interlock/test/sandbox/sim"
)

// Each of these would wait for a successor for ever. The real scheduler and the real quota show that one comes once the old pod has gone.
func TestSurgeIsSkippedWhereThePodIsInItsOwnWay(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers", withSurge)
	a := e.servingMachine("a")
	e.Eventually(e.node(a)).Should(havePassed())
	withAffinity := func(affinity func(*metav1.LabelSelector) *corev1.Affinity) func(*appsv1.Deployment) {
		return func(d *appsv1.Deployment) { d.Spec.Template.Spec.Affinity = affinity(d.Spec.Selector) }
	}
	// All Nodes have the same value of this label, as in a cluster of one zone.
	const zone = sim.ClusterLabel
	moved := []*sandbox.App{
		e.exposedApp("zonal", 1, withAffinity(func(own *metav1.LabelSelector) *corev1.Affinity { return repelling(own, zone) })),
		e.exposedApp("huddled", 1, withAffinity(func(own *metav1.LabelSelector) *corev1.Affinity {
			return &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: own, TopologyKey: corev1.LabelHostname}},
			}}
		})),
		e.exposedApp("spread", 1, func(d *appsv1.Deployment) {
			constraint := &d.Spec.Template.Spec.TopologySpreadConstraints[0]
			constraint.TopologyKey, constraint.MinDomains, constraint.NodeTaintsPolicy = zone, new(int32(2)), nil
		}),
		e.exposedApp("sized", 1, func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
		}),
	}
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: "cpu"}}
	quota.Spec.Hard, quota.Spec.Scopes = corev1.ResourceList{corev1.ResourceRequestsCPU: resource.MustParse("1500m")}, []corev1.ResourceQuotaScope{corev1.ResourceQuotaScopeNotBestEffort}
	e.enforce(quota)
	// The successors of these two never get Ready.
	e.singleOn(a, "leader", func(d *appsv1.Deployment) {
		d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(1))}
	})
	e.singleOn(a, "unwilling", func(d *appsv1.Deployment) {
		metav1.SetMetaDataAnnotation(&d.Spec.Template.ObjectMeta, interlockv1.SurgeAnnotation, "False")
	})
	e.exposedApp("hostly", 1, withAffinity(func(own *metav1.LabelSelector) *corev1.Affinity { return repelling(own, corev1.LabelHostname) }),
		func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
		})
	obstacles := []string{
		"its pod anti-affinity leaves a successor no Node", "its pod affinity leaves", "its topology spread constraint leaves",
		"ResourceQuota cpu has no room", "its maxUnavailable lets all its replicas be down", "the annotation " + interlockv1.SurgeAnnotation + "=false",
	}
	e.Expect(e.admin().interlock("plan", "-o", "json")).To(exitWith(0, append(obstacles, "/hostly has a single Ready pod, and surge keeps it serving")...))

	e.Eventually(e.node(e.servingMachine("b"))).Should(havePassed())
	outages := e.watchOutages()
	e.must(e.DeleteMachine(e.ctx, a))
	e.Expect(e.terminated(a)).To(beDrained())
	for _, obstacle := range obstacles {
		e.Eventually(e.eventNotes(a)).Should(ContainElement(And(HavePrefix("SurgeSkipped"), ContainSubstring(obstacle))))
	}
	for _, app := range moved {
		e.must(app.WaitReady(e.ctx))
	}
	e.Expect(outages.Downtime()).NotTo(HaveKey("hostly"), "a rule that only keeps the successor off the old Node is no obstacle")
}
