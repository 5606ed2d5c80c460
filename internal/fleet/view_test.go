package fleet

import (
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/gate"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/replacement"
	"github.com/capi-interlock/interlock/internal/state"
)

const deadAfter = 5 * time.Minute

var hardened = interlockv1.Gate{Name: "hardened", MatchLabels: map[string]string{"hardened": "true"}}

type fakeWorkload struct {
	gate.Workload
	nodes map[string]*corev1.Node
	err   error
}

func (w fakeWorkload) NodeOf(m *clusterv1.Machine) (*corev1.Node, error) {
	return w.nodes[m.Name], w.err
}

// scene is a rollout in which Machine a may go, since b and new have passed.
type scene struct {
	Objects
	fakeWorkload
	policy interlockv1.LifecyclePolicy
}

func newScene() *scene {
	s := &scene{Objects: rollout(1, 1, machine("a", "v1", deleted), machine("b", "v1"), machine("new", "v2"))}
	s.policy.Name, s.policy.Spec.Readiness.Gates = "all", []interlockv1.Gate{hardened}
	s.nodes = map[string]*corev1.Node{}
	for _, m := range s.Machines {
		s.nodes[m.Name] = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Name, Labels: map[string]string{"hardened": "true"}}}
		s.report(m.Name, corev1.ConditionTrue, noon)
		s.record(m.Name, state.Node{PassedAt: metav1.NewTime(noon), Gates: []string{gate.ID(hardened)}})
	}
	return s
}

func (s *scene) report(name string, ready corev1.ConditionStatus, since time.Time) {
	s.nodes[name].Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready, LastTransitionTime: metav1.NewTime(since)}}
}

func (s *scene) record(name string, record state.Node) {
	record.Scope.Machine = name
	state.Write(s.nodes[name], record)
}

func (s *scene) decide(t *testing.T) (replacement.Decision, error) {
	s.Policies = policy.NewSet([]interlockv1.LifecyclePolicy{s.policy})
	return Observer{Workload: s.fakeWorkload, Now: noon, DeadAfter: deadAfter}.Decide(t.Context(), New(s.Objects), "a")
}

func TestWhatMakesAReplacementGood(t *testing.T) {
	unlabel := func(s *scene) { s.nodes["new"].Labels = nil }
	adopt := func(s *scene) { unlabel(s); s.record("new", state.Node{PassedAt: metav1.NewTime(noon), Adopted: true}) }
	for name, tc := range map[string]struct {
		change func(*scene)
		// problem is empty if it is good.
		problem string
	}{
		"passed":            {func(*scene) {}, ""},
		"adopted":           {adopt, ""},
		"no Node":           {func(s *scene) { delete(s.nodes, "new") }, "has no Node"},
		"not Ready":         {func(s *scene) { s.report("new", corev1.ConditionFalse, noon) }, "is not Ready"},
		"not passed":        {func(s *scene) { s.record("new", state.Node{}) }, "has not passed"},
		"passed, but since": {unlabel, "hardened"},
		"tainted again":     {func(s *scene) { readiness.SetTaint(s.nodes["new"], interlockv1.NotReadyTaint, true) }, "has not passed"},
		"degraded":          {func(s *scene) { readiness.SetTaint(s.nodes["new"], interlockv1.DegradedTaint, true) }, "is degraded"},
		"unhealthy":         {func(s *scene) { unhealthy(&s.Machines[2]) }, "MachineHealthCheck"},
		"failing the gates of a policy that is being deleted": {func(s *scene) {
			adopt(s)
			s.policy.DeletionTimestamp = ptr.To(metav1.NewTime(noon))
			recording(state.Machine{Policies: []string{"all"}})(&s.Machines[0])
		}, "hardened"},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), newScene()
			tc.change(s)
			decision, err := s.decide(t)
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(decision.Go).To(Equal(tc.problem == ""))
			g.Expect(decision.Message).To(ContainSubstring(tc.problem))
		})
	}
}

func TestWhoNeedNotWait(t *testing.T) {
	for name, tc := range map[string]struct {
		change    func(*scene)
		goes      bool
		recheckAt time.Time
	}{
		"Node missing":    {change: func(s *scene) { delete(s.nodes, "a") }, goes: true},
		"Node dead":       {change: func(s *scene) { s.report("a", corev1.ConditionUnknown, noon.Add(-deadAfter)) }, goes: true},
		"Node just quiet": {change: func(s *scene) { s.report("a", corev1.ConditionUnknown, noon) }, recheckAt: noon.Add(deadAfter)},
		"Node not Ready":  {change: func(s *scene) { s.report("a", corev1.ConditionFalse, noon.Add(-time.Hour)) }},
		"unhealthy":       {change: func(s *scene) { unhealthy(&s.Machines[0]) }, goes: true},
		"unhealthy, but not to be remediated": {change: func(s *scene) {
			unhealthy(&s.Machines[0])
			annotated(clusterv1.MachineSkipRemediationAnnotation, "")(&s.Machines[0])
		}},
		"never passed": {change: func(s *scene) {
			s.record("a", state.Node{})
			readiness.SetTaint(s.nodes["a"], interlockv1.NotReadyTaint, true)
		}, goes: true},
		"only its record is missing": {change: func(s *scene) { s.nodes["a"].Annotations = nil }},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), newScene()
			delete(s.nodes, "new")
			tc.change(s)
			decision, err := s.decide(t)
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(decision.Go).To(Equal(tc.goes))
			g.Expect(decision.RecheckAt).To(BeTemporally("==", tc.recheckAt))
		})
	}
}

func TestAnUnreachableWorkloadClusterDecidesNothing(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.err = errors.New("unreachable")
	decision, err := s.decide(t)
	g.Expect(err).To(MatchError(s.err))
	g.Expect(decision.Go).To(BeFalse())
}

func TestStages(t *testing.T) {
	unhooked := func(m *clusterv1.Machine) { m.Annotations = nil }
	controlPlane := func(m *clusterv1.Machine) { m.Labels = map[string]string{clusterv1.MachineControlPlaneLabel: ""} }
	for name, tc := range map[string]struct {
		traits []trait
		want   replacement.Stage
	}{
		"outdated worker":        {[]trait{notUpToDate}, replacement.InService},
		"outdated control plane": {[]trait{notUpToDate, controlPlane}, replacement.Candidate},
		"deleted":                {[]trait{deleted}, replacement.Waiting},
		"paused":                 {[]trait{deleted, annotated(clusterv1.PausedAnnotation, "")}, replacement.Blocked},
		"damaged record":         {[]trait{deleted, annotated(interlockv1.StateAnnotation, "{")}, replacement.Blocked},
		"another owner's hook":   {[]trait{deleted, annotated(clusterv1.PreDrainDeleteHookAnnotationPrefix+"/backup", "velero")}, replacement.Blocked},
		"released":               {[]trait{deleted, unhooked}, replacement.Leaving},
		"instance gone":          {[]trait{deleted, unhooked, func(m *clusterv1.Machine) { m.Finalizers = nil }}, replacement.Terminated},
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(stageOf(New(rollout(1, 0, machine("a", "v1", tc.traits...))).Member("a"))).To(Equal(tc.want))
		})
	}
}

func TestExclusion(t *testing.T) {
	label := func(value string) labels.Set { return labels.Set{interlockv1.ExcludeUpgradesLabel: value} }
	tenant, cordoned := labels.Set{"tenant": "acme"}, corev1.NodeSpec{Unschedulable: true}
	ours := metav1.ObjectMeta{Annotations: map[string]string{interlockv1.CordonAnnotation: ""}}
	labelled := func(set labels.Set) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: set}}
	}
	for name, tc := range map[string]struct {
		machine labels.Set
		record  state.Machine
		node    *corev1.Node
		rules   policy.Exclusion
		want    string
	}{
		"nothing":            {node: labelled(tenant)},
		"Machine's label":    {machine: label("true"), want: "the Machine has the label"},
		"Node's label":       {node: labelled(label("True")), want: "Node n has the label"},
		"label, no value":    {node: labelled(label("")), want: "Node n has the label"},
		"label, false":       {machine: label("False"), node: labelled(label("no"))},
		"selector":           {node: labelled(tenant), rules: policy.Exclusion{NodeSelectors: []labels.Selector{tenant.AsSelector()}}, want: "tenant=acme"},
		"cordon, not asked":  {node: &corev1.Node{Spec: cordoned}},
		"cordon, on request": {node: &corev1.Node{Spec: cordoned}, rules: policy.Exclusion{Cordoned: true}, want: "cordoned by someone else"},
		"Interlock's cordon": {node: &corev1.Node{ObjectMeta: ours, Spec: cordoned}, rules: policy.Exclusion{Cordoned: true}},
		"emptied":            {machine: label("true"), record: state.Machine{Deletion: &state.Deletion{Emptied: true}}},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			got := Exclusion(&clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Labels: tc.machine}}, tc.record, tc.node, tc.rules)
			if tc.want == "" {
				g.Expect(got).To(BeEmpty())
			} else {
				g.Expect(got).To(ContainSubstring(tc.want))
			}
		})
	}
}
