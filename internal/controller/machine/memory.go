package machine

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/drain"
)

// memory is what this process has seen of each Machine. A new process does without, at the cost of a little more work.
type memory struct {
	mu       sync.Mutex
	machines map[client.ObjectKey]sighting
}

type sighting struct {
	// superseded are the resource versions that the last reconcile's writes replaced.
	superseded []string
	// ungoverned is the Machine's UID if it was seen without a policy. A policy that selects it later adopts it.
	ungoverned types.UID
	// conflicts counts the reconciles in a row that ended in one.
	conflicts int
	refusals  drain.Refusals
	attempts  drain.Attempts
}

// replace notes a write, and returns the Machine after it.
func (s *sighting) replace(before, after *clusterv1.Machine) *clusterv1.Machine {
	if after.ResourceVersion != before.ResourceVersion {
		s.superseded = append(s.superseded, before.ResourceVersion)
	}
	return after
}

// recall is for the start of a reconcile, which has written nothing yet.
func (m *memory) recall(key client.ObjectKey) sighting {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen := m.machines[key]
	seen.superseded = nil
	return seen
}

func (m *memory) keep(key client.ObjectKey, seen sighting) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.machines == nil {
		m.machines = map[client.ObjectKey]sighting{}
	}
	m.machines[key] = seen
}

func (m *memory) forget(key client.ObjectKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.machines, key)
}

func (m *memory) isSuperseded(machine *clusterv1.Machine) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Contains(m.machines[client.ObjectKeyFromObject(machine)].superseded, machine.ResourceVersion)
}
