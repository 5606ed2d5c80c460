package rollout

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/policy"
)

// updatePlace takes, keeps or gives up the Cluster's place: its permission to roll under every maxConcurrentClusters.
func (c *cluster) updatePlace() {
	before := c.Record.Place
	var limits []policy.ClusterLimit
	for _, r := range c.runs {
		if r.needsPlace(before != nil && before.Taken) {
			limits = append(limits, r.pool.Rules.ClusterLimits...)
		}
	}
	slices.SortFunc(limits, func(a, b policy.ClusterLimit) int { return cmp.Compare(a.Policy, b.Policy) })
	limits = slices.Compact(limits)

	var full policy.ClusterLimit
	if len(limits) > 0 {
		c.out.Record.Place, full = c.claim(limits)
	}
	for _, r := range c.runs {
		if r.record.Finished || len(r.pool.Rules.ClusterLimits) == 0 || r.hasPlace() {
			continue
		}
		limit := cmp.Or(full, r.pool.Rules.ClusterLimits[0])
		r.pace.LimitingPolicy = limit.Policy
		r.pace.ClusterLimit = holding(interlockv1.WaitingForClusterReason,
			"policy %s lets %d of its Clusters roll at once, and this one waits for one of those to finish. To go on sooner, raise maxConcurrentClusters", limit.Policy, limit.Limit)
		if r.needsPlace(false) {
			r.waitFor(wait{Hold: r.pace.ClusterLimit})
		}
	}
}

func (r *run) hasPlace() bool {
	place := r.out.Record.Place
	return place != nil && place.Taken && !slices.ContainsFunc(r.pool.Rules.ClusterLimits, func(l policy.ClusterLimit) bool {
		return !slices.Contains(place.Policies, l.Policy)
	})
}

// needsPlace is false while something else holds the pool. Otherwise production could keep the place from the canary
// Cluster that carries its fix.
func (r *run) needsPlace(hasOne bool) bool {
	if r.Paused || !r.underWay() || r.pace.Stop != (Hold{}) {
		return false
	}
	paced := func(m *Machine) bool { return isOld(m) && !r.isOfHaltedRevision(m) && !m.WaitsForPods }
	waitsForOthers := r.pace.OtherPool != Hold{} || (r.wait != nil && r.wait.Reason == interlockv1.WaitingForPromotionReason)
	switch {
	case hasOne && r.count(func(m *Machine) bool { return paced(m) && m.Stage == stage.Leaving && (!m.Drained || !waitsForOthers) }) > 0:
		return true
	case waitsForOthers, r.isStoppedByPods():
		return false
	case hasOne && r.count(paced) == 0:
		// Its last soak, or its last replacement, has yet to end.
		return r.record.Replaces
	}
	return r.count(func(m *Machine) bool {
		asks := m.Stage == stage.Waiting || m.Stage == stage.Candidate
		return paced(m) && !m.OutOfWindow && (asks || (hasOne && !r.pool.OnDelete))
	}) > 0
}

// isStoppedByPods is true if the owner deletes no more Machines until one that waits for its pods is gone.
func (r *run) isStoppedByPods() bool {
	return r.count(func(m *Machine) bool { return m.WaitsForPods && !m.AsideForPods }) > 0 &&
		r.count(func(m *Machine) bool { return isOld(m) && m.Stage == stage.Waiting }) == 0
}

// claim returns the Cluster's place and, if the Cluster has to wait, the limit that is full.
func (c *cluster) claim(limits []policy.ClusterLimit) (*interlockv1.ClusterPlace, policy.ClusterLimit) {
	now := metav1.NewMicroTime(c.Now.Truncate(time.Microsecond))
	place := &interlockv1.ClusterPlace{Since: now}
	for _, limit := range limits {
		place.Policies = append(place.Policies, limit.Policy)
	}
	before := cmp.Or(c.Record.Place, place)
	place.Since = before.Since
	self := c.Peer
	self.Record.Place = before

	neighbours := c.Directory.Neighbours(c.Peer)
	for _, limit := range limits {
		keeps, ahead := before.Taken && slices.Contains(before.Policies, limit.Policy), 0
		for _, other := range neighbours {
			if other.claims(limit.Policy, self) && other.isAheadOf(self, keeps) {
				ahead++
			}
		}
		if ahead >= limit.Limit {
			return place, limit
		}
	}
	if !before.Taken || slices.ContainsFunc(place.Policies, func(name string) bool { return !slices.Contains(before.Policies, name) }) {
		place.Since, c.out.TookPlace = now, limits
	}
	if slices.ContainsFunc(neighbours, func(other Peer) bool {
		return other.Paused && other.Record.Place != nil && other.Record.Place.Taken && other.Record.Place.Since.After(place.Since.Time)
	}) {
		// The paused Cluster lost its place. A later Since keeps it from taking the place back when it is unpaused.
		place.Since = now
	}
	place.Taken = true
	return place, policy.ClusterLimit{}
}

// claims reports whether p has, or waits for, a place that self wants too.
func (p Peer) claims(policyName string, self Peer) bool {
	return p.Name != self.Name && !p.Paused && p.Record.Place != nil && slices.Contains(p.Record.Place.Policies, policyName)
}

// isAheadOf ranks Clusters that have a place before those that wait, and otherwise by time. It ignores waiting Clusters of
// other managers, because a manager that has stopped would block the queue for ever.
func (p Peer) isAheadOf(self Peer, selfHasPlace bool) bool {
	theirs := p.Record.Place
	if theirs.Taken != selfHasPlace {
		return theirs.Taken
	}
	order := cmp.Or(theirs.Since.Compare(self.Record.Place.Since.Time), cmp.Compare(p.Name, self.Name))
	if theirs.Taken {
		// After an unpause, too many Clusters may have a place. The last to take its place is rolling, and keeps it.
		return order > 0
	}
	return order < 0 && !p.OtherManager
}

// Overbooked reports whether the place that self has just taken exceeds a limit. Two managers may both take the last
// place. Each checks after its write, so at least one of them notices.
func Overbooked(self Peer, neighbours []Peer, limits []policy.ClusterLimit) bool {
	return slices.ContainsFunc(limits, func(limit policy.ClusterLimit) bool {
		taken := 0
		for _, other := range neighbours {
			if other.claims(limit.Policy, self) && other.Record.Place.Taken {
				taken++
			}
		}
		return taken >= limit.Limit
	})
}

// MakesRoom reports whether a change to a Cluster may let another take a place.
func MakesRoom(before, after Peer) bool {
	was, is := before.Record.Place, after.Record.Place
	return was != nil && !before.Paused &&
		(is == nil || after.Paused || before.OtherManager != after.OtherManager || (was.Taken && !is.Taken) || !slices.Equal(was.Policies, is.Policies))
}
