package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/plugin/plan"
	"github.com/capi-interlock/interlock/internal/plugin/remote"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
)

const clustersAtOnce = 8

func (e *env) planCommand() *cobra.Command {
	var files []string
	var strict bool
	command := &cobra.Command{
		Use:   "plan [CLUSTER] [-f FILE]",
		Short: "Show what would block or delay a rollout, without changing anything",
		Long: `Show what would block or delay a rollout if it began now, under today's policies and those in the files.
The exit status is 0 if nothing would block it, 1 if something would, and 2 if something could not be checked.`,
		Example: "  kubectl interlock plan prod\n  kubectl interlock plan -f policy.yaml",
		Args:    cobra.MaximumNArgs(1),

		ValidArgsFunction: e.completeArgs(clusterKind),
		RunE:              e.connected(func(ctx context.Context, args []string) error { return e.plan(ctx, args, files, strict) }),
	}
	addFilename(command, &files, "Policies and hooks to plan with, as if they had been applied")
	command.Flags().BoolVar(&strict, "strict", false, "Fail on warnings too")
	e.addAllNamespaces(command)
	e.addOutput(command)
	return command
}

// planReport is the answer of the plan command.
type planReport struct {
	Clusters []plan.Cluster `json:"clusters"`
	// Unused names the policies in the files that select no Machine.
	Unused []string `json:"unusedPolicies,omitempty"`
}

type proposal struct {
	policies []interlockv1.LifecyclePolicy
	hooks    []interlockv1.MachineHook
}

func (e *env) plan(ctx context.Context, args, files []string, strict bool) error {
	proposed, err := e.readProposal(ctx, files)
	if err != nil {
		return err
	}
	fleets, err := e.load(ctx, e.client, args)
	if err != nil {
		return err
	}
	var hooks interlockv1.MachineHookList
	if err := e.client.List(ctx, &hooks, client.InNamespace(e.namespace)); err != nil && !meta.IsNoMatchError(err) {
		return err
	}
	proposed.hooks = append(proposed.hooks, hooks.Items...)

	report := planReport{Clusters: e.planClusters(ctx, fleets, proposed)}
	for _, p := range proposed.policies {
		if !slices.ContainsFunc(report.Clusters, func(c plan.Cluster) bool { return c.Namespace == p.Namespace && slices.Contains(c.Policies, p.Name) }) {
			report.Unused = append(report.Unused, p.Namespace+"/"+p.Name)
		}
	}
	if err := e.print(report, report.print); err != nil {
		return err
	}
	counts := report.count()
	switch {
	case !slices.ContainsFunc(report.Clusters, func(c plan.Cluster) bool { return c.Machines > 0 }):
		return fmt.Errorf("nothing was checked: no policy selects a Machine in %s, and none has a hook", e.scope())
	case counts[plan.Unchecked] > 0:
		return errors.New("the plan is incomplete")
	case counts[plan.Blocker] > 0, strict && counts[plan.Warning] > 0:
		return answerNo(fmt.Sprintf("Blockers: %d, warnings: %d", counts[plan.Blocker], counts[plan.Warning]))
	default:
		return nil
	}
}

// readProposal reads the policies and hooks in the files. It switches to their namespace, as kubectl apply would.
func (e *env) readProposal(ctx context.Context, files []string) (proposal, error) {
	var proposed proposal
	if len(files) == 0 {
		return proposed, nil
	}
	namespace, explicit, err := e.flags.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return proposed, err
	}
	verdicts, err := e.validateFiles(ctx, files, namespace)
	if err != nil {
		return proposed, err
	}
	if countInvalid(verdicts) > 0 {
		printVerdicts(terminal.NewPrinter(e.ErrOut), verdicts)
		return proposed, answerNo("The API server would refuse these files")
	}
	for _, verdict := range verdicts {
		switch object := verdict.Object.(type) {
		case *interlockv1.LifecyclePolicy:
			proposed.policies = append(proposed.policies, *object)
		case *interlockv1.MachineHook:
			proposed.hooks = append(proposed.hooks, *object)
		default:
			continue
		}
		if own := verdict.Object.GetNamespace(); !e.allNamespaces && own != e.namespace && explicit {
			return proposed, fmt.Errorf("%s %s is in namespace %s, not %s: change -n, or use -A", verdict.Kind, verdict.Name, own, e.namespace)
		} else if !e.allNamespaces {
			e.namespace, explicit = own, true
		}
	}
	return proposed, nil
}

func (e *env) planClusters(ctx context.Context, fleets []*fleet.Fleet, proposed proposal) []plan.Cluster {
	clusters := make([]plan.Cluster, len(fleets))
	var group errgroup.Group
	group.SetLimit(clustersAtOnce)
	for i, f := range fleets {
		in := plan.Input{
			Fleet: f, Proposed: proposed.policies, Management: e.client, Now: e.clock.Now(),
			Connect: func() (*remote.Cluster, error) { return e.workload(ctx, f.Cluster) },
		}
		for _, hook := range proposed.hooks {
			if hook.Namespace == f.Cluster.Namespace {
				in.Hooks = append(in.Hooks, hook.Name)
			}
		}
		group.Go(func() error {
			clusters[i] = plan.Make(ctx, in)
			return nil
		})
	}
	_ = group.Wait() // a Cluster's errors are among its findings
	return clusters
}

func (r planReport) count() map[plan.Severity]int {
	counts := map[plan.Severity]int{plan.Warning: len(r.Unused)}
	for _, cluster := range r.Clusters {
		for _, finding := range cluster.Findings {
			counts[finding.Severity]++
		}
	}
	return counts
}

// maxAlikeFindings is how many are printed for one reason. A large cluster has hundreds of some.
const maxAlikeFindings = 5

func (r planReport) print(p terminal.Printer) {
	for _, cluster := range r.Clusters {
		p.Line(terminal.Bold.Sprintf("Cluster %s/%s", cluster.Namespace, cluster.Name),
			terminal.Plain.Sprintf("  Machines: %d, policies: %s", cluster.Machines, cmp.Or(text.List(cluster.Policies, 5), "none")))
		printFindings(p, cluster)
		if cluster.Machines > 0 && len(cluster.Findings) == 0 {
			p.Line(terminal.Green.Sprintf("  Nothing is in the way"))
		}
		if len(cluster.Untouched) > 0 {
			p.Line(terminal.Faint.Sprintf("  Left to Cluster API, with no policy, no hooks and no gates: %s", text.List(cluster.Untouched, 3)))
		}
	}
	for _, name := range r.Unused {
		p.Line(terminal.Yellow.Sprintf("Warning"), terminal.Plain.Sprintf("  policy %s selects no Machine", name))
	}
}

// printFindings needs them sorted by severity and reason.
func printFindings(p terminal.Printer, cluster plan.Cluster) {
	styles := map[plan.Severity]terminal.Style{plan.Unchecked: terminal.Red, plan.Blocker: terminal.Red, plan.Warning: terminal.Yellow}
	for rest := cluster.Findings; len(rest) > 0; {
		alike := slices.DeleteFunc(slices.Clone(rest), func(f plan.Finding) bool { return f.Severity != rest[0].Severity || f.Reason != rest[0].Reason })
		rest = rest[len(alike):]
		for _, finding := range alike[:min(len(alike), maxAlikeFindings)] {
			p.Line(styles[finding.Severity].Sprintf("  %-9s", finding.Severity), terminal.Plain.Sprintf("  %s", finding.Message))
			if n := len(finding.Machines); n > 0 && n < cluster.Machines {
				p.Line(terminal.Faint.Sprintf("%13sMachines: %s", "", text.List(finding.Machines, 5)))
			}
		}
		if more := len(alike) - maxAlikeFindings; more > 0 {
			p.Line(terminal.Faint.Sprintf("%13sand %d more like these (-o json has all)", "", more))
		}
	}
}
