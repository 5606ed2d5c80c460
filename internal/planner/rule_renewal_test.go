package planner

import (
	"testing"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/rollout"
)

func expired(m *Machine)   { m.Renewal.Expired = true }
func requested(m *Machine) { m.Renewal.Requested = true }

var renewalWaits = verdict{reason: interlockv1.RenewalPendingReason}

func TestWhenAMachineIsDeletedForItsAge(t *testing.T) {
	two, b := Pool{Kind: strategy.Rolling, Desired: 2}, machine("b")
	halted := Pool{Kind: strategy.Rolling, Desired: 2, Pace: rollout.Pace{Stop: rollout.Hold{Reason: interlockv1.RolloutHaltedReason}}}
	one := Pool{Kind: strategy.Rolling, Desired: 1}
	runPlanCases(t, map[string]planCase{
		"the oldest, and only that": {two, []Machine{machine("a", expired, since(1)), machine("b", expired, since(2))}, verdicts{"a": renewalWaits, "b": goes}},
		"not an excluded one":       {two, []Machine{machine("a", expired, since(1)), machine("b", expired, excluded, since(2))}, verdicts{"a": goes, "b": renewalWaits}},
		"nor one in maintenance":    {two, []Machine{machine("a", expired, hasSlot), b}, verdicts{"a": renewalWaits}},
		"not out of its window":     {two, []Machine{machine("a", expired, open("02:00", "04:00")), b}, verdicts{"a": {reason: interlockv1.WaitingForWindowReason}}},
		"not in a pause":            {two, []Machine{machine("a", expired, func(m *Machine) { m.Pause = "paused" }), b}, verdicts{"a": {reason: interlockv1.PausedReason}}},
		"not if it is refused":      {two, []Machine{machine("a", expired, func(m *Machine) { m.Renewal.Refusal = "no" }), b}, verdicts{"a": {reason: interlockv1.RenewalRefusedReason}}},

		"not while the pool rolls":               {two, []Machine{machine("a", expired), machine("b", old)}, verdicts{"a": renewalWaits}},
		"is halted":                              {halted, []Machine{machine("a", expired), b}, verdicts{"a": renewalWaits}},
		"is short":                               {two, []Machine{machine("a", expired)}, verdicts{"a": renewalWaits}},
		"has a Machine that fails":               {two, []Machine{machine("a", expired), machine("b", failsNow)}, verdicts{"a": renewalWaits}},
		"or one that is being removed":           {two, []Machine{machine("a", expired), b, machine("c", rolledOut, at(stage.Leaving), aside(stage.ForReplacement))}, verdicts{"a": renewalWaits}},
		"one that waits for pods is no obstacle": {two, []Machine{machine("a", expired), b, machine("c", rolledOut, at(stage.Leaving), aside(stage.ForPods))}, verdicts{"a": goes}},

		"one in each pool":             {one, []Machine{machine("a", expired), machine("b", expired, inStorage)}, verdicts{"a": goes, "b": goes}},
		"within the Cluster's budget":  {one, []Machine{machine("a", expired, limit("1")), machine("b", expired, inStorage, limit("1"))}, verdicts{"a": goes, "b": renewalWaits}},
		"which a drain may have taken": {one, []Machine{machine("a", expired, limit("1")), machine("b", inStorage, rolledOut, at(stage.Leaving))}, verdicts{"a": queuesBehind("b")}},
	})
}

func TestWhenAMachineIsDeletedOnRequest(t *testing.T) {
	two, members := Pool{Kind: strategy.Rolling, Desired: 2}, Pool{Kind: strategy.ControlPlane, Desired: 3}
	unavailable := func(m *Machine) { m.Unavailable = true }
	b, c := machine("b"), machine("c")
	runPlanCases(t, map[string]planCase{
		"whatever its window, exclusion and pool": {two, []Machine{machine("a", requested, down, excluded, open("02:00", "04:00")), machine("b", old)}, verdicts{"a": goes}},
		"one at a time":               {two, []Machine{machine("a", requested), machine("b", requested)}, verdicts{"a": goes, "b": {reason: interlockv1.RenewalPendingReason, waitsFor: "a"}}},
		"before one that has expired": {two, []Machine{machine("a", expired, since(9)), machine("b", requested)}, verdicts{"a": renewalWaits, "b": goes}},

		"a member, if the others are healthy": {members, []Machine{machine("a", requested, down), b, c}, verdicts{"a": goes}},
		"not if one is not":                   {members, []Machine{machine("a", requested), b, machine("c", unavailable)}, verdicts{"a": renewalWaits}},
		"or is missing":                       {members, []Machine{machine("a", requested), b}, verdicts{"a": renewalWaits}},
		"for its age, only if all are":        {members, []Machine{machine("a", expired, unavailable), b, c}, verdicts{"a": renewalWaits}},
		"and one member at a time":            {members, []Machine{machine("a", expired), machine("b", expired), machine("c", requested)}, verdicts{"a": renewalWaits, "b": renewalWaits, "c": goes}},
	})
}

func TestARenewedMachineGoesOnlyOnceItIsReplaced(t *testing.T) {
	lenient := Pool{Kind: strategy.Rolling, Desired: 2, MaxUnavailable: 2}
	renewed := func(traits ...trait) Machine { return machine("a", append([]trait{byHand, requested}, traits...)...) }
	keep, isAside, b := func(m *Machine) { m.Renewal.Kept = true }, aside(stage.ForReplacement), machine("b")
	runPlanCases(t, map[string]planCase{
		"it is set aside":                 {lenient, []Machine{renewed(), b}, verdicts{"a": stepsAside}},
		"waits for a Machine to come":     {lenient, []Machine{renewed(isAside), b}, verdicts{"a": waitsFor("")}},
		"and to pass":                     {lenient, []Machine{renewed(isAside), b, machine("new", unpassed)}, verdicts{"a": waitsFor("new")}},
		"also one of its old template":    {lenient, []Machine{renewed(isAside), b, machine("new", old, unpassed)}, verdicts{"a": waitsFor("new")}},
		"and goes":                        {lenient, []Machine{renewed(isAside), b, machine("new")}, verdicts{"a": goes}},
		"a kept one stays":                {lenient, []Machine{renewed(keep), b}, verdicts{"a": {reason: interlockv1.ExcludedReason, setAside: stage.ForExclusion}}},
		"even dead, and it takes no slot": {lenient, []Machine{renewed(keep, unhealthy, aside(stage.ForExclusion)), machine("b", requested, limit("1")), machine("new")}, verdicts{"a": {reason: interlockv1.ExcludedReason}, "b": goes}},
	})
}
