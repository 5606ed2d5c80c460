package machine

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/text"
)

// degradedCapReached counts the Cluster's Nodes that carry the degraded taint. The caller holds the degrade lock.
func (r *Reconciler) degradedCapReached(ctx context.Context, s *scope) (bool, error) {
	degraded, err := s.workload.DegradedNodes()
	if err != nil {
		return false, err
	}
	var machines clusterv1.MachineList
	if err := r.Client.List(ctx, &machines, client.InNamespace(s.cluster.Namespace),
		client.MatchingFields{fleet.ClusterIndex: s.cluster.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return false, fmt.Errorf("listing the Cluster's Machines: %w", err)
	}
	providerIDs := sets.New[string]()
	for i := range machines.Items {
		providerIDs.Insert(machines.Items[i].Spec.ProviderID)
	}
	tainted := len(slices.DeleteFunc(degraded, func(node *corev1.Node) bool { return !providerIDs.Has(node.Spec.ProviderID) }))
	for _, limit := range s.rules.Readiness.MaxDegraded {
		if tainted >= policy.Resolve(limit, len(machines.Items)) {
			return true, nil
		}
	}
	return false, nil
}

// reportEarlyPods says so if pods reached the Node before Interlock's taint did.
func (r *Reconciler) reportEarlyPods(ctx context.Context, s *scope) {
	log := ctrl.LoggerFrom(ctx)
	var pods corev1.PodList
	c, err := s.workload.Client()
	if err == nil {
		err = c.List(ctx, &pods, client.MatchingFields{"spec.nodeName": s.node.Name})
	}
	if err != nil {
		log.Error(err, "Could not check for pods that landed before the start-up taint")
		return
	}
	taint := &corev1.Taint{Key: interlockv1.NotReadyTaint, Effect: corev1.TaintEffectNoSchedule}
	var early []string
	for _, pod := range pods.Items {
		if !metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey) &&
			!schedulinghelpers.TolerationsTolerateTaint(log, pod.Spec.Tolerations, taint, false) {
			early = append(early, pod.Namespace+"/"+pod.Name)
		}
	}
	if len(early) > 0 {
		r.event(ctx, s.original, corev1.EventTypeWarning, "PodsLandedEarly", fmt.Sprintf(
			"Node %s was not born with the start-up taint, and these pods got there first: %s. Register Nodes with the taint, or set readiness.taintAtAdmission",
			s.node.Name, text.List(early, 5)))
	}
}
