package machine

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/state"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=patch

// remediate hands a Machine that has timed out to its MachineHealthCheck, and returns what to say about that.
func (r *Reconciler) remediate(ctx context.Context, s *scope, timedOut bool) (string, error) {
	rules := s.rules.Readiness
	switch {
	case s.deleting():
		return "", nil
	case !timedOut:
		s.record.TakeBack(s.machine, clusterv1.RemediateMachineAnnotation)
		return "", nil
	case rules.OnTimeout != interlockv1.ReadinessTimeoutRemediate:
		s.record.TakeBack(s.machine, clusterv1.RemediateMachineAnnotation)
		return "To go on, fix the cause, delete the Machine, or annotate it with " + interlockv1.WaiveGatesAnnotation, nil
	}
	const marked = "It is marked for remediation"
	if annotations.HasRemediateMachine(s.machine) {
		return marked, nil
	}
	f, err := fleet.LoadCached(ctx, r.Client, s.cluster)
	if err != nil {
		return "", err
	}
	m := f.Member(s.machine.Name)
	if obstacle, err := r.obstacleToRemediation(ctx, s, f, m); obstacle != "" || err != nil {
		return obstacle, err
	}

	record, _ := state.Read[state.Cluster](s.cluster)
	streak := record.Remediations[m.Owner.String()]
	if revision := revisionOf(f, m); streak.Revision != revision {
		streak = state.Streak{Revision: revision}
	}
	// A streak that names this Machine was counted by a reconcile that did not get to mark it.
	if streak.Machine != m.Name {
		if why, until := readiness.BackOff(streak, rules, s.now); why != "" {
			s.recheck(until)
			return why, nil
		}
		streak.Count, streak.Machine, streak.At = streak.Count+1, m.Name, s.stamp()
		if record.Remediations == nil {
			record.Remediations = map[string]state.Streak{}
		}
		record.Remediations[m.Owner.String()] = streak
		if err := r.writeClusterRecord(ctx, s, record); err != nil {
			return "", err
		}
	}
	s.record.Add(s.machine, clusterv1.RemediateMachineAnnotation, "")
	r.warn(ctx, s, "Remediating", "The gates timed out, so the Machine is marked for remediation (%d of at most %d in a row)", streak.Count, rules.MaxRemediations)
	return marked, nil
}

func (r *Reconciler) obstacleToRemediation(ctx context.Context, s *scope, f *fleet.Fleet, m *fleet.Member) (string, error) {
	const not = "It is not remediated, because "
	switch {
	case m == nil || f.Pools[m.Owner] == nil:
		return not + "it has no owner that would replace it", nil
	case m.Outdated && m.Set != nil:
		return not + "its MachineSet is old: the rollout removes it", nil
	case annotations.HasSkipRemediation(s.machine):
		return not + "it has the annotation " + clusterv1.MachineSkipRemediationAnnotation, nil
	}
	var checks clusterv1.MachineHealthCheckList
	if err := r.Client.List(ctx, &checks, client.InNamespace(s.machine.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return "", fmt.Errorf("listing MachineHealthChecks: %w", err)
	}
	if !slices.ContainsFunc(checks.Items, func(check clusterv1.MachineHealthCheck) bool {
		selector, err := metav1.LabelSelectorAsSelector(&check.Spec.Selector)
		return err == nil && check.Spec.ClusterName == s.cluster.Name && selector.Matches(labels.Set(s.machine.Labels))
	}) {
		return not + "no MachineHealthCheck selects it. To go on, create one", nil
	}
	return "", nil
}

// revisionOf names the template that a Machine was made from, as far as it can be told.
func revisionOf(f *fleet.Fleet, m *fleet.Member) string {
	if revision := f.Pools[m.Owner].Revision; revision != "" {
		return revision
	}
	return m.Owner.Name + "@" + m.Spec.Version
}

// endStreak forgets a pool's failures once one of the Machines made since has passed.
func (r *Reconciler) endStreak(ctx context.Context, s *scope) error {
	record, _ := state.Read[state.Cluster](s.cluster)
	if len(record.Remediations) == 0 {
		return nil
	}
	f, err := fleet.LoadCached(ctx, r.Client, s.cluster)
	if err != nil {
		return err
	}
	m := f.Member(s.machine.Name)
	if m == nil || m.Outdated {
		return nil
	}
	if streak, exists := record.Remediations[m.Owner.String()]; !exists || (m.CreationTimestamp.Before(&streak.At) && streak.Machine != m.Name) {
		return nil
	}
	delete(record.Remediations, m.Owner.String())
	return r.writeClusterRecord(ctx, s, record)
}

// writeClusterRecord is locked to the Cluster as it was read, so two Machines cannot both be the next in a streak.
func (r *Reconciler) writeClusterRecord(ctx context.Context, s *scope, record state.Cluster) error {
	patched := s.cluster.DeepCopy()
	state.Write(patched, record)
	if err := r.Client.Patch(ctx, patched, reconciling.LockedTo(s.cluster)); err != nil {
		return fmt.Errorf("recording remediations on the Cluster: %w", err)
	}
	return nil
}
