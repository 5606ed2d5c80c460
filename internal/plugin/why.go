package plugin

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-interlock/interlock/internal/load"
	"github.com/capi-interlock/interlock/internal/plugin/remote"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/plugin/view"
)

func (e *env) whyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "why MACHINE|NODE",
		Short: "Follow a Machine's wait down to its cause, and say how to end it",
		Args:  cobra.ExactArgs(1),

		ValidArgsFunction: e.completeArgs(machineKind),
		RunE:              e.connected(e.why),
	}
	e.addAllNamespaces(command)
	e.addOutput(command)
	return command
}

func (e *env) why(ctx context.Context, args []string) error {
	machine, err := e.findMachine(ctx, args[0])
	if err != nil {
		return err
	}
	fleets, err := load.All(ctx, e.client, machine.Namespace, machine.Spec.ClusterName)
	if err != nil {
		return err
	}
	if len(fleets) == 0 || fleets[0].Member(machine.Name) == nil {
		return fmt.Errorf("either Machine %s or its Cluster %s is gone", machine.Name, machine.Spec.ClusterName)
	}
	f, now := fleets[0], e.clock.Now()
	explanation := view.Investigator{
		Fleet: f, Management: e.client, Flags: e.connectionFlags(), Now: now,
		Connect: func() (*remote.Workload, error) { return e.workload(ctx, f.Cluster) },
	}.Explain(ctx, f.Member(machine.Name))
	return e.print(explanation, func(p terminal.Printer) { explanation.Print(p, now) })
}

func (e *env) workload(ctx context.Context, cluster *clusterv1.Cluster) (*remote.Workload, error) {
	c, err := e.workloads.Client(ctx, cluster)
	if err != nil {
		return nil, err
	}
	return remote.NewWorkload(ctx, c), nil
}
