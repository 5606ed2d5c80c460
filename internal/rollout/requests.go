package rollout

import (
	"maps"
	"slices"
	"strings"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/record"
)

// Request names the pools that a promote or retry annotation is for.
type Request struct {
	// Pools is empty for all.
	Pools []string
}

// ParseRequest reads an annotation's value.
func ParseRequest(value string) *Request {
	names := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(", \t\r\n", r) })
	if slices.Contains(names, "*") {
		return &Request{}
	}
	return &Request{names}
}

// Names reports whether the request, which may be nil, is for that pool.
func (r *Request) Names(pool record.Owner) bool {
	return r != nil && (len(r.Pools) == 0 || slices.ContainsFunc(r.Pools, func(name string) bool {
		return name == pool.Name || strings.EqualFold(name, pool.Kind+"/"+pool.Name)
	}))
}

// takeRequests applies a promote or retry to a pool that its canary holds. The Cluster's annotation is removed in a later
// write, so RequestTaken keeps the request from being applied twice.
func (r *run) takeRequests() {
	p, waiting := r.record.Canary, r.record.Wait
	r.record.RequestTaken = r.record.RequestTaken && (r.Promote != nil || r.Retry != nil)
	if p == nil || waiting == nil || r.record.RequestTaken {
		return
	}
	halted := r.record.Halted()
	switch {
	case r.Promote.Names(r.pool.Owner) && (halted || CanPromote(waiting.Reason)):
		r.overruleChecks()
		p.Passed = max(p.Passed, p.Allowed)
		r.addEvent(false, interlockv1.HistoryRolloutPromoted, "was promoted by hand, from "+waiting.Reason).ForHistory = "ended " + waiting.Reason
	case r.Retry.Names(r.pool.Owner) && halted:
		p.RetriedAt, p.Deaths.Died = r.timestamp(), nil
		r.addEvent(false, interlockv1.HistoryRolloutRetried, "is no longer halted, and its checks run again").ForHistory = "lifted the halt"
	default:
		return
	}
	r.record.RequestTaken, r.record.Wait = true, nil
	liftHalt(&r.record)
	startStep(p)
}

// CanPromote reports whether a promotion ends a pool's wait of that reason.
func CanPromote(reason string) bool {
	return reason == interlockv1.SoakingReason || reason == interlockv1.WaitingForPromotionReason || reason == interlockv1.RolloutHaltedReason
}

// WithoutRequests is the record to store once the annotations of promote and retry are off the Cluster.
func WithoutRequests(stored record.Rollouts) record.Rollouts {
	stored.Pools = maps.Clone(stored.Pools)
	for pool, rollout := range stored.Pools {
		rollout.RequestTaken = false
		stored.Pools[pool] = rollout
	}
	return stored
}
