package sandbox

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/test/sandbox/sim"
)

// AppLabel holds the name of an app or agent on it and on its pods.
const AppLabel = "app"

// App is a Deployment of ordinary pods in the Cluster's namespace.
type App struct {
	*appsv1.Deployment
	cluster *Cluster
}

// NewApp creates a Deployment whose pods spread over the Cluster's Nodes. It does not wait for them.
func (c *Cluster) NewApp(ctx context.Context, name string, replicas int32, customize ...func(*appsv1.Deployment)) (*App, error) {
	template := c.PodTemplate(name)
	template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		TopologyKey:       corev1.LabelHostname,
		MaxSkew:           1,
		LabelSelector:     appSelector(name),
		WhenUnsatisfiable: corev1.DoNotSchedule,
		NodeTaintsPolicy:  new(corev1.NodeInclusionPolicyHonor),
	}}
	deployment := &appsv1.Deployment{
		ObjectMeta: c.appMeta(name),
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: appSelector(name), Template: template},
	}
	apply(deployment, customize)
	return &App{Deployment: deployment, cluster: c}, c.Workload.createAll(ctx, deployment)
}

// Preferring has an app's pods go to this Node for as long as it takes them.
func Preferring(node string) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.TopologySpreadConstraints = nil
		d.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: corev1.NodeSelectorTerm{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
			}}},
		}}
	}
}

// PodTemplate is a pod that runs only on this Cluster's Nodes. Every pod in a shared workload cluster needs its
// node selector.
func (c *Cluster) PodTemplate(name string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{AppLabel: name}},
		Spec: corev1.PodSpec{
			NodeSelector: map[string]string{sim.ClusterLabel: c.Name},
			Containers:   []corev1.Container{{Name: name, Image: name + ":1"}},
		},
	}
}

// Pods lists the app's pods.
func (a *App) Pods(ctx context.Context) ([]corev1.Pod, error) {
	return a.cluster.Workload.Pods(ctx, client.InNamespace(a.Namespace), client.MatchingLabels{AppLabel: a.Name})
}

// ReadyPods counts the pods that are Ready and not being deleted.
func (a *App) ReadyPods(ctx context.Context) (int, error) {
	pods, err := a.Pods(ctx)
	ready := 0
	for i := range pods {
		if PodReady(&pods[i]) {
			ready++
		}
	}
	return ready, err
}

// WaitReady waits until every replica is Ready.
func (a *App) WaitReady(ctx context.Context) error {
	return WaitFor(ctx, "app "+a.Name, func(ctx context.Context) error {
		ready, err := a.ReadyPods(ctx)
		if want := int(*a.Spec.Replicas); err == nil && ready != want {
			return fmt.Errorf("%d of %d pods are Ready", ready, want)
		}
		return err
	})
}

// Scale sets the number of replicas.
func (a *App) Scale(ctx context.Context, replicas int32) error {
	return a.cluster.Workload.Edit(ctx, a.Deployment, func() { a.Spec.Replicas = &replicas })
}

// SetBudget creates or changes the app's PodDisruptionBudget, which has the app's name, and waits until it is in
// force. With 0 it blocks every eviction.
func (a *App) SetBudget(ctx context.Context, maxUnavailable int32) error {
	return a.setBudget(ctx, policyv1.PodDisruptionBudgetSpec{MaxUnavailable: new(intstr.FromInt32(maxUnavailable))})
}

// SetMinAvailable is SetBudget for a budget of the other form.
func (a *App) SetMinAvailable(ctx context.Context, minAvailable int32) error {
	return a.setBudget(ctx, policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(minAvailable))})
}

func (a *App) setBudget(ctx context.Context, spec policyv1.PodDisruptionBudgetSpec) error {
	workload := a.cluster.Workload
	spec.Selector = appSelector(a.Name)
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: a.cluster.appMeta(a.Name), Spec: spec}
	if err := workload.Create(ctx, budget); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	if err := workload.Edit(ctx, budget, func() { budget.Spec = *spec.DeepCopy() }); err != nil {
		return err
	}
	return WaitFor(ctx, "budget "+a.Name, func(ctx context.Context) error {
		err := workload.Get(ctx, client.ObjectKeyFromObject(budget), budget)
		if err == nil && budget.Status.ObservedGeneration != budget.Generation {
			return fmt.Errorf("generation %d has not been observed", budget.Generation)
		}
		return err
	})
}

func (c *Cluster) appMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: c.Namespace, Name: name, Labels: map[string]string{AppLabel: name}}
}

func appSelector(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{AppLabel: name}}
}
