package e2e

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/secret"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// The manager has a single worker here, so anything that waited for good on the silent Cluster would stop the other.
func TestSilentWorkloadAPILeavesOtherClustersServed(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withNoManager)
	silent := *e
	var err error
	silent.Cluster, err = e.Sandbox.NewCluster(e.ctx, sandbox.ClusterOptions{Name: e.Name + "-silent", Namespace: e.Namespace})
	e.must(err)
	e.cleanup(func(ctx context.Context) error {
		if t.Failed() {
			t.Log(e.describe(ctx), silent.describe(ctx))
		}
		return silent.Destroy(ctx)
	})
	served, stuck := e.Name+"-control-plane", silent.Name+"-control-plane"
	// By then Cluster API has a connection of its own, so only Interlock's goes through the relay.
	for _, name := range []string{served, stuck} {
		e.Eventually(e.machine(name)).Should(haveCondition(clusterv1.MachineNodeReadyCondition, metav1.ConditionTrue, ""))
		e.must(e.EditNode(e.ctx, name, func(node *corev1.Node) { node.Spec.Taints = append(node.Spec.Taints, bornTainted().Taints...) }))
	}
	relay := silent.relayWorkloadAPI()
	unreachable := haveCondition(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionUnknown, interlockv1.WorkloadUnreachableReason)

	t.Log("silent from the start")
	relay.setSilent(true)
	// The policy comes first, or the manager would take the taint off Nodes that nothing gates.
	policy := &interlockv1.LifecyclePolicy{ObjectMeta: metav1.ObjectMeta{Name: "all"}}
	policy.Spec.Readiness.Gates = []interlockv1.Gate{{Name: "proven", NodeCondition: &interlockv1.NodeConditionGate{Type: "Proven"}}}
	e.create(policy)
	e.startManager(sandbox.InterlockOptions{Args: []string{"--machine-concurrency=1"}})
	e.Eventually(e.node(served)).Should(failGates("proven"))
	e.Eventually(e.machine(stuck)).Should(unreachable)

	t.Log("answering")
	relay.setSilent(false)
	e.Eventually(e.node(stuck)).Should(failGates("proven"))

	t.Log("silent once connected, with a write due")
	relay.setSilent(true)
	e.must(e.EditMachine(e.ctx, stuck, func(machine *clusterv1.Machine) {
		metav1.SetMetaDataAnnotation(&machine.ObjectMeta, interlockv1.WaiveGatesAnnotation, "true")
	}))
	e.must(e.SetNodeCondition(e.ctx, served, corev1.NodeCondition{Type: "Proven", Status: corev1.ConditionTrue}))
	e.Eventually(e.node(served)).Should(And(havePassed(), Not(haveTaint(interlockv1.NotReadyTaint))))
	e.Eventually(e.machine(stuck)).Should(unreachable)
	e.Expect(e.Node(e.ctx, stuck)).To(haveTaint(interlockv1.NotReadyTaint))
}

// silencer relays TCP. While silent it still accepts connections, and passes nothing on.
type silencer struct {
	changed *sync.Cond
	silent  bool
}

// relayWorkloadAPI points the Cluster's kubeconfig at a silencer.
func (e *env) relayWorkloadAPI() *silencer {
	e.t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	e.must(err)
	s := &silencer{changed: sync.NewCond(&sync.Mutex{})}
	e.t.Cleanup(func() {
		listener.Close()
		s.setSilent(false)
	})
	target := strings.TrimPrefix(e.Workload.Config.Host, "https://")
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.relay(conn, target)
		}
	}()

	stored := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: secret.Name(e.Name, secret.Kubeconfig)}}
	e.must(e.Management.Edit(e.ctx, stored, func() {
		kubeconfig := string(stored.Data[secret.KubeconfigDataName])
		stored.Data[secret.KubeconfigDataName] = []byte(strings.ReplaceAll(kubeconfig, target, listener.Addr().String()))
	}))
	return s
}

func (s *silencer) setSilent(silent bool) {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	s.silent = silent
	s.changed.Broadcast()
}

func (s *silencer) relay(from net.Conn, target string) {
	to, err := net.Dial("tcp", target)
	if err != nil {
		from.Close()
		return
	}
	pass := func(destination, source net.Conn) {
		defer destination.Close()
		_, _ = io.Copy(silenced{s, destination}, source) // either side may hang up
	}
	go pass(from, to)
	pass(to, from)
}

// silenced is a writer that waits out the silence.
type silenced struct {
	*silencer
	destination io.Writer
}

func (s silenced) Write(data []byte) (int, error) {
	s.changed.L.Lock()
	for s.silent {
		s.changed.Wait()
	}
	s.changed.L.Unlock()
	return s.destination.Write(data)
}
