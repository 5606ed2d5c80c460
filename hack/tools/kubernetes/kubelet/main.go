// Command kubelet is Kubernetes' own kubelet, with its prober, admission and eviction, over a container runtime that
// only keeps books. The sandbox runs one for each Node. It needs no privilege, opens no port and starts no container.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/version/verflag"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	critesting "k8s.io/cri-api/pkg/apis/testing"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubemark"
)

type options struct {
	dir            string
	faults         map[string]string
	allowedSysctls []string
}

func main() {
	var o options
	pflag.StringVar(&o.dir, "dir", "", "The instance's disk. It has the files kubeconfig and node.json, which is the Node to register.")
	pflag.StringToStringVar(&o.faults, "faults", nil, "What containers do on this image, by the value of their pod's label "+crashesOnLabel+".")
	pflag.StringSliceVar(&o.allowedSysctls, "allowed-unsafe-sysctls", nil, "As the kubelet's flag.")
	pflag.Parse()
	verflag.PrintAndExitIfRequested()
	if err := run(context.Background(), o); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// run returns only if the kubelet cannot start.
func run(ctx context.Context, o options) error {
	if os.Geteuid() == 0 {
		return errors.New("this kubelet does not run as root")
	}
	node := &corev1.Node{}
	if err := readJSON(filepath.Join(o.dir, "node.json"), node); err != nil {
		return err
	}
	restConfig, err := clientcmd.BuildConfigFromFlags("", filepath.Join(o.dir, "kubeconfig"))
	if err != nil {
		return err
	}
	runtime, err := openRuntime(filepath.Join(o.dir, "containers.json"), node.Status.NodeInfo.BootID, o.faults)
	if err != nil {
		return err
	}
	images := critesting.NewFakeImageService()
	images.SetFakeFilesystemUsage([]*runtimeapi.FilesystemUsage{{FsId: &runtimeapi.FilesystemIdentifier{Mountpoint: o.dir}, UsedBytes: &runtimeapi.UInt64Value{}}})

	flags, config := kubemark.GetHollowKubeletConfig(&kubemark.HollowKubeletOptions{
		NodeName: node.Name, NodeLabels: node.Labels, RegisterWithTaints: node.Spec.Taints, MaxPods: int(node.Status.Capacity.Pods().Value()),
	})
	flags.RootDirectory = filepath.Join(o.dir, "root")
	// With any other cloud provider, the kubelet would look its address up.
	flags.CloudProvider = "external"
	config.ProviderID, config.AllowedUnsafeSysctls = node.Spec.ProviderID, o.allowedSysctls
	config.EnableServer, config.MakeIPTablesUtilChains, config.LocalStorageCapacityIsolation, config.ResolverConfig = false, false, false, ""
	// Kubemark looks at each pod more often than a kubelet does by default.
	config.SyncFrequency.Duration = time.Minute
	config.EvictionHard = map[string]string{"memory.available": "100Mi"}

	restConfig.QPS, restConfig.Burst = float32(config.KubeAPIQPS), int(config.KubeAPIBurst)
	client, err := kubernetes.NewForConfig(restConfig)
	if err != nil {
		return err
	}
	restConfig.QPS, restConfig.Timeout = -1, config.NodeStatusUpdateFrequency.Duration
	heartbeats, err := kubernetes.NewForConfig(restConfig)
	if err != nil {
		return err
	}

	kubelet := kubemark.NewHollowKubelet(flags, config, client, heartbeats, &hardware{node: node, runtime: runtime}, images, runtime, cm.NewStubContainerManager())
	// Given none, the kubelet makes its real prober.
	kubelet.KubeletDeps.ProbeManager = nil
	kubelet.Run(ctx)
	return nil
}

func readJSON(path string, into any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}
