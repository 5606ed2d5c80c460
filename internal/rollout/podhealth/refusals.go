package podhealth

import (
	"maps"
	"slices"
	"time"

	"github.com/capi-interlock/interlock/internal/lib/podstatus"
)

const (
	// evictionsCountFor is how long an eviction by a kubelet is held against its Node.
	evictionsCountFor = 10 * time.Minute
	// A kubelet may refuse several pods at one moment by chance. It is not chance if one Node refuses repeatedRefusals
	// pods over at least repeatedRefusalsSpan.
	repeatedRefusals, repeatedRefusalsSpan = 3, 30 * time.Second
)

func (j *judge) isRecentEviction(p *Pod) bool {
	return p.refusal == podstatus.Evicted && j.now < p.changed+seconds(evictionsCountFor)
}

// weighRefusals sorts the refused pods among ended. counted are failures. doubtful may have been refused by chance, and
// are too recent to tell.
func (j *judge) weighRefusals(t *evidence, ended, healthy []*Pod) (counted, doubtful []*Pod) {
	by := map[podstatus.Refusal][]*Pod{}
	for _, p := range ended {
		// A rejection no longer counts once a later pod works. An eviction still does, because the evicted pod worked
		// at first too.
		madeUpFor := slices.ContainsFunc(healthy, func(later *Pod) bool { return later.created >= p.created })
		if j.isRecentEviction(p) || (p.phase == refused && p.refusal != podstatus.Evicted && !madeUpFor) {
			by[p.refusal] = append(by[p.refusal], p)
		}
	}
	for refusal, pods := range by {
		if j.isSystematic(t, refusal, pods) {
			counted = append(counted, pods...)
		} else {
			doubtful = append(doubtful, slices.DeleteFunc(pods, func(p *Pod) bool { return j.now >= p.changed+seconds(recentCrash) })...)
		}
	}
	return counted, doubtful
}

func (j *judge) isSystematic(t *evidence, refusal podstatus.Refusal, pods []*Pod) bool {
	switch refusal {
	case podstatus.Unsupported:
		return true
	case podstatus.Evicted:
		// If the last witness is evicted, no second eviction can come, and the soak would pass on empty Nodes.
		wasLastWitness := t.canWitness() && !j.hasWitness
		return len(pods) >= 2 || (j.New.Has(pods[0].Node) && (wasLastWitness || j.newNodesEvict()))
	default:
		byNode := map[string][]int64{}
		for _, p := range pods {
			byNode[p.Node] = append(byNode[p.Node], p.changed)
		}
		return slices.ContainsFunc(slices.Collect(maps.Values(byNode)), func(times []int64) bool {
			return len(times) >= repeatedRefusals && slices.Max(times)-slices.Min(times) >= seconds(repeatedRefusalsSpan)
		})
	}
}

// newNodesEvict reports whether at least half of the new Nodes have recently evicted pods, and at least two pods in
// all.
func (j *judge) newNodesEvict() bool {
	total := 0
	for _, n := range j.evictions {
		total += n
	}
	return total >= 2 && 2*len(j.evictions) >= len(j.New)
}
