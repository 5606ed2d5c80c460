// Package plan finds what a rollout would run into if it began now. It only reads, and reaches workload clusters
// through package remote. It imports the packages that the manager decides with, but no controller.
package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/plugin/remote"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/policy/window"
	"github.com/capi-interlock/interlock/internal/status/hold"
)

// Severity says what a finding means for a rollout.
type Severity string

// The severities.
const (
	// Unchecked means that the plan is incomplete.
	Unchecked Severity = "Unchecked"
	// Blocker would stall the rollout.
	Blocker Severity = "Blocker"
	// Warning may not be what its author expects.
	Warning Severity = "Warning"
	Note    Severity = "Note"
)

var severities = []Severity{Unchecked, Blocker, Warning, Note}

// Finding is one thing that a rollout would run into.
type Finding struct {
	Severity Severity `json:"severity"`
	Reason   string   `json:"reason"`
	Message  string   `json:"message"`
	Machines []string `json:"machines,omitempty"`
}

// Cluster is the plan for one Cluster.
type Cluster struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Machines  int       `json:"machines"`
	Policies  []string  `json:"policies"`
	Findings  []Finding `json:"findings"`
	// Untouched are the Machines that have no policy and no hook, and so no gates. Machines does not count them.
	Untouched []string `json:"untouched,omitempty"`
}

// Input is what the plan for one Cluster is made from.
type Input struct {
	Fleet *fleet.Fleet
	// Proposed policies are added, and replace those of the same name.
	Proposed []interlockv1.LifecyclePolicy
	// Hooks names the MachineHooks that exist or are proposed.
	Hooks      []string
	Management client.Client
	Connect    func() (*remote.Cluster, error)
	Now        time.Time
}

// subject is a Machine in service, and the rules that would govern it.
type subject struct {
	*fleet.Member
	rules policy.Merged
}

type planner struct {
	Input
	subjects []subject
	findings []Finding
}

// Make plans for one Cluster. DryRun policies count as if they were enforced.
func Make(ctx context.Context, in Input) Cluster {
	p := &planner{Input: in, findings: []Finding{}}
	f := fleet.New(withPolicies(in.Fleet.Objects, in.Proposed))
	p.Fleet = f
	policies := []string{}
	var untouched []string
	for _, m := range f.Members {
		for _, key := range policy.MisspeltHooks(m) {
			p.add(Blocker, "MisspeltHook", policy.DescribeMisspeltHook(m, key), m.Name)
		}
		switch {
		case m.Stage.Deleting():
		case m.Policies.Gates(m) || len(ownHooks(m)) > 0:
			p.subjects = append(p.subjects, subject{m, m.Policies.MergeFor(m)})
			policies = append(policies, m.Policies.Names()...)
		default:
			untouched = append(untouched, m.Name)
		}
	}
	for _, s := range p.subjects {
		p.checkSettings(s)
	}
	if len(p.subjects) > 0 {
		if err := p.checkWorkload(ctx); err != nil {
			p.add(Unchecked, interlockv1.WorkloadUnreachableReason, "gates, tolerations, budgets, pods and exclusions need the workload cluster: "+err.Error())
		}
	}
	slices.SortStableFunc(p.findings, func(a, b Finding) int {
		return cmp.Or(slices.Index(severities, a.Severity)-slices.Index(severities, b.Severity), cmp.Compare(a.Reason, b.Reason))
	})
	slices.Sort(policies)
	return Cluster{f.Cluster.Namespace, f.Cluster.Name, len(p.subjects), slices.Compact(policies), p.findings, untouched}
}

func withPolicies(objects fleet.Objects, proposed []interlockv1.LifecyclePolicy) fleet.Objects {
	byName := map[string]interlockv1.LifecyclePolicy{}
	for _, existing := range objects.Policies {
		byName[existing.Name] = *existing.LifecyclePolicy
	}
	for _, p := range proposed {
		if p.Namespace == objects.Cluster.Namespace {
			byName[p.Name] = p
		}
	}
	all := slices.Collect(maps.Values(byName))
	for i := range all {
		all[i].Spec.Mode = interlockv1.ModeEnforce
	}
	objects.Policies = policy.NewSet(all)
	return objects
}

// add joins findings that differ only in their Machine.
func (p *planner) add(severity Severity, reason, message string, machines ...string) {
	at := slices.IndexFunc(p.findings, func(f Finding) bool { return f.Severity == severity && f.Message == message })
	if at < 0 {
		at, p.findings = len(p.findings), append(p.findings, Finding{Severity: severity, Reason: reason, Message: message})
	}
	for _, name := range machines {
		if !slices.Contains(p.findings[at].Machines, name) {
			p.findings[at].Machines = append(p.findings[at].Machines, name)
		}
	}
}

// checkSettings needs only the management cluster.
func (p *planner) checkSettings(s subject) {
	if annotations.HasPaused(s) || inspect.DrainsArePaused(p.Fleet.Cluster) {
		p.add(Blocker, "Paused", "the Cluster or the Machine is paused, so nothing moves", s.Name)
	}
	if pause := p.Fleet.OwnerPause(s.Member).Message(); pause != "" {
		p.add(Blocker, "Paused", pause, s.Name)
	}
	for _, conflict := range s.rules.Conflicts {
		p.add(Warning, interlockv1.PoliciesConflictReason, conflict, s.Name)
	}
	for _, hook := range hooksOf(s) {
		if !slices.Contains(p.Hooks, hook) {
			p.add(Blocker, interlockv1.HookNotFoundReason, fmt.Sprintf("MachineHook %s does not exist", hook), s.Name)
		}
	}
	p.checkForGates(s)
	for _, g := range s.rules.Readiness.Gates {
		if g.Hook != "" {
			p.add(Note, "GateNotRun", fmt.Sprintf("gate %q is a hook, which a plan does not run", g.Name), s.Name)
		}
	}
	if limit := drainLimit(s); limit > 0 && s.rules.Drain.OnTimeout == interlockv1.DrainTimeoutHold {
		p.add(Warning, "DrainTimeoutOverridden", fmt.Sprintf(
			"nodeDrainTimeoutSeconds is %d, but drain.onTimeout Hold keeps the instance after that. To give up, set it to Proceed", limit), s.Name)
	}
	if active, _ := inspect.ActiveMaintenances(p.Fleet.Maintenances, s.Name, p.Now); len(active) > 0 {
		p.add(Warning, interlockv1.InMaintenanceReason, "a Machine in maintenance is not replaced until that ends", s.Name)
	}
	if limits := s.ProviderLimits(); limits != "" {
		p.add(Warning, interlockv1.ProviderLimitsReason, limits, s.Name)
	}
	if pool := p.Fleet.Pools[s.Owner]; pool != nil {
		if risk := p.Fleet.PreflightRisk(pool); risk != "" {
			p.add(Note, "UpgradeStopsOtherPools", risk, s.Name)
		}
		p.checkPacing(s, pool)
	}
	p.checkWindows(s)
}

// checkForGates reports a Machine without gates. Users who have only added hook annotations get a warning, because they
// may believe that a hook protects them from a bad image.
func (p *planner) checkForGates(s subject) {
	const risk = "no gates, so an image on which a Node is merely Ready would replace the whole pool. "
	switch {
	case len(s.rules.Readiness.Gates) > 0:
	case len(s.Policies) > 0:
		p.add(Note, "NoGates", "its policies have "+risk+"Add readiness.gates", s.Name)
	default:
		p.add(Warning, "NoGates", "it has hooks but "+risk+"Add a policy, or the annotation "+interlockv1.PhaseReadiness.Annotation("HOOK"), s.Name)
	}
}

// ownHooks returns the keys of the hook annotations that a template or a person put on the Machine.
func ownHooks(m *fleet.Member) []string {
	return slices.DeleteFunc(policy.HookKeys(m), func(key string) bool { return slices.Contains(m.Record.Added, key) })
}

func (p *planner) checkWindows(s subject) {
	if until, _ := inspect.ExpeditedUntil(p.Fleet.Cluster, p.Now); !until.IsZero() {
		p.add(Note, "Expedited", hold.ExpediteIgnores+" are ignored until "+text.Time(until), s.Name)
		return
	}
	schedules := s.rules.Replacement.Schedules
	if len(schedules) == 0 {
		return
	}
	switch opens, ever, err := window.NextOpen(schedules, p.Now); {
	case err != nil:
		p.add(Blocker, "WindowNeverOpens", "a window is invalid: "+err.Error(), s.Name)
	case !ever:
		p.add(Blocker, "WindowNeverOpens", "the windows are never open together", s.Name)
	case opens.After(p.Now):
		p.add(Warning, "WindowClosed", "no drain starts until the next window opens at "+text.Time(opens), s.Name)
	default:
		if closes, ends := window.NextClose(schedules, p.Now); ends {
			p.add(Note, "WindowOpen", "drains may start until "+text.Time(closes), s.Name)
		}
	}
}

// hooksOf includes the hooks that a template or a person put on the Machine.
func hooksOf(s subject) []string {
	var names []string
	for _, g := range s.rules.Readiness.Gates {
		if g.Hook != "" {
			names = append(names, string(g.Hook))
		}
	}
	for _, phase := range policy.DeletionPhases {
		names = append(names, s.rules.Hooks[phase]...)
		for _, name := range policy.Hooks(s, phase) {
			if !slices.Contains(s.Record.Added, phase.Annotation(name)) {
				names = append(names, name)
			}
		}
	}
	return names
}

func drainLimit(s subject) int32 { return ptr.Deref(s.Spec.Deletion.NodeDrainTimeoutSeconds, 0) }
