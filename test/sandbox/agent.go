package sandbox

import (
	"cmp"
	"context"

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

const (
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
	AddProbe(&template)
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

// Fix rolls the DaemonSet to a release that also works on bad images. It needs kwok.
func (a *Agent) Fix(ctx context.Context) error {
	return a.cluster.Workload.Edit(ctx, a.DaemonSet, func() { a.Spec.Template.Spec.Containers[0].Image = fixedAgentImage })
}

// SetAgents repairs or breaks the agents on one Node in place, present and future, whatever its image. It needs kwok.
func (c *Cluster) SetAgents(ctx context.Context, node string, state Containers) error {
	return c.EditNode(ctx, node, func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, agentsAnnotation, string(state)) })
}

// agentSimulation decides the fate of agents and fragile apps, since a kwok stage cannot look at a pod's Node.
type agentSimulation struct {
	client client.Client
	// kubelets may be nil. A real kubelet knows its image.
	kubelets *realKubelets
}

func (s *Sandbox) startAgentSimulation(ctx context.Context, w *Workload) (stop func(), err error) {
	marked, err := labels.Parse(crashesOnLabel)
	if err != nil {
		return nil, err
	}
	mgr, err := s.newManager(w.APIServer, map[client.Object]cache.ByObject{&corev1.Pod{}: {Label: marked}})
	if err != nil {
		return nil, err
	}
	if err := mgr.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, "spec.nodeName", func(pod client.Object) []string {
		return []string{pod.(*corev1.Pod).Spec.NodeName}
	}); err != nil {
		return nil, err
	}
	r := agentSimulation{client: mgr.GetClient(), kubelets: w.kubelets}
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
	if r.kubelets.find(node.Name) != nil {
		return ctrl.Result{}, nil
	}
	state, crashesOn := string(Running), pod.Labels[crashesOnLabel]
	if fault, found := faultsOf(node.Labels[sim.ImageLabel])[crashesOn]; found && pod.Spec.Containers[0].Image != fixedAgentImage {
		state = string(fault)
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
