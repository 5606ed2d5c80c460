package workload

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Admit takes one of the places that a Cluster has among a controller's workers, so that one whose API has gone
// silent cannot tie up them all until a health probe notices. If none is free, the object is woken when one is.
func (t *Tracker) Admit(controller string, object, clusterKey client.ObjectKey, places int) (leave func(), admitted bool) {
	key, who := shareKey{controller, clusterKey}, wakeUp{reader: reader{controller, object}}
	if c := t.find(clusterKey); c != nil {
		who.urgent = c.isUrgent(who.reader)
	}
	if !t.shares.enter(key, who, places) {
		return nil, false
	}
	return func() { t.wake(t.shares.leave(key, places)) }, true
}

type shareKey struct {
	controller string
	cluster    client.ObjectKey
}

// shares has the Clusters that some worker is busy with.
type shares struct {
	mu   sync.Mutex
	busy map[shareKey]*share
}

type share struct {
	running int
	// urgent and ordinary were turned away, in this order. waiting has both.
	urgent, ordinary []wakeUp
	waiting          sets.Set[wakeUp]
}

func (all *shares) enter(key shareKey, who wakeUp, places int) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.busy[key]
	if s == nil {
		if all.busy == nil {
			all.busy = map[shareKey]*share{}
		}
		s = &share{waiting: sets.New[wakeUp]()}
		all.busy[key] = s
	}
	switch {
	case s.running < places && (who.urgent || len(s.urgent) == 0):
		s.running++
		return true
	case s.waiting.Has(who):
	case who.urgent:
		s.urgent = append(s.urgent, who)
	default:
		s.ordinary = append(s.ordinary, who)
	}
	s.waiting.Insert(who)
	return false
}

// leave returns whom to wake. Those may not come back, as when a Machine is gone, so the last to leave wakes all.
func (all *shares) leave(key shareKey, places int) []wakeUp {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.busy[key]
	if s.running--; s.running == 0 {
		delete(all.busy, key)
		return append(s.urgent, s.ordinary...)
	}
	var next []wakeUp
	for _, line := range []*[]wakeUp{&s.urgent, &s.ordinary} {
		n := min(len(*line), places-s.running-len(next))
		next, *line = append(next, (*line)[:n]...), (*line)[n:]
	}
	s.waiting.Delete(next...)
	return next
}
