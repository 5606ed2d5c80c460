package main

import (
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// These are the names that test/sandbox puts on pods. It is another module, so they cannot be imported.
const (
	crashesOnLabel       = "sandbox.interlock.test/crashes-on"
	containersAnnotation = "sandbox.interlock.test/containers"
	startTakesAnnotation = "sandbox.interlock.test/start-takes"
	// initContainer is the name of a container that completes, whatever the pod's others do.
	initContainer = "init"
)

// behaviour is what a pod's containers do. It has the values of sandbox.Containers, and with any other they run.
type behaviour string

const (
	completing  behaviour = "completing"
	crashing    behaviour = "crashing"
	exiting     behaviour = "exiting"
	unready     behaviour = "unready"
	unstartable behaviour = "unstartable"
	noSandbox   behaviour = "no-sandbox"
	evicted     behaviour = "evicted"
	killingNode behaviour = "killing-node"
)

const (
	// exitsAfter is how long an exiting container runs.
	exitsAfter = 2 * time.Second
	// harmsAfter is how long a container runs before it exhausts the memory, or takes the kubelet down.
	harmsAfter = 15 * time.Second
)

// behaviourOf lets the image decide for the pods that it has a fault for, and the pod's annotation for the others.
func (r *runtime) behaviourOf(pod *runtimeapi.PodSandboxConfig) behaviour {
	if fault, found := r.faults[pod.Labels[crashesOnLabel]]; found {
		return behaviour(fault)
	}
	return behaviour(pod.Annotations[containersAnnotation])
}

// exit says how long a container runs, and with which status it then exits.
func (b behaviour) exit() (after time.Duration, code int32, exits bool) {
	switch b {
	case completing:
		return exitsAfter, 0, true
	case crashing:
		return 0, 1, true
	case exiting:
		return exitsAfter, 1, true
	default:
		return 0, 0, false
	}
}
