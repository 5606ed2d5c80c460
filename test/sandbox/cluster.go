package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/secret"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox/sim"
	simv1 "github.com/capi-interlock/interlock/test/sandbox/sim/v1alpha1"
)

// ClusterOptions describes a Cluster.
type ClusterOptions struct {
	// Name must be unique among the Clusters of one Workload.
	Name string
	// Namespace defaults to Name. It is created in the management cluster and in the workload cluster.
	Namespace string
	Labels    map[string]string
	// Workload defaults to the sandbox's shared one.
	Workload *Workload
	// NoControlPlane leaves out the control-plane Machine. Cluster API skips drains and pre-drain hooks without one.
	NoControlPlane bool
	// Customize changes the Cluster before it is created, say to give it a control plane or a topology.
	Customize func(*clusterv1.Cluster)
}

// Cluster is a Cluster API Cluster, and the way to add Machines and workloads to it.
type Cluster struct {
	Name       string
	Namespace  string
	Sandbox    *Sandbox
	Management *APIServer
	Workload   *Workload
}

// NewCluster creates a Cluster with one control-plane Machine. It does not wait for that to run.
func (s *Sandbox) NewCluster(ctx context.Context, options ClusterOptions) (*Cluster, error) {
	c := &Cluster{
		Name:       options.Name,
		Namespace:  cmp.Or(options.Namespace, options.Name),
		Sandbox:    s,
		Management: s.Management,
		Workload:   cmp.Or(options.Workload, s.Workload),
	}
	if c.Workload == nil {
		return nil, errors.New("this sandbox has no shared workload cluster: set ClusterOptions.Workload")
	}
	for _, api := range []*APIServer{c.Management, c.Workload.APIServer} {
		if err := api.createAll(ctx, c.namespace()); client.IgnoreAlreadyExists(err) != nil {
			return nil, err
		}
	}
	s.Cloud.Connect(c.Key(), sim.Workload{Client: c.Workload, Kubelets: c.Workload.kubelets})

	kubeconfig, err := c.Workload.NewKubeconfig("cluster-api", "system:masters")
	if err != nil {
		return nil, err
	}
	endpoint := clusterv1.APIEndpoint{Host: loopback, Port: int32(c.Workload.port)}
	cluster := &clusterv1.Cluster{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name, Labels: options.Labels},
		Spec:       clusterv1.ClusterSpec{ControlPlaneEndpoint: endpoint, InfrastructureRef: simRef("SimCluster", c.Name)},
	}
	if options.Customize != nil {
		options.Customize(cluster)
	}
	// The kubeconfig comes first: a failed connection is only retried after half a minute.
	objects := []client.Object{&corev1.Secret{
		ObjectMeta: c.meta(secret.Name(c.Name, secret.Kubeconfig)),
		Type:       clusterv1.ClusterSecretType,
		Data:       map[string][]byte{secret.KubeconfigDataName: kubeconfig},
	}}
	if cluster.Spec.InfrastructureRef.IsDefined() {
		objects = append(objects, &simv1.SimCluster{ObjectMeta: c.meta(c.Name), Spec: simv1.SimClusterSpec{ControlPlaneEndpoint: endpoint}})
	}
	if err := c.Management.createAll(ctx, append(objects, cluster)...); err != nil {
		return nil, err
	}
	if options.NoControlPlane {
		return c, nil
	}

	_, err = c.NewMachine(ctx, MachineOptions{
		Name:     "control-plane",
		Labels:   map[string]string{clusterv1.MachineControlPlaneLabel: ""},
		Instance: asControlPlane(Instance{}),
	})
	return c, err
}

// Key is the Cluster's namespace and name.
func (c *Cluster) Key() client.ObjectKey {
	return client.ObjectKey{Namespace: c.Namespace, Name: c.Name}
}

// Object is a Cluster with only its name filled in, to get, edit or delete.
func (c *Cluster) Object() *clusterv1.Cluster {
	return &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name}}
}

// ApplyYAML applies manifests to the Cluster's namespace in the management cluster.
func (c *Cluster) ApplyYAML(ctx context.Context, manifest string) error {
	return c.Management.ApplyYAML(ctx, c.Namespace, manifest)
}

// Terminations lists what the cloud saw when it killed each of the Cluster's instances, oldest first.
func (c *Cluster) Terminations() []sim.Termination { return c.Sandbox.Cloud.Terminations(c.Key()) }

// InstanceRunning reports whether a Machine's instance is alive.
func (c *Cluster) InstanceRunning(machine string) bool {
	return c.Sandbox.Cloud.Running(client.ObjectKey{Namespace: c.Namespace, Name: machine})
}

// Destroy removes the Cluster's namespaces and Nodes at once, past all hooks and finalizers, so that a finished test
// stops costing time. To see a real teardown, delete Object instead.
func (c *Cluster) Destroy(ctx context.Context) error {
	c.Sandbox.Cloud.Disconnect(c.Key())
	err := client.IgnoreNotFound(c.Management.Delete(ctx, c.namespace()))
	// Owners go first, so that nothing is made again.
	for _, list := range []client.ObjectList{
		&clusterv1.ClusterList{}, &controlplanev1.KubeadmControlPlaneList{}, &clusterv1.MachineDeploymentList{},
		&clusterv1.MachinePoolList{}, &clusterv1.MachineSetList{}, &clusterv1.MachineList{}, &simv1.SimMachineList{},
		&interlockv1.LifecyclePolicyList{}, &interlockv1.MachineMaintenanceList{},
	} {
		err = errors.Join(err, c.forceDeleteAll(ctx, list))
	}
	if c.Workload.Process.PID() == 0 {
		return err
	}
	err = errors.Join(err, client.IgnoreNotFound(c.Workload.Delete(ctx, c.namespace())))
	nodes, listErr := c.Nodes(ctx)
	for _, node := range nodes {
		err = errors.Join(err, sim.RemoveNode(ctx, c.Workload, node.Name))
	}
	return errors.Join(err, listErr)
}

func (c *Cluster) forceDeleteAll(ctx context.Context, list client.ObjectList) error {
	if err := c.Management.List(ctx, list, client.InNamespace(c.Namespace)); err != nil {
		if meta.IsNoMatchError(err) {
			return nil
		}
		return err
	}
	noFinalizers := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))
	return meta.EachListItem(list, func(item runtime.Object) error {
		object := item.(client.Object)
		err := c.Management.Delete(ctx, object)
		if err == nil {
			err = c.Management.Patch(ctx, object, noFinalizers)
		}
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("destroying %T %s: %w", object, object.GetName(), err)
		}
		return nil
	})
}

func (c *Cluster) namespace() *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.Namespace}}
}

// meta is the metadata of an object that belongs to the Cluster.
func (c *Cluster) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: c.Namespace, Name: name, Labels: map[string]string{clusterv1.ClusterNameLabel: c.Name}}
}

func simRef(kind, name string) clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: simv1.GroupVersion.Group, Kind: kind, Name: name}
}

func apply[T any](object T, customize []func(T)) {
	for _, change := range customize {
		change(object)
	}
}
