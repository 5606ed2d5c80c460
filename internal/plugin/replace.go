package plugin

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/status"
)

type replaceOptions struct {
	reason  string
	keep    bool
	waiting waitFlags
}

func (e *env) replaceCommand() *cobra.Command {
	var o replaceOptions
	command := &cobra.Command{
		Use:   "replace MACHINE|NODE",
		Short: "Replace one Machine, starting its replacement first",
		Long: `Replace a Machine. Its Node keeps serving until the new one has passed its gates, and is then drained and removed.
Windows and freezes do not apply. You need the right to delete the Machine. Once it is deleting, this cannot be undone.`,
		Example: `  kubectl interlock replace workers-abc12 --reason "bad disk" --wait
  kubectl interlock replace workers-abc12 --keep --reason INC-7    # for forensics`,
		Args: cobra.ExactArgs(1),

		ValidArgsFunction: e.completeArgs(machineKind),
		RunE:              e.connected(func(ctx context.Context, args []string) error { return e.replace(ctx, args[0], o) }),
	}
	command.Flags().StringVar(&o.reason, "reason", "", "Why, for the event and the history")
	command.Flags().BoolVar(&o.keep, "keep", false, "Cordon the Node, and neither drain nor remove it until `release`")
	o.waiting.add(command, "Wait until it is replaced")
	return command
}

func (e *env) replace(ctx context.Context, arg string, o replaceOptions) error {
	if err := validateReason(o.reason); err != nil {
		return err
	}
	machine, err := e.findMachine(ctx, arg)
	if err != nil {
		return err
	}
	f, err := e.fleetOf(ctx, e.client, machine)
	if err != nil {
		return err
	}
	member := f.Member(machine.Name)
	if member == nil {
		return fmt.Errorf("the Machine %s is gone", machine.Name)
	}
	signed := e.signed(ctx, o.reason)
	if err := e.editMachine(ctx, machine, func(m *clusterv1.Machine) error {
		if err := askToReplace(m, signed, o.keep); err != nil {
			return err
		}
		member.Machine = m
		if refusal := f.CannotRenew(member); refusal != "" {
			return answerNo(fmt.Sprintf("Machine %s cannot be replaced: %s", m.Name, refusal))
		}
		return nil
	}); err != nil {
		return err
	}
	done := "Asked for Machine " + machine.Name + " to be replaced"
	if inspect.IsKept(member.Machine) {
		done += ", and kept"
	}
	e.leaveEvent(ctx, machine, corev1.EventTypeNormal, "ReplacementRequested", done+": "+signed)
	if e.printer().Linef("%s", done); !o.waiting.wait {
		return nil
	}

	reader, err := e.watchingReader(ctx)
	if err != nil {
		return err
	}
	return e.await(ctx, o.waiting.timeout, func(ctx context.Context) (bool, string, error) {
		f, err := e.fleetOf(ctx, reader, machine)
		if err != nil {
			return false, "", err
		}
		return progressOfReplacement(f, machine, member.Owner)
	})
}

func (e *env) fleetOf(ctx context.Context, reader client.Reader, machine *clusterv1.Machine) (*fleet.Fleet, error) {
	fleets, err := e.load(ctx, reader, []string{machine.Spec.ClusterName})
	if err != nil {
		return nil, err
	}
	return fleets[0], nil
}

// askToReplace can be repeated. It never takes an earlier --keep back, since that would destroy what is to be looked into.
func askToReplace(m *clusterv1.Machine, signed string, keep bool) error {
	asked, waits := policy.AsksToBeReplaced(m), policy.HasHook(m, interlockv1.WaitForReplacementAnnotation)
	switch deleting := !m.DeletionTimestamp.IsZero(); {
	case deleting && keep && !waits:
		return fmt.Errorf("the Machine %s cannot be kept: it is deleting, and has had its turn", m.Name)
	case deleting && !keep && !asked:
		return fmt.Errorf("the Machine %s is deleting already: see kubectl interlock why %s", m.Name, m.Name)
	case keep && inspect.HasDeleteAnnotation(m):
		return fmt.Errorf("the Machine %s cannot be kept while it has the annotation %s", m.Name, clusterv1.DeleteMachineAnnotation)
	}
	if !asked {
		metav1.SetMetaDataAnnotation(&m.ObjectMeta, interlockv1.ReplaceAnnotation, signed)
	}
	if keep {
		metav1.SetMetaDataAnnotation(&m.ObjectMeta, interlockv1.KeepAnnotation, "true")
	}
	return nil
}

// progressOfReplacement is done once the Machine is gone, or kept, and its pool has all its Machines again.
func progressOfReplacement(f *fleet.Fleet, machine *clusterv1.Machine, owner record.Owner) (done bool, progress string, _ error) {
	pools := status.Summarize(f, f.Now).Pools
	at := slices.IndexFunc(pools, func(p status.Pool) bool { return p.Owner == owner })
	if at < 0 {
		return false, "", answerNo(owner.String() + " is gone")
	}
	passed := 0
	for _, m := range pools[at].Machines {
		switch isOwn := m.Member.UID == machine.UID; {
		case (isOwn || m.IsNew()) && m.Wait.IsStalled(), isOwn && m.Wait.IsHold() && m.Wait.Reason == interlockv1.RenewalRefusedReason:
			return false, "", answerNo(fmt.Sprintf("Stalled on Machine %s: %s: %s", m.Member.Name, m.Wait.Reason, m.Wait.Message))
		case isOwn && m.Excluded && inspect.IsKept(m.Member.Machine):
		case isOwn && m.Wait != nil:
			progress = m.Wait.Reason + ": " + m.Wait.Message
		case isOwn:
			progress = "Waiting for the manager"
		case m.Passed && !m.Stage.HadTurn() && m.Member.Record.SetAside == nil:
			passed++
		}
	}
	switch {
	case progress != "":
		return false, progress, nil
	case passed < pools[at].Desired:
		return false, fmt.Sprintf("%s has %d of its %d Machines", owner, passed, pools[at].Desired), nil
	default:
		return true, "Machine " + machine.Name + " is replaced", nil
	}
}
