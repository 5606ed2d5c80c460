package machine

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// memory is what this process has seen of each Machine. A new process rebuilds it from its first look at them.
type memory struct {
	mu       sync.Mutex
	machines map[client.ObjectKey]sighting
}

type sighting struct {
	// superseded are the resource versions that Interlock's latest writes replaced.
	superseded []string
	// ungoverned is the Machine's UID if it was seen without a policy: one that selects it later has come to it.
	ungoverned types.UID
	// conflicts counts the reconciles in a row that ended in one.
	conflicts int
}

func (m *memory) get(machine *clusterv1.Machine) sighting {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.machines[client.ObjectKeyFromObject(machine)]
}

func (m *memory) update(machine *clusterv1.Machine, change func(*sighting)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.machines == nil {
		m.machines = map[client.ObjectKey]sighting{}
	}
	key := client.ObjectKeyFromObject(machine)
	seen := m.machines[key]
	change(&seen)
	m.machines[key] = seen
}

func (m *memory) countConflict(machine *clusterv1.Machine, conflicted bool) (inARow int) {
	m.update(machine, func(seen *sighting) {
		if conflicted {
			inARow = seen.conflicts + 1
		}
		seen.conflicts = inARow
	})
	return inARow
}

func (m *memory) forget(key client.ObjectKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.machines, key)
}

func (m *memory) isSuperseded(machine *clusterv1.Machine) bool {
	return slices.Contains(m.get(machine).superseded, machine.ResourceVersion)
}
