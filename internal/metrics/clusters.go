package metrics

import (
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// These gauges name a Cluster, so that an alert can be routed. Each has a series only while there is something to
// report, so a healthy fleet has none.
var (
	clusterFailing       = clusterDesc("machines_failing", "Machines whose gates have timed out, or that are degraded.", "reason")
	clusterHeld          = clusterDesc("machines_held", "Machines that Interlock holds.", "reason")
	clusterLongestHold   = clusterDesc("longest_hold_seconds", "Age of the oldest current hold.", "reason")
	clusterStalled       = clusterDesc("rollouts_stalled", "Pools whose canary or wave needs a person.", "reason")
	clusterGivenUp       = clusterDesc("drains_given_up", "Drains that were abandoned or forced in the last 30 minutes.", "outcome")
	clusterOverdue       = clusterDesc("maintenances_overdue", "MachineMaintenances that have outlasted their expected duration.")
	clusterExpired       = clusterDesc("machines_expired", "Machines that are older than replacement.maxAgeSeconds, and still run.")
	clusterLongestExpiry = clusterDesc("longest_expiry_seconds", "How far the oldest of them is past that age.")
	clusterPaused        = clusterDesc("paused", "1 while its drains are paused.")
	clusterUnreachable   = clusterDesc("unreachable", "1 while Interlock cannot reach its API server.")

	clusterDescs = []*prometheus.Desc{
		clusterFailing, clusterHeld, clusterLongestHold, clusterStalled, clusterGivenUp, clusterOverdue, clusterExpired, clusterLongestExpiry,
		clusterPaused, clusterUnreachable,
	}
)

// clusterDesc avoids the labels namespace and cluster, to which Prometheus gives its own meanings.
func clusterDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("interlock_cluster_"+name, "By Cluster: "+help, append([]string{"cluster_namespace", "cluster_name"}, labels...), nil)
}

// series is one gauge for one Cluster. label is the value of its third label, if it has one.
type series struct {
	desc    *prometheus.Desc
	cluster client.ObjectKey
	label   string
}

func (s series) metric(value float64) prometheus.Metric {
	labels := []string{s.cluster.Namespace, s.cluster.Name}
	if s.label != "" {
		labels = append(labels, s.label)
	}
	return prometheus.MustNewConstMetric(s.desc, prometheus.GaugeValue, value, labels...)
}

const givenUpShownFor = 30 * time.Minute

// recentDrains replaces a counter, whose series would last for ever, and whose first increment increase() would miss.
type recentDrains struct {
	mu     sync.Mutex
	drains map[*series]time.Time
}

var givenUp = recentDrains{drains: map[*series]time.Time{}}

func (r *recentDrains) add(s series, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetOld(now)
	r.drains[&s] = now
}

func (r *recentDrains) countInto(counts map[series]float64, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetOld(now)
	for s := range r.drains {
		counts[*s]++
	}
}

func (r *recentDrains) forgetOld(now time.Time) {
	maps.DeleteFunc(r.drains, func(_ *series, at time.Time) bool { return now.Sub(at) > givenUpShownFor })
}
