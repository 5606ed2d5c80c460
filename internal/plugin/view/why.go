package view

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/plugin/remote"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/status"
	"github.com/capi-interlock/interlock/internal/status/history"
)

const outdatedReason = "Outdated"

// Explanation is the answer of the why command.
type Explanation struct {
	Namespace string                    `json:"namespace"`
	Cluster   string                    `json:"cluster"`
	Machine   Machine                   `json:"machine"`
	Cause     Cause                     `json:"cause"`
	Timeline  []Moment                  `json:"timeline"`
	Hooks     []interlockv1.HistoryHook `json:"hooks,omitempty"`
	Drain     *interlockv1.HistoryDrain `json:"drain,omitempty"`
	Overrides []interlockv1.Override    `json:"overrides,omitempty"`
	// Fixes come safest first.
	Fixes []Fix `json:"fixes,omitempty"`
	// Unseen says why the chain stops at what the management cluster knows.
	Unseen string `json:"unseen,omitempty"`
}

// Cause is one link of the chain from a Machine down to what is wrong.
type Cause struct {
	// Kind is a Kubernetes kind, or Gate, Hook, Canary, Pods or Container.
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Node is a pod's.
	Node    string       `json:"node,omitempty"`
	State   status.State `json:"state,omitempty"`
	Reason  string       `json:"reason,omitempty"`
	Message string       `json:"message,omitempty"`
	Since   metav1.Time  `json:"since,omitzero"`
	Causes  []Cause      `json:"causes,omitempty"`
}

// Investigator follows a Machine's wait to its cause.
type Investigator struct {
	Fleet      *fleet.Fleet
	Management client.Client
	// Connect is called only if the cause lies in the workload cluster.
	Connect func() (*remote.Cluster, error)
	// Flags go into every suggested command for the management cluster.
	Flags []string
	Now   time.Time

	workload *remote.Cluster
	unseen   error
	visited  []string
	advisor
}

// Explain says why the Machine is as it is.
func (in Investigator) Explain(ctx context.Context, m *fleet.Member) Explanation {
	in.advisor = advisor{namespace: in.Fleet.Cluster.Namespace, cluster: in.Fleet.Cluster.Name, flags: in.Flags}
	explanation := Explanation{
		Namespace: m.Namespace, Cluster: in.Fleet.Cluster.Name, Machine: machineOf(in.Fleet, m), Cause: in.machine(ctx, m),
		Timeline: timelineOf(m, in.Now), Hooks: history.Hooks(m.Record), Overrides: record.Overrides(m),
	}
	if m.Record.Deletion != nil {
		explanation.Drain = history.OfDeletion(m.Machine, m.Record, in.Now).Drain
	}
	for _, override := range []bool{false, true} {
		for _, fix := range in.fixes {
			if fix.Override == override && !slices.Contains(explanation.Fixes, fix) {
				explanation.Fixes = append(explanation.Fixes, fix)
			}
		}
	}
	if in.unseen != nil {
		explanation.Unseen = in.unseen.Error()
	}
	return explanation
}

func (in *Investigator) machine(ctx context.Context, m *fleet.Member) Cause {
	in.visited = append(in.visited, m.Name)
	line := machineOf(in.Fleet, m)
	cause := Cause{Kind: "Machine", Name: m.Name, State: line.State}
	if wait := line.Wait; wait != nil {
		cause.Reason, cause.Message, cause.Since = wait.Reason, wait.Message, wait.Since
	}
	misspelt := in.misspeltHooks(m)
	switch wait := line.Wait; {
	case annotations.IsPaused(in.Fleet.Cluster, m):
		cause.Causes = in.paused(m)
	case line.State == status.Maintenance:
		cause.Causes = in.maintenance(ctx, m, wait)
	case wait == nil && m.Outdated && !m.Stage.Deleting():
		cause.Reason, cause.Message = outdatedReason, fmt.Sprintf("%s has yet to delete it", m.Owner)
		cause.Causes = in.aheadOf(ctx, m)
	case wait == nil && line.Exclusion != "":
		cause.Message = "a rollout would leave it running: " + line.Exclusion
		in.exclusion(m)
	case wait == nil:
		cause.Causes = in.rollout(m)
	case wait.Condition == interlockv1.HeldCondition:
		cause.Causes = in.hold(ctx, m, wait)
	case wait.Condition == interlockv1.NodeReadyPlusPlusCondition:
		cause.Causes = in.readiness(ctx, m, wait)
	}
	cause.Causes = append(misspelt, cause.Causes...)
	return cause
}

// follow goes on to another Machine, unless the chain has been there.
func (in *Investigator) follow(ctx context.Context, name string) []Cause {
	other := in.Fleet.Member(name)
	if other == nil || slices.Contains(in.visited, name) {
		return nil
	}
	return []Cause{in.machine(ctx, other)}
}

// aheadOf finds the sibling that keeps an owner from getting to this Machine: a pending one, or else a leaving one.
func (in *Investigator) aheadOf(ctx context.Context, m *fleet.Member) []Cause {
	for _, states := range [][]status.State{{status.Pending, status.Degraded}, {status.Held, status.Deleting}} {
		for _, other := range in.Fleet.Members {
			if other != m && other.Owner == m.Owner && other.Record.SetAside == nil && slices.Contains(states, machineOf(in.Fleet, other).State) {
				return in.follow(ctx, other.Name)
			}
		}
	}
	return nil
}

// inWorkload calls see with the workload cluster. If that cannot be read, the chain ends at the condition's message.
func (in *Investigator) inWorkload(see func(*remote.Cluster) ([]Cause, error)) []Cause {
	if in.workload == nil && in.unseen == nil {
		in.workload, in.unseen = in.Connect()
	}
	if in.unseen != nil {
		return nil
	}
	causes, err := see(in.workload)
	if in.unseen = err; err != nil {
		return nil
	}
	return causes
}
