package e2e

import (
	"slices"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func withSurge(spec *interlockv1.LifecyclePolicySpec) { spec.Drain.Surge = new(true) }

// startedByHand keeps an app's pods from getting Ready until startPods.
func startedByHand(d *appsv1.Deployment) {
	metav1.SetMetaDataAnnotation(&d.Spec.Template.ObjectMeta, sandbox.ContainersAnnotation, string(sandbox.Starting))
}

// podsOf polls an app's pods, but for those that are being deleted.
func (e *env) podsOf(app *sandbox.App) func() ([]corev1.Pod, error) {
	return func() ([]corev1.Pod, error) {
		pods, err := app.Pods(e.ctx)
		return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }), err
	}
}

func (e *env) startPods(app *sandbox.App) {
	e.t.Helper()
	pods, err := e.podsOf(app)()
	e.must(err)
	for i := range pods {
		e.must(e.Workload.Edit(e.ctx, &pods[i], func() { pods[i].Annotations[sandbox.ContainersAnnotation] = string(sandbox.Running) }))
	}
}

// exposedApp is an app with a Service that has a ready endpoint.
func (e *env) exposedApp(name string, replicas int32, customize ...func(*appsv1.Deployment)) *sandbox.App {
	e.t.Helper()
	app, err := e.NewApp(e.ctx, name, replicas, customize...)
	e.must(err)
	e.must(app.WaitReady(e.ctx))
	e.must(app.Expose(e.ctx))
	return app
}

// singleOn is an exposed app with one pod on the Node, whose successors wait for startPods.
func (e *env) singleOn(node, name string, customize ...func(*appsv1.Deployment)) *sandbox.App {
	e.t.Helper()
	e.Eventually(e.node(node)).Should(Satisfy(sandbox.Serving))
	app, err := e.NewApp(e.ctx, name, 1, append(customize, sandbox.Preferring(node), startedByHand)...)
	e.must(err)
	e.Eventually(e.podsOf(app)).Should(ConsistOf(beOn(node)))
	e.startPods(app)
	e.must(app.Expose(e.ctx))
	return app
}

func (e *env) watchOutages() *sandbox.Outages {
	e.t.Helper()
	outages, err := e.WatchOutages(e.ctx)
	e.must(err)
	return outages
}

func beOn(node string) types.GomegaMatcher { return HaveField("Spec.NodeName", node) }

// beInReplicaSet matches a pod that has no trace of a surge.
func beInReplicaSet() types.GomegaMatcher {
	return And(HaveField("Labels", HaveKey(appsv1.DefaultDeploymentUniqueLabelKey)), HaveField("Annotations", Not(HaveKey(interlockv1.SurgedAnnotation))),
		HaveField("OwnerReferences", ConsistOf(HaveField("Controller", HaveValue(BeTrue())))))
}

// beSurging matches the pods of a single replica that is out on this Node, and has a successor.
func beSurging(node string) types.GomegaMatcher {
	return ConsistOf(And(beOn(node), HaveField("Annotations", HaveKey(interlockv1.SurgedAnnotation))), beInReplicaSet())
}

// bePutBack matches them once the successor is gone again.
func bePutBack(node string) types.GomegaMatcher { return ConsistOf(And(beOn(node), beInReplicaSet())) }

// repelling keeps a pod out of every domain that has one of these pods.
func repelling(pods *metav1.LabelSelector, topologyKey string) *corev1.Affinity {
	return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: pods, TopologyKey: topologyKey}},
	}}
}

// enforce creates a quota, and waits until it is in force.
func (e *env) enforce(quota *corev1.ResourceQuota) {
	e.t.Helper()
	e.must(e.Workload.Create(e.ctx, quota))
	e.Eventually(func() (corev1.ResourceList, error) {
		err := e.Workload.Get(e.ctx, client.ObjectKeyFromObject(quota), quota)
		return quota.Status.Used, err
	}).ShouldNot(BeEmpty())
}
