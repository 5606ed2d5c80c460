package podhealth

import (
	"slices"
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

// usualSandbox is longer than a pod takes to get its sandbox, when nothing is wrong.
const usualSandbox = time.Minute

// health is how one pod is doing.
type health int

const (
	healthy health = iota
	starting
	// shaky has shown signs of failing, and may yet recover.
	shaky
	failing
)

// healthOf gives a pod at least so many seconds from its creation to start.
func (j *judge) healthOf(p *Pod, toStart int64) health {
	suspect, overdue := j.now < p.suspectUntil, p.overdue
	if p.lacksSandbox && j.tellSandbox.Has(p.Node) {
		overdue = p.changed + seconds(sandboxPatience)
	}
	switch {
	case p.down, p.looping && suspect, !p.ready && j.now >= max(overdue, p.created+toStart):
		return failing
	case suspect, p.runtimeRefuses, p.lacksSandbox && j.now >= p.changed+seconds(usualSandbox):
		return shaky
	case p.ready && j.now >= p.steadyAt:
		return healthy
	default:
		return starting
	}
}

// sortByHealth takes in the pods that their kubelets have refused. A Job's pods need not ever be Ready, so of
// those it takes only the ones that could not start, or have succeeded.
func (j *judge) sortByHealth(t *trial, on side, toStart int64) (by [failing + 1][]*Pod) {
	for _, p := range on.running {
		if !t.job || p.lacksSandbox || p.runtimeRefuses {
			h := j.healthOf(p, toStart)
			by[h] = append(by[h], p)
		}
	}
	for _, p := range on.ended {
		if p.phase == succeeded {
			by[healthy] = append(by[healthy], p)
		}
	}
	counted, doubtful := j.weighRefusals(on.ended, by[healthy])
	by[failing], by[shaky] = append(by[failing], counted...), append(by[shaky], doubtful...)
	return by
}

// judgePods compares how a template's pods fare on the new Nodes with how they fare elsewhere.
func (j *judge) judgePods(t *trial) finding {
	if len(t.onNew.running)+len(t.onNew.ended) == 0 {
		return finding{}
	}
	toStart := t.timeToStart()
	by := j.sortByHealth(t, t.onNew, toStart)
	unwell := slices.Concat(by[starting:]...)
	// Where most pods work on the new Nodes, those that do not have troubles of their own.
	if len(unwell) == 0 || len(unwell) < len(by[healthy]) {
		return finding{}
	}
	var because string
	others := j.countOthers(t, toStart)
	switch {
	case others.all.mostlyUnwell(), others.recent.mostlyUnwell():
		return finding{}
	case others.all.well > 0 && t.job:
		because = "has succeeded on other Nodes"
	case others.all.well > 0:
		because = "is Ready on other Nodes"
	case t.moved:
		because = "was Ready before its Node was drained"
	default:
		// Nothing shows that this template has ever worked.
		return finding{}
	}
	switch outnumbers := func(pods int) bool { return pods > 0 && pods >= len(by[healthy]) }; {
	case outnumbers(len(by[failing])) && (others.all.well > 0 || others.starting == 0):
		return t.finding(interlockv1.CheckFailed, "fails on new Nodes, but %s: %s", because, describePods(by[failing]))
	case outnumbers(len(by[failing]) + len(by[shaky])), t.moved && len(by[healthy]) == 0:
		return t.finding(interlockv1.CheckUnknown, "has yet to work on new Nodes, but %s: %s", because, describePods(unwell))
	default:
		return finding{}
	}
}

// timeToStart is twice what the quickest of the pods elsewhere took. The others may have been unready since.
func (t *trial) timeToStart() int64 {
	quickest := seconds(longestStart)
	for _, p := range t.elsewhere.running {
		if p.ready {
			quickest = min(quickest, p.changed-p.created)
		}
	}
	if quickest == seconds(longestStart) {
		return 0
	}
	return 2 * quickest
}

type tally struct{ well, unwell int }

func (t *tally) add(well bool) {
	if well {
		t.well++
	} else {
		t.unwell++
	}
}

func (t *tally) mostlyUnwell() bool { return t.unwell > 0 && t.unwell >= t.well }

// others sums up a template's pods on trusted Nodes. The recent ones are the fair comparison if what is broken is
// only the start, as with a Secret that has been deleted.
type others struct {
	all, recent tally
	starting    int
}

func (j *judge) countOthers(t *trial, toStart int64) (o others) {
	for h, pods := range j.sortByHealth(t, t.elsewhere, toStart) {
		for _, p := range pods {
			switch {
			case health(h) == shaky && p.hasEnded():
				// One refusal may be chance.
			case health(h) == starting && (p.ready || p.restarting || p.changed-p.created < seconds(runPatience)):
				// A pod that has long been there gets no such patience: an outage may crash some pods at once, and
				// only make others unready.
				o.starting++
			default:
				if o.all.add(health(h) == healthy); p.created >= j.Since.Unix() {
					o.recent.add(health(h) == healthy)
				}
			}
		}
	}
	return o
}
