package plugin

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/spf13/cobra"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/plugin/remote"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/plugin/view"
	"github.com/capi-interlock/interlock/internal/record"
)

func (e *env) whyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "why MACHINE|NODE|POOL|CLUSTER",
		Short: "Explain why a Machine, pool or Cluster is waiting, and what to do",
		Long: `Explain why a Machine is waiting, down to the pod or budget at fault, and print commands that end the wait.
For a pool or a Cluster, it picks the Machine that holds the others up. For a removed Machine, it shows the history.`,
		Example: "  kubectl interlock why prod\n  kubectl interlock why machinedeployment/workers\n  kubectl interlock why workers-abc12",
		Args:    cobra.ExactArgs(1),

		ValidArgsFunction: e.completeArgs(machineKind),
		RunE:              e.connected(func(ctx context.Context, args []string) error { return e.why(ctx, args[0]) }),
	}
	e.addAllNamespaces(command)
	e.addOutput(command)
	return command
}

func (e *env) why(ctx context.Context, arg string) error {
	machine, err := e.findMachine(ctx, arg)
	if err == nil {
		return e.whyMachine(ctx, machine)
	}
	if !errors.Is(err, errNoMachine) && !errors.Is(err, errOtherKind) {
		return err
	}
	if err := e.whyPools(ctx, arg); !errors.Is(err, errNoPool) {
		return err
	}
	past, err := e.findGone(ctx, arg)
	if err != nil {
		return err
	}
	return e.print(past, func(p terminal.Printer) { past.Print(p, e.clock.Now(), e.connectionFlags()) })
}

func (e *env) whyMachine(ctx context.Context, machine *clusterv1.Machine) error {
	fleets, err := load.All(ctx, e.client, machine.Namespace, machine.Spec.ClusterName)
	if err != nil {
		return err
	}
	if len(fleets) == 0 || fleets[0].Member(machine.Name) == nil {
		return fmt.Errorf("either Machine %s or its Cluster %s is gone", machine.Name, machine.Spec.ClusterName)
	}
	f, in := fleets[0], e.investigator(ctx, fleets[0])
	explanation := in.Explain(ctx, f.Member(machine.Name))
	return e.print(explanation, func(p terminal.Printer) {
		e.statusFunc(ctx, fleets, []string{f.Cluster.Name})(fleets).PrintBanners(p, false)
		explanation.Print(p, in.Now)
	})
}

func (e *env) whyPools(ctx context.Context, arg string) error {
	f, pool, err := e.findPool(ctx, arg)
	if err != nil {
		return err
	}
	var owners []record.Owner
	if pool != nil {
		owners = append(owners, pool.Owner)
	}
	in := e.investigator(ctx, f)
	survey := in.Survey(ctx, owners...)
	survey.Cluster.Unattended = view.Unattended(f, e.leases(ctx)(), in.Now)
	return e.print(survey, func(p terminal.Printer) { survey.Print(p, in.Now) })
}

func (e *env) investigator(ctx context.Context, f *fleet.Fleet) view.Investigator {
	return view.Investigator{
		Fleet: f, Management: e.client, Flags: e.connectionFlags(), Now: e.clock.Now(),
		Connect: sync.OnceValues(func() (*remote.Cluster, error) { return e.workload(ctx, f.Cluster) }),
	}
}

func (e *env) workload(ctx context.Context, cluster *clusterv1.Cluster) (*remote.Cluster, error) {
	c, err := e.workloads.Client(ctx, cluster)
	if err != nil {
		return nil, err
	}
	return remote.NewCluster(ctx, c), nil
}
