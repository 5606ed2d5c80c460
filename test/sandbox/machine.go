package sandbox

import (
	"cmp"
	"context"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	simv1 "github.com/capi-interlock/interlock/test/sandbox/sim/v1alpha1"
)

// Instance describes a simulated server. Its Image defaults to OldImage. Machine, SimMachine and Node share one name.
type Instance = simv1.Instance

// MachineOptions describes a Machine that no MachineSet owns.
type MachineOptions struct {
	// Name gets the Cluster's name as a prefix, since Node names must be unique across Clusters.
	Name        string
	Labels      map[string]string
	Annotations map[string]string
	Instance    Instance
	// Customize changes the Machine before it is created.
	Customize func(*clusterv1.Machine)
}

// NewMachine creates a standalone Machine.
func (c *Cluster) NewMachine(ctx context.Context, options MachineOptions) (*clusterv1.Machine, error) {
	name := c.Name + "-" + options.Name
	options.Instance.Image = cmp.Or(options.Instance.Image, OldImage)
	machine := &clusterv1.Machine{ObjectMeta: c.meta(name), Spec: c.MachineSpec(simRef("SimMachine", name))}
	maps.Copy(machine.Labels, options.Labels)
	machine.Annotations = maps.Clone(options.Annotations)
	if options.Customize != nil {
		options.Customize(machine)
	}
	simMachine := &simv1.SimMachine{ObjectMeta: c.meta(name), Spec: simv1.SimMachineSpec{Instance: options.Instance}}
	return machine, c.Management.createAll(ctx, simMachine, machine)
}

// NewMachineTemplate creates a SimMachineTemplate and returns a reference to it. The first of an image has that name.
func (c *Cluster) NewMachineTemplate(ctx context.Context, instance Instance) (clusterv1.ContractVersionedObjectReference, error) {
	instance.Image = cmp.Or(instance.Image, OldImage)
	template := &simv1.SimMachineTemplate{ObjectMeta: c.meta(instance.Image)}
	template.Spec.Template.Spec.Instance = instance
	err := c.Management.createAll(ctx, template)
	if apierrors.IsAlreadyExists(err) {
		template.Name, template.GenerateName = "", instance.Image+"-"
		err = c.Management.createAll(ctx, template)
	}
	return simRef("SimMachineTemplate", template.Name), err
}

// MachineSpec is the spec of a Machine of this Cluster that needs no bootstrap provider.
func (c *Cluster) MachineSpec(infrastructure clusterv1.ContractVersionedObjectReference) clusterv1.MachineSpec {
	return clusterv1.MachineSpec{
		ClusterName:       c.Name,
		Version:           c.Workload.kubeletVersion(),
		Bootstrap:         clusterv1.Bootstrap{DataSecretName: new("unused")},
		InfrastructureRef: infrastructure,
	}
}

// Machines lists the Cluster's Machines by name, deleting ones too.
func (c *Cluster) Machines(ctx context.Context) ([]clusterv1.Machine, error) {
	return c.machines(ctx, client.MatchingLabels{clusterv1.ClusterNameLabel: c.Name})
}

func (c *Cluster) machines(ctx context.Context, labels client.MatchingLabels) ([]clusterv1.Machine, error) {
	list := &clusterv1.MachineList{}
	err := c.Management.List(ctx, list, client.InNamespace(c.Namespace), labels)
	return list.Items, err
}

// Machine reads one Machine.
func (c *Cluster) Machine(ctx context.Context, name string) (*clusterv1.Machine, error) {
	machine := c.machine(name)
	return machine, c.Management.Get(ctx, client.ObjectKeyFromObject(machine), machine)
}

// EditMachine changes a Machine's metadata or spec.
func (c *Cluster) EditMachine(ctx context.Context, name string, change func(*clusterv1.Machine)) error {
	machine := c.machine(name)
	return c.Management.Edit(ctx, machine, func() { change(machine) })
}

// DeleteMachine is `kubectl delete machine --wait=false`.
func (c *Cluster) DeleteMachine(ctx context.Context, name string) error {
	return c.Management.Delete(ctx, c.machine(name))
}

func (c *Cluster) machine(name string) *clusterv1.Machine {
	return &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: name}}
}
