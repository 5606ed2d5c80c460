package e2e

import (
	"fmt"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
	"github.com/capi-interlock/interlock/test/sandbox/sim"
)

const vettedLabel = "example.com/vetted"

// vettedGate passes where a test has called vet.
var vettedGate = interlockv1.Gate{Name: "vetted", MatchLabels: map[string]string{vettedLabel: "true"}}

// workersOnly saves the control-plane Machine, without which Cluster API drains no Machine and finds none Available.
var workersOnly = withCluster(sandbox.ClusterOptions{NoControlPlane: true})

func (e *env) vet(node string) {
	e.t.Helper()
	e.must(e.EditNode(e.ctx, node, func(n *corev1.Node) { n.Labels[vettedLabel] = "true" }))
}

// loneWorker creates a Machine that newPolicy selects and no MachineSet owns, and returns its name.
func (e *env) loneWorker(name string, instance sandbox.Instance) string {
	e.t.Helper()
	machine, err := e.NewMachine(e.ctx, sandbox.MachineOptions{Name: name, Instance: instance, Labels: map[string]string{sandbox.PoolLabel: "workers"}})
	e.must(err)
	return machine.Name
}

// handMadeNode is a Node that no instance has registered. Its kubelet runs.
func (e *env) handMadeNode(name, providerID string) *corev1.Node {
	name = e.Name + "-" + name
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			corev1.LabelHostname: name, sim.ClusterLabel: e.Name, sim.KubeletLabel: sim.KubeletRunning,
		}},
		Spec:   corev1.NodeSpec{ProviderID: providerID},
		Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("10")}},
	}
}

func (e *env) providerIDOf(name string) string {
	return fmt.Sprintf("sim://%s/%s-%s", e.Namespace, e.Name, name)
}

// podWaitingFor creates an ordinary pod that the scheduler will put on the named Node as soon as it may, and
// returns a poll of where it is.
func (e *env) podWaitingFor(name string) func() (string, error) {
	e.t.Helper()
	template := e.PodTemplate("for-" + name)
	template.Spec.NodeSelector[corev1.LabelHostname] = e.Name + "-" + name
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, GenerateName: "for-" + name + "-"}, Spec: template.Spec}
	e.must(e.Workload.Create(e.ctx, pod))
	return func() (string, error) {
		err := e.Workload.Get(e.ctx, client.ObjectKeyFromObject(pod), pod)
		return pod.Spec.NodeName, err
	}
}

// eventNotes polls the events about the named object, each as "Reason: note".
func (e *env) eventNotes(name string) func() ([]string, error) {
	return func() (notes []string, err error) {
		events := &eventsv1.EventList{}
		err = e.Management.List(e.ctx, events, client.InNamespace(e.Namespace), client.MatchingFields{"regarding.name": name})
		for _, event := range events.Items {
			notes = append(notes, event.Reason+": "+event.Note)
		}
		return notes, err
	}
}

// nodeHistory records every version of the Cluster's Nodes from now until the returned function is called.
func (e *env) nodeHistory() func() []*corev1.Node {
	e.t.Helper()
	watcher, err := e.Workload.Watch(e.ctx, &corev1.NodeList{}, client.MatchingLabels{sim.ClusterLabel: e.Name})
	e.must(err)
	recorded := make(chan []*corev1.Node, 1)
	go func() {
		var versions []*corev1.Node
		for event := range watcher.ResultChan() {
			if node, ok := event.Object.(*corev1.Node); ok {
				versions = append(versions, node)
			}
		}
		recorded <- versions
	}()
	return func() []*corev1.Node {
		e.t.Helper()
		e.Expect(recorded).To(BeEmpty(), "the watch ended early")
		watcher.Stop()
		return <-recorded
	}
}

// notPass matches a Machine or Node whose NodeReadyPlusPlus is False for this reason.
func notPass(reason string, messageParts ...string) types.GomegaMatcher {
	return haveCondition(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionFalse, reason, messageParts...)
}

func beUntainted() types.GomegaMatcher {
	return Not(Or(haveTaint(interlockv1.NotReadyTaint), haveTaint(interlockv1.DegradedTaint)))
}
