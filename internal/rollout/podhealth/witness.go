package podhealth

import "slices"

// Witness says whether the pods that a rollout has moved have tried its new Nodes. Agents and Jobs do not count: no
// drain moves them.
type Witness int

// The answers, from the weakest evidence to the strongest.
const (
	// NoWitness means that none has, and that the old Nodes have no pod to move.
	NoWitness Witness = iota
	// WitnessOnOldNode means that none has, and that another drain would move some.
	WitnessOnOldNode
	// WitnessAwaited means that a moved pod is starting on a new Node, has been refused by one, or has yet to get a Node.
	WitnessAwaited
	// Witnessed means that a moved pod runs on a new Node, well or not.
	Witnessed
)

// FindWitness looks at the same pods as Judge.
func FindWitness(pods []*Pod, scope Scope) (best Witness) {
	j := newJudge(scope)
	hasRun := func(p *Pod) bool { return p.ready || j.healthOf(p, 0) != starting }
	wouldMove := func(p *Pod) bool { return p.ready && j.Old.Has(p.Node) }
	for _, t := range j.evidenceOf(pods) {
		switch {
		case t.canWitness() && slices.ContainsFunc(t.onNew.running, hasRun):
			return Witnessed
		case t.canWitness() && !j.Overruled.Has(t.digest) && (len(t.onNew.running) > 0 || t.unbound || j.isRefusedOnNew(t)):
			best = WitnessAwaited
		case !t.job && !t.daemon && slices.ContainsFunc(t.elsewhere.running, wouldMove):
			best = max(best, WitnessOnOldNode)
		}
	}
	return best
}

func (t *evidence) canWitness() bool { return t.moved && !t.job && !t.daemon }

// isRefusedOnNew reports whether a new Node has refused a pod of the template, and that still counts or may yet.
func (j *judge) isRefusedOnNew(t *evidence) bool {
	counted, doubtful := j.weighRefusals(t, t.onNew.ended, nil)
	return len(counted)+len(doubtful) > 0
}
