package e2e

import (
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/wake"
	"github.com/capi-interlock/interlock/test/sandbox"
	"github.com/capi-interlock/interlock/test/sandbox/sim"
)

const ringLabel = "ring"

// fleetSandbox has a manager that follows waves across namespaces.
var fleetSandbox = lazySandbox(sandbox.Options{Interlock: sandbox.InterlockOptions{Args: []string{"--allow-cross-namespace-waves"}}})

// ringCluster is one Cluster of a fleet, with one pool. Its ring has its name.
type ringCluster struct {
	*env
	pool *sandbox.Pool

	mu sync.Mutex
	// opened has, by image, when a Node with that image first took pods. cordoned has when any Node was cordoned.
	opened   map[string]time.Time
	cordoned []time.Time
}

// newRingCluster puts the Cluster in a namespace of its own, unless one is given.
func newRingCluster(t *testing.T, ring, namespace string, options ...envOption) *ringCluster {
	t.Helper()
	name := ring + "-" + nameFor(t)
	name = name[:len(ring)+1] + name[len(name)-6:]
	c := &ringCluster{opened: map[string]time.Time{}}
	c.env = newEnv(t, append([]envOption{withCluster(sandbox.ClusterOptions{Name: name, Namespace: namespace, Labels: map[string]string{ringLabel: name}})}, options...)...)
	c.pool = c.newPool(sandbox.PoolOptions{Name: name, Replicas: 1, Instance: bornTainted(), Annotations: map[string]string{interlockv1.ReleaseAnnotation: sandbox.OldImage}})

	watcher, err := c.Workload.Watch(c.ctx, &corev1.NodeList{}, client.MatchingLabels{sim.ClusterLabel: name, sandbox.PoolLabel: name})
	c.must(err)
	go func() {
		for event := range watcher.ResultChan() {
			if node, ok := event.Object.(*corev1.Node); ok {
				c.note(node)
			}
		}
	}()
	return c
}

func (c *ringCluster) note(node *corev1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if image := node.Labels[sim.ImageLabel]; sandbox.Serving(node) && c.opened[image].IsZero() {
		c.opened[image] = time.Now()
	}
	if node.Spec.Unschedulable {
		c.cordoned = append(c.cordoned, time.Now())
	}
}

// touchedAt is when, since a time, a Node was first cordoned or one of this image took pods. It is zero if never.
func (c *ringCluster) touchedAt(image string, since time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	first := c.opened[image]
	for _, at := range c.cordoned {
		if at.After(since) {
			first = wake.Earliest(first, at)
		}
	}
	return first
}

// governed gives the Cluster a policy of its own, and waits until its pool runs under that.
func (c *ringCluster) governed(change ...func(*interlockv1.LifecyclePolicySpec)) *interlockv1.LifecyclePolicy {
	c.t.Helper()
	policy := c.newPolicy(c.Name, append(change, allWorkers, func(spec *interlockv1.LifecyclePolicySpec) {
		spec.ClusterSelector = &metav1.LabelSelector{MatchLabels: map[string]string{ringLabel: c.Name}}
	})...)
	c.Eventually(c.pool.Machines).WithArguments(c.ctx).Should(ConsistOf(havePassed()))
	c.settled(c.pool)
	return policy
}

func allWorkers(spec *interlockv1.LifecyclePolicySpec) {
	spec.MachineSelector = metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: clusterv1.MachineControlPlaneLabel, Operator: metav1.LabelSelectorOpDoesNotExist},
	}}
}

// after has c wait for earlier.
func (c *ringCluster) after(earlier *ringCluster, soakSeconds int32) func(*interlockv1.LifecyclePolicySpec) {
	return func(spec *interlockv1.LifecyclePolicySpec) {
		spec.Replacement.After = &interlockv1.After{
			ClusterSelector: metav1.LabelSelector{MatchLabels: map[string]string{ringLabel: earlier.Name}}, SoakSeconds: soakSeconds,
		}
		if earlier.Namespace != c.Namespace {
			spec.Replacement.After.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: earlier.Namespace}}
		}
	}
}

// ship names the release after its image.
func (c *ringCluster) ship(image string) {
	c.t.Helper()
	c.must(c.pool.Ship(c.ctx, image, image))
}

// awaitWave waits until the old Machine is held, and its replacement has passed and is closed.
func (c *ringCluster) awaitWave(messageParts ...string) {
	c.t.Helper()
	c.Eventually(c.pool.Machines).WithArguments(c.ctx).Should(ConsistOf(beHeld(interlockv1.WaitingForWaveReason, messageParts...), And(notBeDeleting(), havePassed())))
}
