package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/capi-interlock/interlock/test/sandbox/sim"
)

const (
	// nobody is the user and group that kubelets run as, if the sandbox runs as root.
	nobody = 65534
	// uninitializedTaint is on a Node from its registration until the cloud controller has seen it.
	uninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"
)

// realKubelets runs Kubernetes' own kubelet, from hack/tools/kubernetes/kubelet, for each worker of a workload cluster.
type realKubelets struct {
	sandbox *Sandbox
	api     *APIServer
	// dir has a copy of the program and each instance's disk. Unlike the sandbox's own folder, nobody can enter it.
	dir, version string

	mu     sync.Mutex
	byNode map[string]*Kubelet
}

func (s *Sandbox) newRealKubelets(ctx context.Context, api *APIServer) (*realKubelets, error) {
	program, err := os.ReadFile(Tool("kubelet"))
	if err != nil {
		return nil, fmt.Errorf("%w: run `make tools-kubelet`", err)
	}
	version, err := exec.CommandContext(ctx, Tool("kubelet"), "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("asking the kubelet for its version: %w", err)
	}
	k := &realKubelets{sandbox: s, api: api, version: strings.TrimSpace(strings.TrimPrefix(string(version), "Kubernetes")), byNode: map[string]*Kubelet{}}
	if k.dir, err = os.MkdirTemp("", "interlock-kubelets-"); err != nil {
		return nil, err
	}
	s.onStop(k.stop)
	// A child that is forked meanwhile would hold the copy open for writing, and keep it from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return k, errors.Join(os.Chmod(k.dir, 0o711), os.WriteFile(k.program(), program, 0o700), os.Chmod(k.program(), 0o755))
}

func (k *realKubelets) program() string { return filepath.Join(k.dir, "kubelet") }

func (k *realKubelets) stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, kubelet := range k.byNode {
		kubelet.Kill()
	}
	os.RemoveAll(k.dir)
}

// Runs is part of sim.Kubelets. Control planes stay with kwok, which plays their static pods.
func (k *realKubelets) Runs(node *corev1.Node) bool {
	return k != nil && !metav1.HasLabel(node.ObjectMeta, controlPlaneRole)
}

// Boot is part of sim.Kubelets.
func (k *realKubelets) Boot(ctx context.Context, node *corev1.Node) error {
	k.mu.Lock()
	kubelet := k.byNode[node.Name]
	if kubelet == nil {
		// The name is short, since the kubelet puts sockets below it.
		kubelet = &Kubelet{of: k, node: node, disk: filepath.Join(k.dir, fmt.Sprint(len(k.byNode)))}
		node.Labels[sim.KubeletLabel], node.Status.NodeInfo.BootID = "real", string(uuid.NewUUID())
		k.byNode[node.Name] = kubelet
	}
	k.mu.Unlock()
	return kubelet.Start(ctx)
}

// PowerOff is part of sim.Kubelets.
func (k *realKubelets) PowerOff(node string) {
	if kubelet := k.find(node); kubelet != nil {
		kubelet.Kill()
	}
}

func (k *realKubelets) find(node string) *Kubelet {
	if k == nil {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.byNode[node]
}

// Kubelet returns the real kubelet of a Node that has registered, or nil if kwok plays it.
func (c *Cluster) Kubelet(node string) *Kubelet { return c.Workload.kubelets.find(node) }

// Kubelet is the real kubelet of one instance.
type Kubelet struct {
	of   *realKubelets
	disk string

	mu sync.Mutex
	// node is what it registers.
	node    *corev1.Node
	process *Process
}

// Kill ends the kubelet and leaves its containers running. Kubernetes notices after 50 seconds.
func (k *Kubelet) Kill() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.process != nil {
		k.process.retire()
	}
}

// PID is the process ID, or 0 if the kubelet is not running.
func (k *Kubelet) PID() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.process == nil {
		return 0
	}
	return k.process.PID()
}

// Reboot ends the kubelet and its containers, and starts the instance again from this image.
func (k *Kubelet) Reboot(ctx context.Context, image string) error {
	k.Kill()
	k.mu.Lock()
	k.node.Status.NodeInfo.BootID, k.node.Status.NodeInfo.OSImage, k.node.Labels[sim.ImageLabel] = string(uuid.NewUUID()), image, image
	k.mu.Unlock()
	return k.Start(ctx)
}

// Start starts the kubelet afresh, and returns once there is a Node. A kubelet registers one only when it starts.
func (k *Kubelet) Start(ctx context.Context) error {
	k.Kill()
	process, err := k.prepare()
	if err != nil {
		return err
	}
	return process.Start(ctx)
}

func (k *Kubelet) prepare() (*Process, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	name, faults := k.node.Name, faultsOf(k.node.Status.NodeInfo.OSImage)
	args := []string{"--dir=" + k.disk}
	for label, fault := range faults {
		args = append(args, "--faults="+label+"="+string(fault))
	}
	if faults[CrashingImage] != Rejected {
		args = append(args, "--allowed-unsafe-sysctls="+fragileSysctl)
	}
	p := k.of.sandbox.newProcess("kubelet-"+name, k.of.program(), args...)
	p.dir, p.env, p.ready = k.disk, []string{"HOME=" + k.disk, "TMPDIR=" + k.disk}, func(ctx context.Context) error { return k.of.initialize(ctx, name) }
	k.process = p

	node, err := json.Marshal(k.node)
	if err != nil {
		return nil, err
	}
	nodeFile, kubeconfig := filepath.Join(k.disk, "node.json"), filepath.Join(k.disk, "kubeconfig")
	err = errors.Join(os.MkdirAll(k.disk, 0o700), os.WriteFile(nodeFile, node, 0o600), k.of.api.WriteKubeconfig(kubeconfig, "system:node:"+name, "system:masters"))
	if os.Geteuid() == 0 {
		p.user = &syscall.Credential{Uid: nobody, Gid: nobody}
		for _, path := range []string{k.disk, nodeFile, kubeconfig} {
			err = errors.Join(err, os.Chown(path, nobody, nobody))
		}
	}
	return p, err
}

// initialize does a cloud controller's part for a Node that has registered.
func (k *realKubelets) initialize(ctx context.Context, name string) error {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if err := k.api.EditStatus(ctx, node, func() {
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: loopback}}
	}); err != nil {
		return err
	}
	return k.api.Edit(ctx, node, func() {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == uninitializedTaint })
	})
}
