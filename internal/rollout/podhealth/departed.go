package podhealth

import (
	"maps"
	"slices"
	"sync"
	"time"
	"unique"
)

const (
	// departedFor outlasts the longest that a pod counts for once it has ended.
	departedFor = 15 * time.Minute
	// departedAlike is enough to tell chance from a loop. maxDeparted bounds the memory.
	departedAlike, maxDeparted = 4, 10_000
)

// Departed keeps pods that have been deleted, for as long as they are evidence. A StatefulSet or DaemonSet deletes a
// refused pod at once, long before the next reading, and the pods of a dead Node go with it. It is safe for concurrent use.
type Departed struct {
	mu   sync.Mutex
	kept map[departure]departures
}

// departure is what makes two pods the same evidence.
type departure struct {
	template unique.Handle[Template]
	node     string
	phase    phase
}

type departures struct {
	pods []*Pod
	last time.Time
}

// Add takes the last that was seen of a pod.
func (d *Departed) Add(p Pod, now time.Time) {
	key, limit := departure{p.template, p.Node, p.phase}, departedAlike
	switch {
	case p.Node == "", p.daemon && p.phase != refused:
		return
	case !p.hasEnded() || p.phase == removed:
		// All that it shows is that its Node has taken pods.
		p.phase, p.ready = removed, false
		key, limit = departure{node: p.Node, phase: removed}, 1
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.kept == nil {
		d.kept = map[departure]departures{}
	}
	pods := d.kept[key].pods
	if len(pods) == 0 && len(d.kept) >= maxDeparted {
		return
	}
	// The first ones and the latest show how long it has gone on.
	d.kept[key] = departures{append(slices.Clone(pods[:min(len(pods), limit-1)]), &p), now}
}

// List returns those that have not expired, in no order.
func (d *Departed) List(now time.Time) (pods []*Pod) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.kept, func(_ departure, alike departures) bool { return now.Sub(alike.last) >= departedFor })
	for _, alike := range d.kept {
		pods = append(pods, alike.pods...)
	}
	return pods
}
