package machine

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/drain/placement"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/lifecycle"
	"github.com/capi-interlock/interlock/internal/planner/board"
)

func (w *world) ReadNode(ctx context.Context, facts lifecycle.Facts, _ lifecycle.ReadNode) (*lifecycle.NodeView, error) {
	machine := facts.Machine
	name := machine.Status.NodeRef.Name
	if known := facts.Node.Node; known != nil {
		name = known.Name
	}
	if err := w.session.Refresh(ctx, name); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	node, err := w.session.NodeOf(machine)
	return &lifecycle.NodeView{Node: node, Err: w.classify(err), NameTaken: w.nameIsTaken(machine, node)}, err
}

func (w *world) WriteNode(ctx context.Context, facts lifecycle.Facts, write lifecycle.WriteNode) (*lifecycle.NodeView, error) {
	node, err := w.session.PatchNode(ctx, facts.Node.Node, write.Wanted)
	if err != nil {
		return nil, err
	}
	w.report(ctx, facts.Machine, write.Notes)
	if write.ReportEarlyPods {
		w.reportEarlyPods(ctx, facts.Machine, node)
	}
	return &lifecycle.NodeView{Node: node}, nil
}

func (w *world) Cordon(ctx context.Context, facts lifecycle.Facts, _ lifecycle.Cordon) (*lifecycle.NodeView, error) {
	return w.changeNode(ctx, facts.Node.Node, drain.Cordon)
}

func (w *world) Uncordon(ctx context.Context, facts lifecycle.Facts, _ lifecycle.Uncordon) (*lifecycle.NodeView, error) {
	return w.changeNode(ctx, facts.Node.Node, drain.Uncordon)
}

// changeNode runs a write that updates a Node in place. One that fails may still have changed it.
func (w *world) changeNode(ctx context.Context, node *corev1.Node, change func(context.Context, drain.WorkloadCluster, *corev1.Node) error) (*lifecycle.NodeView, error) {
	changed := node.DeepCopy()
	err := change(ctx, w.session, changed)
	return &lifecycle.NodeView{Node: w.session.Wrote(changed)}, err
}

func (w *world) reportEarlyPods(ctx context.Context, machine *clusterv1.Machine, node *corev1.Node) {
	log := ctrl.LoggerFrom(ctx)
	var pods corev1.PodList
	c, err := w.session.Client()
	if err == nil {
		err = c.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node.Name})
	}
	if err != nil {
		log.Error(err, "Could not check for pods that landed before the start-up taint")
		return
	}
	taint := corev1.Taint{Key: interlockv1.NotReadyTaint, Effect: corev1.TaintEffectNoSchedule}
	var early []string
	for _, pod := range pods.Items {
		if !metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey) && !placement.Tolerates(&pod, taint) {
			early = append(early, pod.Namespace+"/"+pod.Name)
		}
	}
	if len(early) > 0 {
		w.report(ctx, machine, []lifecycle.Note{lifecycle.Event{Type: corev1.EventTypeWarning, Reason: "PodsLandedEarly", Message: fmt.Sprintf(
			"Node %s did not register with the start-up taint, and these pods got there first: %s. Register Nodes with the taint, or set readiness.taintAtAdmission",
			node.Name, text.List(early, 5))}})
	}
}

// lockNodes takes the Cluster's lock until the reconcile ends.
func (w *world) lockNodes(cluster *clusterv1.Cluster) {
	if w.unlock == nil {
		mutex := w.nodeLocks.of(cluster)
		mutex.Lock()
		w.unlock = mutex.Unlock
	}
}

func (w *world) LockAndFindBalancedNode(_ context.Context, facts lifecycle.Facts, _ lifecycle.LockAndFindBalancedNode) (bool, error) {
	w.lockNodes(facts.Cluster)
	nodes, err := w.session.Nodes()
	return slices.ContainsFunc(nodes, inspect.StaysInLoadBalancers), err
}

func (w *world) LockAndCountDegraded(ctx context.Context, facts lifecycle.Facts, _ lifecycle.LockAndCountDegraded) (lifecycle.DegradedCount, error) {
	w.lockNodes(facts.Cluster)
	nodes, err := w.session.DegradedNodes()
	if err != nil {
		return lifecycle.DegradedCount{}, err
	}
	machines, err := load.CachedMachines(ctx, w.Client, facts.Cluster)
	providerIDs := sets.New[string]()
	for i := range machines {
		providerIDs.Insert(machines[i].Spec.ProviderID)
	}
	nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return !providerIDs.Has(node.Spec.ProviderID) })
	return lifecycle.DegradedCount{Degraded: len(nodes), Machines: len(machines)}, err
}

// CountSilentNodes also has the Machine woken when any of those Nodes changes.
func (w *world) CountSilentNodes(ctx context.Context, facts lifecycle.Facts, _ lifecycle.CountSilentNodes) (inspect.SilentNodes, error) {
	f, err := load.Cached(ctx, w.Client, facts.Cluster)
	if err != nil {
		return inspect.SilentNodes{}, err
	}
	return board.CountSilentNodes(f, w.session)
}

type clusterLocks struct{ locks sync.Map }

func (l *clusterLocks) of(cluster *clusterv1.Cluster) *sync.Mutex {
	value, _ := l.locks.LoadOrStore(client.ObjectKeyFromObject(cluster), &sync.Mutex{})
	return value.(*sync.Mutex)
}
