// Interlock's manager gates new Cluster API Machines and sees old ones drained.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	goruntime "runtime"
	"runtime/debug"

	"github.com/spf13/pflag"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	cliflag "k8s.io/component-base/cli/flag"
	logsv1 "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	capiflags "sigs.k8s.io/cluster-api/util/flags"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	clustercontroller "github.com/capi-interlock/interlock/internal/controller/cluster"
	historycontroller "github.com/capi-interlock/interlock/internal/controller/history"
	machinecontroller "github.com/capi-interlock/interlock/internal/controller/machine"
	maintenancecontroller "github.com/capi-interlock/interlock/internal/controller/maintenance"
	policycontroller "github.com/capi-interlock/interlock/internal/controller/policy"
	rolloutcontroller "github.com/capi-interlock/interlock/internal/controller/rollout"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/hook"
	"github.com/capi-interlock/interlock/internal/lib/endpoint"
	"github.com/capi-interlock/interlock/internal/lib/lease"
	"github.com/capi-interlock/interlock/internal/lib/version"
	"github.com/capi-interlock/interlock/internal/lifecycle"
	"github.com/capi-interlock/interlock/internal/metrics"
	"github.com/capi-interlock/interlock/internal/webhook"
	"github.com/capi-interlock/interlock/internal/workload"
	"github.com/capi-interlock/interlock/internal/workload/kubeconfigs"
)

func main() {
	o := addFlags(pflag.CommandLine)
	pflag.CommandLine.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	pflag.CommandLine.AddGoFlagSet(flag.CommandLine)
	pflag.Parse()
	if o.version {
		fmt.Println(version.Get())
		return
	}
	if err := run(ctrl.SetupSignalHandler(), o); err != nil {
		fmt.Fprintln(os.Stderr, "interlock:", err)
		klog.FlushAndExit(klog.ExitFlushTimeout, 1)
	}
}

func run(ctx context.Context, o *options) error {
	if err := logsv1.ValidateAndApply(o.logs, nil); err != nil {
		return err
	}
	ctrl.SetLogger(klog.Background())
	// An informer that panics on what an API server has sent then logs that and tries again, as a reconcile does.
	utilruntime.ReallyCrash = false
	if os.Getenv("GOGC") == "" {
		// The heap is nearly all cache, and Go's default would keep as much again in reserve.
		debug.SetGCPercent(40)
	}
	if o.contentionProfiling {
		goruntime.SetBlockProfileRate(1)
	}
	if o.machineConcurrencyPerCluster < 1 {
		return errors.New("--machine-concurrency-per-cluster must be at least 1")
	}
	guard, err := o.guard()
	if err != nil {
		return err
	}
	mgr, err := newManager(o)
	if err != nil {
		return err
	}
	if err := errors.Join(setUpControllers(ctx, mgr, o, guard), setUpWebhooks(mgr, o)); err != nil {
		return err
	}
	ctrl.Log.Info("Starting", "version", version.Get())
	return mgr.Start(ctx)
}

func newManager(o *options) (ctrl.Manager, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), clusterv1.AddToScheme(scheme), interlockv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return nil, err
	}
	config.QPS, config.Burst, config.UserAgent = o.management.qps, o.management.burst, userAgent()
	tlsOptions, metricsOptions, err := capiflags.GetManagerOptions(o.manager)
	if err != nil {
		return nil, err
	}
	hookJobs, err := labels.Parse(interlockv1.HookLabel)
	if err != nil {
		return nil, err
	}
	cacheOptions := cache.Options{
		SyncPeriod: &o.syncPeriod, DefaultTransform: load.Trim, NewInformer: load.NewInformer,
		ByObject: map[client.Object]cache.ByObject{&batchv1.Job{}: {Label: hookJobs}},
	}
	if o.namespace != "" {
		cacheOptions.DefaultNamespaces = map[string]cache.Config{o.namespace: {}}
	}
	return ctrl.NewManager(config, ctrl.Options{
		Scheme: scheme,
		Cache:  cacheOptions,
		Client: client.Options{
			FieldOwner: interlockv1.Owner,
			Cache:      &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}, &corev1.Pod{}}},
		},
		LeaderElection: o.leader.elect, LeaderElectionID: lease.Name(o.namespace, o.watchFilter), LeaderElectionNamespace: o.leader.namespace,
		LeaseDuration: &o.leader.leaseDuration, RenewDeadline: &o.leader.renewDeadline, RetryPeriod: &o.leader.retryEvery,
		LeaderElectionReleaseOnCancel: true,
		HealthProbeBindAddress:        o.healthAddress,
		PprofBindAddress:              o.profilerAddress,
		Metrics:                       *metricsOptions,
		WebhookServer: ctrlwebhook.NewServer(ctrlwebhook.Options{
			Port: o.webhook.port, CertDir: o.webhook.certDir, CertName: o.webhook.certName, KeyName: o.webhook.keyName, TLSOpts: tlsOptions,
		}),
	})
}

func setUpControllers(ctx context.Context, mgr ctrl.Manager, o *options, guard endpoint.Guard) error {
	serves := func(cluster *clusterv1.Cluster) bool { return o.serves(cluster.Labels) }
	connections, err := clustercache.SetupWithManager(ctx, mgr, clustercache.Options{
		SecretClient:  kubeconfigs.Checked{Reader: mgr.GetAPIReader()},
		ClusterFilter: serves,
		Client:        clustercache.ClientOptions{QPS: o.workload.qps, Burst: o.workload.burst, UserAgent: userAgent()},
	}, controller.Options{MaxConcurrentReconciles: o.clusterCacheConcurrency})
	if err != nil {
		return err
	}
	workloads := workload.NewTracker(connections)
	c, recorder, now := mgr.GetClient(), mgr.GetEventRecorder(interlockv1.Owner), clock.RealClock{}
	histories := &historycontroller.Reconciler{Client: c, API: mgr.GetAPIReader(), Clock: now, Serves: serves, Limit: o.historyLimit}
	rollouts := &rolloutcontroller.Reconciler{
		Client: c, API: mgr.GetAPIReader(), Workloads: workloads, Recorder: recorder, Clock: now, History: histories.Record,
		Options: rolloutcontroller.Options{Serves: serves, Namespace: o.namespace, CrossNamespace: o.crossNamespaceWaves, Guard: guard, NodeDeadAfter: o.nodeDeadAfter},
	}
	machines := &machinecontroller.Reconciler{
		Client: c, API: mgr.GetAPIReader(), Workloads: workloads, Clusters: rollouts, Verdict: rollouts.Verdict, Recorder: recorder, Clock: now,
		Options: machinecontroller.Options{
			Concurrency: o.machineConcurrency, ConcurrencyPerCluster: o.machineConcurrencyPerCluster,
			Settings: lifecycle.Settings{NodeDeadAfter: o.nodeDeadAfter, RemoteGracePeriod: o.remoteGracePeriod},
			Serves:   serves, Hooks: hook.Options{Guard: guard},
		},
	}
	return errors.Join(
		mgr.Add(workloads),
		load.AddIndexes(ctx, mgr.GetFieldIndexer()),
		rollouts.SetupWithManager(mgr),
		machines.SetupWithManager(ctx, mgr),
		(&clustercontroller.Reconciler{Client: c, Workloads: workloads, Recorder: recorder, Clock: now, Serves: serves}).SetupWithManager(mgr),
		(&policycontroller.Reconciler{Client: c, Workloads: workloads, Recorder: recorder, Clock: now, Serves: o.serves}).SetupWithManager(mgr),
		(&maintenancecontroller.Reconciler{Client: c, Recorder: recorder, Clock: now, Serves: serves}).SetupWithManager(mgr),
		histories.SetupWithManager(mgr),
		metrics.RegisterFleet(c, workloads.Unreachable, serves, mgr.Elected()),
	)
}

func setUpWebhooks(mgr ctrl.Manager, o *options) error {
	if o.webhook.port == 0 {
		return errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping))
	}
	machines := &webhook.Machines{
		Client: mgr.GetClient(), API: mgr.GetAPIReader(),
		Serves: func(cluster *clusterv1.Cluster) bool { return o.serves(cluster.Labels) },
	}
	// A standby starts no controller, and would otherwise fill these caches while a Machine's creation waits.
	for _, kind := range []client.Object{&clusterv1.Cluster{}, &interlockv1.LifecyclePolicy{}} {
		if _, err := mgr.GetCache().GetInformer(context.Background(), kind); err != nil {
			return err
		}
	}
	return errors.Join(
		machines.SetupWithManager(mgr),
		webhook.SetupValidation(mgr),
		webhook.SetupUninstallCheck(mgr),
		mgr.AddHealthzCheck("webhook", mgr.GetWebhookServer().StartedChecker()),
		mgr.AddReadyzCheck("webhook", mgr.GetWebhookServer().StartedChecker()),
	)
}

func userAgent() string { return interlockv1.Owner + "/" + version.Get() }
