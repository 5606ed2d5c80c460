package podhealth

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/podstatus/kubelettest"
)

const passes, fails, waits = interlockv1.CheckPassed, interlockv1.CheckFailed, interlockv1.CheckUnknown

type pods = []*corev1.Pod

var (
	now = time.Date(2026, time.March, 6, 12, 0, 0, 0, time.UTC)
	web = Template{Kind: "Deployment", Namespace: "shop", Name: "web", Revision: "v1"}
)

func ago(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }

type trait func(*corev1.Pod)

// podOn is a pod of web that has been Ready for a day, but for its traits.
func podOn(node string, traits ...trait) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node, RestartPolicy: corev1.RestartPolicyAlways, Containers: []corev1.Container{{}}}}
	pod.Namespace, pod.Status.Phase = web.Namespace, corev1.PodRunning
	for _, apply := range append([]trait{revision("v1"), born(24*time.Hour, true)}, traits...) {
		apply(pod)
	}
	return pod
}

func revision(hash string) trait {
	return func(p *corev1.Pod) {
		p.Labels = map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: hash}
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web-" + hash, Controller: new(true)}}
	}
}

func ownedBy(kind, hash string) trait {
	return func(p *corev1.Pod) {
		p.Labels = map[string]string{appsv1.ControllerRevisionHashLabelKey: hash}
		p.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: "db", Controller: new(true)}}
	}
}

func ofJob(name string) trait {
	return func(p *corev1.Pod) {
		ownedBy("Job", "")(p)
		p.OwnerReferences[0].Name, p.Spec.RestartPolicy = name, corev1.RestartPolicyNever
	}
}

func readySince(d time.Duration, ready bool) trait {
	status := map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionFalse}[ready]
	return func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: status, LastTransitionTime: ago(d)}}
	}
}

func born(d time.Duration, ready bool) trait {
	return func(p *corev1.Pod) {
		p.CreationTimestamp = ago(d)
		readySince(d, ready)(p)
		p.Status.ContainerStatuses = []corev1.ContainerStatus{{Ready: ready, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: ago(d)}}}}
	}
}

// crashed last ran for so long. It is down, unless it has since been up and Ready.
func crashed(restarts int32, ran, upFor time.Duration) trait {
	return func(p *corev1.Pod) {
		readySince(upFor, upFor > 0)(p)
		c := corev1.ContainerStatus{RestartCount: restarts, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}
		c.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, StartedAt: ago(upFor + ran), FinishedAt: ago(upFor)}
		if upFor > 0 {
			c.Ready, c.State = true, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: ago(upFor)}}
		}
		p.Status.ContainerStatuses = []corev1.ContainerStatus{c}
	}
}

func pulling(d time.Duration) trait {
	return func(p *corev1.Pod) {
		born(d, false)(p)
		p.Status.Phase, p.Status.ContainerStatuses[0].State = corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}
	}
}

var looping = crashed(3, time.Second, 0)

func judged(change func(*Scope), pods ...*corev1.Pod) Verdict {
	return Judge(observed(change, pods...))
}

// observed has the new Nodes "new" and "next", the old one "old", and one of an earlier revision that was "halted".
func observed(change func(*Scope), pods ...*corev1.Pod) ([]*Pod, Scope) {
	scope := Scope{Now: now, Since: now.Add(-time.Hour), New: sets.New("new", "next"), Watched: sets.New("new", "next")}
	scope.Old, scope.Untrusted = sets.New("old", "halted"), sets.New("new", "next", "halted")
	scope.Nodes = []*corev1.Node{nodeNamed("old"), nodeNamed("halted"), nodeNamed("new"), nodeNamed("next")}
	if change != nil {
		change(&scope)
	}
	var reduced []*Pod
	for i, pod := range pods {
		pod = pod.DeepCopy()
		pod.Name = fmt.Sprint("p", i)
		reduced = append(reduced, new(Observe(pod)))
	}
	return reduced, scope
}

// lives is for a pod of that age, as the model of the kubelet reports it.
func lives(age time.Duration, life kubelettest.Life) trait {
	return func(p *corev1.Pod) { p.CreationTimestamp, p.Status = ago(age), life.StatusAt(now.Add(-age), age) }
}

func rejected(node, reason string, age time.Duration) *corev1.Pod {
	return podOn(node, lives(age, kubelettest.Life{Rejected: reason}))
}

// evicted ran for a minute.
func evicted(node string, since time.Duration, more ...trait) *corev1.Pod {
	return podOn(node, append(more, lives(since+time.Minute, kubelettest.Life{EvictedAt: time.Minute}))...)
}

func unschedulable(p *corev1.Pod) {
	p.Status = corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
	}}
}

var ssd = map[string]string{"disk": "ssd"}

// nodeNamed has been Ready since the rollout began, an hour ago.
func nodeNamed(name string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: ssd, CreationTimestamp: ago(time.Hour)}}
	node.Status.NodeInfo.KubeletVersion = "v1.36.3"
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: ago(time.Hour)}}
	return node
}

func goesDown(node *corev1.Node, at time.Time) {
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.NewTime(at)}}
}

type change = func(*Scope)

func moved(s *Scope) { s.Moved = sets.New(web.Digest()) }

func all(changes ...change) change {
	return func(s *Scope) {
		for _, change := range changes {
			change(s)
		}
	}
}

// onNodes changes the Nodes of these names.
func onNodes(edit func(*corev1.Node), names ...string) change {
	return func(s *Scope) {
		for _, node := range s.Nodes {
			if slices.Contains(names, node.Name) {
				edit(node)
			}
		}
	}
}
