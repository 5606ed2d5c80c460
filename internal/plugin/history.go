package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/plugin/view"
)

const historyLines = 20

func (e *env) historyCommand() *cobra.Command {
	var all bool
	var since string
	command := &cobra.Command{
		Use:   "history [CLUSTER]",
		Short: "List past rollouts, halts, pauses, removed Machines and maintenances",
		Long: `List what has happened, the latest last: rollouts, halts, promotions, pauses and expedites, the Machines that were
removed, and maintenances. For more about one removed Machine, run why MACHINE.`,
		Example: "  kubectl interlock history prod --since 12h\n  kubectl interlock history -A --since 2027-01-01 -o json",
		Args:    cobra.MaximumNArgs(1),

		ValidArgsFunction: e.completeArgs(clusterKind),
		RunE: e.connected(func(ctx context.Context, args []string) error {
			from, err := parseSince(since, e.clock.Now())
			if err != nil {
				return err
			}
			history, err := e.history(ctx, args, from)
			if err != nil {
				return err
			}
			return e.print(history, func(p terminal.Printer) {
				switch {
				case history.Len() == 0:
					terminal.NewPrinter(e.ErrOut).Linef("No history in %s", e.scope())
				case all || since != "":
					history.Print(p, history.Len())
				default:
					history.Print(p, historyLines)
				}
			})
		}),
	}
	command.Flags().BoolVar(&all, "all", false, fmt.Sprintf("List more than the latest %d", historyLines))
	command.Flags().StringVar(&since, "since", "", "List all since then: 12h, 7d, 2027-01-01 or '2027-01-01 22:00' (in UTC), or an RFC 3339 time")
	e.addAllNamespaces(command)
	e.addOutput(command)
	return command
}

// parseSince returns the zero time if there is no limit.
func parseSince(written string, now time.Time) (time.Time, error) {
	written = strings.TrimSpace(written)
	ago, err := time.ParseDuration(cmp.Or(written, "0"))
	if withDays, daysErr := model.ParseDuration(written); daysErr == nil {
		ago, err = time.Duration(withDays), nil
	}
	switch {
	case err == nil && ago == 0:
		return time.Time{}, nil
	case err == nil:
		return now.Add(-ago.Abs()), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if at, err := time.Parse(layout, written); err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("--since %q must be a duration such as 12h or 7d, or a time such as 2027-01-01 or 2027-01-01T22:00:00Z", written)
}

// history reads the history of the Cluster that args names, which must exist, or else of all Clusters.
func (e *env) history(ctx context.Context, args []string, since time.Time) (view.History, error) {
	options := []client.ListOption{client.InNamespace(e.namespace)}
	if len(args) == 1 {
		name, err := clusterName(args[0])
		if err == nil {
			_, err = e.listClusters(ctx, fmt.Sprintf("is named %q", name), client.MatchingFields{"metadata.name": name})
		}
		if err != nil {
			return view.History{}, err
		}
		options = append(options, client.MatchingFields{"metadata.name": name})
	}
	var list interlockv1.MachineHistoryList
	if err := e.client.List(ctx, &list, options...); err != nil {
		return view.History{}, err
	}
	return view.HistoryOf(list.Items, since), nil
}

// findGone returns the latest history entry for the deletion of a Machine or Node of that name.
func (e *env) findGone(ctx context.Context, arg string) (view.Past, error) {
	unknown := fmt.Errorf("no Machine, Node, pool or Cluster in %s is named %q", e.scope(), arg)
	history, err := e.history(ctx, nil, time.Time{})
	if err != nil {
		return view.Past{}, fmt.Errorf("%w, and the history cannot be read: %w", unknown, err)
	}
	name, byName, byNode := parseMachineName(arg)
	for _, past := range slices.Backward(history.Entries) {
		if past.Cause != interlockv1.MaintenanceCause && name != "" && (byName && past.Machine == name || byNode && past.Node == name) {
			return past, nil
		}
	}
	return view.Past{}, fmt.Errorf("%w, and no history has it", unknown)
}
