package view

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/plugin/remote"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/status"
	"github.com/capi-interlock/interlock/internal/status/hold"
)

// hold explains a Held condition.
func (in *Investigator) hold(ctx context.Context, m *fleet.Member, wait *status.Wait) []Cause {
	reason := hold.Of(wait.Reason)
	in.suggestRemedies(m, wait, reason.Remedies, false)
	defer in.suggestRemedies(m, wait, reason.Remedies, true)

	switch reason.Trail {
	case hold.Replacement:
		name := in.waitsFor(m, wait, func(other *fleet.Member) bool { return other.Owner == m.Owner })
		if name == "" && m.Owner.Name != "" {
			in.suggest("See why no replacement comes", "describe", strings.ToLower(m.Owner.Kind), m.Owner.Name)
		}
		return in.follow(ctx, name)
	case hold.SlotHolder:
		return in.follow(ctx, in.waitsFor(m, wait, func(other *fleet.Member) bool {
			return slices.ContainsFunc(other.Policies.Names(), func(name string) bool { return slices.Contains(m.Policies.Names(), name) })
		}))
	case hold.Exclusion:
		in.exclusion(m)
	case hold.Maintenance:
		return in.maintenance(ctx, m, wait)
	case hold.OtherHooks:
		return in.otherHooks(m)
	case hold.Pause:
		in.pause(m)
	case hold.Workloads:
		in.stuckOn(m)
	case hold.Hook:
		in.hookFixes(m, wait.WaitsFor)
	case hold.Budgets:
		return append(in.budgets(m), in.podsThatStay(m)...)
	case hold.Pods:
		return append(in.podsThatWait(m), in.podsThatStay(m)...)
	case hold.Successors:
		return in.successors(m)
	case hold.Canary:
		return in.canary(m.Owner)
	case hold.Renewal:
		return in.renewal(ctx, m, wait)
	}
	return nil
}

// renewal explains a Machine that is to be replaced on request or for its age, and is not deleted yet.
func (in *Investigator) renewal(ctx context.Context, m *fleet.Member, wait *status.Wait) (causes []Cause) {
	requested := policy.AsksToBeReplaced(m.Machine)
	if wait.Reason == interlockv1.RenewalPendingReason {
		if !requested && m.Exclusion != "" {
			in.exclusion(m)
		}
		causes = in.follow(ctx, wait.WaitsFor)
		in.suggest("See what its pool waits for", "interlock", "status", m.Spec.ClusterName)
	}
	if requested {
		in.suggest("Take the request back", "annotate", "machine", m.Name, interlockv1.ReplaceAnnotation+"-", interlockv1.KeepAnnotation+"-")
	}
	return causes
}

// waitsFor names the Machine that m waits for. The planner tells only the Machines at the head of the queue, so for a
// Machine further back this borrows the answer of another Machine in the same queue.
func (in *Investigator) waitsFor(m *fleet.Member, wait *status.Wait, sameLine func(*fleet.Member) bool) string {
	name := wait.WaitsFor
	for _, other := range in.Fleet.Members {
		trail := hold.Of(conditions.GetReason(other, interlockv1.HeldCondition)).Trail
		if name == "" && (trail == hold.Replacement || trail == hold.SlotHolder) && other.Record.WaitsFor != m.Name && sameLine(other) {
			name = other.Record.WaitsFor
		}
	}
	return name
}

func (in *Investigator) suggestRemedies(m *fleet.Member, wait *status.Wait, remedies []hold.Remedy, workarounds bool) {
	names := strings.NewReplacer("{machine}", m.Name, "{node}", m.NodeName(), "{pool}", PoolArgument(m.Owner), "{cluster}", m.Spec.ClusterName, "{hook}", wait.WaitsFor)
	// Releasing a Machine further down the chain would not help the Machine that the user asked about.
	maySkipTurn := in.visited[0] == m.Name && m.Stage.Deleting() && !m.Stage.HadTurn()
	for _, remedy := range remedies {
		switch {
		case remedy.Workaround != workarounds, remedy.SkipsTurn && !maySkipTurn:
		case remedy.Policies != nil:
			for _, p := range m.Policies {
				if remedy.Policies(p.Spec) && cmp.Or(m.Record.HeldBy, p.Name) == p.Name {
					in.fixes = append(in.fixes, Fix{What: remedy.What, Command: in.command("edit", "lifecyclepolicy", p.Name), Override: remedy.Override})
				}
			}
		default:
			words := strings.Fields(remedy.Command)
			for i := range words {
				words[i] = names.Replace(words[i])
			}
			words = slices.DeleteFunc(words, func(word string) bool { return word == "" })
			in.fixes = append(in.fixes, Fix{
				What: names.Replace(remedy.What), Command: in.command(words...), InWorkload: slices.Contains(words, "--"), Override: remedy.Override,
			})
		}
	}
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

// pause suggests ending each pause that holds the Machine.
func (in *Investigator) pause(m *fleet.Member) {
	_, ofCluster := inspect.PauseReason(in.Fleet.Cluster)
	if ofCluster {
		in.suggest("Let the Cluster's drains go on", "interlock", "unpause", m.Spec.ClusterName)
	}
	pause := in.Fleet.OwnerPause(m)
	if !ofCluster && util.IsControlPlaneMachine(m.Machine) {
		// The fleet has no control plane object, and no other pause is left.
		pause = fleet.Pause{Of: m.Owner}
	}
	switch kind := strings.ToLower(pause.Of.Kind); {
	case pause.InSpec:
		in.suggest("Resume the rollout", "patch", kind, pause.Of.Name, "--type=merge", "-p", `{"spec":{"paused":false}}`)
	case kind != "":
		in.suggest("Unpause "+pause.Of.String(), "annotate", kind, pause.Of.Name, clusterv1.PausedAnnotation+"-")
	}
}

func (in *Investigator) exclusion(m *fleet.Member) {
	const label = interlockv1.ExcludeUpgradesLabel
	if inspect.IsKept(m.Machine) {
		in.suggest("Have it drained and removed, once you are done with it", "interlock", "release", m.Name)
		return
	}
	if metav1.HasLabel(m.ObjectMeta, label) {
		in.suggest("End the exclusion", "label", "machine", m.Name, label+"-")
	}
	in.inWorkload(func(w *remote.Cluster) ([]Cause, error) {
		node, err := w.NodeOf(m.Machine)
		if node != nil && metav1.HasLabel(node.ObjectMeta, label) {
			in.suggestInWorkload("End the exclusion", "label", "node", node.Name, label+"-")
		}
		if node != nil && inspect.IsCordonedByOthers(node) && m.Policies.Merge().Replacement.Exclusion.Cordoned {
			in.suggestInWorkload("End the exclusion", "uncordon", node.Name)
		}
		return nil, err
	})
}

func (in *Investigator) maintenance(ctx context.Context, m *fleet.Member, wait *status.Wait) []Cause {
	var causes []Cause
	active, _ := inspect.ActiveMaintenances(in.Fleet.Maintenances, m.Name, in.Now)
	for _, request := range active {
		cause := Cause{Kind: "MachineMaintenance", Name: request.Name, Message: request.Spec.Reason}
		if ready := meta.FindStatusCondition(request.Status.Conditions, interlockv1.ReadyCondition); ready != nil {
			cause.Reason = ready.Reason
			if ready.Status != metav1.ConditionTrue {
				cause.Message = ready.Message
				cause.Causes = in.maintenanceDrain(m, ready)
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
	if inspect.AtPreTerminate(m.Machine) {
		phase = interlockv1.PhasePreTerminate
	}
	var causes []Cause
	for _, name := range inspect.OtherHooks(m.Machine, phase) {
		key := phase.Annotation(name)
		if slices.Contains(policy.MisspeltHooks(m), key) {
			continue
		}
		message := fmt.Sprintf("its owner %q has yet to remove it", m.Annotations[key])
		if strings.TrimSpace(m.Annotations[key]) == "" {
			message = fmt.Sprintf("its value is %q, and Interlock runs only hooks that are set =%s", m.Annotations[key], interlockv1.Owner)
			in.suggestClaiming(m, "If it is meant for Interlock, say so, also in the Machine's template", key)
		}
		causes = append(causes, Cause{Kind: "Hook", Name: name, Reason: string(phase), Message: message})
		in.fixes = append(in.fixes, Fix{What: "Remove the hook in its owner's place. This cannot be undone", Command: in.command("annotate", "machine", m.Name, key+"-"), Override: true})
	}
	return causes
}

// misspeltHooks explains the hooks that nothing runs. It applies to any Machine, since Interlock may not even hold it.
func (in *Investigator) misspeltHooks(m *fleet.Member) (causes []Cause) {
	for _, key := range policy.MisspeltHooks(m) {
		_, name, _ := strings.Cut(key, "/")
		causes = append(causes, Cause{Kind: "Hook", Name: name, Message: policy.DescribeMisspeltHook(m, key)})
		in.suggestClaiming(m, "Correct the value, also in the Machine's template", key)
	}
	return causes
}

func (in *Investigator) suggestClaiming(m *fleet.Member, what, key string) {
	in.suggest(what, "annotate", "machine", m.Name, "--overwrite", key+"="+interlockv1.Owner)
}

func (in *Investigator) hookFixes(m *fleet.Member, hook string) {
	for _, phase := range policy.DeletionPhases {
		if policy.HasHook(m, phase.Annotation(hook)) {
			in.suggestLogs(m.Record.Hooks[record.HookKey(phase, hook)].Job)
			in.suggestRelease("Skip the hook. This cannot be undone", m.Name, "--hook", record.HookKey(phase, hook))
			return
		}
	}
}

// rollout explains the pool's wait for a new Machine, whose Node the rollout may have tainted.
func (in *Investigator) rollout(m *fleet.Member) []Cause {
	pool := in.Fleet.Pools[m.Owner]
	if pool == nil {
		return nil
	}
	rollout, _ := in.Fleet.RolloutOf(pool)
	if rollout.Wait == nil {
		return nil
	}
	reason := hold.Of(rollout.Wait.Reason)
	cause := Cause{Kind: m.Owner.Kind, Name: m.Owner.Name, Reason: rollout.Wait.Reason, Message: rollout.Wait.Message}
	if reason.Trail == hold.Canary {
		cause.Causes = in.canary(m.Owner)
	}
	in.suggestRemedies(m, &status.Wait{}, reason.Remedies, false)
	in.suggestRemedies(m, &status.Wait{}, reason.Remedies, true)
	return []Cause{cause}
}
