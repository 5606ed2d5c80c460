package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

func (e *env) newMachineHook(name string, spec interlockv1.MachineHookSpec, change ...func(*interlockv1.MachineHookSpec)) *interlockv1.MachineHook {
	e.t.Helper()
	hook := &interlockv1.MachineHook{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
	for _, change := range change {
		change(&hook.Spec)
	}
	e.create(hook)
	return hook
}

func (e *env) scriptSpec(runIn interlockv1.JobLocation) interlockv1.MachineHookSpec {
	placement := interlockv1.JobPlacement{RunIn: runIn}
	if runIn != interlockv1.RunInManagement {
		placement.Namespace = e.Namespace
	}
	return interlockv1.MachineHookSpec{Script: &interlockv1.ScriptHook{JobPlacement: placement, Image: "shell:1", Source: "true"}}
}

func approvalSpec() interlockv1.MachineHookSpec {
	return interlockv1.MachineHookSpec{Approval: &interlockv1.ApprovalHook{}}
}

func hookTimeout(seconds int32) func(*interlockv1.MachineHookSpec) {
	return func(spec *interlockv1.MachineHookSpec) { spec.TimeoutSeconds = seconds }
}

func alsoOnClusterDeletion(spec *interlockv1.MachineHookSpec) {
	spec.RunOn = []interlockv1.DeletionCause{interlockv1.CauseManual, interlockv1.CauseClusterDeletion}
}

// servingMachine creates a Machine of no owner that policies take for a worker, with annotations that ask for these
// hooks, and waits until its Node is there.
func (e *env) servingMachine(name string, hookAnnotations ...string) string {
	e.t.Helper()
	options := sandbox.MachineOptions{Name: name, Labels: map[string]string{sandbox.PoolLabel: "workers"}, Annotations: map[string]string{}}
	for _, key := range hookAnnotations {
		options.Annotations[key] = interlockv1.Owner
	}
	machine, err := e.NewMachine(e.ctx, options)
	e.must(err)
	// Without a control-plane Node, Cluster API would skip the drain.
	e.Eventually(e.Machines).WithArguments(e.ctx).Should(HaveEach(HaveField("Status.NodeRef.Name", Not(BeEmpty()))))
	e.Eventually(e.machine(machine.Name)).Should(haveCondition(clusterv1.MachineNodeReadyCondition, metav1.ConditionTrue, ""))
	return machine.Name
}

func (e *env) setMachineAnnotation(machine, key, value string) {
	e.t.Helper()
	e.must(e.EditMachine(e.ctx, machine, func(m *clusterv1.Machine) { metav1.SetMetaDataAnnotation(&m.ObjectMeta, key, value) }))
}

func (e *env) dropMachineAnnotation(machine, key string) {
	e.t.Helper()
	e.must(e.EditMachine(e.ctx, machine, func(m *clusterv1.Machine) { delete(m.Annotations, key) }))
}

func (e *env) approveHook(machine, hook string) {
	e.t.Helper()
	e.setMachineAnnotation(machine, interlockv1.ApproveAnnotationPrefix+"/"+hook, "ops")
}

// hookPod waits for a pod of the hook that has not ended.
func (e *env) hookPod(server *sandbox.APIServer, hook string) *corev1.Pod {
	e.t.Helper()
	var pods []corev1.Pod
	e.Eventually(server.Pods).WithArguments(e.ctx, client.InNamespace(e.Namespace), client.MatchingLabels{interlockv1.HookLabel: hook}).
		Should(ContainElement(And(HaveField("DeletionTimestamp", BeNil()), HaveField("Status.Phase", BeElementOf(corev1.PodPending, corev1.PodRunning))), &pods))
	return &pods[0]
}

// hookJobs polls the names of the hooks' Jobs.
func (e *env) hookJobs(server *sandbox.APIServer) func() ([]string, error) {
	return func() (names []string, err error) {
		jobs := &batchv1.JobList{}
		err = server.List(e.ctx, jobs, client.InNamespace(e.Namespace), client.HasLabels{interlockv1.HookLabel})
		for _, job := range jobs.Items {
			names = append(names, job.Name)
		}
		return names, err
	}
}

func environmentOf(pod *corev1.Pod) map[string]string {
	variables := map[string]string{}
	for _, variable := range pod.Spec.Containers[0].Env {
		variables[variable.Name] = variable.Value
	}
	return variables
}

// hookCall is a request that a hookEndpoint received.
type hookCall struct {
	At                 time.Time
	Key, Authorization string
	Body               map[string]any
	// InstanceRunning is whether the Machine's instance was alive at that moment.
	InstanceRunning bool
}

// hang makes a hookEndpoint keep a request open and never answer.
const hang = 0

// hookEndpoint is a local server that answers with the given status codes in turn, and then keeps to the last.
type hookEndpoint struct {
	*httptest.Server
	mutex    sync.Mutex
	received []hookCall
}

func (e *env) newHookEndpoint(serve func(http.Handler) *httptest.Server, codes ...int) *hookEndpoint {
	endpoint := &hookEndpoint{}
	endpoint.Server = serve(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		call := hookCall{At: time.Now(), Key: request.Header.Get("Idempotency-Key"), Authorization: request.Header.Get("Authorization")}
		if err := json.NewDecoder(request.Body).Decode(&call.Body); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		machine, _ := call.Body["machine"].(string)
		call.InstanceRunning = e.InstanceRunning(machine)
		endpoint.mutex.Lock()
		code := codes[min(len(endpoint.received), len(codes)-1)]
		endpoint.received = append(endpoint.received, call)
		endpoint.mutex.Unlock()

		if code == hang {
			select {
			case <-request.Context().Done():
			case <-e.ctx.Done():
			}
			return
		}
		if code == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "4")
		}
		w.WriteHeader(code)
	}))
	e.t.Cleanup(endpoint.Close)
	return endpoint
}

func (h *hookEndpoint) calls() []hookCall {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return slices.Clone(h.received)
}

func (h *hookEndpoint) spec() interlockv1.MachineHookSpec {
	return interlockv1.MachineHookSpec{HTTP: &interlockv1.HTTPHook{URL: h.URL}}
}
