package sandbox

import (
	"context"
	"fmt"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	simv1 "github.com/capi-interlock/interlock/test/sandbox/sim/v1alpha1"
)

// MachinePool is a MachinePool with Machines. Providers differ in how they roll one, so the caller plays the
// provider: Launch adds an instance, and deleting its Machine retires it.
type MachinePool struct {
	Name    string
	Cluster *Cluster

	launched int
}

// NewMachinePool creates a MachinePool that wants this many instances and has none. Its Machines have PoolLabel.
func (c *Cluster) NewMachinePool(ctx context.Context, name string, replicas int32) (*MachinePool, error) {
	scaleSet := &simv1.SimMachinePool{ObjectMeta: c.meta(name)}
	pool := &clusterv1.MachinePool{
		ObjectMeta: c.meta(name),
		Spec: clusterv1.MachinePoolSpec{
			ClusterName: c.Name,
			Replicas:    &replicas,
			Template: clusterv1.MachineTemplateSpec{
				ObjectMeta: clusterv1.ObjectMeta{Labels: map[string]string{PoolLabel: name}},
				Spec:       c.MachineSpec(simRef("SimMachinePool", name)),
			},
		},
	}
	if err := c.Management.createAll(ctx, scaleSet, pool); err != nil {
		return nil, err
	}
	return &MachinePool{Name: name, Cluster: c}, c.Management.EditStatus(ctx, scaleSet, func() {
		scaleSet.Status = simv1.SimMachinePoolStatus{Ready: true, InfrastructureMachineKind: "SimMachine"}
	})
}

// Launch adds an instance, waits until it is provisioned, and returns the name of its Machine and Node.
func (p *MachinePool) Launch(ctx context.Context, instance Instance) (string, error) {
	c := p.Cluster
	p.launched++
	simMachine := &simv1.SimMachine{ObjectMeta: c.meta(fmt.Sprintf("%s-%s-%d", c.Name, p.Name, p.launched))}
	simMachine.Labels[clusterv1.MachinePoolNameLabel] = p.Name
	simMachine.Spec.Instance = instance
	if instance.Image == "" {
		simMachine.Spec.Image = OldImage
	}
	if err := c.Management.createAll(ctx, simMachine); err != nil {
		return "", err
	}
	if err := WaitFor(ctx, "instance "+simMachine.Name, func(ctx context.Context) error {
		err := c.Management.Get(ctx, client.ObjectKeyFromObject(simMachine), simMachine)
		if err == nil && simMachine.Spec.ProviderID == "" {
			err = fmt.Errorf("no provider ID yet, and owners %v", simMachine.OwnerReferences)
		}
		return err
	}); err != nil {
		return "", err
	}
	return simMachine.Name, p.publish(ctx)
}

// publish tells Cluster API which instances there are.
func (p *MachinePool) publish(ctx context.Context) error {
	c, instances := p.Cluster, &simv1.SimMachineList{}
	if err := c.Management.List(ctx, instances, client.InNamespace(c.Namespace), client.MatchingLabels{clusterv1.MachinePoolNameLabel: p.Name}); err != nil {
		return err
	}
	var ids []string
	for _, instance := range instances.Items {
		ids = append(ids, instance.Spec.ProviderID)
	}
	scaleSet := &simv1.SimMachinePool{ObjectMeta: c.meta(p.Name)}
	if err := c.Management.Edit(ctx, scaleSet, func() { scaleSet.Spec.ProviderIDList = ids }); err != nil {
		return err
	}
	return c.Management.EditStatus(ctx, scaleSet, func() { scaleSet.Status.Replicas = int32(len(ids)) })
}

// Object is a MachinePool with only its name filled in, to get, edit or delete.
func (p *MachinePool) Object() *clusterv1.MachinePool {
	return &clusterv1.MachinePool{ObjectMeta: p.Cluster.meta(p.Name)}
}
