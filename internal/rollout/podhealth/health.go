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
	// unstable has shown signs of failing, and may yet recover.
	unstable
	failing
)

// healthOf classifies a running pod. The pod gets at least toStart seconds from its creation to become Ready.
func (j *judge) healthOf(p *Pod, toStart int64) health {
	switch suspect := j.now < p.suspectUntil; {
	case p.down, p.looping && suspect, !p.ready && j.now >= max(j.overdueAt(p), p.created+toStart):
		return failing
	case suspect, p.runtimeRefuses, p.lacksSandbox && j.now >= p.changed+seconds(usualSandbox):
		return unstable
	case p.ready && j.now >= p.steadyAt:
		return healthy
	default:
		return starting
	}
}

// overdueAt is when a pod that is not Ready has been so for too long.
func (j *judge) overdueAt(p *Pod) int64 {
	if p.lacksSandbox && j.reportsSandbox.Has(p.Node) {
		return p.changed + seconds(sandboxTimeout)
	}
	return p.overdue
}

// sortByHealth groups pods by health, including those that their kubelets have refused. A Job's pods need never be
// Ready, so they are included only if they could not start, or have succeeded.
func (j *judge) sortByHealth(t *evidence, on podGroup, toStart int64) (by [failing + 1][]*Pod) {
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
	counted, doubtful := j.weighRefusals(t, on.ended, by[healthy])
	by[failing], by[unstable] = append(by[failing], counted...), append(by[unstable], doubtful...)
	return by
}

// judgePods compares how a template's pods fare on the new Nodes with how they fare elsewhere.
func (j *judge) judgePods(t *evidence) finding {
	if len(t.onNew.running)+len(t.onNew.ended) == 0 {
		return finding{}
	}
	toStart := t.timeToStart()
	by := j.sortByHealth(t, t.onNew, toStart)
	unwell := slices.Concat(by[starting:]...)
	// If most of the pods work on the new Nodes, the image is not why the others fail.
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
	case outnumbers(len(by[failing]) + len(by[unstable])), t.moved && len(by[healthy]) == 0:
		return t.finding(interlockv1.CheckUnknown, "has yet to work on new Nodes, but %s: %s", because, describePods(unwell))
	default:
		return finding{}
	}
}

// timeToStart is twice the time that the quickest pod on other Nodes took to become Ready. Slower pods are no guide,
// because their Ready condition may have changed since they started.
func (t *evidence) timeToStart() int64 {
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

// others counts a template's pods on trusted Nodes. recent counts only those created since the rollout began. They are
// the fair comparison when only new pods fail, for example because a Secret has been deleted.
type others struct {
	all, recent tally
	starting    int
}

func (j *judge) countOthers(t *evidence, toStart int64) (o others) {
	for h, pods := range j.sortByHealth(t, t.elsewhere, toStart) {
		for _, p := range pods {
			switch {
			case health(h) == unstable && p.hasEnded():
				// One refusal may be chance.
			case health(h) == starting && (p.ready || p.restarting || p.changed-p.created < seconds(runTimeout)):
				// An old pod that has become unready does not count as starting: an outage may crash some pods at once,
				// and only make others unready.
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
