// Package sim is a simulated infrastructure provider: its instances exist in memory and register Nodes, for kwok or a real kubelet to run.
package sim

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	simv1 "github.com/capi-interlock/interlock/test/sandbox/sim/v1alpha1"
)

// Workload is what the instances of a Cluster join.
type Workload struct {
	client.Client
	Kubelets Kubelets
}

// Kubelets runs real kubelets.
type Kubelets interface {
	// Runs is false for a Node that is left to kwok.
	Runs(*corev1.Node) bool
	// Boot starts a kubelet that registers this Node, and PowerOff ends it if there is one.
	Boot(context.Context, *corev1.Node) error
	PowerOff(node string)
}

// Cloud holds the running instances and remembers how the others ended. Like a real cloud it is outside any
// management cluster, so two of them can share one.
type Cloud struct {
	mu           sync.Mutex
	workloads    map[client.ObjectKey]Workload
	instances    map[client.ObjectKey]*instance
	terminations map[client.ObjectKey][]Termination
	lastAddress  netip.Addr
}

type instance struct {
	spec     simv1.Instance
	name     string
	cluster  client.ObjectKey
	workload Workload
	version  string
	address  string
	launched time.Time
	// joined is only touched by the reconcile of this instance's SimMachine.
	joined bool
}

func (i *instance) providerID() string { return "sim://" + i.cluster.Namespace + "/" + i.name }

// NewCloud returns a cloud with no instances.
func NewCloud() *Cloud {
	return &Cloud{
		workloads:    map[client.ObjectKey]Workload{},
		instances:    map[client.ObjectKey]*instance{},
		terminations: map[client.ObjectKey][]Termination{},
		lastAddress:  netip.MustParseAddr("198.18.0.0"), // reserved for benchmarks, so never a real host
	}
}

// Connect says which API server the kubelets of a Cluster register with.
func (c *Cloud) Connect(cluster client.ObjectKey, workload Workload) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.workloads[cluster] = workload
}

// Disconnect forgets a Cluster and its instances, without recording terminations.
func (c *Cloud) Disconnect(cluster client.ObjectKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.workloads, cluster)
	for key, inst := range c.instances {
		if inst.cluster == cluster {
			inst.workload.Kubelets.PowerOff(inst.name)
			delete(c.instances, key)
		}
	}
}

// Running reports whether the instance of a SimMachine is alive.
func (c *Cloud) Running(machine client.ObjectKey) bool { return c.instance(machine) != nil }

// Terminations lists how the instances of a Cluster ended, oldest first.
func (c *Cloud) Terminations(cluster client.ObjectKey) []Termination {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.terminations[cluster])
}

// Reregister deletes an instance's Node and registers it afresh under the same name, as after a reinstall.
func (c *Cloud) Reregister(ctx context.Context, machine client.ObjectKey) error {
	inst := c.instance(machine)
	if inst == nil {
		return fmt.Errorf("instance %s is not running", machine)
	}
	if err := RemoveNode(ctx, inst.workload, inst.name); err != nil {
		return err
	}
	return inst.join(ctx)
}

// Register has an instance's kubelet register its Node if that is missing. It does nothing once the instance has ended.
func (c *Cloud) Register(ctx context.Context, machine client.ObjectKey) error {
	if inst := c.instance(machine); inst != nil {
		return inst.join(ctx)
	}
	return nil
}

func (c *Cloud) instance(machine client.ObjectKey) *instance {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.instances[machine]
}

// launch starts the instance of a SimMachine, or returns the one that already runs.
func (c *Cloud) launch(simMachine *simv1.SimMachine, machine *clusterv1.Machine) (*instance, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := client.ObjectKeyFromObject(simMachine)
	if inst, ok := c.instances[key]; ok {
		return inst, nil
	}
	cluster := client.ObjectKey{Namespace: machine.Namespace, Name: machine.Spec.ClusterName}
	workload, ok := c.workloads[cluster]
	if !ok {
		return nil, fmt.Errorf("cluster %s is not connected to a workload API server", cluster)
	}
	c.lastAddress = c.lastAddress.Next()
	c.instances[key] = &instance{
		spec:     *simMachine.Spec.Instance.DeepCopy(),
		name:     simMachine.Name,
		cluster:  cluster,
		workload: workload,
		version:  machine.Spec.Version,
		address:  c.lastAddress.String(),
		launched: time.Now(),
	}
	return c.instances[key], nil
}

// terminate kills an instance whatever runs on it, and records what that was.
func (c *Cloud) terminate(ctx context.Context, key client.ObjectKey, machine *clusterv1.Machine) error {
	inst := c.instance(key)
	if inst == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()

	inst.workload.Kubelets.PowerOff(inst.name)
	seen := Termination{Name: inst.name, Image: inst.spec.Image, Time: time.Now(), Machine: machine}
	node := &corev1.Node{}
	nodeErr := inst.workload.Get(ctx, client.ObjectKey{Name: inst.name}, node)
	if nodeErr == nil {
		seen.Node = node
	}
	pods, podsErr := podsOn(ctx, inst.workload, inst.name)
	seen.Pods, seen.Unobserved = pods, errors.Join(client.IgnoreNotFound(nodeErr), podsErr)

	c.mu.Lock()
	delete(c.instances, key)
	c.terminations[inst.cluster] = append(c.terminations[inst.cluster], seen)
	c.mu.Unlock()

	if namesake := seen.Node != nil && seen.Node.Spec.ProviderID != inst.node().Spec.ProviderID; namesake || seen.Unobserved != nil {
		return seen.Unobserved
	}
	return RemoveNode(ctx, inst.workload, inst.name)
}

// RemoveNode deletes a Node and its pods at once. The cloud controller and the pod garbage collector of a real
// cluster do the same within a minute or two.
func RemoveNode(ctx context.Context, workload client.Client, name string) error {
	if err := workload.Delete(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}); client.IgnoreNotFound(err) != nil {
		return err
	}
	pods, err := podsOn(ctx, workload, name)
	for i := range pods {
		err = errors.Join(err, client.IgnoreNotFound(workload.Delete(ctx, &pods[i], client.GracePeriodSeconds(0))))
	}
	return err
}

func podsOn(ctx context.Context, workload client.Client, node string) ([]corev1.Pod, error) {
	pods := &corev1.PodList{}
	err := workload.List(ctx, pods, client.MatchingFields{"spec.nodeName": node})
	return pods.Items, err
}
