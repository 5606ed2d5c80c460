package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/status"
	"github.com/capi-interlock/interlock/internal/status/hold"
	"github.com/capi-interlock/interlock/internal/webhook/validation"
)

const maxWaitMessage = 400

// writeTo replaces the status, keeping the transition times of conditions that have not changed.
func (s *summary) writeTo(out *interlockv1.LifecyclePolicyStatus) {
	*out = interlockv1.LifecyclePolicyStatus{ObservedGeneration: s.policy.Generation, Conditions: out.Conditions}
	count := func(counter *int32, applies bool) {
		if applies {
			*counter++
		}
	}
	slices.SortFunc(s.machines, func(a, b status.Machine) int {
		return cmp.Or(trueFirst(stallsPolicy(a), stallsPolicy(b)), trueFirst(!a.Excluded, !b.Excluded), expiryOf(a).Compare(expiryOf(b)), cmp.Compare(a.Member.Name, b.Member.Name))
	})
	for _, m := range s.machines {
		out.Machines++
		count(&out.Passed, m.Passed && !m.Stage.Deleting())
		count(&out.Pending, isPending(m) && !m.Degraded)
		count(&out.Degraded, m.Degraded)
		count(&out.Held, m.IsHeld())
		count(&out.Excluded, m.Excluded)
		if m.Wait != nil && len(out.Waiting) < interlockv1.MaxReportedWaits {
			out.Waiting = append(out.Waiting, interlockv1.MachineWait{Machine: m.Member.Name, Reason: m.Wait.Reason, Message: text.Truncate(m.Wait.Message, maxWaitMessage)})
		}
	}
	slices.SortFunc(s.rollouts, func(a, b interlockv1.RolloutStatus) int {
		return cmp.Or(trueFirst(!a.Complete, !b.Complete), trueFirst(a.Canary != nil, b.Canary != nil),
			cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	out.Rollouts = s.rollouts[:min(len(s.rollouts), interlockv1.MaxReportedRollouts)]

	set := reconciling.ConditionSetter(&out.Conditions, s.policy.Generation, s.now)
	health := s.health(out)
	set(interlockv1.ReadyCondition, !health.stalled && !health.reconciling, health.reason, health.message)
	set(interlockv1.ReconcilingCondition, health.reconciling, health.reason, "")
	set(interlockv1.StalledCondition, health.stalled, health.reason, onlyIf(health.stalled, health.message))

	if unfinished := s.unfinishedRollouts(); len(unfinished) > 0 {
		set(interlockv1.RolloutCompleteCondition, false, interlockv1.RollingOutReason, text.List(unfinished, 5))
	} else if s.selectsNothing() {
		set(interlockv1.RolloutCompleteCondition, false, interlockv1.NoMachinesReason, selectsNothing)
	} else {
		set(interlockv1.RolloutCompleteCondition, true, interlockv1.RolloutCompleteReason,
			onlyIf(out.Excluded > 0, fmt.Sprintf("Excluded Machines left running: %d", out.Excluded)))
	}
	if s.conflicts.Len() > 0 {
		set(interlockv1.ConflictingCondition, true, interlockv1.PoliciesConflictReason, text.List(s.conflicts.UnsortedList(), 5))
	} else {
		set(interlockv1.ConflictingCondition, false, interlockv1.NoConflictsReason, "")
	}
	if reason, message := s.limits(); reason != "" {
		set(interlockv1.LimitedCondition, true, reason, message)
	} else {
		meta.RemoveStatusCondition(&out.Conditions, interlockv1.LimitedCondition)
	}
}

// expiryOf is zero unless the Machine only waits to be replaced for its age. Such waits are listed last, and by their time.
func expiryOf(m status.Machine) time.Time {
	if m.Wait == nil || m.Wait.Reason != interlockv1.RenewalPendingReason {
		return time.Time{}
	}
	return m.ExpiresAt
}

const selectsNothing = "The policy selects no Machine and no pool. If it should, check its machineSelector, its clusterSelector and its namespace"

// selectsNothing does not stall the policy, since a policy should be created before its pool.
func (s *summary) selectsNothing() bool { return len(s.machines)+len(s.rollouts) == 0 }

// limits says what part of the policy has no effect.
func (s *summary) limits() (reason, message string) {
	var parts []string
	if len(s.overCap) > 0 {
		reason = interlockv1.TooManyExcludedReason
		parts = append(parts, "exclude.max is reached, and does not cover Machine "+text.List(s.overCap, 5)+", which a rollout replaces all the same")
	}
	if s.providerLimits.Len() > 0 {
		reason = cmp.Or(reason, interlockv1.ProviderLimitsReason)
		parts = append(parts, sets.List(s.providerLimits)...)
	}
	return reason, strings.Join(parts, "; ")
}

// health is the one state behind the three kstatus conditions.
type health struct {
	stalled, reconciling bool
	reason, message      string
}

// health needs the Machines sorted, stalled ones first.
func (s *summary) health(out *interlockv1.LifecyclePolicyStatus) health {
	counts := fmt.Sprintf("%d of %d Machines have passed, %d pending, %d held", out.Passed, out.Machines, out.Pending, out.Held)
	// A closed window or an exclusion does not count as reconciling, however long it lasts.
	moving := slices.ContainsFunc(s.machines, func(m status.Machine) bool {
		return m.Wait != nil && hold.Of(m.Wait.Reason).Outlook != hold.AtRest
	}) || slices.ContainsFunc(s.rollouts, func(r interlockv1.RolloutStatus) bool {
		return r.Reason != "" && hold.Of(r.Reason).Outlook != hold.AtRest
	})
	switch invalid := validation.Policy(s.policy.LifecyclePolicy); {
	case !s.inForceUntil().IsZero():
		message := "The policy is deleted, and stays in force until " + text.Time(s.inForceUntil())
		if len(s.heldBack) > 0 {
			message += fmt.Sprintf(" or until another takes over, since it holds back %s. To end it now, set its mode to DryRun",
				text.List(slices.Compact(slices.Sorted(slices.Values(s.heldBack))), 5))
		}
		return health{reconciling: true, reason: interlockv1.AwaitingSuccessorReason, message: message}
	case !s.policy.DeletionTimestamp.IsZero():
		// This reason is what makes it let go. See policy.HasLetGo.
		return health{reconciling: true, reason: interlockv1.DeletingReason,
			message: "The policy is deleted, and stays for as long as it governs " + text.List(s.stillGoverned, 5)}
	case len(invalid) > 0:
		return health{stalled: true, reason: interlockv1.InvalidReason, message: invalid.ToAggregate().Error()}
	case s.stalledRollout != nil && !s.dryRun():
		return *s.stalledRollout
	case len(s.machines) > 0 && stallsPolicy(s.machines[0]):
		first := s.machines[0]
		return health{stalled: true, reason: first.Wait.Reason, message: "Machine " + first.Member.Name + ": " + first.Wait.Message}
	case len(s.missingHooks) > 0:
		return health{stalled: true, reason: interlockv1.HookNotFoundReason,
			message: "MachineHook " + text.List(s.missingHooks, 5) + " does not exist in this namespace, and would hold the Machines that come to it"}
	case s.dryRun() && !s.selectsNothing():
		return health{reason: interlockv1.DryRunReason, message: "If it were enforced: " + counts}
	case len(s.admissionErrors) > 0:
		return health{stalled: true, reason: interlockv1.AdmissionPolicyErrorReason, message: text.List(s.admissionErrors, 3)}
	case s.selectsNothing():
		return health{reason: interlockv1.NoMachinesReason, message: selectsNothing}
	case moving:
		return health{reconciling: true, reason: interlockv1.ProgressingReason, message: counts}
	default:
		return health{reason: interlockv1.SettledReason, message: counts}
	}
}

func (s *summary) unfinishedRollouts() []string {
	var unfinished []string
	for _, r := range s.rollouts {
		if !r.Complete {
			unfinished = append(unfinished, fmt.Sprintf("%s %s (%d old, %d of %d passed)", r.Kind, r.Name, r.Old, r.Passed, r.Desired))
		}
	}
	return unfinished
}

// warnings are the conditions that are bad news when True.
var warnings = []string{interlockv1.StalledCondition, interlockv1.ConflictingCondition, interlockv1.LimitedCondition}

// emitEvents records an event for each condition that has just changed, and for each new wait under DryRun.
func (r *Reconciler) emitEvents(before, after *interlockv1.LifecyclePolicy) {
	event := func(kind, reason, message string) {
		reconciling.Event(r.Recorder, after, kind, reason, message)
	}
	for _, c := range after.Status.Conditions {
		previous := meta.FindStatusCondition(before.Status.Conditions, c.Type)
		switch {
		case previous != nil && previous.Status == c.Status && previous.Reason == c.Reason:
		case c.Status == metav1.ConditionTrue && slices.Contains(warnings, c.Type):
			event(corev1.EventTypeWarning, c.Reason, c.Message)
		case c.Type == interlockv1.RolloutCompleteCondition && previous != nil:
			event(corev1.EventTypeNormal, c.Reason, cmp.Or(c.Message, "Every pool is up to date and has passed"))
		}
	}
	if after.Spec.Mode != interlockv1.ModeDryRun {
		return
	}
	for _, wait := range after.Status.Waiting {
		if !slices.ContainsFunc(before.Status.Waiting, func(w interlockv1.MachineWait) bool { return w.Machine == wait.Machine && w.Reason == wait.Reason }) {
			// The recorder folds events with the same action into one series, so each Machine gets its own.
			r.Recorder.Eventf(after, nil, corev1.EventTypeNormal, interlockv1.DryRunReason, text.Truncate("Rehearse "+wait.Machine, 128),
				"Machine %s %s", wait.Machine, wait.Message)
		}
	}
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

func onlyIf(applies bool, message string) string {
	if applies {
		return message
	}
	return ""
}
