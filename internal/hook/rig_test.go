package hook

import (
	"encoding/json"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clocktesting "k8s.io/utils/clock/testing"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/endpoint"
	"github.com/capi-interlock/interlock/internal/record"
)

type fakeWorkload struct {
	client  client.WithWatch
	err     error
	watched []string
}

func (w *fakeWorkload) Client() (client.Client, error) { return w.client, w.err }

func (w *fakeWorkload) Watch(resource schema.GroupVersionResource, namespace, _, _ string) {
	w.watched = append(w.watched, namespace+"/"+resource.Resource)
}

// rig plays the Machine controller for one pre-terminate hook with a timeout of 60 seconds.
type rig struct {
	*WithT
	Request
	t          *testing.T
	clock      *clocktesting.FakeClock
	management client.WithWatch
	workload   *fakeWorkload
	runner     *Runner
	guard      endpoint.Guard
	woken      chan client.ObjectKey
}

func newClient() client.WithWatch {
	scheme := runtime.NewScheme()
	_, _ = corev1.AddToScheme(scheme), batchv1.AddToScheme(scheme)
	return fake.NewClientBuilder().WithScheme(scheme).Build()
}

func newRig(t *testing.T, spec interlockv1.MachineHookSpec) *rig {
	spec.TimeoutSeconds = 60
	r := &rig{
		WithT: NewWithT(t), t: t, management: newClient(), workload: &fakeWorkload{client: newClient()},
		clock: clocktesting.NewFakeClock(time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)),
	}
	r.Request = Request{
		Name: "retire", Phase: interlockv1.PhasePreTerminate, Cause: interlockv1.CauseManual, DrainOutcome: "Drained",
		Hook:    &interlockv1.MachineHook{Spec: spec},
		Cluster: &clusterv1.Cluster{},
		Machine: &clusterv1.Machine{
			ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "m1", UID: "uid-1", Annotations: map[string]string{}},
			Spec:       clusterv1.MachineSpec{ClusterName: "prod", ProviderID: "sim://m1"},
			Status: clusterv1.MachineStatus{
				Addresses: clusterv1.MachineAddresses{{Type: clusterv1.MachineInternalIP, Address: "192.0.2.7"}},
			},
		},
		Node:     &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}},
		Workload: r.workload,
	}
	r.restart()
	return r
}

func script(runIn interlockv1.JobLocation) interlockv1.MachineHookSpec {
	return interlockv1.MachineHookSpec{Script: &interlockv1.ScriptHook{
		JobPlacement: interlockv1.JobPlacement{RunIn: runIn}, Image: "busybox", Source: "true",
	}}
}

// restart loses all that is in memory.
func (r *rig) restart() {
	woken := make(chan client.ObjectKey, 100)
	runner := NewRunner(Options{Client: r.management, API: r.management, Clock: r.clock, Guard: r.guard, Wake: func(key client.ObjectKey) { woken <- key }})
	r.runner, r.woken = runner, woken
	r.t.Cleanup(func() { runner.Forget(client.ObjectKeyFromObject(r.Machine)) })
}

// try takes a step whose result is not stored.
func (r *rig) try() Progress {
	r.t.Helper()
	progress, err := r.runner.Step(r.t.Context(), r.Request)
	r.Expect(err).NotTo(HaveOccurred())
	return progress
}

func (r *rig) step() Progress {
	r.t.Helper()
	progress := r.try()
	data, err := json.Marshal(progress.Run)
	r.Expect(err).NotTo(HaveOccurred())
	r.Run = record.HookRun{}
	r.Expect(json.Unmarshal(data, &r.Run)).To(Succeed())
	return progress
}

// settle steps as the controller would: again after each change to the record.
func (r *rig) settle() Progress {
	r.t.Helper()
	for range 10 {
		before := r.Run
		if progress := r.step(); progress.Done || r.Run == before {
			return progress
		}
	}
	r.t.Fatalf("the record keeps changing: %+v", r.Run)
	return Progress{}
}

func (r *rig) after(d time.Duration) Progress {
	r.t.Helper()
	r.clock.Step(d)
	return r.settle()
}

func (r *rig) jobs() []batchv1.Job {
	var jobs []batchv1.Job
	for _, c := range []client.Client{r.management, r.workload.client} {
		list := &batchv1.JobList{}
		r.Expect(c.List(r.t.Context(), list)).To(Succeed())
		jobs = append(jobs, list.Items...)
	}
	return jobs
}

func (r *rig) job() batchv1.Job {
	r.t.Helper()
	jobs := r.jobs()
	r.Expect(jobs).To(HaveLen(1))
	return jobs[0]
}

func (r *rig) exit(code int32, message string) {
	r.t.Helper()
	job, c := r.job(), r.management
	if r.Run.Job.WorkloadNamespace != "" {
		c = r.workload.client
	}
	condition := batchv1.JobCondition{Type: batchv1.JobComplete, Status: corev1.ConditionTrue}
	if code != 0 {
		condition.Type = batchv1.JobFailed
	}
	job.Status.Conditions = []batchv1.JobCondition{condition}
	r.Expect(c.Status().Update(r.t.Context(), &job)).To(Succeed())
	r.Expect(c.Create(r.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: job.Namespace, Name: job.Name, Labels: map[string]string{batchv1.JobNameLabel: job.Name}},
		Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
			State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Message: message}},
		}}},
	})).To(Succeed())
}

func held(reason, message string) OmegaMatcher {
	return And(HaveField("Done", false), HaveField("Reason", reason), HaveField("Message", ContainSubstring(message)))
}

func done(result record.HookResult) OmegaMatcher {
	return And(HaveField("Done", true), HaveField("Run.Result", result))
}
