// Package board keeps the plan for one Cluster: which Machines may start to drain, and what the others wait for. The
// Cluster is planned once for a whole burst of changes, and each Machine reads its own answer. It may import planner,
// fleet, rollout and readiness, but no client, and reads no clock.
//
// Answers that only hold a Machine come from the cache. A grant, which lets a Machine go or sets it aside, is made
// only on a live read, and counts as carried out until the Machine shows that it has been. So neither a slow cache nor
// two Machines at once can take one drain slot twice.
//
// Nothing here has to outlive the process: a grant that was not stored is made again.
package board

import (
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/record"
)

// GrantLasts is how long a grant can be claimed after its live read has ended. After that it needs a new live read.
const GrantLasts = 5 * time.Second

// Answer is what the plan says about one Machine. It is zero until the Machine has been planned for.
type Answer struct {
	// Cause and Outdated say why the Machine was deleted. They are set until its record has them.
	Cause    interlockv1.DeletionCause
	Outdated bool

	Decision planner.Decision
	// Owner is set with a Decision. SelectorKeys are the label keys in its selector, if the Machine is to be set aside.
	Owner        record.Owner
	SelectorKeys []string

	// GateHooks are hook gates that a replacement must run, from a policy that governs only the Machine it replaces.
	GateHooks []string

	// Err is why a cause or a decision is missing.
	Err error
}

func (a Answer) equal(b Answer) bool {
	return a.Cause == b.Cause && a.Outdated == b.Outdated && a.Decision == b.Decision && a.Owner == b.Owner &&
		slices.Equal(a.SelectorKeys, b.SelectorKeys) && slices.Equal(a.GateHooks, b.GateHooks) &&
		(a.Err == b.Err || fmt.Sprint(a.Err) == fmt.Sprint(b.Err)) //nolint:errorlint // not a search of the chain
}

// Board is the plan for one Cluster. Its zero value is empty. Calls of Plan must not overlap.
type Board struct {
	mu sync.Mutex
	// entries are by Machine name. The map is replaced, never changed, so that a plan can read it without the lock.
	entries map[string]entry
	// asking are the Machines that have lacked an answer since the last plan began.
	asking sets.Set[string]
	// claimed are the Machines that are storing their grant right now.
	claimed sets.Set[string]
}

type entry struct {
	Answer
	uid   types.UID
	grant grant
}

// grant is zero if the Machine has none.
type grant struct {
	planner.Grant
	// readAt is when the live read behind the grant ended.
	readAt time.Time
	// machineVersion and nodeVersion are the resource versions that the latest plan saw.
	machineVersion, nodeVersion string
}

func (g grant) usable(decision planner.Decision, now time.Time) bool {
	return g.Grant != (planner.Grant{}) && g.Grant == decision.Grant() && now.Sub(g.readAt) < GrantLasts
}

// Read returns the Machine's answer. It leaves out a decision whose grant has expired, so that the Machine asks again
// instead of preparing a claim that must fail.
func (b *Board) Read(machine *clusterv1.Machine, now time.Time) Answer {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entries[machine.Name]
	if e.uid != machine.UID {
		return Answer{}
	}
	if e.Decision.Grant() != (planner.Grant{}) && !e.grant.usable(e.Decision, now) {
		e.Decision = planner.Decision{}
	}
	return e.Answer
}

// Ask notes that a Machine lacks an answer. The caller must then trigger Plan.
func (b *Board) Ask(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.asking = insert(b.asking, name)
}

// Claim reports whether the decision that a Machine has read is still its grant, and was made for the Machine and
// its Node as they are now. If so, the grant is not withdrawn until Release. The Node may be nil.
func (b *Board) Claim(machine *clusterv1.Machine, node *corev1.Node, decision planner.Decision, now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entries[machine.Name]
	if e.Decision != decision || !e.grant.usable(decision, now) ||
		e.grant.machineVersion != machine.ResourceVersion || e.grant.nodeVersion != versionOf(node) {
		return false
	}
	b.claimed = insert(b.claimed, machine.Name)
	return true
}

// Release ends a claim, whether or not the grant was stored. The caller must then trigger Plan.
func (b *Board) Release(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.claimed, name)
}

// Clear withdraws every answer, and every grant that is not claimed.
func (b *Board) Clear() {
	b.begin()
	b.publish(map[string]entry{})
}

// Idle reports whether no Machine has an answer, or wants one.
func (b *Board) Idle() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.entries)+len(b.asking) == 0
}

// begin returns the current entries and the Machines that have asked, and resets the latter.
func (b *Board) begin() (entries map[string]entry, asking sets.Set[string]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	asking, b.asking = b.asking, nil
	return b.entries, asking
}

// publish replaces the entries. It returns the Machines that have something new to read.
func (b *Board) publish(entries map[string]entry) (changed []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name := range b.claimed {
		e := entries[name]
		if old := b.entries[name]; e.grant.Grant != old.grant.Grant {
			e.uid, e.grant = old.uid, old.grant
			entries[name] = e
		}
	}
	for name, e := range entries {
		if old := b.entries[name]; e.uid != old.uid || e.grant != old.grant || !e.equal(old.Answer) {
			changed = append(changed, name)
		}
	}
	for name, old := range b.entries {
		if _, kept := entries[name]; !kept && len(old.GateHooks) > 0 {
			changed = append(changed, name)
		}
	}
	b.entries = entries
	slices.Sort(changed)
	return changed
}

func insert(set sets.Set[string], name string) sets.Set[string] {
	if set == nil {
		return sets.New(name)
	}
	return set.Insert(name)
}

func versionOf(node *corev1.Node) string {
	if node == nil {
		return ""
	}
	return node.ResourceVersion
}
