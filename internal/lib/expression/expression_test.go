package expression

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func gpuInput() Input {
	return Input{
		Node: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"zone": "a"}, CreationTimestamp: metav1.Unix(1e9, 0)},
			Status: corev1.NodeStatus{
				Allocatable: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("8"), "memory": resource.MustParse("64Gi")},
				Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
				NodeInfo:    corev1.NodeSystemInfo{KubeletVersion: "v1.36.3"},
			},
		},
		Machine: &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Generation: 2}, Spec: clusterv1.MachineSpec{Version: "v1.36.3"}},
		Cluster: &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "eu"}},
	}
}

func TestEval(t *testing.T) {
	for source, want := range map[string]bool{
		`node.status.allocatable['nvidia.com/gpu'] == '8'`:                                  true,
		`node.status.allocatable['nvidia.com/gpu'] == '4'`:                                  false,
		`quantity(node.status.allocatable.memory).isGreaterThan(quantity('32Gi'))`:          true,
		`quantity(node.status.allocatable[?'amd.com/gpu'].orValue('0')).asInteger() > 0`:    false,
		`node.status.nodeInfo.kubeletVersion == machine.spec.version`:                       true,
		`semver(machine.spec.version, true).minor() >= 36`:                                  true,
		`node.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')`:         true,
		`machine.metadata.namespace == 'prod' && cluster.metadata.name.startsWith('e')`:     true,
		`machine.metadata.generation == 2`:                                                  true,
		`timestamp(node.metadata.creationTimestamp) < timestamp('2002-01-01T00:00:00Z')`:    true,
		`!node.spec.unschedulable && !node.spec.taints.exists(t, t.key == 'a')`:             true,
		`'done' in machine.metadata.annotations`:                                            false,
		`has(node.metadata.labels) && !has(node.spec.taints) && !has(node.spec.podCIDR)`:    true,
		`node.spec.?podCIDR.orValue('none') == 'none' && machine.status.nodeRef.name == ''`: true,
		`node == null`: false,
	} {
		t.Run(source, func(t *testing.T) {
			NewWithT(t).Expect(Eval(t.Context(), source, gpuInput())).To(Equal(want))
		})
	}
}

func TestEvalWithoutNode(t *testing.T) {
	g := NewWithT(t)
	in := gpuInput()
	in.Node = nil
	g.Expect(Eval(t.Context(), `node == null || node.spec.unschedulable`, in)).To(BeTrue())
	_, err := Eval(t.Context(), `!node.spec.unschedulable`, in)
	g.Expect(err).To(MatchError(ContainSubstring("cannot read spec of null")))
}

func TestEvalErrors(t *testing.T) {
	for source, want := range map[string]string{
		`node.status.allocatable['amd.com/gpu'] == '8'`:                  "no such key: amd.com/gpu",
		`quantity(machine.spec.version).isInteger()`:                     "quantities must match",
		`lists.range(2000).all(a, lists.range(2000).all(b, a + b >= 0))`: "exceeds the cost limit",
	} {
		t.Run(source, func(t *testing.T) {
			_, err := Eval(t.Context(), source, gpuInput())
			NewWithT(t).Expect(err).To(MatchError(ContainSubstring(want)))
		})
	}
}

func TestCheckRefuses(t *testing.T) {
	for source, want := range map[string]string{
		`node.metadata.name`:                "must be true or false, but is of type string",
		`1+1`:                               "but is of type int",
		`dyn(node).spec`:                    "but is of type dyn",
		`node.metadata.name ==`:             "Syntax error",
		`nod.spec.unschedulable`:            "undeclared reference to 'nod'",
		"true &&\n  node.staus.phase == ''": "line 2, column 7: undefined field 'staus'",
		`node.status.allocatable['nvidia.com/gpu'] == 8`: "(string, int)",
		`size(node.status.images) > 0`:                   "does not keep node.status.images",
		`node.status.?images.hasValue()`:                 "does not keep node.status.images",
		`node.metadata.name.matches('(')`:                "invalid matches argument",
	} {
		t.Run(source, func(t *testing.T) {
			g := NewWithT(t)
			err := Check(source)
			g.Expect(err).To(MatchError(ContainSubstring(want)))
			g.Expect(strings.Count(err.Error(), "\n")).To(BeZero())
		})
	}
}

func BenchmarkEval(b *testing.B) {
	in := gpuInput()
	for b.Loop() {
		if _, err := Eval(b.Context(), `node.status.allocatable['nvidia.com/gpu'] == '8'`, in); err != nil {
			b.Fatal(err)
		}
	}
}
