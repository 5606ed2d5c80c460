package main

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	critesting "k8s.io/cri-api/pkg/apis/testing"
	"k8s.io/klog/v2"
	"k8s.io/utils/exec"
)

// runtime is Kubernetes' fake container runtime, with containers that can fail. Its reasons and exit codes are containerd's.
type runtime struct {
	*critesting.FakeRuntimeService
	faults map[string]string
	// path keeps the books, since containers outlive their kubelet.
	path, bootID string
}

// books are what a runtime keeps on disk.
type books struct {
	BootID     string
	Sandboxes  map[string]*critesting.FakePodSandbox
	Containers map[string]*critesting.FakeContainer
}

// openRuntime takes up where the last one left off. After a reboot, it finds everything stopped.
func openRuntime(path, bootID string, faults map[string]string) (*runtime, error) {
	// The kubelet dials this address for probes other than exec, so it must not lead off this machine.
	critesting.FakePodSandboxIPs = []string{"127.0.0.1"}
	r := &runtime{FakeRuntimeService: critesting.NewFakeRuntimeService(), faults: faults, path: path, bootID: bootID}
	r.FakeStatus = &runtimeapi.RuntimeStatus{Conditions: []*runtimeapi.RuntimeCondition{
		{Type: runtimeapi.RuntimeReady, Status: true}, {Type: runtimeapi.NetworkReady, Status: true},
	}}
	kept := books{Sandboxes: r.Sandboxes, Containers: r.Containers}
	if err := readJSON(path, &kept); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if kept.BootID != bootID {
		for _, sandbox := range r.Sandboxes {
			sandbox.State = runtimeapi.PodSandboxState_SANDBOX_NOTREADY
		}
		for _, c := range r.Containers {
			end(c, time.Now(), 255, "Unknown")
		}
	}
	return r, nil
}

// end leaves a container that has ended as it is.
func end(c *critesting.FakeContainer, at time.Time, code int32, reason string) {
	if c.State != runtimeapi.ContainerState_CONTAINER_EXITED {
		c.State, c.FinishedAt, c.ExitCode, c.Reason = runtimeapi.ContainerState_CONTAINER_EXITED, at.UnixNano(), code, reason
	}
}

func behaviourIn(c *critesting.FakeContainer) behaviour {
	return behaviour(c.Annotations[containersAnnotation])
}

// catchUp ends the containers whose time has come. It is called before the kubelet looks at any.
func (r *runtime) catchUp() {
	r.Lock()
	defer r.Unlock()
	// The fake notes every call, without end.
	r.Called = nil
	for _, c := range r.Containers {
		after, code, exits := behaviourIn(c).exit()
		if at := time.Unix(0, c.StartedAt).Add(after); exits && c.State == runtimeapi.ContainerState_CONTAINER_RUNNING && !time.Now().Before(at) {
			reason := "Error"
			if code == 0 {
				reason = "Completed"
			}
			end(c, at, code, reason)
		}
	}
	if r.isHarming(killingNode) {
		klog.Exit("A container has taken the kubelet down, as this image has it")
	}
}

func (r *runtime) memoryIsExhausted() bool {
	r.Lock()
	defer r.Unlock()
	return r.isHarming(evicted)
}

// isHarming reports whether a container with that behaviour has run for long enough to do its harm.
func (r *runtime) isHarming(b behaviour) bool {
	for _, c := range r.Containers {
		if behaviourIn(c) == b && c.State == runtimeapi.ContainerState_CONTAINER_RUNNING && time.Since(time.Unix(0, c.StartedAt)) >= harmsAfter {
			return true
		}
	}
	return false
}

// save writes the books so that a kill leaves the old ones or the new.
func (r *runtime) save() error {
	r.Lock()
	defer r.Unlock()
	text, err := json.Marshal(books{r.bootID, r.Sandboxes, r.Containers})
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(r.path+".new", text, 0o600), os.Rename(r.path+".new", r.path))
}

// ListContainers is called once a second. The books are saved before the kubelet can report what is in them.
func (r *runtime) ListContainers(ctx context.Context, filter *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error) {
	r.catchUp()
	list, err := r.FakeRuntimeService.ListContainers(ctx, filter)
	return list, errors.Join(err, r.save())
}

func (r *runtime) ContainerStatus(ctx context.Context, id string, verbose bool) (*runtimeapi.ContainerStatusResponse, error) {
	r.catchUp()
	return r.FakeRuntimeService.ContainerStatus(ctx, id, verbose)
}

func (r *runtime) RunPodSandbox(ctx context.Context, pod *runtimeapi.PodSandboxConfig, handler string) (string, error) {
	if r.behaviourOf(pod) == noSandbox {
		return "", errors.New("failed to setup network for sandbox: cni plugin not initialized")
	}
	return r.FakeRuntimeService.RunPodSandbox(ctx, pod, handler)
}

func (r *runtime) CreateContainer(ctx context.Context, sandboxID string, config *runtimeapi.ContainerConfig, pod *runtimeapi.PodSandboxConfig) (string, error) {
	if takes, found := pod.Annotations[startTakesAnnotation]; found {
		delay, err := time.ParseDuration(takes)
		if err != nil {
			return "", err
		}
		time.Sleep(delay)
	}
	config.Annotations[containersAnnotation] = string(r.behaviourOf(pod))
	if config.Metadata.Name == initContainer {
		config.Annotations[containersAnnotation] = string(completing)
	}
	return r.FakeRuntimeService.CreateContainer(ctx, sandboxID, config, pod)
}

// StartContainer leaves a container that cannot start without a start time, which the kubelet reports as the epoch.
func (r *runtime) StartContainer(ctx context.Context, id string) error {
	var failure error
	r.withContainer(id, func(c *critesting.FakeContainer) {
		if behaviourIn(c) == unstartable {
			failure = errors.New("failed to create containerd task: OCI runtime create failed")
			end(c, time.Now(), 128, "StartError")
			c.Message = failure.Error()
		}
	})
	if failure != nil {
		return failure
	}
	return r.FakeRuntimeService.StartContainer(ctx, id)
}

// StopContainer has a container obey its SIGTERM at once. The fake's would also move the end of one that has ended.
func (r *runtime) StopContainer(_ context.Context, id string, _ int64) error {
	r.withContainer(id, func(c *critesting.FakeContainer) { end(c, time.Now(), 143, "Error") })
	return nil
}

// ExecSync answers exec probes.
func (r *runtime) ExecSync(_ context.Context, id string, _ []string, _ time.Duration) (stdout, stderr []byte, err error) {
	r.catchUp()
	err = exec.CodeExitError{Err: errors.New("the probe has failed"), Code: 1}
	r.withContainer(id, func(c *critesting.FakeContainer) {
		if c.State == runtimeapi.ContainerState_CONTAINER_RUNNING && behaviourIn(c) != unready {
			err = nil
		}
	})
	return nil, nil, err
}

func (r *runtime) withContainer(id string, use func(*critesting.FakeContainer)) {
	r.Lock()
	defer r.Unlock()
	if c := r.Containers[id]; c != nil {
		use(c)
	}
}
