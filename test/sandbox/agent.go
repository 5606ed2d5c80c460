package sandbox

import (
	"cmp"
	"context"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/capi-interlock/interlock/test/sandbox/sim"
)

// Images for instances. Any name will do: agents crash on those that start with BadImage, and Fragile apps on those
// that start with CrashingImage.
const (
	OldImage      = "v1"
	GoodImage     = "v2"
	BadImage      = "bad"
	CrashingImage = "crashing"
)

// ContainersAnnotation on a pod tells its kubelet how the containers fare. Without it they run.
const ContainersAnnotation = "sandbox.interlock.test/containers"

// Containers is a value of ContainersAnnotation.
type Containers string

const (
	// Starting keeps a new pod Pending.
	Starting Containers = "starting"
	// Running makes a pod Ready.
	Running Containers = "running"
	// Crashing puts a pod in CrashLoopBackOff.
	Crashing Containers = "crashing"
)

const (
	// crashesOnLabel marks the pods whose fate depends on their Node. Its value is the start of the images that they crash on.
	crashesOnLabel = "sandbox.interlock.test/crashes-on"
	// agentsAnnotation on a Node decides for all its agents, whatever the image.
	agentsAnnotation = "sandbox.interlock.test/agents"
	// fixedAgentImage is the container image of an agent that works on every Node.
	fixedAgentImage = "agent:fixed"
)

// Agent is a DaemonSet, such as a CNI, whose pods crash on Nodes with a bad image.
type Agent struct {
	*appsv1.DaemonSet
	cluster *Cluster
}

// NewAgent creates an agent that runs on all the Cluster's Nodes and tolerates every taint, unless customised.
func (c *Cluster) NewAgent(ctx context.Context, name string, customize ...func(*appsv1.DaemonSet)) (*Agent, error) {
	template := c.PodTemplate(name)
	crashOn(&template, BadImage)
	template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	daemonSet := &appsv1.DaemonSet{
		ObjectMeta: c.appMeta(name),
		Spec: appsv1.DaemonSetSpec{
			Selector: appSelector(name),
			Template: template,
			UpdateStrategy: appsv1.DaemonSetUpdateStrategy{
				RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.FromInt32(1))},
			},
		},
	}
	apply(daemonSet, customize)
	return &Agent{DaemonSet: daemonSet, cluster: c}, c.Workload.createAll(ctx, daemonSet)
}

// Fragile makes an app's pods crash on the Nodes of a CrashingImage, where agents run well.
func Fragile(d *appsv1.Deployment) { crashOn(&d.Spec.Template, CrashingImage) }

func crashOn(template *corev1.PodTemplateSpec, image string) {
	template.Labels[crashesOnLabel] = image
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, ContainersAnnotation, string(Starting))
}

// Fix rolls the DaemonSet to a release that also works on bad images.
func (a *Agent) Fix(ctx context.Context) error {
	return a.cluster.Workload.Edit(ctx, a.DaemonSet, func() { a.Spec.Template.Spec.Containers[0].Image = fixedAgentImage })
}

// SetAgents repairs or breaks the agents on one Node in place, present and future, whatever its image.
func (c *Cluster) SetAgents(ctx context.Context, node string, state Containers) error {
	return c.EditNode(ctx, node, func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, agentsAnnotation, string(state)) })
}

// agentSimulation decides the fate of agents and fragile apps, since a kwok stage cannot look at a pod's Node.
type agentSimulation struct{ client client.Client }

func (s *Sandbox) startAgentSimulation(ctx context.Context, api *APIServer) (stop func(), err error) {
	marked, err := labels.Parse(crashesOnLabel)
	if err != nil {
		return nil, err
	}
	mgr, err := s.newManager(api, map[client.Object]cache.ByObject{&corev1.Pod{}: {Label: marked}})
	if err != nil {
		return nil, err
	}
	if err := mgr.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, "spec.nodeName", func(pod client.Object) []string {
		return []string{pod.(*corev1.Pod).Spec.NodeName}
	}); err != nil {
		return nil, err
	}
	r := agentSimulation{client: mgr.GetClient()}
	if err := ctrl.NewControllerManagedBy(mgr).
		For(&corev1.Pod{}).
		Watches(&corev1.Node{}, handler.EnqueueRequestsFromMapFunc(r.agentsOn), builder.WithPredicates(predicate.AnnotationChangedPredicate{})).
		Complete(reconcile.AsReconciler(r.client, r)); err != nil {
		return nil, err
	}
	return s.runManager(ctx, mgr)
}

func (r agentSimulation) agentsOn(ctx context.Context, node client.Object) []ctrl.Request {
	pods := &corev1.PodList{}
	if err := r.client.List(ctx, pods, client.MatchingFields{"spec.nodeName": node.GetName()}); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Could not list agents")
	}
	var requests []ctrl.Request
	for i := range pods.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&pods.Items[i])})
	}
	return requests
}

func (r agentSimulation) Reconcile(ctx context.Context, pod *corev1.Pod) (ctrl.Result, error) {
	node := &corev1.Node{}
	if err := r.client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, node); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	state, crashesOn := string(Running), pod.Labels[crashesOnLabel]
	if strings.HasPrefix(node.Labels[sim.ImageLabel], crashesOn) && pod.Spec.Containers[0].Image != fixedAgentImage {
		state = string(Crashing)
	}
	if crashesOn == BadImage {
		state = cmp.Or(node.Annotations[agentsAnnotation], state)
	}
	if pod.Annotations[ContainersAnnotation] == state {
		return ctrl.Result{}, nil
	}
	before := client.MergeFrom(pod.DeepCopy())
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, ContainersAnnotation, state)
	return ctrl.Result{}, client.IgnoreNotFound(r.client.Patch(ctx, pod, before))
}
