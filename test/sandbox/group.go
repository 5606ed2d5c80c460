package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox/sim"
)

// PoolLabel holds a Group's name on its Machines and Nodes. It is not part of the owner's selector.
const PoolLabel = "pool"

// Group is what a Pool and a ControlPlane have in common: Machines that an owner makes from one template.
type Group struct {
	Name    string
	Cluster *Cluster

	owner interface {
		replicas(context.Context) (int32, error)
		setTemplate(ctx context.Context, template clusterv1.ContractVersionedObjectReference, release string) error
	}
	instance Instance
	release  string
	// templates remembers the template of each image, so that going back to one is a rollback.
	templates map[string]clusterv1.ContractVersionedObjectReference
}

func (g *Group) newTemplate(ctx context.Context, instance Instance) (clusterv1.ContractVersionedObjectReference, error) {
	g.instance = *instance.DeepCopy()
	g.instance.Image = cmp.Or(instance.Image, OldImage)
	g.instance.NodeLabels = map[string]string{PoolLabel: g.Name}
	maps.Copy(g.instance.NodeLabels, instance.NodeLabels)
	template, err := g.Cluster.NewMachineTemplate(ctx, g.instance)
	if err != nil {
		return template, err
	}
	if g.templates == nil {
		g.templates = map[string]clusterv1.ContractVersionedObjectReference{}
	}
	g.templates[g.instance.Image] = template
	return template, nil
}

// SetImage starts a rollout to an image. To one that the group has had before, it is a rollback.
func (g *Group) SetImage(ctx context.Context, image string) error {
	g.instance.Image = image
	if template, ok := g.templates[image]; ok {
		return g.owner.setTemplate(ctx, template, g.release)
	}
	return g.SetInstance(ctx, g.instance)
}

// Ship is SetImage, and in the same write gives the template a release name.
func (g *Group) Ship(ctx context.Context, image, release string) error {
	g.release = release
	return g.SetImage(ctx, image)
}

func nameRelease(template *clusterv1.ObjectMeta, release string) {
	if release != "" {
		template.Annotations = labels.Merge(template.Annotations, labels.Set{interlockv1.ReleaseAnnotation: release})
	}
}

// SetInstance starts a rollout to another kind of instance.
func (g *Group) SetInstance(ctx context.Context, instance Instance) error {
	template, err := g.newTemplate(ctx, instance)
	if err != nil {
		return err
	}
	return g.owner.setTemplate(ctx, template, g.release)
}

// Machines lists the group's Machines by name, including those that are deleting or set aside.
func (g *Group) Machines(ctx context.Context) ([]clusterv1.Machine, error) {
	return g.Cluster.machines(ctx, client.MatchingLabels{clusterv1.ClusterNameLabel: g.Cluster.Name, PoolLabel: g.Name})
}

// Nodes lists the group's Nodes by name.
func (g *Group) Nodes(ctx context.Context) ([]corev1.Node, error) {
	return g.Cluster.nodes(ctx, client.MatchingLabels{sim.ClusterLabel: g.Cluster.Name, PoolLabel: g.Name})
}

// Settled succeeds if the group has just the Machines it wants, each Available and on the current image.
func (g *Group) Settled(ctx context.Context) error {
	want, err := g.owner.replicas(ctx)
	if err != nil {
		return err
	}
	machines, err := g.Machines(ctx)
	if err != nil {
		return err
	}
	if len(machines) != int(want) {
		return fmt.Errorf("%s has %d Machines and wants %d", g.Name, len(machines), want)
	}
	for _, machine := range machines {
		switch {
		case !machine.DeletionTimestamp.IsZero():
			return fmt.Errorf("machine %s is deleting", machine.Name)
		case machine.Status.NodeInfo == nil:
			return fmt.Errorf("machine %s has no Node", machine.Name)
		case machine.Status.NodeInfo.OSImage != g.instance.Image:
			return fmt.Errorf("machine %s runs image %s, not %s", machine.Name, machine.Status.NodeInfo.OSImage, g.instance.Image)
		case !meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.MachineAvailableCondition):
			return fmt.Errorf("machine %s is not Available", machine.Name)
		}
	}
	return nil
}

// WaitSettled waits until Settled succeeds.
func (g *Group) WaitSettled(ctx context.Context) error {
	return WaitFor(ctx, g.Name+" to settle", g.Settled)
}

// NewHealthCheck creates a MachineHealthCheck that remediates the group's Machines once their Node has been not Ready
// or Unknown for a second.
func (g *Group) NewHealthCheck(ctx context.Context, customize ...func(*clusterv1.MachineHealthCheck)) (*clusterv1.MachineHealthCheck, error) {
	check := &clusterv1.MachineHealthCheck{
		ObjectMeta: g.Cluster.meta(g.Name),
		Spec: clusterv1.MachineHealthCheckSpec{
			ClusterName: g.Cluster.Name,
			Selector:    metav1.LabelSelector{MatchLabels: map[string]string{PoolLabel: g.Name}},
			Checks: clusterv1.MachineHealthCheckChecks{UnhealthyNodeConditions: []clusterv1.UnhealthyNodeCondition{
				{Type: corev1.NodeReady, Status: corev1.ConditionFalse, TimeoutSeconds: new(int32(1))},
				{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, TimeoutSeconds: new(int32(1))},
			}},
		},
	}
	apply(check, customize)
	return check, g.Cluster.Management.createAll(ctx, check)
}
