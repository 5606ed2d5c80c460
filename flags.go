package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/component-base/logs"
	logsv1 "k8s.io/component-base/logs/api/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	capiflags "sigs.k8s.io/cluster-api/util/flags"

	"github.com/capi-interlock/interlock/internal/lib/endpoint"
)

// options are the manager's flags. Those that Cluster API's managers have too keep their names.
type options struct {
	logs    *logs.Options
	manager capiflags.ManagerOptions
	version bool

	namespace, watchFilter string
	syncPeriod             time.Duration
	healthAddress          string
	profilerAddress        string
	contentionProfiling    bool

	leader struct {
		elect                                    bool
		namespace                                string
		leaseDuration, renewDeadline, retryEvery time.Duration
	}
	webhook struct {
		port                       int
		certDir, certName, keyName string
	}
	management, workload rateLimit

	machineConcurrency, clusterCacheConcurrency int
	machineConcurrencyPerCluster, historyLimit  int
	nodeDeadAfter, remoteGracePeriod            time.Duration
	deniedRanges                                []string
	useProxy, crossNamespaceWaves               bool
}

type rateLimit struct {
	qps   float32
	burst int
}

func addFlags(fs *pflag.FlagSet) *options {
	o := &options{logs: logs.NewOptions()}
	logsv1.AddFlags(o.logs, fs)
	capiflags.AddManagerOptions(fs, &o.manager)
	fs.BoolVar(&o.version, "version", false, "Print the version and exit.")

	fs.StringVar(&o.namespace, "namespace", "", "Serve only this namespace. Unset, all are served.")
	fs.StringVar(&o.watchFilter, "watch-filter", "",
		"Serve only the Clusters, and report only on the policies, whose label "+clusterv1.WatchLabel+" has this value.")
	fs.DurationVar(&o.syncPeriod, "sync-period", 10*time.Minute, "How often every Machine is reconciled from the cache.")
	fs.StringVar(&o.healthAddress, "health-addr", ":9440", "Address of /healthz and /readyz.")
	fs.StringVar(&o.profilerAddress, "profiler-address", "", "Address of the pprof profiler, such as localhost:6060.")
	fs.BoolVar(&o.contentionProfiling, "contention-profiling", false, "Also profile blocking.")

	fs.BoolVar(&o.leader.elect, "leader-elect", false, "Elect a leader, so that only one replica acts.")
	fs.StringVar(&o.leader.namespace, "leader-elect-namespace", "", "Namespace of the Lease. Needed only outside a cluster.")
	fs.DurationVar(&o.leader.leaseDuration, "leader-elect-lease-duration", 15*time.Second, "How long a standby waits for a silent leader.")
	fs.DurationVar(&o.leader.renewDeadline, "leader-elect-renew-deadline", 10*time.Second, "How long the leader tries to renew before it exits.")
	fs.DurationVar(&o.leader.retryEvery, "leader-elect-retry-period", 2*time.Second, "Time between tries to get or renew the Lease.")

	fs.IntVar(&o.webhook.port, "webhook-port", 9443, "Port of the webhook server. 0 turns it off.")
	fs.StringVar(&o.webhook.certDir, "webhook-cert-dir", "/tmp/k8s-webhook-server/serving-certs/", "Folder of the webhook server's certificate.")
	fs.StringVar(&o.webhook.certName, "webhook-cert-name", "tls.crt", "File name of that certificate.")
	fs.StringVar(&o.webhook.keyName, "webhook-key-name", "tls.key", "File name of its key.")

	fs.Float32Var(&o.management.qps, "kube-api-qps", 100, "Requests per second to the management cluster.")
	fs.IntVar(&o.management.burst, "kube-api-burst", 200, "Burst of requests to the management cluster.")
	fs.Float32Var(&o.workload.qps, "clustercache-client-qps", 500, "Requests per second to each workload cluster.")
	fs.IntVar(&o.workload.burst, "clustercache-client-burst", 1000, "Burst of requests to each workload cluster.")
	fs.IntVar(&o.machineConcurrency, "machine-concurrency", 200, "Machines reconciled at once.")
	fs.IntVar(&o.machineConcurrencyPerCluster, "machine-concurrency-per-cluster", 10,
		"How many of those may belong to one Cluster, so that one that does not answer cannot block the others.")
	fs.IntVar(&o.clusterCacheConcurrency, "clustercache-concurrency", 100, "Workload clusters connected to or probed at once.")

	fs.DurationVar(&o.nodeDeadAfter, "node-dead-after", 5*time.Minute, "How long a Node must be unreachable or missing to count as dead.")
	fs.DurationVar(&o.remoteGracePeriod, "remote-conditions-grace-period", 5*time.Minute,
		"How long NodeReadyPlusPlus stays True while the workload cluster is unreachable.")
	fs.IntVar(&o.historyLimit, "history-limit", 500, "How many removed Machines and maintenances each Cluster's MachineHistory keeps, and how many events. 0 keeps none.")
	fs.StringSliceVar(&o.deniedRanges, "http-hook-denied-ranges", endpoint.DefaultDeniedRanges, "CIDR ranges that http hooks and promQL checks may not connect to.")
	fs.BoolVar(&o.useProxy, "http-hook-use-proxy", false, "Send http hooks and promQL checks through the proxy in HTTPS_PROXY, HTTP_PROXY and NO_PROXY.")
	fs.BoolVar(&o.crossNamespaceWaves, "allow-cross-namespace-waves", false,
		"Let a policy's replacement.after wait for Clusters of other namespaces. Every Cluster's finished rollouts are then recorded.")
	return o
}

// serves reports whether an object with these labels is this manager's under --watch-filter.
func (o *options) serves(labels map[string]string) bool {
	return o.watchFilter == "" || labels[clusterv1.WatchLabel] == o.watchFilter
}

func (o *options) guard() (guard endpoint.Guard, _ error) {
	if o.useProxy {
		guard.Proxy = http.ProxyFromEnvironment
	}
	for _, text := range o.deniedRanges {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return guard, fmt.Errorf("--http-hook-denied-ranges: %w", err)
		}
		guard.Denied = append(guard.Denied, prefix)
	}
	return guard, nil
}
