package main

import (
	"time"

	cadvisor "github.com/google/cadvisor/lib/model"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	cadvisortesting "k8s.io/kubernetes/pkg/kubelet/cadvisor/testing"
)

// hardware takes the place of cAdvisor, from which the kubelet learns the size of its instance and the memory in use.
type hardware struct {
	cadvisortesting.Fake
	node    *corev1.Node
	runtime *runtime
}

func (h *hardware) memory() uint64 { return uint64(h.node.Status.Capacity.Memory().Value()) }

func (h *hardware) MachineInfo(klog.Logger) (*cadvisor.MachineInfo, error) {
	return &cadvisor.MachineInfo{
		NumCores: int(h.node.Status.Capacity.Cpu().Value()), MemoryCapacity: h.memory(), BootID: h.node.Status.NodeInfo.BootID,
	}, nil
}

func (h *hardware) VersionInfo() (*cadvisor.VersionInfo, error) {
	return &cadvisor.VersionInfo{KernelVersion: "6.8.0", ContainerOsVersion: h.node.Status.NodeInfo.OSImage}, nil
}

// ContainerInfoV2 reports all memory as free, or none while a container is exhausting it.
func (h *hardware) ContainerInfoV2(name string, _ cadvisor.RequestOptions) (map[string]cadvisor.ContainerInfo, error) {
	used := &cadvisor.MemoryStats{}
	if h.runtime.memoryIsExhausted() {
		used.WorkingSet = h.memory()
	}
	return map[string]cadvisor.ContainerInfo{name: {
		Spec:  cadvisor.ContainerSpec{HasMemory: true, Memory: cadvisor.MemorySpec{Limit: h.memory()}},
		Stats: []*cadvisor.ContainerStats{{Timestamp: time.Now(), Memory: used}},
	}}, nil
}
