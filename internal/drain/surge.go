package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	deploymentutil "k8s.io/kubectl/pkg/util/deployment"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/placement"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/surge"
)

var deploymentResource = appsv1.SchemeGroupVersion.WithResource("deployments")

// surgeState is by pod name.
type surgeState struct {
	// steps lacks the pods that may be evicted.
	steps map[string]surge.Step
	// skipped says why a pod that needs a successor can have none.
	skipped map[string]string
	// troubles say what keeps successors from coming.
	troubles []string
}

func (s surgeState) keeps(pod *corev1.Pod) bool { return s.steps[nameOf(pod)] != surge.Evict }

// startSuccessors takes out those of the pods that need a successor, and notes which have to stay for now.
func (p *pass) startSuccessors(ctx context.Context, pods []*corev1.Pod) error {
	if !p.Surge {
		return nil
	}
	if p.MayTakeOut {
		p.SurgeLock.Lock()
		defer p.SurgeLock.Unlock()
	}
	var own []*corev1.Pod
	for _, pod := range pods {
		if !p.spareReturning(pod) {
			own = append(own, pod.DeepCopy())
		}
	}
	workloads, err := surge.Load(ctx, p.view.Client, own)
	if err != nil || len(workloads) == 0 {
		return err
	}
	own = slices.DeleteFunc(own, func(pod *corev1.Pod) bool { return workloads[pod] == nil })
	budgets, err := p.budgetsOf(ctx, own)
	if err != nil {
		return err
	}

	p.surge = surgeState{steps: map[string]surge.Step{}, skipped: map[string]string{}}
	var kept []*corev1.Pod
	for _, pod := range own {
		w := workloads[pod]
		p.report.NeedsTakeOut = p.report.NeedsTakeOut || surge.IsOut(pod)
		step, err := p.takeStep(ctx, w, pod, w.Next(pod, budgets, p.isGoing, p.Now))
		if err != nil {
			return err
		}
		if step != surge.Evict {
			p.surge.steps[nameOf(pod)], kept = step, append(kept, pod)
			p.follow(w, step)
		}
	}
	p.report.Surging = len(kept) > 0
	p.waitFor(kept, "kept until a successor is Ready")
	p.waits = append(p.waits, p.surge.troubles...)
	return nil
}

// isGoing takes a Node that cannot be read for one whose pods are going, which at worst costs a needless surge.
func (p *pass) isGoing(name string) bool {
	if name == p.Node.Name {
		return true
	}
	node, _ := p.workload.Node(name)
	return node == nil || node.Spec.Unschedulable || readiness.HasTaint(node, interlockv1.MaintenanceTaint)
}

// takeStep returns the step as it turned out.
func (p *pass) takeStep(ctx context.Context, w *surge.Workload, pod *corev1.Pod, step surge.Step) (surge.Step, error) {
	if step != surge.Evict && !surge.IsOut(pod) {
		obstacle, err := w.Obstacle(ctx, p.view.Client, pod, p.Node)
		if err != nil || obstacle != "" {
			p.surge.skipped[nameOf(pod)] = fmt.Sprintf("Deployment %s cannot be surged, because %s", nameOf(w), obstacle)
			return surge.Evict, err
		}
	}
	before := pod.DeepCopy()
	switch step {
	case surge.Start:
		if p.report.NeedsTakeOut = true; !p.MayTakeOut {
			return step, nil
		}
		w.TakeOut(pod)
	case surge.Undo:
		surge.PutBack(&pod.ObjectMeta)
	default:
		return step, nil
	}
	switch err := patchPod(ctx, p.view.Client, before, pod); {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		p.recheckBy(p.Now.Add(time.Second))
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		p.block("cannot surge pod %s: %s", nameOf(pod), shorten(err.Error()))
		p.recheckBy(p.Now.Add(errorRecheck))
	case err != nil:
		return step, err
	}
	return step, nil
}

// follow watches a Deployment that the drain waits for, and looks for what keeps a successor from coming.
func (p *pass) follow(w *surge.Workload, step surge.Step) {
	// Load has used this selector, so it parses.
	selector, _ := metav1.LabelSelectorAsSelector(w.Spec.Selector)
	p.workload.Watch(podResource, w.Namespace, selector.String(), "")
	p.workload.WatchNamed(deploymentResource, w.Namespace, w.Name)
	p.recheckBy(w.NextAvailable(p.Now))
	p.report.Failing.add(p.Node, p.Now, w.Pods...)

	trouble := ""
	if step == surge.AwaitAllowance && !slices.ContainsFunc(w.Pods, func(pod *corev1.Pod) bool { return surge.IsOut(pod) }) {
		trouble = "Deployment " + nameOf(w) + " needs its maxSurge for a rollout of its own"
	}
	if at := slices.IndexFunc(w.Pods, unschedulable); at >= 0 {
		why, _ := placement.Refusal(w.Pods[at])
		p.report.Unplaced, trouble = true, fmt.Sprintf("pod %s has no Node: %s", nameOf(w.Pods[at]), shorten(why))
	}
	if c := deploymentutil.GetDeploymentCondition(w.Status, appsv1.DeploymentReplicaFailure); c != nil && c.Status == corev1.ConditionTrue {
		trouble = fmt.Sprintf("Deployment %s cannot create one: %s", nameOf(w), shorten(c.Message))
	}
	if trouble != "" && len(p.surge.troubles) < maxNames && !slices.Contains(p.surge.troubles, trouble) {
		p.surge.troubles = append(p.surge.troubles, trouble)
	}
}

// reportSkipped says why surge is no help for these pods, which cannot be evicted.
func (p *pass) reportSkipped(refused []*corev1.Pod) {
	var reasons []string
	for _, pod := range refused {
		if why := p.surge.skipped[nameOf(pod)]; why != "" {
			reasons = append(reasons, why)
		}
	}
	slices.Sort(reasons)
	reasons = slices.Compact(reasons)
	p.waits = append(p.waits, reasons[:min(len(reasons), maxNames)]...)
}

// PutBack returns the Node's surged pods to their ReplicaSets.
func PutBack(ctx context.Context, w Workload, node *corev1.Node) error {
	remote, err := w.Client()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	pods := &corev1.PodList{}
	if err := remote.List(ctx, pods, client.MatchingFields{"spec.nodeName": node.Name}); err != nil {
		return fmt.Errorf("listing the pods of Node %s: %w", node.Name, err)
	}
	for i := range pods.Items {
		before := &pods.Items[i]
		if pod := before.DeepCopy(); !terminating(pod) && surge.PutBack(&pod.ObjectMeta) {
			if err := patchPod(ctx, remote, before, pod); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}

// patchPod is locked, because it replaces the owner references as a whole.
func patchPod(ctx context.Context, remote client.Client, before, after *corev1.Pod) error {
	if err := remote.Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("patching pod %s: %w", nameOf(before), err)
	}
	return nil
}
