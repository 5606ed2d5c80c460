package plugin

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/capi-interlock/interlock/internal/lib/lease"
	"github.com/capi-interlock/interlock/internal/plugin/cleanup"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
)

type cleanupOptions struct{ dryRun, yes, force bool }

func (e *env) cleanupCommand() *cobra.Command {
	var options cleanupOptions
	command := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove everything that Interlock has put on other objects",
		Long: `Remove Interlock's hooks, finalizers, readiness gates, conditions, taints, cordons, Jobs, MachineRollouts and admission policy.
Stop the manager first. Held Machines are then deleted by Cluster API, all at once.
The exit status is 1 if something is left, and running it again is safe.`,
		Example: "  kubectl interlock cleanup -A --dry-run",
		Args:    cobra.NoArgs,
		RunE:    e.connected(func(ctx context.Context, _ []string) error { return e.cleanup(ctx, options) }),
	}
	command.Flags().BoolVar(&options.dryRun, "dry-run", false, "Only list what would be removed")
	command.Flags().BoolVarP(&options.yes, "yes", "y", false, "Do not ask")
	command.Flags().BoolVar(&options.force, "force", false, "Go ahead although a manager is running, such as another namespace's")
	e.addAllNamespaces(command)
	e.addOutput(command)
	return command
}

func (e *env) cleanup(ctx context.Context, options cleanupOptions) error {
	leases, err := lease.List(ctx, e.client)
	switch leaders := leases.Held(e.clock.Now()).Names(); {
	case err != nil:
		e.warnf("cannot tell whether a manager is running: %v", err)
	case len(leaders) > 0 && (options.dryRun || options.force):
		e.warnf("a manager holds Lease %s, and puts back what is removed from the Clusters that it serves", strings.Join(leaders, ", "))
	case len(leaders) > 0:
		return fmt.Errorf("a manager holds Lease %s, and would put everything back: stop it first, or use --force", strings.Join(leaders, ", "))
	}
	run := func(dryRun bool) cleanup.Report {
		return cleanup.Run(ctx, cleanup.Options{Management: e.client, Workload: e.workloads.Client, Namespace: e.namespace, DryRun: dryRun})
	}
	if !options.dryRun && !options.yes {
		preview := run(true)
		if len(preview.Changes) == 0 {
			return e.printCleanup(preview, false)
		}
		for _, warning := range preview.Warnings {
			e.warnf("%s", warning)
		}
		if err := e.confirm(fmt.Sprintf("Remove Interlock from %d objects? --dry-run lists them.", len(preview.Changes)), "--yes"); err != nil {
			return err
		}
	}
	return e.printCleanup(run(options.dryRun), options.dryRun)
}

func (e *env) printCleanup(report cleanup.Report, dryRun bool) error {
	err := e.print(report, func(p terminal.Printer) {
		removed, deleted := "removed", "deleted"
		if dryRun {
			removed, deleted = "would remove", "would delete"
		}
		for _, change := range report.Changes {
			subject := change.Kind + " " + change.Name
			if change.Cluster != "" {
				subject += " in Cluster " + change.Cluster
			}
			if len(change.Removed) == 0 {
				p.Linef("%s: %s", subject, deleted)
				continue
			}
			p.Linef("%s: %s", subject, removed)
			for _, item := range change.Removed {
				p.Linef("  %s", item)
			}
		}
		if len(report.Changes)+len(report.Left) == 0 {
			p.Linef("Nothing of Interlock's in %s", e.scope())
		}
		for _, warning := range report.Warnings {
			p.Line(terminal.Yellow.Sprintf("warning: "), terminal.Plain.Sprintf("%s", warning))
		}
		for _, left := range report.Left {
			p.Line(terminal.Red.Sprintf("left: "), terminal.Plain.Sprintf("%s", left))
		}
	})
	if err == nil && len(report.Left) > 0 {
		return answerNo("The cleanup is incomplete")
	}
	return err
}
