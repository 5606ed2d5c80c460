package rollout

import (
	"fmt"
	"slices"
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/lib/wake"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

// changeState is how far a Cluster of an earlier wave is with a change. The worst comes first.
type changeState int

const (
	halted changeState = iota
	paused
	unseen
	withdrawn
	lacking
	unchecked
	rolling
	soaking
	proven
)

// changeStateMessages follow "Cluster x" in a message, and say how to end the wait.
var changeStateMessages = map[changeState]string{
	halted:    "has halted on it. To go on, ship a fix or roll back, or retry or promote it there",
	paused:    "is paused. To go on, unpause it",
	unseen:    "has no record of its rollouts: no manager that serves it knows of this wave. To go on, start that one with --allow-cross-namespace-waves",
	withdrawn: "left it before its soak was over. To go on, apply here what runs there now",
	lacking:   "has not been given it. To go on, apply the same change there",
	unchecked: "runs it, but its canary's checks do not pass or are not read. To go on, see its status, and fix what they report",
	rolling:   "has yet to finish rolling to it",
}

// maxNamed is the largest wave whose Clusters a message names. In a larger wave the names would change whenever a Cluster
// moved on, and each change would cost a write for every waiting Cluster.
const maxNamed = 3

// awaitProofs returns nil if all earlier Clusters have proven the pool's change. Otherwise it reports the worst of them.
func (r *run) awaitProofs(wave policy.Wave, earlier []Peer) *wait {
	worst, behind, soakEnds := proven, []Peer(nil), time.Time{}
	for _, peer := range earlier {
		s, until := peer.stateOf(r.pool.Change, wave.Soak, r.Now)
		if s < worst {
			worst, behind = s, nil
		}
		if s == worst {
			behind = append(behind, peer)
		}
		if until.After(soakEnds) {
			soakEnds = until
		}
	}
	says := changeStateMessages[worst]
	switch worst {
	case proven:
		return nil
	case soaking:
		r.recheck(soakEnds)
		r.recheck(soakEnds.Add(FreshFor))
		says = fmt.Sprintf("soaks it until %s. To go on sooner, lower replacement.after.soakSeconds of policy %s", text.Time(soakEnds), wave.Policy)
	}
	who := fmt.Sprintf("at least one of the Clusters before this one (%s)", wave.Clusters)
	switch {
	case len(earlier) <= maxNamed:
		var names []string
		for _, peer := range behind {
			names = append(names, peer.nameFrom(r.Peer))
		}
		who = "Cluster " + text.List(names, maxNamed)
	case worst == halted:
		// Name only the first Cluster to halt, so that later halts do not change the message.
		first := slices.MinFunc(behind, func(a, b Peer) int { return a.haltedAt(r.pool.Change).Compare(b.haltedAt(r.pool.Change)) })
		who = "Cluster " + first.nameFrom(r.Peer)
	}
	return &wait{stuck: worst < rolling, Hold: holding(interlockv1.WaitingForWaveReason, "the change (%s) is not proven: %s %s", r.pool.Change.Describe(), who, says)}
}

// haltedAt is when the first of the Cluster's pools halted on the change.
func (p Peer) haltedAt(change interlockv1.Change) (first time.Time) {
	for _, r := range p.Record.Pools {
		if r.Change == change && r.Halted() {
			first = wake.Earliest(first, r.Halt.Since.Time)
		}
	}
	return first
}

// stateOf returns how far the Cluster is with the change and, if it is soaking, when the soak ends.
func (p Peer) stateOf(change interlockv1.Change, soak time.Duration, now time.Time) (changeState, time.Time) {
	var isHalted, isRolling, isComing bool
	for _, r := range p.Record.Pools {
		if r.Change == change {
			isHalted, isRolling = isHalted || r.Halted(), isRolling || (r.IsRolling() && !r.RolledBack)
			isComing = isComing || !r.Finished || r.ProofPending
		}
	}
	at := slices.IndexFunc(p.Record.Proofs, func(proof record.Proof) bool { return proof.Change == change })
	checks, checksEnd := p.stateOfChecks(change, soak, now)
	switch {
	case isHalted:
		return halted, time.Time{}
	case p.Paused:
		return paused, time.Time{}
	case checks == unchecked:
		return unchecked, time.Time{}
	case isRolling, at < 0 && isComing:
		return rolling, time.Time{}
	case p.OtherManager && p.Record.IsEmpty():
		return unseen, time.Time{}
	case at < 0:
		return lacking, time.Time{}
	}
	proof := p.Record.Proofs[at]
	switch soakEnds := proof.At.Add(soak); {
	case proof.At.IsZero():
		return proven, time.Time{}
	case !proof.Until.IsZero() && proof.Until.Time.Before(soakEnds):
		return withdrawn, time.Time{}
	case checks == soaking:
		return soaking, checksEnd
	case now.Before(soakEnds):
		return soaking, soakEnds
	default:
		return proven, time.Time{}
	}
}

// WaveFingerprint is a fingerprint of all that later waves read from the Cluster. They need waking only when it changes.
func (p Peer) WaveFingerprint() string {
	var pools []string
	for _, r := range p.Record.Pools {
		pools = append(pools, fmt.Sprint(r.Change, r.Halted(), r.Replaces, r.Finished, r.RolledBack, r.ProofPending))
		if isCheckedForWaves(r) {
			pools = append(pools, fmt.Sprint(r.Change, r.Canary.SoakFrom, r.Canary.SoakUntil, soaked(r.Canary), checksHold(r.Canary)))
		}
	}
	slices.Sort(pools)
	return fmt.Sprint(p.Labels, p.Paused, pools, p.Record.Proofs)
}
