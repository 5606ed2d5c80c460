package plan

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain/placement"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/plugin/remote"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/readiness/gate"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// tally counts one gate's results on the current Nodes.
type tally struct {
	id, name string
	checked  int
	failing  []string
	example  string
}

func (p *planner) checkWorkload(ctx context.Context) error {
	w, err := p.Connect()
	if err != nil {
		return err
	}
	var tallies []*tally
	excluded, asking := map[*fleet.Member]string{}, map[*fleet.Member]policy.Exclusion{}
	var withNode []subject
	for _, s := range p.subjects {
		node, err := w.NodeOf(s.Machine)
		if err != nil {
			return err
		}
		if p.checkExpiry(s, node); node == nil {
			p.add(Warning, interlockv1.NoNodeReason, "there is no Node to check", s.Name)
			continue
		}
		withNode = append(withNode, s)
		if why := inspect.Exclusion(s.Machine, s.Record, node, s.rules.Replacement.Exclusion); why != "" {
			excluded[s.Member], asking[s.Member] = why, s.rules.Replacement.Exclusion
		}
		if tallies, err = p.checkGates(ctx, w, s, node, tallies); err != nil {
			return err
		}
	}
	for _, t := range tallies {
		if len(t.failing) > 0 {
			p.add(Blocker, "GateFails", fmt.Sprintf("gate %q fails on %d of %d Nodes. On %s", t.name, len(t.failing), t.checked, t.example), t.failing...)
		}
	}
	draining := p.checkExclusions(withNode, excluded, asking)
	if err := p.checkBudgets(w, draining); err != nil {
		return err
	}
	return p.checkPods(w, draining)
}

// checkExclusions returns the Machines that a rollout would drain.
func (p *planner) checkExclusions(subjects []subject, why map[*fleet.Member]string, asking map[*fleet.Member]policy.Exclusion) (draining []subject) {
	for _, m := range p.Fleet.Members {
		if m.Stage.Deleting() && conditions.GetReason(m, interlockv1.HeldCondition) == interlockv1.ExcludedReason {
			asking[m] = m.Policies.Merge().Replacement.Exclusion
		}
	}
	over := p.Fleet.OverCap(asking)
	for _, s := range subjects {
		switch {
		case slices.Contains(over, s.Member):
			p.add(Warning, interlockv1.TooManyExcludedReason, "it asks to be excluded, but exclude.max is reached", s.Name)
		case why[s.Member] != "":
			p.add(Warning, interlockv1.ExcludedReason, "a rollout leaves it running: "+why[s.Member], s.Name)
			continue
		}
		draining = append(draining, s)
	}
	return draining
}

func (p *planner) checkGates(ctx context.Context, w *remote.Cluster, s subject, node *corev1.Node, tallies []*tally) ([]*tally, error) {
	if err := p.checkClosing(w, s, node); err != nil {
		return nil, err
	}
	for _, g := range s.rules.Readiness.Gates {
		if g.Hook != "" {
			continue
		}
		result, err := gate.Check(ctx, g, gate.Subject{Node: node, Machine: s.Machine, Cluster: p.Fleet.Cluster, Workload: w, Now: p.Now})
		if err != nil {
			return nil, err
		}
		id := gate.ID(g)
		at := slices.IndexFunc(tallies, func(t *tally) bool { return t.id == id })
		if at < 0 {
			at, tallies = len(tallies), append(tallies, &tally{id: id, name: g.Name})
		}
		t := tallies[at]
		t.checked++
		if !result.Passed {
			if t.failing = append(t.failing, s.Name); t.example == "" {
				t.example = node.Name + ": " + result.Message
			}
		}
		if err := p.checkTolerations(w, s, node, g); err != nil {
			return nil, err
		}
	}
	return tallies, nil
}

// checkTolerations finds DaemonSets that could not start on a new, tainted Node. The current Nodes do not show that,
// because a NoSchedule taint does not affect running pods.
func (p *planner) checkTolerations(w *remote.Cluster, s subject, node *corev1.Node, g interlockv1.Gate) error {
	if g.DaemonSet == nil && g.CriticalPods == nil {
		return nil
	}
	all, err := w.DaemonSets()
	if err != nil {
		return err
	}
	taints := []string{interlockv1.NotReadyTaint}
	if s.rules.Readiness.Continuous {
		taints = append(taints, interlockv1.DegradedTaint)
	}
	for _, taint := range taints {
		// A selector that does not parse has already failed the gate.
		lacking, _ := gate.LackingToleration(g, all, taint)
		for _, ds := range lacking {
			if targets, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: ds.Spec.Template.Spec}).Match(node); targets {
				p.add(Blocker, "MissingToleration", fmt.Sprintf("gate %q needs DaemonSet %s/%s, which cannot start on a tainted Node. Add the toleration %s",
					g.Name, ds.Namespace, ds.Name, gate.Toleration(taint)), s.Name)
			}
		}
	}
	return nil
}

// checkClosing finds the DaemonSets that Kubernetes would count as misscheduled on a Node that a halt or a wave has closed.
func (p *planner) checkClosing(w *remote.Cluster, s subject, node *corev1.Node) error {
	if pacing := s.rules.Replacement.Pacing; len(pacing.Steps)+len(pacing.Waves) == 0 {
		return nil
	}
	all, err := w.DaemonSets()
	taint := rollout.Taint("")
	for _, ds := range all {
		pod := &corev1.Pod{Spec: ds.Spec.Template.Spec}
		if targets, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); targets && !placement.Tolerates(pod, taint) {
			p.add(Note, "MisscheduledWhileClosed", fmt.Sprintf("DaemonSet %s/%s counts as misscheduled on a Node that a halt or a wave has tainted. Add the toleration %s",
				ds.Namespace, ds.Name, gate.Toleration(taint.Key)), s.Name)
		}
	}
	return err
}

func (p *planner) checkBudgets(w *remote.Cluster, subjects []subject) error {
	var machines []*clusterv1.Machine
	byName := map[string]subject{}
	for _, s := range subjects {
		machines, byName[s.Name] = append(machines, s.Machine), s
	}
	blocks, err := w.Blocks(p.Management, p.Fleet.Cluster, machines)
	for _, block := range blocks {
		message := fmt.Sprintf("PodDisruptionBudget %s/%s %s (%s)", block.Namespace, block.Name, block.Why, text.List(block.Pods, 3))
		advice := ""
		if block.SurgeHelps {
			advice = ". With drain.surge it would let them go"
		}
		for _, machine := range block.Machines {
			switch s := byName[machine.Name]; {
			case block.SurgeHelps && s.rules.Drain.Preparation.Surge:
				p.add(Note, "SurgeSaves", message+". Surge starts a successor first, and it then lets them go", s.Name)
			case drainLimit(s) > 0 && s.rules.Drain.OnTimeout != interlockv1.DrainTimeoutHold:
				p.add(Warning, "BudgetBlocks", message+". The pods are stopped all the same when the drain times out"+advice, s.Name)
			default:
				p.add(Blocker, "BudgetBlocks", message+advice, s.Name)
			}
		}
	}
	return err
}
