package rollout

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// memory is what this process has worked out for each Cluster. A new process works it out again from the records.
type memory struct {
	mu       sync.Mutex
	clusters map[client.ObjectKey]*remembered
}

// remembered is about one Cluster. restsUntil and queries belong to its reconcile, and the memory's mutex guards the rest.
type remembered struct {
	restsUntil time.Time
	queries    queries

	// answers count once published is set. They have no verdicts if no rollout concerns the Cluster.
	answers   rollout.Answers
	published bool
	// early are the Machines that asked before that.
	early []string
	// written is the Cluster after the last write, which the cache may not have yet. writing is the record of that write.
	written *clusterv1.Cluster
	writing string
	following
}

// following is what the last reconcile depended on. Each part is noted before it is read, so that no change falls between.
type following struct {
	machines, places bool
	waves            []labels.Selector
}

func (m *memory) of(key client.ObjectKey) *remembered {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.entry(key)
}

func (m *memory) entry(key client.ObjectKey) *remembered {
	if m.clusters == nil {
		m.clusters = map[client.ObjectKey]*remembered{}
	}
	if m.clusters[key] == nil {
		m.clusters[key] = &remembered{}
	}
	return m.clusters[key]
}

func (m *memory) change(key client.ObjectKey, change func(*remembered)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(m.entry(key))
}

// look does nothing for a Cluster that is not known.
func (m *memory) look(key client.ObjectKey, look func(*remembered)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if own := m.clusters[key]; own != nil {
		look(own)
	}
}

func (m *memory) forget(key client.ObjectKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if own := m.clusters[key]; own != nil {
		own.queries.keepOnly(nil)
		delete(m.clusters, key)
	}
}

func (m *memory) follow(key client.ObjectKey, note func(*following)) {
	m.change(key, func(own *remembered) { note(&own.following) })
}

// followers returns the Clusters that depend on something.
func (m *memory) followers(depends func(client.ObjectKey, following) bool) (keys []client.ObjectKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, own := range m.clusters {
		if depends(key, own.following) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (m *memory) willWrite(cluster *clusterv1.Cluster) {
	m.change(client.ObjectKeyFromObject(cluster), func(own *remembered) { own.writing = cluster.Annotations[interlockv1.StateAnnotation] })
}

func (m *memory) wrote(cluster *clusterv1.Cluster) {
	m.change(client.ObjectKeyFromObject(cluster), func(own *remembered) { own.written = cluster })
}

// isOwnWrite reports whether the Cluster has the record that was last written for it.
func (m *memory) isOwnWrite(cluster *clusterv1.Cluster) (is bool) {
	m.look(client.ObjectKeyFromObject(cluster), func(own *remembered) {
		is = own.writing != "" && own.writing == cluster.Annotations[interlockv1.StateAnnotation]
	})
	return is
}

// newest returns the cached Cluster, or what has been written over it.
func (m *memory) newest(cached *clusterv1.Cluster) *clusterv1.Cluster {
	newest := cached
	m.look(client.ObjectKeyFromObject(cached), func(own *remembered) {
		if own.written == nil || own.written.UID != cached.UID {
			return
		}
		if order, err := resourceversion.CompareResourceVersion(own.written.ResourceVersion, cached.ResourceVersion); err == nil && order > 0 {
			newest = own.written
		}
	})
	return newest
}

// Answers returns the latest for a Cluster. They are shared, and must not be changed.
func (r *Reconciler) Answers(cluster client.ObjectKey) (answers rollout.Answers) {
	r.memory.look(cluster, func(own *remembered) { answers = own.answers })
	return answers
}

// Verdict returns the latest for a Machine, which is woken when that changes.
func (r *Reconciler) Verdict(machine *clusterv1.Machine) (verdict rollout.Verdict) {
	r.memory.change(load.ClusterKey(machine), func(own *remembered) {
		switch {
		case !own.published:
			own.early = append(own.early, machine.Name)
		case own.answers.Verdicts == nil:
			verdict = rollout.Unpaced
		default:
			verdict = own.answers.Verdicts[machine.Name]
		}
	})
	return verdict
}

// publish hands out the answers, and wakes those for whom they have changed. f is nil if no rollout concerns the Cluster.
func (p *pass) publish(f *fleet.Fleet, answers rollout.Answers) {
	if f == nil {
		answers = rollout.Answers{}
	} else {
		for _, m := range f.Members {
			if _, inPool := answers.Verdicts[m.Name]; !inPool {
				answers.Verdicts[m.Name] = rollout.Unpaced
			}
		}
	}
	var before rollout.Answers
	var toWake []string
	var wasUnpaced bool
	p.memory.change(p.key, func(own *remembered) {
		before, toWake, wasUnpaced = own.answers, own.early, own.published && own.answers.Verdicts == nil
		own.answers, own.early, own.published = answers, nil, true
	})
	for name, verdict := range answers.Verdicts {
		if verdict != before.Verdicts[name] && (!wasUnpaced || verdict != rollout.Unpaced) {
			toWake = append(toWake, name)
		}
	}
	for name := range before.Verdicts {
		if f == nil {
			toWake = append(toWake, name)
		}
	}
	for _, name := range toWake {
		p.WakeMachine(client.ObjectKey{Namespace: p.key.Namespace, Name: name})
	}
	if len(toWake) > 0 || !maps.Equal(before.Paces, answers.Paces) {
		p.Replan(p.key)
	}
}
