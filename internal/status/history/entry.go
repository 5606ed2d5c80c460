package history

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

const maxMessage, maxHooks = 300, 64

// Ended returns the entries that a change to a Machine calls for. before is nil for a new Machine, and after is nil once
// it is gone. An entry is made as its last step begins and again at its end, so it exists even if no manager sees the end.
func Ended(before, after *clusterv1.Machine, now time.Time) (entries []interlockv1.HistoryEntry) {
	last := cmp.Or(after, before)
	unchanged := before != nil && after != nil && before.Annotations[interlockv1.StateAnnotation] == after.Annotations[interlockv1.StateAnnotation]
	if unchanged || inspect.IsMoving(last) {
		return nil
	}
	was, is := recordOf(before), recordOf(after)
	switch {
	case is.Maintenance != nil && is.Maintenance.Returning && (was.Maintenance == nil || !was.Maintenance.Returning):
		entries = append(entries, OfMaintenance(after, is, time.Time{}))
	case was.Maintenance != nil && is.Maintenance == nil:
		entries = append(entries, OfMaintenance(last, was, now))
	}
	switch {
	case after == nil && was.Deletion != nil:
		entries = append(entries, OfDeletion(before, was, now))
	case isLetGo(after, is) && !isLetGo(before, was):
		entries = append(entries, OfDeletion(after, is, time.Time{}))
	}
	return entries
}

func recordOf(machine *clusterv1.Machine) (stored record.Machine) {
	if machine != nil {
		// A damaged record has no history.
		stored, _ = record.Read[record.Machine](machine)
	}
	return stored
}

func isLetGo(machine *clusterv1.Machine, stored record.Machine) bool {
	return stored.Deletion != nil && slices.ContainsFunc(stored.Deletion.Timeline, func(s record.Step) bool { return s.Reason == interlockv1.ReleasedReason }) &&
		!machine.DeletionTimestamp.IsZero()
}

// OfDeletion needs a record that has a Deletion. With a zero end, it ends as its last step begins.
func OfDeletion(machine *clusterv1.Machine, stored record.Machine, end time.Time) interlockv1.HistoryEntry {
	d := stored.Deletion
	entry := newEntry(machine, *cmp.Or(machine.DeletionTimestamp, &machine.CreationTimestamp), d.Timeline, end)
	entry.Cause, entry.Hooks = string(d.Cause), Hooks(stored)
	entry.Reason = reasonOf(machine, stored)
	entry.Overrides = append(record.Overrides(machine), removedByHand(machine, stored, entry.EndedAt)...)
	if gates := conditions.Get(machine, interlockv1.NodeReadyPlusPlusCondition); gates != nil && gates.Status == metav1.ConditionFalse {
		entry.Gates = text.Truncate(strings.TrimSuffix(gates.Reason+": "+gates.Message, ": "), maxMessage)
	}
	if d.Outcome != "" {
		entry.Drain = &interlockv1.HistoryDrain{
			Outcome: d.Outcome, Message: text.Truncate(d.OutcomeMessage, maxMessage), Seconds: seconds(d.DrainStartedAt.Time, d.OutcomeAt.Time),
		}
	}
	return entry
}

// reasonOf says why Interlock has deleted the Machine, if it has.
func reasonOf(machine *clusterv1.Machine, stored record.Machine) string {
	if stored.Deletion.Cause == interlockv1.CauseExpiry {
		return "it had run since " + text.Time(cmp.Or(stored.BornAt, machine.CreationTimestamp).Time)
	}
	return text.Truncate(machine.Annotations[interlockv1.ReplaceAnnotation], maxMessage)
}

// OfMaintenance is OfDeletion for a record that has a Maintenance.
func OfMaintenance(machine *clusterv1.Machine, stored record.Machine, end time.Time) interlockv1.HistoryEntry {
	m := stored.Maintenance
	entry := newEntry(machine, m.StartedAt, m.Timeline, end)
	entry.Cause, entry.Reason, entry.Drain = interlockv1.MaintenanceCause, m.Reason, m.Drain
	entry.Overrides = slices.DeleteFunc(record.Overrides(machine), func(o interlockv1.Override) bool { return o.At.Before(&m.StartedAt) })
	stored.Hooks = maps.Clone(stored.Hooks)
	maps.DeleteFunc(stored.Hooks, func(_ string, run record.HookRun) bool { return run.StartedAt.Before(&m.StartedAt) })
	entry.Hooks = Hooks(stored)
	return entry
}

func newEntry(machine *clusterv1.Machine, start metav1.Time, timeline []record.Step, end time.Time) interlockv1.HistoryEntry {
	// The start may be by the API server's clock, and the steps are by a manager's.
	timeline = append([]record.Step{{At: start}}, timeline...)
	steps := Steps(timeline, end)
	last := steps[len(steps)-1]
	// With a damaged record, the nodeRef has to do.
	member := fleet.NewMember(machine)
	return interlockv1.HistoryEntry{
		Machine: machine.Name, Node: member.NodeName(), Pool: interlockv1.PoolReference(member.Owner), From: templateOfMachine(member), Steps: steps[1:],
		StartedAt: start, EndedAt: metav1.NewTime(last.At.Add(time.Duration(last.Seconds) * time.Second)),
	}
}

// Steps gives each step its length. It keeps the start times in order, even if two managers' clocks disagreed.
func Steps(timeline []record.Step, end time.Time) []interlockv1.HistoryStep {
	steps := make([]interlockv1.HistoryStep, len(timeline))
	for i, step := range timeline {
		steps[i] = interlockv1.HistoryStep{Step: step.Reason, WaitsFor: step.WaitsFor, At: step.At}
		if i > 0 {
			previous := &steps[i-1]
			if step.At.Before(&previous.At) {
				steps[i].At = previous.At
			}
			previous.Seconds = seconds(previous.At.Time, steps[i].At.Time)
		}
		steps[i].Seconds = seconds(steps[i].At.Time, end)
	}
	return steps
}

// Hooks returns the record's runs in the order in which they began.
func Hooks(stored record.Machine) (hooks []interlockv1.HistoryHook) {
	keys := slices.SortedFunc(maps.Keys(stored.Hooks), func(a, b string) int {
		return cmp.Or(stored.Hooks[a].StartedAt.Compare(stored.Hooks[b].StartedAt.Time), stored.Hooks[a].FinishedAt.Compare(stored.Hooks[b].FinishedAt.Time), cmp.Compare(a, b))
	})
	for _, phase := range policy.HookPhases {
		for _, key := range keys {
			run := stored.Hooks[key]
			if name, inPhase := strings.CutPrefix(key, record.HookKey(phase, "")); inPhase && len(hooks) < maxHooks {
				hooks = append(hooks, interlockv1.HistoryHook{
					Name: name, Phase: phase, Result: cmp.Or(string(run.Result), "Running"), Message: text.Truncate(run.Message, maxMessage),
					Attempts: int32(run.Attempt + 1), Seconds: seconds(run.StartedAt.Time, run.FinishedAt.Time),
					Job: run.Job.Name, WorkloadNamespace: run.Job.WorkloadNamespace,
				})
			}
		}
	}
	return hooks
}

// RemovedHooks is the text of an override that removed these hook annotations.
func RemovedHooks(keys []string) string {
	var names []string
	for _, key := range keys {
		names = append(names, HookName(key))
	}
	return "Removed " + strings.Join(names, ", ")
}

// HookName writes a hook's annotation as PHASE/NAME.
func HookName(key string) string {
	for _, phase := range policy.HookPhases {
		if name, inPhase := strings.CutPrefix(key, phase.Annotation("")); inPhase {
			return record.HookKey(phase, name)
		}
	}
	return key
}

// removedByHand finds the hooks that a policy added and that someone took off without the plugin, and so gave no reason.
func removedByHand(machine *clusterv1.Machine, stored record.Machine, at metav1.Time) []interlockv1.Override {
	// Only an override's text says which hooks the plugin has removed.
	var noted []string
	for _, override := range record.Overrides(machine) {
		noted = append(noted, strings.Fields(strings.ReplaceAll(override.What, ",", " "))...)
	}
	keys := slices.DeleteFunc(slices.Clone(stored.Added), func(key string) bool {
		return !policy.IsHookKey(key) || metav1.HasAnnotation(machine.ObjectMeta, key) || slices.Contains(stored.Deletion.Removed, key) ||
			slices.Contains(noted, HookName(key))
	})
	if len(keys) == 0 {
		return nil
	}
	return []interlockv1.Override{{At: at, What: text.Truncate(RemovedHooks(keys), maxMessage)}}
}

func seconds(from, until time.Time) int64 {
	if from.IsZero() || until.Before(from) {
		return 0
	}
	return int64(until.Sub(from) / time.Second)
}
