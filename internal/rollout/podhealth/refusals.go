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
	// A kubelet may turn several pods away in one moment by chance. So many on one Node, over so long, are no chance.
	turnedAwayOften, turnedAwayFor = 3, 30 * time.Second
)

func (j *judge) isRecentEviction(p *Pod) bool {
	return p.refusal == podstatus.Evicted && j.now < p.changed+seconds(evictionsCountFor)
}

// weighRefusals goes over the ended pods of one template on one side. It returns those that count as failing, and
// those that may have been chance and are too recent to tell.
func (j *judge) weighRefusals(ended, healthy []*Pod) (counted, doubtful []*Pod) {
	by := map[podstatus.Refusal][]*Pod{}
	for _, p := range ended {
		// A pod that was rejected is made up for by a later one that works. An evicted one had worked too.
		madeUpFor := slices.ContainsFunc(healthy, func(later *Pod) bool { return later.created >= p.created })
		if j.isRecentEviction(p) || (p.phase == refused && p.refusal != podstatus.Evicted && !madeUpFor) {
			by[p.refusal] = append(by[p.refusal], p)
		}
	}
	for refusal, pods := range by {
		if j.isNoChance(refusal, pods) {
			counted = append(counted, pods...)
		} else {
			doubtful = append(doubtful, slices.DeleteFunc(pods, func(p *Pod) bool { return j.now >= p.changed+seconds(recentCrash) })...)
		}
	}
	return counted, doubtful
}

func (j *judge) isNoChance(refusal podstatus.Refusal, pods []*Pod) bool {
	switch refusal {
	case podstatus.Unsupported:
		return true
	case podstatus.Evicted:
		return len(pods) >= 2 || (j.New.Has(pods[0].Node) && j.newNodesEvict())
	default:
		byNode := map[string][]int64{}
		for _, p := range pods {
			byNode[p.Node] = append(byNode[p.Node], p.changed)
		}
		return slices.ContainsFunc(slices.Collect(maps.Values(byNode)), func(times []int64) bool {
			return len(times) >= turnedAwayOften && slices.Max(times)-slices.Min(times) >= seconds(turnedAwayFor)
		})
	}
}

// newNodesEvict reports whether the new Nodes have evicted more than one pod of late, and at least half of them have.
func (j *judge) newNodesEvict() bool {
	total := 0
	for _, n := range j.evictions {
		total += n
	}
	return total >= 2 && 2*len(j.evictions) >= len(j.New)
}
