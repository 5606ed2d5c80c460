package view

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/plugin/remote"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout/podhealth"
)

// The search for failing pods takes one request for each Node, and ends at these counts.
const maxFailingPods, maxNodesSearched = 3, 50

// canary explains a pool whose check has failed, or has halted it. It follows the pods that fail on its new Nodes.
func (in *Investigator) canary(owner record.Owner) []Cause {
	rollout := in.Fleet.Rollouts.Pools[owner]
	if rollout.Halted() {
		in.suggestRollback(owner)
	}
	if rollout.Canary == nil {
		return nil
	}
	// A reading may pass again once a halt has moved the pods back.
	failed := slices.DeleteFunc(slices.Clone(rollout.Canary.Readings), func(r interlockv1.CheckReading) bool { return r.Result != interlockv1.CheckFailed })
	if len(failed) == 0 && !rollout.Halted() {
		return nil
	}
	var culprits []string
	for _, reading := range failed {
		culprits = append(culprits, reading.Culprits...)
	}
	cause := Cause{Kind: "Canary", Name: owner.Name}
	if rollout.Halted() {
		cause.Message = rollout.Halt.Message
	} else {
		cause.Message = "check " + failed[0].Check + " has failed: " + failed[0].Message
	}
	cause.Causes = in.inWorkload(func(w *remote.Cluster) ([]Cause, error) {
		pods, err := in.failingPods(w, owner, culprits)
		if len(pods) > 0 || len(culprits) == 0 || err != nil {
			return pods, err
		}
		in.suggestInWorkload("See what the kubelets reported of the pods that failed",
			"get", "events", "--all-namespaces", "--field-selector", "type=Warning,involvedObject.kind=Pod")
		return []Cause{{Kind: "Pods", Name: "on new Nodes", Message: "none of those that failed is left. Kubernetes deletes a pod's log with the pod, so look for it in your log store"}}, nil
	})
	return []Cause{cause}
}

// failingPods explains the pods on the pool's new Nodes that are of these templates. A query names none, so any pod counts then.
func (in *Investigator) failingPods(w *remote.Cluster, owner record.Owner, templates []string) (causes []Cause, _ error) {
	searched := 0
	for _, m := range in.Fleet.MembersOf(owner) {
		if m.Outdated || m.NodeName() == "" {
			continue
		}
		if searched++; searched > maxNodesSearched {
			break
		}
		pods, err := w.PodsOn(m.NodeName())
		if err != nil {
			return nil, err
		}
		for i := range pods {
			pod := &pods[i]
			if pod.Status.Phase == corev1.PodSucceeded || (len(templates) > 0 && !slices.Contains(templates, podhealth.DigestOf(pod))) {
				continue
			}
			if causes = append(causes, in.pod(pod)...); len(causes) >= maxFailingPods {
				return causes, nil
			}
		}
	}
	return causes, nil
}
