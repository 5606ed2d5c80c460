package rollout

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/record"
)

// maxPastProofs limits the proofs that are kept for changes that the Cluster no longer runs.
const maxPastProofs = 10

// updateProofs adds a proof once every pool that has a change has finished rolling to it, and ends a proof once no pool
// has its change. An empty pool proves nothing until it has run a Machine.
func (c *cluster) updateProofs() {
	byChange := map[interlockv1.Change][]*run{}
	for _, r := range c.runs {
		byChange[r.record.Change] = append(byChange[r.record.Change], r)
	}
	for _, r := range c.runs {
		pools := byChange[r.record.Change]
		switch {
		case slices.ContainsFunc(pools, func(other *run) bool { return other.record.Halted() }):
			// Otherwise the other pools would prove the change as soon as the halted pool is rolled back.
			r.record.ProofPending = false
			c.out.Record.Proofs = slices.DeleteFunc(c.out.Record.Proofs, func(p record.Proof) bool { return p.Change == r.record.Change })
		case r.record.ProofPending && r.tally().Passed > 0 && (!c.TopologyPending || !r.record.Replaces) && !slices.ContainsFunc(pools, (*run).delaysProof):
			c.prove(r)
		}
	}

	past := 0
	for i, proof := range slices.Backward(c.out.Record.Proofs) {
		if proof.Until.IsZero() && len(byChange[proof.Change]) > 0 {
			continue
		}
		if proof.Until.IsZero() {
			c.out.Record.Proofs[i].At, c.out.Record.Proofs[i].Until = c.checkedSince(proof), c.timestamp()
		}
		if past++; past > maxPastProofs {
			c.out.Record.Proofs = slices.Delete(c.out.Record.Proofs, i, i+1)
		}
	}
}

func (r *run) isRolling() bool { return r.record.IsRolling() }

func (r *run) delaysProof() bool {
	return r.isRolling() || (r.record.ProofPending && r.pace.ChecksPending != Hold{})
}

// prove adds the pool to its change's proof. The soak restarts only if Nodes were replaced, and not by a rollback.
func (c *cluster) prove(r *run) {
	r.record.ProofPending = false
	proofs, proof := c.out.Record.Proofs, record.Proof{Proof: interlockv1.Proof{Change: r.record.Change, At: c.timestamp()}}
	at := slices.IndexFunc(proofs, func(p record.Proof) bool { return p.Change == proof.Change })
	switch {
	case at >= 0:
		if proof.Pools = proofs[at].Pools; r.record.RolledBack || !r.record.Replaces {
			proof.At = proofs[at].At
		}
		proofs = slices.Delete(proofs, at, at+1)
	case !r.record.Replaces && r.record.PreviousRevision == "" && (r.firstSeen || len(c.Record.Proofs) == 0):
		// Nobody saw this rollout end, perhaps because its record was lost. It cannot have ended before its last Machine came.
		proof.At = r.youngestCreated()
	}
	if !slices.Contains(proof.Pools, r.pool.Owner) {
		proof.Pools = append(slices.Clone(proof.Pools), r.pool.Owner)
	}
	c.out.Record.Proofs = append(proofs, proof)
	if r.record.Replaces && (len(r.pool.Rules.Waves) > 0 || len(c.Directory.SoaksAfter(c.Peer)) > 0) {
		r.addEvent(false, "ChangeProven", "has finished rolling to "+proof.Describe())
	}
}

func (r *run) youngestCreated() metav1.Time {
	for _, m := range slices.Backward(r.pool.Machines) {
		if isNew(&m) {
			return m.Created
		}
	}
	return r.timestamp()
}
