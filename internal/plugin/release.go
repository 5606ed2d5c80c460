package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/status"
	"github.com/capi-interlock/interlock/internal/status/history"
)

type releaseOptions struct {
	hook, reason string
	yes          bool
}

func (e *env) releaseCommand() *cobra.Command {
	var options releaseOptions
	command := &cobra.Command{
		Use:   "release MACHINE|NODE",
		Short: "Override what a Machine waits for",
		Long: `Override what a Machine waits for. It asks first, and leaves an event that says who did.

A deleting Machine loses Interlock's hooks, for good. A Machine that has not passed has its gates waived, and passes
once its Node is Ready. One that ` + "`replace --keep`" + ` has kept is drained and removed.`,
		Example: `  # Stop waiting for a replacement, but still drain safely
  kubectl interlock release workers-abc12 --hook ` + interlockv1.WaitForReplacementHook,
		Args: cobra.ExactArgs(1),

		PreRunE: func(command *cobra.Command, _ []string) error {
			// An unset shell variable must not widen one hook to all of them.
			if command.Flags().Changed("hook") && options.hook == "" {
				return errors.New("--hook is empty")
			}
			return nil
		},
		ValidArgsFunction: e.completeArgs(machineKind),
		RunE:              e.connected(func(ctx context.Context, args []string) error { return e.release(ctx, args[0], options) }),
	}
	command.Flags().StringVar(&options.hook, "hook", "", "Remove only this hook from a deleting Machine. PHASE/NAME picks one phase")
	command.Flags().StringVar(&options.reason, "reason", "", "Why, for the event and the history")
	command.Flags().BoolVarP(&options.yes, "yes", "y", false, "Do not ask")
	_ = command.RegisterFlagCompletionFunc("hook", e.completeNames(hookKind))
	return command
}

// override is one way to release a Machine.
type override struct {
	// remove has the keys of hook annotations. With none, the gates are waived, unless it only ends replace --keep.
	remove                      []string
	endsKeeping                 bool
	question, done, eventReason string
}

func (e *env) release(ctx context.Context, arg string, options releaseOptions) error {
	machine, err := e.findMachine(ctx, arg)
	if err != nil {
		return err
	}
	chosen, err := chooseOverride(machine, options.hook)
	if err != nil {
		return err
	}
	if !options.yes {
		if wait := status.WaitOf(fleet.NewMember(machine)); wait != nil {
			terminal.NewPrinter(e.ErrOut).Linef("%s: %s", wait.Reason, wait.Message)
		}
		if err := e.confirm(chosen.question, "--yes"); err != nil {
			return err
		}
	}
	signed := e.signed(ctx, text.Truncate(options.reason, maxReason))
	err = e.editMachine(ctx, machine, func(m *clusterv1.Machine) error {
		if m.DeletionTimestamp.IsZero() != machine.DeletionTimestamp.IsZero() {
			return fmt.Errorf("the deletion of Machine %s has begun meanwhile: nothing was changed", m.Name)
		}
		switch {
		case chosen.endsKeeping:
			delete(m.Annotations, interlockv1.KeepAnnotation)
			record.AddOverride(&m.ObjectMeta, interlockv1.Override{At: metav1.NewTime(e.clock.Now()), What: "Released after --keep", Reason: signed})
		case len(chosen.remove) == 0:
			metav1.SetMetaDataAnnotation(&m.ObjectMeta, interlockv1.WaiveGatesAnnotation, signed)
		default:
			record.AddOverride(&m.ObjectMeta, interlockv1.Override{At: metav1.NewTime(e.clock.Now()), What: history.RemovedHooks(chosen.remove), Reason: signed})
		}
		for _, key := range chosen.remove {
			if policy.HasHook(m, key) {
				delete(m.Annotations, key)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	e.leaveEvent(ctx, machine, corev1.EventTypeWarning, chosen.eventReason, chosen.done+": "+signed)
	e.printer().Linef("%s", chosen.done)
	return nil
}

func chooseOverride(machine *clusterv1.Machine, hook string) (override, error) {
	if inspect.IsKept(machine) && hook == "" {
		return override{
			endsKeeping: true, eventReason: "ReleasedByHand", done: "Machine " + machine.Name + " is no longer kept",
			question: fmt.Sprintf("Stop keeping Machine %s? It is then drained, and its instance ends. This cannot be undone.", machine.Name),
		}, nil
	}
	if !machine.DeletionTimestamp.IsZero() {
		return removeHooks(machine, hook)
	}
	ready := meta.FindStatusCondition(machine.Status.Conditions, interlockv1.NodeReadyPlusPlusCondition)
	switch {
	case hook != "":
		return override{}, fmt.Errorf("--hook is for a deleting Machine, and %s is not deleting", machine.Name)
	case ready == nil || ready.Status == metav1.ConditionTrue:
		return override{}, fmt.Errorf("nothing to release: Machine %s is not deleting, and no gate holds it", machine.Name)
	}
	return override{
		question:    fmt.Sprintf("Waive the gates of Machine %s? Pods may then land on it, and an old Node may go.", machine.Name),
		done:        "Waived the gates of Machine " + machine.Name,
		eventReason: "GatesWaivedByHand",
	}, nil
}

func removeHooks(machine *clusterv1.Machine, hook string) (override, error) {
	var keys, names, all []string
	for _, phase := range policy.DeletionPhases {
		for _, key := range policy.HookKeys(machine) {
			name, inPhase := strings.CutPrefix(key, phase.Annotation(""))
			if !inPhase {
				continue
			}
			qualified := record.HookKey(phase, name)
			all = append(all, qualified)
			if hook == "" || hook == name || hook == key || strings.EqualFold(hook, qualified) {
				keys, names = append(keys, key), append(names, qualified)
			}
		}
	}
	switch {
	case len(all) == 0:
		return override{}, fmt.Errorf("nothing to release: Machine %s has no hook of Interlock's", machine.Name)
	case len(keys) == 0:
		return override{}, fmt.Errorf("--hook %q is none of Interlock's on Machine %s: %s", hook, machine.Name, strings.Join(all, ", "))
	}
	question := fmt.Sprintf("Remove %s from Machine %s? This cannot be undone.", strings.Join(names, ", "), machine.Name)
	done := fmt.Sprintf("Removed %s from Machine %s", strings.Join(names, ", "), machine.Name)
	if slices.Contains(keys, interlockv1.WaitForReplacementAnnotation) {
		const skipped = "its replacement, its exclusion, a maintenance, canaries and halts, waves, windows and freezes, maxConcurrentClusters or maxConcurrentDrains"
		question, done = question+" It will not wait for "+skipped+".", done+". It no longer waits for "+skipped
	}
	if slices.Contains(keys, interlockv1.DrainAnnotation) || slices.Contains(keys, interlockv1.WaitForDrainAnnotation) {
		question += " A pause will not hold it, and the instance may be terminated with pods on it."
	}
	return override{
		remove:      keys,
		question:    question,
		done:        done,
		eventReason: "ReleasedByHand",
	}, nil
}
