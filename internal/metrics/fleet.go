package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/status"
)

const cacheTimeout = 5 * time.Second

var (
	machinesDesc = prometheus.NewDesc("interlock_machines",
		"Machines that are not deleting, by the reason of their NodeReadyPlusPlus condition.", []string{"reason"}, nil)
	heldDesc = prometheus.NewDesc("interlock_machines_held",
		"Machines that Interlock holds, by the reason of their Held condition.", []string{"reason"}, nil)
	longestHoldDesc = prometheus.NewDesc("interlock_longest_hold_seconds",
		"Age of the oldest current hold with this reason, or 0.", []string{"reason"}, nil)
	rolloutsDesc = prometheus.NewDesc("interlock_rollouts",
		"Pools whose rollout is under a canary, a wave or a limit on Clusters, by what it waits for. Progressing waits for none of those.", []string{"reason"}, nil)
	stalledDesc = prometheus.NewDesc("interlock_rollouts_stalled",
		"Those of them that need a person, with the same reasons.", []string{"reason"}, nil)
	checksDesc = prometheus.NewDesc("interlock_canary_checks",
		"Checks of the canaries that are under way, by their last result.", []string{"result"}, nil)
	overdueDesc = prometheus.NewDesc("interlock_maintenances_overdue",
		"MachineMaintenances that have outlasted their expected duration.", nil, nil)
	unreachableDesc = prometheus.NewDesc("interlock_clusters_unreachable",
		"Clusters whose API server Interlock cannot reach.", nil, nil)
)

// RegisterFleet adds the gauges that describe the fleet. They are computed from the cache at each scrape, so they
// cannot drift, and only by the leader, so they can be summed over replicas and shards.
func RegisterFleet(reader client.Reader, unreachableClusters func() []client.ObjectKey, serves func(*clusterv1.Cluster) bool, elected <-chan struct{}) error {
	return ctrlmetrics.Registry.Register(&fleetCollector{reader, unreachableClusters, serves, elected, clock.RealClock{}})
}

type fleetCollector struct {
	reader              client.Reader
	unreachableClusters func() []client.ObjectKey
	serves              func(*clusterv1.Cluster) bool
	elected             <-chan struct{}
	clock               clock.PassiveClock
}

func (f *fleetCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range append([]*prometheus.Desc{machinesDesc, heldDesc, longestHoldDesc, rolloutsDesc, stalledDesc, checksDesc, overdueDesc, unreachableDesc}, clusterDescs...) {
		out <- desc
	}
}

func (f *fleetCollector) Collect(out chan<- prometheus.Metric) {
	select {
	case <-f.elected:
	default:
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), cacheTimeout)
	defer cancel()
	counts, err := f.count(ctx)
	if err != nil {
		// An invalid metric would fail the whole scrape. Absent gauges raise the InterlockHasNoLeader alert instead.
		ctrl.Log.WithName("metrics").Error(err, "Failed to read the fleet")
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	for _, reason := range readinessReasons {
		gauge(machinesDesc, counts.machines[reason], reason)
	}
	for _, reason := range holdReasons {
		gauge(heldDesc, counts.held[reason], reason)
		gauge(longestHoldDesc, counts.longestHold[reason], reason)
	}
	for _, reason := range rolloutReasons {
		gauge(rolloutsDesc, counts.rollouts[reason], reason)
		gauge(stalledDesc, counts.stalled[reason], reason)
	}
	for _, result := range checkResults {
		gauge(checksDesc, counts.checks[string(result)], string(result))
	}
	gauge(overdueDesc, counts.overdue)
	unreachable := f.unreachableClusters()
	gauge(unreachableDesc, float64(len(unreachable)))
	for _, cluster := range unreachable {
		counts.byCluster[series{desc: clusterUnreachable, cluster: cluster}] = 1
	}
	givenUp.countInto(counts.byCluster, f.clock.Now())
	for s, value := range counts.byCluster {
		out <- s.metric(value)
	}
}

type fleetCounts struct {
	machines, held, longestHold map[string]float64
	rollouts, stalled, checks   map[string]float64
	overdue                     float64
	byCluster                   map[series]float64
}

func newFleetCounts() fleetCounts {
	return fleetCounts{
		machines: map[string]float64{}, held: map[string]float64{}, longestHold: map[string]float64{},
		rollouts: map[string]float64{}, stalled: map[string]float64{}, checks: map[string]float64{}, byCluster: map[series]float64{},
	}
}

func (f *fleetCollector) count(ctx context.Context) (fleetCounts, error) {
	fleets, err := load.All(ctx, f.reader, metav1.NamespaceAll, "")
	counts := newFleetCounts()
	for _, one := range fleets {
		if f.serves(one.Cluster) {
			counts.addFleet(one, f.clock.Now())
		}
	}
	return counts, err
}

func (c *fleetCounts) addFleet(f *fleet.Fleet, now time.Time) {
	cluster := client.ObjectKeyFromObject(f.Cluster)
	if inspect.PauseMessage(f.Cluster) != "" {
		c.byCluster[series{desc: clusterPaused, cluster: cluster}] = 1
	}
	for _, pool := range status.Summarize(f, now).Pools {
		if pool.Paced && f.Cluster.DeletionTimestamp.IsZero() {
			c.addRollout(cluster, pool)
		}
		for _, m := range pool.Machines {
			c.addMachine(cluster, m, now)
		}
	}
	for _, maintenance := range f.Maintenances {
		if f.Member(maintenance.Spec.MachineName) != nil && meta.IsStatusConditionTrue(maintenance.Status.Conditions, interlockv1.OverdueCondition) {
			c.overdue++
			c.byCluster[series{desc: clusterOverdue, cluster: cluster}]++
		}
	}
}

func (c *fleetCounts) addMachine(cluster client.ObjectKey, m status.Machine, now time.Time) {
	if ready := conditions.Get(m.Member, interlockv1.NodeReadyPlusPlusCondition); ready != nil && !m.Stage.Deleting() {
		c.machines[oneOf(readinessReasons, ready.Reason)]++
		if ready.Reason == interlockv1.GatesTimedOutReason || ready.Reason == interlockv1.DegradedReason {
			c.byCluster[series{clusterFailing, cluster, ready.Reason}]++
		}
	}
	if inspect.HasExpired(m.ExpiresAt, now) {
		longest := series{desc: clusterLongestExpiry, cluster: cluster}
		c.byCluster[series{desc: clusterExpired, cluster: cluster}]++
		c.byCluster[longest] = max(c.byCluster[longest], seconds(now.Sub(m.ExpiresAt)))
	}
	if m.Wait.IsHold() {
		reason := oneOf(holdReasons, m.Wait.Reason)
		c.held[reason]++
		c.byCluster[series{clusterHeld, cluster, reason}]++
		age, longest := seconds(now.Sub(m.Wait.Since.Time)), series{clusterLongestHold, cluster, reason}
		c.longestHold[reason], c.byCluster[longest] = max(c.longestHold[reason], age), max(c.byCluster[longest], age)
	}
}

func (c *fleetCounts) addRollout(cluster client.ObjectKey, pool status.Pool) {
	reason := interlockv1.ProgressingReason
	if pool.Wait != nil {
		reason = oneOf(rolloutReasons, pool.Wait.Reason)
	}
	if c.rollouts[reason]++; pool.Wait.IsStalled() {
		c.stalled[reason]++
		c.byCluster[series{clusterStalled, cluster, reason}]++
	}
	if pool.Canary != nil {
		for _, check := range pool.Canary.Checks {
			c.checks[string(check.Result)]++
		}
	}
}
