// Package view builds and prints the answers of the status, why and history commands. It takes each state from package
// status, and decides only how to show it. It may import fleet, status, readiness and remote, but no controller.
package view

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/annotations"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/status"
)

// Status is the answer of the status command.
type Status struct {
	Clusters []Cluster `json:"clusters"`
	Waves    []Wave    `json:"waves,omitempty"`
}

// Cluster is the state of one Cluster's rollouts.
type Cluster struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Paused is Cluster API's pause. DrainsPaused is Interlock's, and has its reason.
	Paused       bool    `json:"paused,omitempty"`
	DrainsPaused *string `json:"drainsPaused,omitempty"`
	// ExpeditedUntil is set while the Cluster is expedited, and ExpediteError if the annotation is not a valid time.
	ExpeditedUntil metav1.Time `json:"expeditedUntil,omitzero"`
	ExpediteError  string      `json:"expediteError,omitempty"`
	// Unattended says why no manager seems to serve it.
	Unattended string `json:"unattended,omitempty"`
	// DryRunPolicies select some of its Machines, and do nothing to them.
	DryRunPolicies []string `json:"dryRunPolicies,omitempty"`
	// Complete is set when every pool is, and Cluster API has seen the Cluster's latest spec.
	Complete bool   `json:"complete"`
	Pools    []Pool `json:"pools"`
}

// Pool is the Machines of one owner. Those without an owner form a pool with no kind and name.
type Pool struct {
	Kind    string `json:"kind,omitempty"`
	Name    string `json:"name,omitempty"`
	Desired int    `json:"desired"`
	// Passed counts up-to-date Machines in service. Old and Held leave out the Excluded.
	Passed   int       `json:"passed"`
	Old      int       `json:"old"`
	Held     int       `json:"held"`
	Excluded int       `json:"excluded"`
	Complete bool      `json:"complete"`
	Stalled  bool      `json:"stalled"`
	Machines []Machine `json:"machines"`

	// Estimate is absent where the end of its rollout cannot be told.
	Estimate *Estimate `json:"estimate,omitempty"`

	// OldestSince is when its oldest Node was born, and MaxAgeSeconds that Node's limit. Both are set only if it has one.
	OldestSince   metav1.Time `json:"oldestSince,omitzero"`
	MaxAgeSeconds int64       `json:"maxAgeSeconds,omitempty"`

	// Release and Version are its template's.
	Release string `json:"release,omitempty"`
	Version string `json:"version,omitempty"`
	// Wait is set if a canary, a wave or maxConcurrentClusters holds the whole pool.
	Wait   *status.Wait              `json:"wait,omitempty"`
	Canary *interlockv1.CanaryStatus `json:"canary,omitempty"`
}

// Machine is one line of a Pool.
type Machine struct {
	Name     string       `json:"name"`
	Node     string       `json:"node,omitempty"`
	State    status.State `json:"state"`
	Outdated bool         `json:"outdated,omitempty"`
	SetAside bool         `json:"setAside,omitempty"`
	Paused   bool         `json:"paused,omitempty"`
	Policies []string     `json:"policies,omitempty"`
	// Gates are names. Without any, a Machine passes by being Ready.
	Gates []string `json:"gates,omitempty"`
	// Exclusion says why a rollout would leave it running.
	Exclusion string `json:"exclusion,omitempty"`
	// Undrained is set while its maintenance has pods left to evict.
	Undrained bool         `json:"undrained,omitempty"`
	Wait      *status.Wait `json:"wait,omitempty"`
}

// StatusOf summarizes the fleets.
func StatusOf(fleets []*fleet.Fleet, now time.Time) Status {
	all := Status{Clusters: []Cluster{}}
	for _, f := range fleets {
		all.Clusters = append(all.Clusters, clusterOf(f, now))
	}
	return all
}

// AddEstimates says of each pool of the fleet's Cluster when its rollout should end. history is called only if one rolls.
func (c *Cluster) AddEstimates(f *fleet.Fleet, history func() []interlockv1.HistoryEntry, now time.Time) {
	if c.Complete {
		return
	}
	for i, pool := range status.Summarize(f, now).Pools {
		if estimate, known := status.EstimateEnd(f, pool, history, now); known {
			c.Pools[i].Estimate = estimateOf(estimate)
		}
	}
}

func clusterOf(f *fleet.Fleet, now time.Time) Cluster {
	summary := status.Summarize(f, now)
	cluster := Cluster{
		Namespace: f.Cluster.Namespace, Name: f.Cluster.Name, Paused: annotations.IsPaused(f.Cluster, f.Cluster), Pools: []Pool{}, Complete: summary.Complete(),
	}
	if reason, paused := inspect.PauseReason(f.Cluster); paused {
		cluster.DrainsPaused = &reason
	}
	until, err := inspect.ExpeditedUntil(f.Cluster, now)
	if cluster.ExpeditedUntil = metav1.NewTime(until); err != nil {
		cluster.ExpediteError = err.Error()
	}
	cluster.DryRunPolicies = f.Policies.Filter(func(p policy.Policy) bool {
		return p.Spec.Mode == interlockv1.ModeDryRun &&
			slices.ContainsFunc(f.Members, func(m *fleet.Member) bool { return p.Selects(f.Cluster, policy.Labels(m.Machine, m.Record)) })
	}).Names()
	for _, p := range summary.Pools {
		pool := Pool{
			Kind: p.Owner.Kind, Name: p.Owner.Name, Desired: p.Desired, Passed: p.Passed, Old: p.Old, Held: p.Held, Excluded: p.Excluded,
			Complete: p.Complete, Stalled: p.Stalled, Release: p.Change.Release, Version: p.Change.Version, Wait: p.Wait, Canary: p.Canary, Machines: []Machine{},
		}
		for _, m := range p.Machines {
			pool.Machines = append(pool.Machines, lineOf(m))
			if born := m.Member.BornAt(); !m.ExpiresAt.IsZero() && (pool.OldestSince.IsZero() || born.Before(&pool.OldestSince)) {
				pool.OldestSince, pool.MaxAgeSeconds = born, int64(m.ExpiresAt.Sub(born.Time).Seconds())
			}
		}
		cluster.Pools = append(cluster.Pools, pool)
	}
	return cluster
}

func machineOf(f *fleet.Fleet, m *fleet.Member) Machine { return lineOf(status.SummarizeMachine(f, m)) }

func lineOf(summary status.Machine) Machine {
	m := summary.Member
	line := Machine{
		Name: m.Name, Node: m.NodeName(), State: summary.State, Outdated: m.Outdated, SetAside: m.Record.SetAside != nil,
		Paused: annotations.HasPaused(m), Policies: m.Policies.Names(), Exclusion: m.Exclusion, Undrained: summary.IsUndrained(), Wait: summary.Wait,
	}
	for _, g := range m.Policies.MergeFor(m).Readiness.Gates {
		line.Gates = append(line.Gates, g.Name)
	}
	return line
}
