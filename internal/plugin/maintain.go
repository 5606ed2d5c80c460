package plugin

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
)

type maintainOptions struct {
	name, start, podSelector string
	cordonOnly, dryRun       bool
	expected, deadline       time.Duration
	gracePeriod              int32
	spec                     interlockv1.MachineMaintenanceSpec
	waiting                  waitFlags
}

func (e *env) maintainCommand() *cobra.Command {
	var o maintainOptions
	command := &cobra.Command{
		Use:     "maintain MACHINE|NODE",
		Short:   "Take a Machine out of service without deleting it",
		Long:    "Cordon and drain a Machine's Node, by creating a MachineMaintenance. Run it again to update that.\n`resume` brings it back.",
		Example: "  kubectl interlock maintain workers-abc12 --reason firmware --for 2h --wait",
		Args:    cobra.ExactArgs(1),

		ValidArgsFunction: e.completeArgs(machineKind),
		RunE:              e.connected(func(ctx context.Context, args []string) error { return e.maintain(ctx, args[0], o) }),
	}
	flags := command.Flags()
	flags.StringVar(&o.name, "name", "", "Name of the MachineMaintenance (default the Machine's)")
	flags.StringVar(&o.spec.Reason, "reason", "", "Why, for others to read")
	flags.BoolVar(&o.cordonOnly, "cordon-only", false, "Leave the pods running")
	flags.StringVar(&o.spec.ExceptTolerating, "except-tolerating", "",
		"Do not cordon, but taint with this value. Pods that tolerate it may stay and be scheduled")
	flags.StringVar(&o.start, "start", "", "When to begin, such as 2027-01-09T21:00:00Z (default now)")
	flags.DurationVar(&o.expected, "for", 0, "How long until it is reported as overdue")
	flags.StringVar(&o.podSelector, "pod-selector", "", "Evict only the pods with these labels")
	flags.Int32Var(&o.gracePeriod, "grace-period", -1, "Seconds that each pod gets to stop. Negative is the pod's own")
	flags.BoolVar(&o.spec.Drain.DeleteEmptyDirData, "delete-emptydir-data", false, "Evict pods with emptyDir volumes, whose data is lost")
	flags.BoolVar(&o.spec.Drain.DeleteUnmanagedPods, "force", false, "Evict pods that no controller will recreate")
	flags.DurationVar(&o.deadline, "deadline", 0, "How long to keep evicting")
	flags.BoolVar(&o.dryRun, "dry-run", false, "Have the API server check it, but store nothing")
	for _, drainFlag := range []string{"pod-selector", "grace-period", "delete-emptydir-data", "force", "deadline"} {
		command.MarkFlagsMutuallyExclusive("cordon-only", drainFlag)
	}
	o.waiting.add(command, "Wait until the Machine is out of service")
	e.addOutput(command)
	return command
}

func (o maintainOptions) build(machineName string) (interlockv1.MachineMaintenanceSpec, error) {
	spec := o.spec
	spec.MachineName, spec.Schedulable = machineName, ptr.To(false)
	if !o.cordonOnly {
		spec.Runnable = ptr.To(false)
	}
	if o.gracePeriod >= 0 {
		spec.Drain.GracePeriodSeconds = &o.gracePeriod
	}
	if o.start != "" {
		start, err := time.Parse(time.RFC3339, o.start)
		if err != nil {
			return spec, fmt.Errorf("--start %q must be a time with its zone, such as 2027-01-09T21:00:00+01:00", o.start)
		}
		spec.StartTime = &metav1.Time{Time: start}
	}
	var selectorErr, expectedErr, deadlineErr error
	if o.podSelector != "" {
		if spec.Drain.PodSelector, selectorErr = parseSelector(o.podSelector); selectorErr != nil {
			selectorErr = fmt.Errorf("--pod-selector: %w", selectorErr)
		}
	}
	spec.ExpectedDurationSeconds, expectedErr = wholeSeconds("--for", o.expected)
	spec.Drain.DeadlineSeconds, deadlineErr = wholeSeconds("--deadline", o.deadline)
	return spec, errors.Join(selectorErr, expectedErr, deadlineErr)
}

// parseSelector is metav1.ParseToLabelSelector, which refuses !=, with that written as notin.
func parseSelector(text string) (*metav1.LabelSelector, error) {
	terms := strings.Split(text, ",")
	for i, term := range terms {
		if key, value, negated := strings.Cut(term, "!="); negated {
			terms[i] = fmt.Sprintf("%s notin (%s)", key, value)
		}
	}
	return metav1.ParseToLabelSelector(strings.Join(terms, ","))
}

func wholeSeconds(flag string, d time.Duration) (*int32, error) {
	switch seconds := math.Ceil(d.Seconds()); {
	case d == 0:
		return nil, nil
	case d < 0 || seconds > math.MaxInt32:
		return nil, fmt.Errorf("%s %s must be positive, and below 68 years", flag, d)
	default:
		return ptr.To(int32(seconds)), nil
	}
}

func (e *env) maintain(ctx context.Context, arg string, o maintainOptions) error {
	machine, err := e.findMachine(ctx, arg)
	if err != nil {
		return err
	}
	if !machine.DeletionTimestamp.IsZero() {
		return fmt.Errorf("cannot maintain Machine %s: it is deleting", machine.Name)
	}
	maintenance := &interlockv1.MachineMaintenance{ObjectMeta: metav1.ObjectMeta{Namespace: machine.Namespace, Name: o.name}}
	if o.name == "" {
		maintenance.Name = machine.Name
	}
	if maintenance.Spec, err = o.build(machine.Name); err != nil {
		return err
	}
	c, suffix := e.client, ""
	if o.dryRun {
		c, suffix = client.NewDryRunClient(c), " (dry run)"
	}
	done := "Created"
	if err = c.Create(ctx, maintenance); apierrors.IsAlreadyExists(err) {
		done, err = "Updated", updateMaintenance(ctx, c, maintenance)
	}
	if err != nil {
		return err
	}
	maintenance.SetGroupVersionKind(interlockv1.GroupVersion.WithKind("MachineMaintenance"))
	maintenance.ManagedFields = nil
	err = e.print(maintenance, func(p terminal.Printer) {
		p.Linef("%s MachineMaintenance %s for Machine %s%s", done, maintenance.Name, machine.Name, suffix)
	})
	if err != nil || o.dryRun || !o.waiting.wait {
		return err
	}
	return e.await(ctx, o.waiting.timeout, func(ctx context.Context) (bool, string, error) {
		if err := e.client.Get(ctx, client.ObjectKeyFromObject(maintenance), maintenance); err != nil {
			return false, "", err
		}
		conditions := maintenance.Status.Conditions
		if maintenance.Status.ObservedGeneration != maintenance.Generation {
			// The conditions are from before the update.
			conditions = nil
		}
		if stalled := meta.FindStatusCondition(conditions, interlockv1.StalledCondition); stalled != nil && stalled.Status == metav1.ConditionTrue {
			return false, "", answerNo("Stalled: " + stalled.Message)
		}
		return meta.IsStatusConditionTrue(conditions, interlockv1.ReadyCondition), progressOf(maintenance), nil
	})
}

// updateMaintenance gives the request of that name the whole spec, so a flag that is left out goes back to its default.
func updateMaintenance(ctx context.Context, c client.Client, maintenance *interlockv1.MachineMaintenance) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		stored := &interlockv1.MachineMaintenance{}
		switch err := c.Get(ctx, client.ObjectKeyFromObject(maintenance), stored); {
		case err != nil:
			return err
		case stored.Spec.MachineName != maintenance.Spec.MachineName:
			return fmt.Errorf("MachineMaintenance %s is for Machine %s: choose another --name", stored.Name, stored.Spec.MachineName)
		case !stored.DeletionTimestamp.IsZero():
			return fmt.Errorf("MachineMaintenance %s is ending: wait for that, or add another with --name", stored.Name)
		}
		stored.Spec = maintenance.Spec
		err := c.Update(ctx, stored)
		if err == nil {
			*maintenance = *stored
		}
		return err
	})
}

func progressOf(maintenance *interlockv1.MachineMaintenance) string {
	ready := meta.FindStatusCondition(maintenance.Status.Conditions, interlockv1.ReadyCondition)
	if ready == nil {
		return "Waiting for the manager"
	}
	return strings.TrimSuffix(ready.Reason+": "+ready.Message, ": ")
}
