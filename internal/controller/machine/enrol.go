package machine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/state"
	"github.com/capi-interlock/interlock/internal/workload"
)

// enrol brings the hooks and the readiness gate in line with the policies. It never adds a hook to a deleting
// Machine: removing one there is the manual override.
func (r *Reconciler) enrol(ctx context.Context, s *scope) error {
	if s.deleting() {
		if len(s.record.Policies) > 0 || len(policy.HookKeys(s.machine)) > 0 {
			s.record.Policies = s.policies.Names()
		}
		return nil
	}
	if s.clusterDeleting() {
		// Nothing is taken back from a Machine that is about to go: its hooks for the Cluster's deletion are still due.
		return nil
	}
	if errors.Is(s.nodeErr, workload.ErrSyncing) {
		return s.nodeErr
	}
	if s.damage != nil {
		r.warn(ctx, s, interlockv1.StateDamagedReason, "%v. Interlock has started a new record", s.damage)
	}

	if err := r.confirmLostPolicies(ctx, s); err != nil {
		return err
	}

	governed, wasGoverned := len(s.policies) > 0, len(s.record.Policies) > 0
	switch {
	case !governed:
		r.memory.update(s.machine, func(seen *sighting) { seen.ungoverned = s.machine.UID })
		s.record.Adopting, s.record.Unclaimed = false, false
	case !wasGoverned:
		s.record.Adopting = (s.node != nil || s.machine.Status.NodeRef.IsDefined()) && r.precedesItsPolicies(s)
	}
	s.policies.Enrol(s.machine, &s.record)
	if !s.record.Adopting {
		policy.SetReadinessGate(s.machine, &s.record, governed)
	}
	if governed && !wasGoverned && s.hasStartUpTaint() {
		// The Node is not opened to pods before the hooks that protect them are stored.
		return errWriteFirst
	}
	return nil
}

func (s *scope) hasStartUpTaint() bool {
	return s.node != nil && readiness.HasTaint(s.node, interlockv1.NotReadyTaint)
}

// confirmLostPolicies asks the API server before a taint or hook is given up for lack of a policy, which a cache
// that lags would show too.
func (r *Reconciler) confirmLostPolicies(ctx context.Context, s *scope) error {
	names := s.policies.Names()
	lost := slices.ContainsFunc(s.record.Policies, func(name string) bool { return !slices.Contains(names, name) })
	if !lost && (len(names) > 0 || !s.hasStartUpTaint()) {
		return nil
	}
	live, err := fleet.LoadPolicies(ctx, r.API, s.machine.Namespace)
	if err == nil && slices.Equal(live.Governing(s.cluster, s.machine, s.record).Names(), names) {
		return nil
	}
	ctrl.LoggerFrom(ctx).V(2).Info("Waiting for the cache to agree on the Machine's policies", "err", err)
	s.recheck(s.now.Add(time.Second))
	return errStop
}

// precedesItsPolicies tells a Machine that a policy came to from one that was born under it while the manager was down.
func (r *Reconciler) precedesItsPolicies(s *scope) bool {
	if r.memory.get(s.machine).ungoverned == s.machine.UID {
		return true
	}
	born := s.machine.CreationTimestamp
	if s.node != nil {
		// The Node keeps its age through clusterctl move.
		born = s.node.CreationTimestamp
	}
	return !slices.ContainsFunc(s.policies, func(p policy.Policy) bool { return !born.Before(&p.CreationTimestamp) })
}

// claim becomes the field manager of what the webhook added. Fields without one are pruned along with their map or
// list when the Machine's template drops its own last entry there.
func (r *Reconciler) claim(ctx context.Context, machine *clusterv1.Machine, record state.Machine) error {
	claimed := &clusterv1.Machine{}
	claimed.Annotations = map[string]string{}
	for _, key := range record.Added {
		if value, present := machine.Annotations[key]; present {
			claimed.Annotations[key] = value
		}
	}
	record.Unclaimed = false
	state.Write(claimed, record)
	policy.SetReadinessGate(claimed, &record, record.AddedGate)

	// Cluster API has no apply configurations, and a typed Machine would claim its required fields too.
	apply := &unstructured.Unstructured{Object: map[string]any{}}
	if len(claimed.Spec.ReadinessGates) > 0 {
		gate, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&claimed.Spec.ReadinessGates[0])
		if err != nil {
			return err
		}
		apply.Object["spec"] = map[string]any{"readinessGates": []any{gate}}
	}
	apply.SetGroupVersionKind(clusterv1.GroupVersion.WithKind("Machine"))
	apply.SetNamespace(machine.Namespace)
	apply.SetName(machine.Name)
	apply.SetUID(machine.UID)
	apply.SetResourceVersion(machine.ResourceVersion)
	apply.SetAnnotations(claimed.Annotations)
	if controllerutil.ContainsFinalizer(machine, interlockv1.PostTerminateFinalizer) {
		apply.SetFinalizers([]string{interlockv1.PostTerminateFinalizer})
	}
	if err := r.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(apply), client.FieldOwner(interlockv1.Owner), client.ForceOwnership); err != nil {
		return fmt.Errorf("claiming what the webhook added: %w", err)
	}
	return nil
}
