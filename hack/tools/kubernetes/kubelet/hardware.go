package main

import (
	"time"

	cadvisorv1 "github.com/google/cadvisor/info/v1"
	cadvisorv2 "github.com/google/cadvisor/info/v2"
	corev1 "k8s.io/api/core/v1"
	cadvisortesting "k8s.io/kubernetes/pkg/kubelet/cadvisor/testing"
)

// hardware takes the place of cAdvisor, from which the kubelet learns the size of its instance and the memory in use.
type hardware struct {
	cadvisortesting.Fake
	node    *corev1.Node
	runtime *runtime
}

func (h *hardware) memory() uint64 { return uint64(h.node.Status.Capacity.Memory().Value()) }

func (h *hardware) MachineInfo() (*cadvisorv1.MachineInfo, error) {
	return &cadvisorv1.MachineInfo{
		NumCores: int(h.node.Status.Capacity.Cpu().Value()), MemoryCapacity: h.memory(), BootID: h.node.Status.NodeInfo.BootID,
	}, nil
}

func (h *hardware) VersionInfo() (*cadvisorv1.VersionInfo, error) {
	return &cadvisorv1.VersionInfo{KernelVersion: "6.8.0", ContainerOsVersion: h.node.Status.NodeInfo.OSImage}, nil
}

// ContainerInfoV2 reports all memory as free, or none while a container is exhausting it.
func (h *hardware) ContainerInfoV2(name string, _ cadvisorv2.RequestOptions) (map[string]cadvisorv2.ContainerInfo, error) {
	used := &cadvisorv1.MemoryStats{}
	if h.runtime.memoryIsExhausted() {
		used.WorkingSet = h.memory()
	}
	return map[string]cadvisorv2.ContainerInfo{name: {
		Spec:  cadvisorv2.ContainerSpec{HasMemory: true, Memory: cadvisorv2.MemorySpec{Limit: h.memory()}},
		Stats: []*cadvisorv2.ContainerStats{{Timestamp: time.Now(), Memory: used}},
	}}, nil
}
