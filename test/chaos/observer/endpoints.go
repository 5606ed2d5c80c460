package observer

// AlwaysServesLabel is on the pods of an app that must never be without a ready endpoint. Its value names the app.
const AlwaysServesLabel = "chaos.interlock.test/always-serves"

// serves is what makes a pod a ready endpoint.
func (o *Object) serves() bool { return o.is("Ready") && !o.Deleting() }

// checkEndpoints goes by pods and not by EndpointSlices, which lag, and so could hide a short gap.
func (r *replay) checkEndpoints(e Event, before *Object) {
	pod, app := e.Object, e.Object.Labels[AlwaysServesLabel]
	if e.Kind != Pods || app == "" {
		return
	}
	if r.wasReady[pod.Name] && !pod.Deleting() && (!before.is("Ready") || !pod.is("Ready")) {
		r.flappedAt[app] = r.now
	}
	r.wasReady[pod.Name] = r.wasReady[pod.Name] || pod.is("Ready")
	if !before.serves() || (!e.Gone && !pod.Deleting()) {
		return
	}
	for _, other := range r.objects[Pods] {
		if other.Labels[AlwaysServesLabel] == app && other.serves() {
			r.Handovers++
			return
		}
	}
	machine, l := r.objects[Machines][pod.Spec.NodeName], r.life(pod.Spec.NodeName)
	switch {
	case r.excused(l):
	case machine != nil && machine.Deleting() && !machine.has(drainHook):
		// A person's uncordon let it land after Interlock's drain, and Cluster API evicts what it finds.
	case machine != nil && r.flappedAt[app] >= l.readSince():
		// A fault has changed which pods are Ready since Interlock looked.
	default:
		r.violate(NoEndpointLost, "pod %s on Node %s went, and was the last ready endpoint of %s", pod.Name, pod.Spec.NodeName, app)
	}
}
