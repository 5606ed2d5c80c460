package board

import (
	"context"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	. "github.com/capi-interlock/interlock/internal/fleet/fleettest"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/readiness/gate"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
)

const deadAfter = 5 * time.Minute

var hardened = interlockv1.Gate{Name: "hardened", MatchLabels: map[string]string{"hardened": "true"}}

// scene is a rollout in which Machine a may go, since b and new have passed.
type scene struct {
	gate.WorkloadCluster
	t     *testing.T
	board Board
	now   time.Time

	fleet.Objects
	policy interlockv1.LifecyclePolicy
	pacing rollout.Answers
	// cached is what the cache has, if that lags.
	cached    *fleet.Objects
	liveReads int
	liveTakes time.Duration
	liveErr   error

	nodes      map[string]*corev1.Node
	err        error
	heartbeats []string
}

func newScene(t *testing.T) *scene {
	return sceneOf(t, Rollout(1, 1, Machine("a", "v1", Deleted), Machine("b", "v1"), Machine("new", "v2")))
}

func sceneOf(t *testing.T, objects fleet.Objects) *scene {
	s := &scene{t: t, now: Noon, Objects: objects, nodes: map[string]*corev1.Node{}}
	s.policy.Name, s.policy.Spec.Readiness.Gates = "all", []interlockv1.Gate{hardened}
	for _, m := range s.Machines {
		s.nodes[m.Name] = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Name, Labels: map[string]string{"hardened": "true"}}}
		s.report(m.Name, corev1.ConditionTrue, Noon)
		s.record(m.Name, record.Node{PassedAt: metav1.NewTime(Noon), Gates: []string{gate.ID(hardened)}})
	}
	return s
}

func (s *scene) NodeOf(m *clusterv1.Machine) (*corev1.Node, error) { return s.nodes[m.Name], s.err }

func (s *scene) WatchHeartbeats(node string) { s.heartbeats = append(s.heartbeats, node) }

func (s *scene) report(name string, ready corev1.ConditionStatus, since time.Time) {
	s.nodes[name].Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready, LastTransitionTime: metav1.NewTime(since)}}
}

func (s *scene) record(name string, stored record.Node) {
	stored.Scope.Machine = name
	record.Write(s.nodes[name], stored)
}

func (s *scene) machine(name string) *clusterv1.Machine {
	return &s.Machines[slices.IndexFunc(s.Machines, func(m clusterv1.Machine) bool { return m.Name == name })]
}

// deletePolicy deletes it, and has it let go of the Machines that are not deleting.
func (s *scene) deletePolicy() {
	s.policy.DeletionTimestamp = new(metav1.NewTime(Noon))
	s.policy.Status.Conditions = []metav1.Condition{{Type: interlockv1.ReadyCondition, Reason: interlockv1.DeletingReason}}
}

// freezeCache keeps later changes from the cache.
func (s *scene) freezeCache() {
	frozen := s.Objects
	frozen.Machines = (&clusterv1.MachineList{Items: s.Machines}).DeepCopy().Items
	frozen.Deployments = (&clusterv1.MachineDeploymentList{Items: s.Deployments}).DeepCopy().Items
	s.cached = &frozen
}

// plan plans the Cluster once these Machines have asked.
func (s *scene) plan(asking ...string) (Outcome, error) {
	for _, name := range asking {
		s.board.Ask(name)
	}
	assemble := func(objects fleet.Objects) *fleet.Fleet {
		objects.Policies = policy.NewSet([]interlockv1.LifecyclePolicy{s.policy})
		return fleet.New(objects)
	}
	return s.board.Plan(s.t.Context(), Inputs{
		Cached: func(context.Context) (*fleet.Fleet, error) { return assemble(ptr.Deref(s.cached, s.Objects)), nil },
		Live: func(context.Context) (*fleet.Fleet, time.Time, error) {
			s.liveReads++
			s.now = s.now.Add(s.liveTakes)
			return assemble(s.Objects), s.now, s.liveErr
		},
		Workload: s, Pacing: s.pacing, Now: s.now, DeadAfter: deadAfter,
	})
}

func (s *scene) read(name string) Answer { return s.board.Read(s.machine(name), s.now) }

func (s *scene) decide() (planner.Decision, error) {
	_, err := s.plan("a")
	return s.read("a").Decision, err
}

func (s *scene) claim(name string) bool {
	return s.board.Claim(s.machine(name), s.nodes[name], s.read(name).Decision, s.now)
}
