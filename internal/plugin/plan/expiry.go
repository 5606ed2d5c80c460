package plan

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/lib/text"
)

// checkExpiry says when the Machine would be replaced for its age.
func (p *planner) checkExpiry(s subject, node *corev1.Node) {
	const reason = "Expires"
	expiresAt := inspect.ExpiresAt(inspect.BornAt(s.Machine, node), s.Policies)
	switch refusal := p.Fleet.CannotRenew(s.Member); {
	case expiresAt.IsZero():
	case refusal != "":
		p.add(Warning, reason, "maxAgeSeconds would not replace the Machine: "+refusal, s.Name)
	case inspect.HasExpired(expiresAt, p.Now):
		p.add(Warning, reason, "the Machine is past maxAgeSeconds already. Such Machines are replaced one at a time in each pool, the oldest first", s.Name)
	default:
		// Machines of one hour share a finding.
		p.add(Note, reason, "the Machine expires in the hour from "+text.Time(expiresAt.Truncate(time.Hour)), s.Name)
	}
}
