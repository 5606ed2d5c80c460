package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/test/sandbox/sim"
)

// PoolLabel holds the pool's name on its Machines and Nodes. It is not part of the MachineDeployment's selector.
const PoolLabel = "pool"

// PoolOptions describes a MachineDeployment.
type PoolOptions struct {
	// Name defaults to "workers".
	Name     string
	Replicas int32
	// MaxSurge and MaxUnavailable are Cluster API's 1 and 0 if both are zero.
	MaxSurge       int32
	MaxUnavailable int32
	// OnDelete replaces a Machine only once somebody deletes it.
	OnDelete bool
	// Labels and Annotations go on the Machines.
	Labels                  map[string]string
	Annotations             map[string]string
	NodeDrainTimeoutSeconds int32
	Instance                Instance
	// Customize changes the MachineDeployment before it is created.
	Customize func(*clusterv1.MachineDeployment)
}

// Pool is a MachineDeployment.
type Pool struct {
	Name    string
	Cluster *Cluster

	instance Instance
	// templates remembers the template of each image, so that going back to one is a rollback.
	templates map[string]clusterv1.ContractVersionedObjectReference
}

// NewPool creates a MachineDeployment. It does not wait for the Machines.
func (c *Cluster) NewPool(ctx context.Context, options PoolOptions) (*Pool, error) {
	p := &Pool{Name: cmp.Or(options.Name, "workers"), Cluster: c, templates: map[string]clusterv1.ContractVersionedObjectReference{}}
	template, err := p.newTemplate(ctx, options.Instance)
	if err != nil {
		return nil, err
	}
	selector := map[string]string{clusterv1.ClusterNameLabel: c.Name, clusterv1.MachineDeploymentNameLabel: p.Name}
	labels := map[string]string{PoolLabel: p.Name}
	maps.Copy(labels, options.Labels)
	maps.Copy(labels, selector)

	deployment := &clusterv1.MachineDeployment{
		ObjectMeta: c.meta(p.Name),
		Spec: clusterv1.MachineDeploymentSpec{
			ClusterName: c.Name,
			Replicas:    &options.Replicas,
			Selector:    metav1.LabelSelector{MatchLabels: selector},
			Rollout:     clusterv1.MachineDeploymentRolloutSpec{Strategy: options.strategy()},
			Template: clusterv1.MachineTemplateSpec{
				ObjectMeta: clusterv1.ObjectMeta{Labels: labels, Annotations: maps.Clone(options.Annotations)},
				Spec:       c.MachineSpec(template),
			},
		},
	}
	if options.NodeDrainTimeoutSeconds != 0 {
		deployment.Spec.Template.Spec.Deletion.NodeDrainTimeoutSeconds = &options.NodeDrainTimeoutSeconds
	}
	if options.Customize != nil {
		options.Customize(deployment)
	}
	return p, c.Management.createAll(ctx, deployment)
}

func (o PoolOptions) strategy() clusterv1.MachineDeploymentRolloutStrategy {
	if o.OnDelete {
		return clusterv1.MachineDeploymentRolloutStrategy{Type: clusterv1.OnDeleteMachineDeploymentStrategyType}
	}
	if o.MaxSurge == 0 && o.MaxUnavailable == 0 {
		o.MaxSurge = 1
	}
	return clusterv1.MachineDeploymentRolloutStrategy{
		Type: clusterv1.RollingUpdateMachineDeploymentStrategyType,
		RollingUpdate: clusterv1.MachineDeploymentRolloutStrategyRollingUpdate{
			MaxSurge:       new(intstr.FromInt32(o.MaxSurge)),
			MaxUnavailable: new(intstr.FromInt32(o.MaxUnavailable)),
		},
	}
}

func (p *Pool) newTemplate(ctx context.Context, instance Instance) (clusterv1.ContractVersionedObjectReference, error) {
	p.instance = *instance.DeepCopy()
	p.instance.Image = cmp.Or(instance.Image, OldImage)
	p.instance.NodeLabels = map[string]string{PoolLabel: p.Name}
	maps.Copy(p.instance.NodeLabels, instance.NodeLabels)
	template, err := p.Cluster.NewMachineTemplate(ctx, p.instance)
	p.templates[p.instance.Image] = template
	return template, err
}

// Object is a MachineDeployment with only its name filled in, to get or delete.
func (p *Pool) Object() *clusterv1.MachineDeployment {
	return &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Namespace: p.Cluster.Namespace, Name: p.Name}}
}

// Edit changes the MachineDeployment.
func (p *Pool) Edit(ctx context.Context, change func(*clusterv1.MachineDeployment)) error {
	deployment := p.Object()
	return p.Cluster.Management.Edit(ctx, deployment, func() { change(deployment) })
}

// Scale sets the number of replicas.
func (p *Pool) Scale(ctx context.Context, replicas int32) error {
	return p.Edit(ctx, func(d *clusterv1.MachineDeployment) { d.Spec.Replicas = &replicas })
}

// SetImage starts a rollout to an image. To one that the pool has had before, it is a rollback.
func (p *Pool) SetImage(ctx context.Context, image string) error {
	p.instance.Image = image
	if template, ok := p.templates[image]; ok {
		return p.setTemplate(ctx, template)
	}
	return p.SetInstance(ctx, p.instance)
}

// SetInstance starts a rollout to another kind of instance.
func (p *Pool) SetInstance(ctx context.Context, instance Instance) error {
	template, err := p.newTemplate(ctx, instance)
	if err != nil {
		return err
	}
	return p.setTemplate(ctx, template)
}

func (p *Pool) setTemplate(ctx context.Context, template clusterv1.ContractVersionedObjectReference) error {
	return p.Edit(ctx, func(d *clusterv1.MachineDeployment) { d.Spec.Template.Spec.InfrastructureRef = template })
}

// Machines lists the pool's Machines by name, including those that are deleting or set aside.
func (p *Pool) Machines(ctx context.Context) ([]clusterv1.Machine, error) {
	return p.Cluster.machines(ctx, client.MatchingLabels{clusterv1.ClusterNameLabel: p.Cluster.Name, PoolLabel: p.Name})
}

// Nodes lists the pool's Nodes by name.
func (p *Pool) Nodes(ctx context.Context) ([]corev1.Node, error) {
	return p.Cluster.nodes(ctx, client.MatchingLabels{sim.ClusterLabel: p.Cluster.Name, PoolLabel: p.Name})
}

// Settled succeeds if the pool has just the Machines it wants, each Available and on the current image.
func (p *Pool) Settled(ctx context.Context) error {
	deployment := p.Object()
	if err := p.Cluster.Management.Get(ctx, client.ObjectKeyFromObject(deployment), deployment); err != nil {
		return err
	}
	machines, err := p.Machines(ctx)
	if err != nil {
		return err
	}
	if want := int(*deployment.Spec.Replicas); len(machines) != want {
		return fmt.Errorf("pool %s has %d Machines and wants %d", p.Name, len(machines), want)
	}
	for _, machine := range machines {
		switch {
		case !machine.DeletionTimestamp.IsZero():
			return fmt.Errorf("machine %s is deleting", machine.Name)
		case machine.Status.NodeInfo == nil:
			return fmt.Errorf("machine %s has no Node", machine.Name)
		case machine.Status.NodeInfo.OSImage != p.instance.Image:
			return fmt.Errorf("machine %s runs image %s, not %s", machine.Name, machine.Status.NodeInfo.OSImage, p.instance.Image)
		case !meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.MachineAvailableCondition):
			return fmt.Errorf("machine %s is not Available", machine.Name)
		}
	}
	return nil
}

// WaitSettled waits until Settled succeeds.
func (p *Pool) WaitSettled(ctx context.Context) error {
	return WaitFor(ctx, "pool "+p.Name+" to settle", p.Settled)
}

// NewHealthCheck creates a MachineHealthCheck that remediates the pool's Machines once their Node has been not Ready
// or Unknown for a second.
func (p *Pool) NewHealthCheck(ctx context.Context, customize ...func(*clusterv1.MachineHealthCheck)) (*clusterv1.MachineHealthCheck, error) {
	check := &clusterv1.MachineHealthCheck{
		ObjectMeta: p.Cluster.meta(p.Name),
		Spec: clusterv1.MachineHealthCheckSpec{
			ClusterName: p.Cluster.Name,
			Selector:    metav1.LabelSelector{MatchLabels: map[string]string{PoolLabel: p.Name}},
			Checks: clusterv1.MachineHealthCheckChecks{UnhealthyNodeConditions: []clusterv1.UnhealthyNodeCondition{
				{Type: corev1.NodeReady, Status: corev1.ConditionFalse, TimeoutSeconds: new(int32(1))},
				{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, TimeoutSeconds: new(int32(1))},
			}},
		},
	}
	apply(check, customize)
	return check, p.Cluster.Management.createAll(ctx, check)
}
