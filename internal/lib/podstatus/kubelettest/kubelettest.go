// Package kubelettest is a model of what a kubelet reports, for tests that need many pods. `make test-kubelet` compares
// it with the real kubelet. It imports only Kubernetes' API types.
package kubelettest

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// Always is more crashes than any test lasts for.
	Always = 1 << 20
	// backOffShowsAfter is how long a crashed container shows as terminated, before the kubelet reports
	// CrashLoopBackOff.
	backOffShowsAfter = 10 * time.Second
)

// Life describes what happens to a pod with one container. Its times count from the pod's creation. With the zero Life
// the pod is Ready at once, and stays Ready.
type Life struct {
	// StartTakes is the time from each start of the container until it passes its probe.
	StartTakes time.Duration
	// Starting at CrashesFrom, the container crashes Crashes times, each time after running for Runs.
	Crashes           int
	CrashesFrom, Runs time.Duration
	// Unready makes the container fail its probe, from UnreadyFrom on.
	Unready     bool
	UnreadyFrom time.Duration
	// Unstartable ends each start with StartError. NoSandbox keeps the pod from getting that far.
	Unstartable, NoSandbox bool
	// Rejected is the reason for which the kubelet does not admit the pod.
	Rejected string
	// EvictedAt, if set, is when the Node runs out of memory.
	EvictedAt time.Duration
	// EndsAt, if set, is when a container that is not to be restarted exits with ExitCode.
	EndsAt   time.Duration
	ExitCode int32
}

// StatusAt returns the status of a pod that was created, and given its Node, at that time.
func (l Life) StatusAt(created time.Time, age time.Duration) corev1.PodStatus {
	r := report{created: created, PodStatus: corev1.PodStatus{Phase: corev1.PodRunning, StartTime: new(metav1.NewTime(created))}}
	switch {
	case l.Rejected != "":
		r.Phase, r.Reason, r.Message = corev1.PodFailed, l.Rejected, "Pod was rejected"
		return r.PodStatus
	case l.NoSandbox:
		r.Phase, r.container.State.Waiting = corev1.PodPending, &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
	case l.EvictedAt > 0 && age >= l.EvictedAt:
		r.end(l.EvictedAt, 143)
		r.Reason, r.Message = "Evicted", "The node was low on resource: memory."
		r.add(corev1.DisruptionTarget, true, l.EvictedAt, corev1.PodReasonTerminationByKubelet, r.Message)
	case l.EndsAt > 0 && age >= l.EndsAt:
		r.end(l.EndsAt, l.ExitCode)
	default:
		l.run(&r, age)
	}
	return r.finish()
}

// run restarts a container at once the first time, and then with a back-off that doubles from 10 seconds to 5 minutes.
func (l Life) run(r *report, age time.Duration) {
	if l.Unstartable {
		l.Crashes, l.CrashesFrom, l.Runs = Always, 0, 0
	}
	c, started := &r.container, time.Duration(0)
	for n, crashAt := 0, l.CrashesFrom+l.Runs; n < l.Crashes && crashAt <= age; n++ {
		ended := r.terminated(started, crashAt, 1)
		if crashAt > started+l.StartTakes {
			r.readyChanged = crashAt
		}
		if l.Unstartable {
			ended.Reason, ended.ExitCode, ended.Message, ended.StartedAt = "StartError", 128, "failed to create containerd task", metav1.Unix(0, 0)
		}
		if started = crashAt; n > 0 {
			started += min(10*time.Second<<min(n-1, 5), 5*time.Minute)
		}
		switch {
		case started <= age:
			c.LastTerminationState.Terminated, c.RestartCount, crashAt = ended, c.RestartCount+1, started+l.Runs
			continue
		case age >= crashAt+backOffShowsAfter:
			c.LastTerminationState.Terminated, c.State.Waiting = ended, &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: "back-off restarting failed container"}
		case l.Unstartable:
			c.LastTerminationState.Terminated, c.State.Waiting = ended, &corev1.ContainerStateWaiting{Reason: "RunContainerError", Message: ended.Message}
		default:
			c.State.Terminated = ended
		}
		return
	}
	c.State.Running = &corev1.ContainerStateRunning{StartedAt: r.at(started)}
	switch readyAt := started + l.StartTakes; {
	case age < readyAt:
	case !l.Unready || age < l.UnreadyFrom:
		c.Ready, r.readyChanged = true, readyAt
	case l.UnreadyFrom > readyAt:
		r.readyChanged = l.UnreadyFrom
	}
}

// report builds a pod's status.
type report struct {
	corev1.PodStatus
	created      time.Time
	container    corev1.ContainerStatus
	readyChanged time.Duration
}

func (r *report) at(age time.Duration) metav1.Time {
	return metav1.NewTime(r.created.Add(age).Truncate(time.Second))
}

func (r *report) terminated(from, until time.Duration, code int32) *corev1.ContainerStateTerminated {
	ended := &corev1.ContainerStateTerminated{Reason: "Completed", ExitCode: code, StartedAt: r.at(from), FinishedAt: r.at(until)}
	if code != 0 {
		ended.Reason = "Error"
	}
	return ended
}

func (r *report) end(age time.Duration, code int32) {
	r.Phase, r.readyChanged, r.container.State.Terminated = corev1.PodSucceeded, age, r.terminated(0, age, code)
	if code != 0 {
		r.Phase = corev1.PodFailed
	}
}

func (r *report) add(conditionType corev1.PodConditionType, holds bool, since time.Duration, reason, message string) {
	c := corev1.PodCondition{Type: conditionType, Status: corev1.ConditionFalse, LastTransitionTime: r.at(since), Reason: reason, Message: message}
	if holds {
		c.Status = corev1.ConditionTrue
	}
	r.Conditions = append(r.Conditions, c)
}

func (r *report) finish() corev1.PodStatus {
	var completed, unready, detail string
	switch {
	case r.Phase == corev1.PodSucceeded:
		completed = "PodCompleted"
	case r.Phase == corev1.PodFailed:
		unready = "PodFailed"
	case !r.container.Ready:
		unready, detail = "ContainersNotReady", "containers with unready status"
	}
	r.add(corev1.PodScheduled, true, 0, "", "")
	if r.Phase == corev1.PodRunning {
		r.add(corev1.PodReadyToStartContainers, true, 0, "", "")
	} else {
		r.add(corev1.PodReadyToStartContainers, false, 0, "PodSandboxNotReady", "the pod has no sandbox")
	}
	r.add(corev1.PodInitialized, true, 0, completed, "")
	r.add(corev1.ContainersReady, r.container.Ready, r.readyChanged, cmp.Or(completed, unready), detail)
	r.add(corev1.PodReady, r.container.Ready, r.readyChanged, cmp.Or(completed, unready), detail)
	r.container.Name, r.container.Started = "app", new(r.container.State.Running != nil)
	r.ContainerStatuses = []corev1.ContainerStatus{r.container}
	return r.PodStatus
}
