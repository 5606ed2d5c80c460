//go:build kubelet

package e2e

import (
	"cmp"
	"slices"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capi-interlock/interlock/internal/lib/podstatus"
	"github.com/capi-interlock/interlock/internal/lib/podstatus/kubelettest"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// story is one way in which a pod can fare.
type story struct {
	name       string
	containers sandbox.Containers
	change     func(*corev1.PodTemplateSpec)
	// ownNode is for a story that harms its Node.
	ownNode bool
	// onKwok does by hand what a real kubelet's containers do by themselves. It is called once the pod is Ready.
	onKwok func(*env, *corev1.Pod) error
	// model is nil if there is none for this story.
	model *kubelettest.Life
	// moments are compared, each at the first status that matches it.
	moments map[string]moment
	// realMoments are those that kwok skips.
	realMoments map[string]moment
}

type moment func(corev1.PodStatus) bool

func inPhase(phase corev1.PodPhase) moment {
	return func(s corev1.PodStatus) bool { return s.Phase == phase && s.StartTime != nil }
}

// endedIn waits for the sandbox to be stopped, which a real kubelet may report a moment after the phase.
func endedIn(phase corev1.PodPhase) moment {
	return func(s corev1.PodStatus) bool {
		return s.Phase == phase && podstatus.Condition(&corev1.Pod{Status: s}, corev1.PodReadyToStartContainers).Status != corev1.ConditionTrue
	}
}

func whenContainer(matches func(corev1.ContainerStatus) bool) moment {
	return func(s corev1.PodStatus) bool { return len(s.ContainerStatuses) > 0 && matches(s.ContainerStatuses[0]) }
}

func readyAfter(restarts int32) moment {
	return whenContainer(func(c corev1.ContainerStatus) bool { return c.Ready && c.RestartCount >= restarts })
}

func waitingAfter(restarts int32, reason string) moment {
	return whenContainer(func(c corev1.ContainerStatus) bool {
		return c.State.Waiting != nil && c.State.Waiting.Reason == reason && c.RestartCount >= restarts
	})
}

func podStories() []story {
	type moments = map[string]moment
	const always = kubelettest.Always
	runsOnce := func(t *corev1.PodTemplateSpec) { t.Spec.RestartPolicy = corev1.RestartPolicyNever }
	exitsWith := func(code int32) func(*env, *corev1.Pod) error {
		return func(e *env, pod *corev1.Pod) error { return e.Workload.EndPod(e.ctx, pod, code, "") }
	}
	justExited := whenContainer(func(c corev1.ContainerStatus) bool { return c.State.Terminated != nil && c.RestartCount >= 2 })
	return []story{
		{name: "runs", containers: sandbox.Running, model: &kubelettest.Life{}, moments: moments{"Ready": readyAfter(0)}},
		{name: "passes-its-probe", containers: sandbox.Running, change: sandbox.AddProbe, model: &kubelettest.Life{StartTakes: time.Second},
			moments: moments{"Ready": readyAfter(0)}},
		{name: "has-a-sidecar", containers: sandbox.Running, moments: moments{"Ready": readyAfter(0)}, change: func(t *corev1.PodTemplateSpec) {
			t.Spec.InitContainers = []corev1.Container{{Name: "init", Image: "init:1"}, {Name: "proxy", Image: "proxy:1", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
		}},
		{name: "crashes", containers: sandbox.Crashing, model: &kubelettest.Life{Crashes: always},
			moments: moments{"backing off": waitingAfter(2, "CrashLoopBackOff")}, realMoments: moments{"just exited": justExited}},
		{name: "exits", containers: sandbox.Exiting, model: &kubelettest.Life{Crashes: always, Runs: 2 * time.Second},
			moments:     moments{"Ready again": readyAfter(2), "backing off": waitingAfter(2, "CrashLoopBackOff")},
			realMoments: moments{"just exited": justExited}},
		{name: "fails-its-probe", containers: sandbox.Unready, change: sandbox.AddProbe, model: &kubelettest.Life{Unready: true},
			moments: moments{"running": inPhase(corev1.PodRunning)}},
		{name: "cannot-start", containers: sandbox.Unstartable, model: &kubelettest.Life{Unstartable: true},
			moments: moments{"backing off": waitingAfter(2, "CrashLoopBackOff")}, realMoments: moments{"just tried": waitingAfter(2, "RunContainerError")}},
		{name: "gets-no-sandbox", containers: sandbox.NoSandbox, model: &kubelettest.Life{NoSandbox: true}, moments: moments{"waiting": inPhase(corev1.PodPending)}},
		{name: "is-rejected", containers: sandbox.Rejected, model: &kubelettest.Life{Rejected: "SysctlForbidden"}, moments: moments{"Failed": endedIn(corev1.PodFailed)},
			change: func(t *corev1.PodTemplateSpec) {
				t.Spec.SecurityContext = &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: "kernel.msgmax", Value: "1024"}}}
			}},
		{name: "is-evicted", containers: sandbox.Evicted, ownNode: true, model: &kubelettest.Life{EvictedAt: 15 * time.Second},
			moments: moments{"Failed": endedIn(corev1.PodFailed)}},
		{name: "completes", containers: sandbox.Completing, change: runsOnce, onKwok: exitsWith(0), model: &kubelettest.Life{EndsAt: 2 * time.Second},
			moments: moments{"Succeeded": endedIn(corev1.PodSucceeded)}},
		{name: "fails", containers: sandbox.Exiting, change: runsOnce, onKwok: exitsWith(1), model: &kubelettest.Life{EndsAt: 2 * time.Second, ExitCode: 1},
			moments: moments{"Failed": endedIn(corev1.PodFailed)}},
		{name: "loses-its-kubelet", containers: sandbox.KillingNode, ownNode: true,
			onKwok: func(e *env, pod *corev1.Pod) error { return e.StopKubelet(e.ctx, pod.Spec.NodeName) },
			moments: moments{"given up on": func(s corev1.PodStatus) bool {
				return readyAfter(0)(s) && !podstatus.IsReady(&corev1.Pod{Status: s})
			}}},
	}
}

// statuses has every status that each pod has had, by name.
type statuses struct {
	mu   sync.Mutex
	seen map[string][]corev1.PodStatus
}

func (s *statuses) of(pod string) []corev1.PodStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seen[pod]
}

// play starts a pod for each story.
func (e *env) play(stories []story) *statuses {
	e.t.Helper()
	all := &statuses{seen: map[string][]corev1.PodStatus{}}
	e.watchPods(func(pod *corev1.Pod, _ bool) {
		all.mu.Lock()
		defer all.mu.Unlock()
		all.seen[pod.Name] = append(all.seen[pod.Name], pod.Status)
	})
	shared := e.servingMachine("shared")
	for _, s := range stories {
		node, template := shared, e.PodTemplate("app")
		if s.ownNode {
			node = e.servingMachine(s.name)
		}
		byHand := s.onKwok != nil && e.Kubelet(node) == nil
		if template.Spec.NodeSelector[corev1.LabelHostname] = node; !byHand {
			sandbox.SetContainers(&template, s.containers)
		}
		if s.change != nil {
			s.change(&template)
		}
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		pod.Namespace, pod.Name = e.Namespace, s.name
		e.must(e.Workload.Create(e.ctx, pod))
		if byHand {
			e.Eventually(func() (*corev1.Pod, error) { return pod, e.Workload.Get(e.ctx, client.ObjectKeyFromObject(pod), pod) }).Should(Satisfy(sandbox.PodReady))
			e.must(s.onKwok(e, pod))
		}
	}
	return all
}

// comparableStatus leaves out only what Interlock never reads. Of a time it keeps whether it is unset or the epoch, of
// a message whether there is one, and of restarts whether there were none, one or more.
func comparableStatus(status corev1.PodStatus) string {
	s := *status.DeepCopy()
	blurTime := func(t *metav1.Time) {
		if t != nil && t.Unix() > 0 {
			*t = metav1.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
		}
	}
	blurMessage := func(message *string) {
		if *message != "" {
			*message = "some text"
		}
	}
	s.HostIP, s.HostIPs, s.PodIP, s.PodIPs, s.QOSClass, s.ObservedGeneration, s.Resources, s.AllocatedResources = "", nil, "", nil, "", 0, nil, nil
	blurTime(s.StartTime)
	blurMessage(&s.Message)
	slices.SortFunc(s.Conditions, func(a, b corev1.PodCondition) int { return cmp.Compare(a.Type, b.Type) })
	for i := range s.Conditions {
		s.Conditions[i].ObservedGeneration = 0
		blurTime(&s.Conditions[i].LastTransitionTime)
		blurMessage(&s.Conditions[i].Message)
	}
	for _, containers := range [][]corev1.ContainerStatus{s.InitContainerStatuses, s.ContainerStatuses} {
		for i := range containers {
			c := &containers[i]
			c.Image, c.ImageID, c.ContainerID, c.Resources, c.RestartCount = "", "", "", nil, min(c.RestartCount, 2)
			for _, state := range []corev1.ContainerState{c.State, c.LastTerminationState} {
				switch {
				case state.Running != nil:
					blurTime(&state.Running.StartedAt)
				case state.Waiting != nil:
					blurMessage(&state.Waiting.Message)
				case state.Terminated != nil:
					state.Terminated.ContainerID = ""
					blurTime(&state.Terminated.StartedAt)
					blurTime(&state.Terminated.FinishedAt)
					blurMessage(&state.Terminated.Message)
				}
			}
		}
	}
	// It came from the API, or was made for it, so marshalling cannot fail.
	text, _ := yaml.Marshal(s)
	return string(text)
}

func TestKubeletAgreesWithKwokAndTheModel(t *testing.T) {
	t.Parallel()
	stories := podStories()
	onReal, onKwok := newEnv(t, onRealKubelets).play(stories), newEnv(t, onRealKubelets, withOwnWorkload).play(stories)
	for _, s := range stories {
		t.Run(s.name, func(t *testing.T) {
			g := NewWithT(t)
			first := func(name string, m moment, seen func() []corev1.PodStatus) string {
				t.Helper()
				var found []corev1.PodStatus
				g.Eventually(seen, rolloutTimeout).Should(ContainElement(Satisfy(m), &found), name)
				return comparableStatus(found[0])
			}
			actual := func() []corev1.PodStatus { return onReal.of(s.name) }
			kwok := func() []corev1.PodStatus { return onKwok.of(s.name) }
			model := func() (seen []corev1.PodStatus) {
				for age := time.Duration(0); age < time.Minute; age += time.Second {
					seen = append(seen, s.model.StatusAt(time.Now(), age))
				}
				return seen
			}
			for name, m := range s.moments {
				g.Expect(first(name, m, kwok)).To(MatchYAML(first(name, m, actual)), "kwok, %s", name)
			}
			if s.model == nil {
				return
			}
			for _, moments := range []map[string]moment{s.moments, s.realMoments} {
				for name, m := range moments {
					g.Expect(first(name, m, model)).To(MatchYAML(first(name, m, actual)), "the model, %s", name)
				}
			}
		})
	}

	// A busy machine can make a real restart late, but never early.
	t.Run("backs-off-as-the-model-does", func(t *testing.T) {
		g, exits := NewWithT(t), kubelettest.Life{Crashes: kubelettest.Always, Runs: 2 * time.Second}
		backOff := func(s corev1.PodStatus) time.Duration {
			return s.ContainerStatuses[0].State.Running.StartedAt.Sub(s.ContainerStatuses[0].LastTerminationState.Terminated.FinishedAt.Time)
		}
		for restarts, age := int32(2), time.Duration(0); restarts <= 4; restarts++ {
			for !readyAfter(restarts)(exits.StatusAt(time.Now(), age)) {
				age += time.Second
			}
			var found []corev1.PodStatus
			g.Eventually(onReal.of, rolloutTimeout).WithArguments("exits").Should(ContainElement(Satisfy(readyAfter(restarts)), &found))
			g.Expect(backOff(found[0])).To(BeNumerically(">=", backOff(exits.StatusAt(time.Now(), age))), "before restart %d", restarts)
		}
	})
}
