package fleet

import (
	"cmp"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/record"
)

// minMembersToRenew is the smallest control plane that keeps its quorum, and can lose no more, with one member gone.
const minMembersToRenew = 3

// BornAt is inspect.BornAt for readers that cannot see the Node.
func (m *Member) BornAt() metav1.Time { return cmp.Or(m.Record.BornAt, m.CreationTimestamp) }

// ExpiresAt is zero if no policy limits the Machine's age.
func (m *Member) ExpiresAt() time.Time { return inspect.ExpiresAt(m.BornAt(), m.Policies) }

// CannotRenew says why Interlock must not delete the Machine to have it replaced, or returns "".
func (f *Fleet) CannotRenew(m *Member) string {
	const useRollout = "To replace its Machines, set its spec.rollout.after"
	switch pool := f.Pools[m.Owner]; {
	case m.Owner == (record.Owner{}):
		return "it has no owner that would make another Machine"
	case m.Owner.Kind == machinePoolKind:
		return fmt.Sprintf("the provider of %s decides whether it makes another instance", m.Owner)
	case pool == nil:
		return fmt.Sprintf("%s is being deleted, or is not known to make another Machine", m.Owner)
	case pool.Kind != strategy.ControlPlane:
		return ""
	case m.Owner.Kind != kubeadmControlPlaneKind:
		return fmt.Sprintf("%s is not known to remove the etcd member of a Machine that someone else deletes. Have it roll out instead", m.Owner)
	case pool.Desired < minMembersToRenew:
		return fmt.Sprintf("%s has fewer than %d members, and makes no replacement until this one is gone. %s", m.Owner, minMembersToRenew, useRollout)
	case m.Outdated:
		return fmt.Sprintf("it is outdated, so the rollout of %s replaces it", m.Owner)
	case inspect.IsKept(m.Machine):
		return fmt.Sprintf("%s does nothing while it has a deleting Machine, so none can be kept", m.Owner)
	default:
		return ""
	}
}
