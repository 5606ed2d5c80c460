package history

import (
	"cmp"
	"slices"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/status"
)

// Rollout is what the history needs to know of one pool, to tell that a rollout has begun or ended.
type Rollout struct {
	Pool interlockv1.PoolReference
	// To is the pool's template. From is that of a Machine that is to be replaced, and zero if there is none.
	From, To interlockv1.HistoryTemplate
	// Replacing is set while it has Machines of another template.
	Replacing, Complete bool
}

// Rollouts describes the pools that have a template, and a Machine under a policy. It needs a fleet that has its Rollouts.
// A control plane's template is not in the fleet, so it is asked for. One that cannot be read is left out.
func Rollouts(f *fleet.Fleet, controlPlane func(*fleet.Pool) (interlockv1.HistoryTemplate, bool), now time.Time) (rollouts []Rollout) {
	for _, summary := range status.Summarize(f, now).Pools {
		pool := f.Pools[summary.Owner]
		governed := slices.ContainsFunc(summary.Machines, func(m status.Machine) bool { return len(m.Member.Policies) > 0 })
		if pool == nil || !f.CanBePaced(pool) || (!governed && len(summary.Machines) > 0) {
			continue
		}
		r, known := Rollout{Pool: interlockv1.PoolReference(pool.Owner), Complete: summary.Complete}, true
		if pool.Kind == strategy.ControlPlane {
			r.To, known = controlPlane(pool)
		}
		for i := range f.Deployments {
			if pool.Kind != strategy.ControlPlane && f.Deployments[i].Name == pool.Owner.Name {
				r.To = templateOf("", f.Deployments[i].Spec.Template)
			}
		}
		for _, m := range summary.Machines {
			// A Machine that has expired is outdated too.
			if r.Replacing || !m.IsOld() || m.Member.Record.Renewal != "" {
				continue
			}
			r.Replacing, r.From = true, templateOfMachine(m.Member)
			if set := m.Member.Set; set != nil {
				r.From = templateOf(set.Name, set.Spec.Template)
			}
		}
		if known {
			rollouts = append(rollouts, r)
		}
	}
	return rollouts
}

// RolloutEvents returns the beginnings and ends of these rollouts that the past events lack.
func RolloutEvents(past []interlockv1.HistoryEvent, rollouts []Rollout, now time.Time) (events []interlockv1.HistoryEvent) {
	for _, r := range rollouts {
		before := lastOfRollout(past, r)
		underWay := before.What == interlockv1.HistoryRolloutStarted
		event := interlockv1.HistoryEvent{At: timestamp(now), What: interlockv1.HistoryRolloutStarted, Pool: r.Pool, From: r.From, To: r.To}
		switch {
		case underWay && !makeSameMachines(before.To, r.To):
			// A rollback or a fix may be over before it is seen to have a Machine to replace.
			event.From = before.To
			events, before, underWay = append(events, event), event, true
		case !underWay && r.Replacing:
			// A control plane's Machines do not say what they were made from.
			if event.From.Infrastructure == "" && event.From.Version == before.To.Version {
				event.From = cmp.Or(before.To, event.From)
			}
			events = append(events, event)
		}
		if underWay && r.Complete {
			event.What, event.From, event.Seconds = interlockv1.HistoryRolloutFinished, before.From, seconds(before.At.Time, event.At.Time)
			events = append(events, event)
		}
	}
	return events
}

// AnyUnderWay reports whether the events have one of these rollouts as begun, and not as finished.
func AnyUnderWay(events []interlockv1.HistoryEvent, rollouts []Rollout) bool {
	return slices.ContainsFunc(rollouts, func(r Rollout) bool { return lastOfRollout(events, r).What == interlockv1.HistoryRolloutStarted })
}

func lastOfRollout(events []interlockv1.HistoryEvent, r Rollout) interlockv1.HistoryEvent {
	return last(events, r.Pool, interlockv1.HistoryRolloutStarted, interlockv1.HistoryRolloutFinished)
}

// makeSameMachines ignores the release name, since a new name alone replaces nothing.
func makeSameMachines(a, b interlockv1.HistoryTemplate) bool {
	return a.Infrastructure == b.Infrastructure && a.Bootstrap == b.Bootstrap && a.Version == b.Version
}

func templateOf(machineSet string, template clusterv1.MachineTemplateSpec) interlockv1.HistoryTemplate {
	return interlockv1.HistoryTemplate{
		MachineSet: machineSet, Infrastructure: template.Spec.InfrastructureRef.Name, Bootstrap: template.Spec.Bootstrap.ConfigRef.Name,
		Version: template.Spec.Version, Release: fleet.ReleaseOf(template.Annotations),
	}
}

// templateOfMachine is what the Machine itself says. Its references name its own objects, and not their templates.
func templateOfMachine(m *fleet.Member) interlockv1.HistoryTemplate {
	return interlockv1.HistoryTemplate{MachineSet: m.Revision(), Version: m.Spec.Version}
}
