package podhealth

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	resourcehelpers "k8s.io/component-helpers/resource"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain/placement"
)

// A Node may get labels and lose taints after it has passed its gates, and a device plugin takes longer still.
const labelPatience, resourcePatience = 2 * time.Minute, 10 * time.Minute

// needs is what a pod asks of a Node's image: a PodSpec with little else, encoded so that like pods share it.
type needs struct {
	spec unique.Handle[string]
	// pinned is set if the pod asks for a Node by name.
	pinned bool
}

// isAboutPlace is true of a label that says where a Node is. A pool's first new Node need not be in the pod's zone.
func isAboutPlace(key string) bool {
	return key == corev1.LabelHostname || strings.Contains(key, "topology.") || strings.HasPrefix(key, "failure-domain.")
}

func needsOf(pod *corev1.Pod) (n needs) {
	spec := corev1.PodSpec{NodeSelector: maps.Clone(pod.Spec.NodeSelector), Tolerations: pod.Spec.Tolerations}
	spec.Resources = &corev1.ResourceRequirements{Requests: resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{})}
	leaveOut := func(key string) bool {
		n.pinned = n.pinned || key == corev1.LabelHostname
		return isAboutPlace(key)
	}
	maps.DeleteFunc(spec.NodeSelector, func(key, _ string) bool { return leaveOut(key) })
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil && affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.DeepCopy()
		for i := range required.NodeSelectorTerms {
			term := &required.NodeSelectorTerms[i]
			n.pinned, term.MatchFields = n.pinned || len(term.MatchFields) > 0, nil
			term.MatchExpressions = slices.DeleteFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool { return leaveOut(r.Key) })
		}
		// A term with nothing left in it would match no Node, where it is meant to match all.
		if !slices.ContainsFunc(required.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool { return len(term.MatchExpressions) == 0 }) {
			spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
		}
	}
	// It came from the API, so marshalling cannot fail.
	encoded, _ := spec.Marshal()
	n.spec = unique.Make(string(encoded))
	return n
}

// lack says why a pod with these needs could not run on the Node even if that were empty, and for how long that may
// be temporary. It reads on from the Node's name.
func lack(pod *corev1.Pod, node *corev1.Node) (why string, patience time.Duration) {
	if why := (placement.Needs{Pod: pod}).Lack(node); why != "" {
		return why, labelPatience
	}
	for _, name := range slices.Sorted(maps.Keys(pod.Spec.Resources.Requests)) {
		if wants, has := pod.Spec.Resources.Requests[name], node.Status.Allocatable[name]; wants.Cmp(has) > 0 {
			return "has " + has.String() + " of " + string(name) + ", and the pod requests " + wants.String(), resourcePatience
		}
	}
	return "", 0
}

// fit has the Nodes without the taints that will go. It is filled in when it is first needed.
type fit struct {
	// fresh are the pool's new Nodes that are Ready, oldest first, and staying those and all others that are not going.
	fresh, staying, going []*corev1.Node
}

func (j *judge) sortNodes() {
	for _, node := range j.Nodes {
		lasting := &corev1.Node{ObjectMeta: node.ObjectMeta, Status: corev1.NodeStatus{Allocatable: node.Status.Allocatable}}
		lasting.Spec.Taints = placement.LastingTaints(node)
		switch {
		case j.Going.Has(node.Name):
			j.fit.going = append(j.fit.going, lasting)
		case j.New.Has(node.Name) && j.ready.Has(node.Name):
			j.fit.fresh = append(j.fit.fresh, lasting)
		default:
			j.fit.staying = append(j.fit.staying, lasting)
		}
	}
	slices.SortFunc(j.fit.fresh, func(a, b *corev1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	j.fit.staying = slices.Concat(j.fit.fresh, j.fit.staying)
}

// judgePlacement is about a template that a drain has moved, and that has no pod on a new Node. It fails if none could
// ever run there, even while old Nodes still take them. Mere lack of room holds the rollout and does not halt it: it
// may be no fault of the image, and an autoscaler may be on its way.
func (j *judge) judgePlacement(t *trial) finding {
	if !t.moved || t.needs.pinned || t.needs == (needs{}) || len(t.onNew.running) > 0 {
		return finding{}
	}
	if misfit := j.judgeFit(t); misfit.result != "" {
		return misfit
	}
	// While a surged pod serves, its drain does the waiting, and the pod may be what keeps its successor out.
	if len(t.unschedulable) == 0 || slices.ContainsFunc(t.elsewhere.running, func(p *Pod) bool { return p.surged }) {
		return finding{}
	}
	return t.finding(interlockv1.CheckUnknown, "has yet to find room, but was Ready before its Node was drained: %s", describePods(t.unschedulable))
}

func (j *judge) judgeFit(t *trial) finding {
	if len(j.fit.staying)+len(j.fit.going) == 0 {
		j.sortNodes()
	}
	pod := &corev1.Pod{}
	// needsOf has made it.
	_ = pod.Spec.Unmarshal([]byte(t.needs.spec.Value()))
	fits := func(node *corev1.Node) bool {
		why, _ := lack(pod, node)
		return why == ""
	}
	// Another pool's drain may have moved it. It is this pool's if it fits the old Nodes, or once those are gone, if it has no Node.
	ofThisPool := slices.ContainsFunc(j.fit.going, fits) || (len(j.fit.going) == 0 && len(t.unschedulable) > 0)
	if len(j.fit.fresh) == 0 || !ofThisPool || slices.ContainsFunc(j.fit.staying, fits) {
		return finding{}
	}
	oldest, result := j.fit.fresh[0], interlockv1.CheckFailed
	why, patience := lack(pod, oldest)
	if j.now < max(j.Since.Unix(), oldest.CreationTimestamp.Unix())+seconds(patience) {
		result = interlockv1.CheckUnknown
	}
	return t.finding(result, "fits no new Node, but was Ready before its Node was drained: Node %s %s", oldest.Name, why)
}
