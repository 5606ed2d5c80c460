package view

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/plugin/remote"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/text"
)

type policySpec = interlockv1.LifecyclePolicySpec

// hold explains a Held condition.
func (in *Investigator) hold(ctx context.Context, m *fleet.Member, wait *Wait) []Cause {
	// Only the first Machine of the chain is offered its turn: that of one further down would not be its own.
	skipTurn := func(what string) {
		if in.visited[0] == m.Name && !m.DeletionTimestamp.IsZero() {
			in.suggestRelease(what, m, "--hook", interlockv1.WaitForReplacementHook)
		}
	}
	switch wait.Reason {
	case interlockv1.WaitingForReplacementReason:
		skipTurn("Drain " + m.Name + " without a replacement")
		if wait.WaitsFor == "" && m.Owner.Name != "" {
			in.suggest("See why no replacement comes", "describe", strings.ToLower(m.Owner.Kind), m.Owner.Name)
		}
		return in.follow(ctx, wait.WaitsFor)
	case interlockv1.WaitingForDrainSlotReason:
		defer in.suggestPolicyEdit("Raise replacement.maxConcurrentDrains", m, func(s policySpec) bool { return s.Replacement.MaxConcurrentDrains != nil })
		return in.follow(ctx, wait.WaitsFor)
	case interlockv1.WaitingForWindowReason:
		in.suggestPolicyEdit("Change the windows or freezes", m, func(s policySpec) bool { return len(s.Replacement.Windows)+len(s.Replacement.Freezes) > 0 })
		if policy.HasHook(m, interlockv1.WaitForReplacementAnnotation) {
			skipTurn("Give " + m.Name + " its turn now")
		}
	case interlockv1.ExcludedReason:
		in.exclusion(m)
	case interlockv1.InMaintenanceReason:
		return in.maintenance(ctx, m, wait)
	case interlockv1.WaitingForOtherHooksReason:
		return in.otherHooks(m)
	case interlockv1.HookRunningReason, interlockv1.WaitingForApprovalReason, interlockv1.HookFailedReason, interlockv1.HookNotFoundReason:
		in.hookFixes(m, wait)
	case interlockv1.WaitingForExternalDrainReason:
		in.suggest("Report the drain as complete", "annotate", "machine", m.Name, interlockv1.DrainCompleteAnnotation+"=true")
	case interlockv1.DrainingReason, interlockv1.DrainBlockedReason, interlockv1.DrainTimedOutReason:
		in.suggestRelease("Give up the drain of "+m.Name+", and its hooks", m)
		return in.budgets(m)
	case interlockv1.WaitingForWorkloadsReason:
		in.suggestPolicyEdit("Turn drain.waitForWorkloads off", m, func(s policySpec) bool { return s.Drain.WaitForWorkloads != nil })
	case interlockv1.StateDamagedReason:
		in.suggest("Discard the record, so that its steps start again", "annotate", "machine", m.Name, interlockv1.StateAnnotation+"-")
	case interlockv1.WorkloadUnreachableReason:
		in.suggest("See why the workload cluster does not answer", "describe", "cluster", m.Spec.ClusterName)
		in.suggestRelease("Let "+m.Name+" go unchecked", m)
	}
	return nil
}

func (in *Investigator) paused(m *fleet.Member) []Cause {
	const message = "Interlock does not touch what is paused"
	cluster := in.Fleet.Cluster
	if annotations.HasPaused(m) {
		in.suggest("Unpause the Machine", "annotate", "machine", m.Name, clusterv1.PausedAnnotation+"-")
		return []Cause{{Kind: "Annotation", Name: clusterv1.PausedAnnotation, Reason: clusterv1.PausedReason, Message: message}}
	}
	in.suggest("Unpause the Cluster", "patch", "cluster", cluster.Name, "--type=merge", "-p", `{"spec":{"paused":false}}`)
	return []Cause{{Kind: "Cluster", Name: cluster.Name, Reason: clusterv1.PausedReason, Message: message}}
}

func (in *Investigator) exclusion(m *fleet.Member) {
	const label = interlockv1.ExcludeUpgradesLabel
	if metav1.HasLabel(m.ObjectMeta, label) {
		in.suggest("End the exclusion", "label", "machine", m.Name, label+"-")
	}
	in.look(func(w *remote.Workload) ([]Cause, error) {
		node, err := w.NodeOf(m.Machine)
		if node != nil && metav1.HasLabel(node.ObjectMeta, label) {
			in.suggestInWorkload("End the exclusion", "label", "node", node.Name, label+"-")
		}
		if node != nil && isCordonedByOthers(node) && m.Policies.Merge().Replacement.Exclusion.Cordoned {
			in.suggestInWorkload("End the exclusion", "uncordon", node.Name)
		}
		return nil, err
	})
	in.suggestPolicyEdit("Change replacement.exclude.nodeSelector", m, func(s policySpec) bool { return s.Replacement.Exclude.NodeSelector != nil })
	in.suggest("Replace this Machine all the same", "annotate", "machine", m.Name, clusterv1.DeleteMachineAnnotation+"=")
}

func isCordonedByOthers(node *corev1.Node) bool {
	return node.Spec.Unschedulable && !metav1.HasAnnotation(node.ObjectMeta, interlockv1.CordonAnnotation)
}

func (in *Investigator) maintenance(ctx context.Context, m *fleet.Member, wait *Wait) []Cause {
	var causes []Cause
	active, _ := fleet.ActiveMaintenances(in.Fleet.Maintenances, m.Name, in.Now)
	for _, request := range active {
		cause := Cause{Kind: "MachineMaintenance", Name: request.Name, Message: request.Spec.Reason}
		if ready := meta.FindStatusCondition(request.Status.Conditions, interlockv1.ReadyCondition); ready != nil {
			cause.Reason = ready.Reason
			if ready.Status != metav1.ConditionTrue {
				cause.Message = ready.Message
				cause.Causes = in.budgets(m)
			}
		}
		causes = append(causes, cause)
		in.suggest("End the maintenance", "interlock", "resume", m.Name, "--name", request.Name)
	}
	if len(active) == 0 && wait != nil && wait.Condition == interlockv1.NodeReadyPlusPlusCondition {
		return in.readiness(ctx, m, wait)
	}
	return causes
}

func (in *Investigator) otherHooks(m *fleet.Member) []Cause {
	phase := interlockv1.PhasePreDrain
	if fleet.AtPreTerminate(m.Machine) {
		phase = interlockv1.PhasePreTerminate
	}
	var causes []Cause
	for _, name := range fleet.OtherHooks(m.Machine, phase) {
		key := phase.Annotation(name)
		causes = append(causes, Cause{Kind: "Hook", Name: name, Reason: string(phase), Message: fmt.Sprintf("its owner %q has yet to remove it", m.Annotations[key])})
		in.fixes = append(in.fixes, Fix{What: "Remove the hook in its owner's place", Command: in.command("annotate", "machine", m.Name, key+"-"), Override: true})
	}
	return causes
}

func (in *Investigator) hookFixes(m *fleet.Member, wait *Wait) {
	hook := wait.WaitsFor
	if hook == "" {
		return
	}
	switch wait.Reason {
	case interlockv1.WaitingForApprovalReason:
		in.suggest("Approve it", "interlock", "approve", m.Name, hook)
		return
	case interlockv1.HookFailedReason:
		in.suggest("Run it again", "interlock", "retry", m.Name)
	case interlockv1.HookNotFoundReason:
		in.suggest("Create MachineHook "+hook+". To list those that exist", "get", "machinehooks")
	}
	for _, phase := range []interlockv1.HookPhase{interlockv1.PhasePreDrain, interlockv1.PhasePreTerminate, interlockv1.PhasePostTerminate} {
		if policy.HasHook(m, phase.Annotation(hook)) {
			in.jobLogs(m, phase, hook)
			in.suggestRelease("Skip the hook", m, "--hook", string(phase)+"/"+hook)
			return
		}
	}
}

func (in *Investigator) budgets(m *fleet.Member) []Cause {
	return in.look(func(w *remote.Workload) ([]Cause, error) {
		blocks, err := w.Blocks(in.Management, in.Fleet.Cluster, []*clusterv1.Machine{m.Machine})
		var causes []Cause
		for _, block := range blocks {
			causes = append(causes, Cause{
				Kind: "PodDisruptionBudget", Name: block.Namespace + "/" + block.Name,
				Message: fmt.Sprintf("%s (on this Node: %s)", block.Why, text.List(block.Pods, 3)),
			})
			in.suggestInWorkload("Add replicas, or loosen the budget", "edit", "poddisruptionbudget", block.Name, "-n", block.Namespace)
		}
		return causes, err
	})
}
