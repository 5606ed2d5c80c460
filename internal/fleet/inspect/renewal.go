package inspect

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/policy"
)

// IsKept reports whether the Machine is to be replaced, and then kept as it is. Marking it for deletion ends that.
func IsKept(machine *clusterv1.Machine) bool {
	value, present := machine.Annotations[interlockv1.KeepAnnotation]
	return present && !text.IsNo(value) && policy.AsksToBeReplaced(machine) && !HasDeleteAnnotation(machine)
}

// BornAt is when the Machine's age counts from. A move or a restore creates the Machine again, but not its Node, which may be nil.
func BornAt(machine *clusterv1.Machine, node *corev1.Node) metav1.Time {
	if node != nil && node.CreationTimestamp.Before(&machine.CreationTimestamp) {
		return node.CreationTimestamp
	}
	return machine.CreationTimestamp
}

// ExpiresAt is when a Machine of that birth reaches the policies' maximum age. It is zero if they have none.
func ExpiresAt(born metav1.Time, policies policy.Set) time.Time {
	if maxAge := policies.MaxAge(); maxAge > 0 {
		return born.Add(maxAge)
	}
	return time.Time{}
}

// HasExpired reports whether a time from ExpiresAt has come.
func HasExpired(expiresAt, now time.Time) bool { return !expiresAt.IsZero() && !now.Before(expiresAt) }
