package sim

import (
	"context"
	"time"

	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	simv1 "github.com/capi-interlock/interlock/test/sandbox/sim/v1alpha1"
)

const finalizer = "infrastructure.cluster.x-k8s.io/simmachine"

// provider reconciles the SimClusters and SimMachines of one management cluster.
type provider struct {
	client client.Client
	live   client.Reader
	cloud  *Cloud
}

// AddProvider adds the provider's controllers to the manager of a management cluster.
func AddProvider(mgr ctrl.Manager, cloud *Cloud) error {
	p := &provider{client: mgr.GetClient(), live: mgr.GetAPIReader(), cloud: cloud}
	if err := ctrl.NewControllerManagedBy(mgr).
		For(&simv1.SimCluster{}).
		Complete(reconcile.AsReconciler(p.client, clusterReconciler{p})); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).
		For(&simv1.SimMachine{}).
		Watches(&clusterv1.Machine{},
			handler.EnqueueRequestsFromMapFunc(util.MachineToInfrastructureMapFunc(simv1.GroupVersion.WithKind("SimMachine"))),
			builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 16,
			// A short back-off, so that the provider is never what a test waits for after an outage.
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](20*time.Millisecond, 2*time.Second),
		}).
		Complete(reconcile.AsReconciler(p.client, machineReconciler{p}))
}

type clusterReconciler struct{ *provider }

func (r clusterReconciler) Reconcile(ctx context.Context, cluster *simv1.SimCluster) (ctrl.Result, error) {
	if cluster.Status.Initialization.Provisioned {
		return ctrl.Result{}, nil
	}
	before := client.MergeFrom(cluster.DeepCopy())
	cluster.Status.Initialization.Provisioned = true
	return ctrl.Result{}, client.IgnoreNotFound(r.client.Status().Patch(ctx, cluster, before))
}

type machineReconciler struct{ *provider }

func (r machineReconciler) Reconcile(ctx context.Context, simMachine *simv1.SimMachine) (ctrl.Result, error) {
	cluster, err := util.GetClusterFromMetadata(ctx, r.client, simMachine.ObjectMeta)
	if err == nil && annotations.IsPaused(cluster, simMachine) {
		return ctrl.Result{RequeueAfter: time.Second}, nil
	}
	machine, err := util.GetOwnerMachine(ctx, r.client, simMachine.ObjectMeta)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if !simMachine.DeletionTimestamp.IsZero() {
		return ctrl.Result{}, r.terminate(ctx, simMachine, machine)
	}
	if machine == nil || machine.Spec.Bootstrap.DataSecretName == nil {
		return ctrl.Result{}, nil
	}
	return r.provision(ctx, simMachine, machine)
}

func (r machineReconciler) provision(ctx context.Context, simMachine *simv1.SimMachine, machine *clusterv1.Machine) (ctrl.Result, error) {
	inst, err := r.cloud.launch(simMachine, machine)
	if err != nil {
		return ctrl.Result{}, err
	}

	before := client.MergeFrom(simMachine.DeepCopy())
	if controllerutil.AddFinalizer(simMachine, finalizer) || simMachine.Spec.ProviderID == "" {
		simMachine.Spec.ProviderID = inst.providerID()
		if err := r.client.Patch(ctx, simMachine, before); err != nil {
			return ctrl.Result{}, err
		}
	}
	if !simMachine.Status.Initialization.Provisioned {
		before := client.MergeFrom(simMachine.DeepCopy())
		simMachine.Status.Initialization.Provisioned = true
		simMachine.Status.Addresses = []clusterv1.MachineAddress{{Type: clusterv1.MachineInternalIP, Address: inst.address}}
		if err := r.client.Status().Patch(ctx, simMachine, before); err != nil {
			return ctrl.Result{}, err
		}
	}

	if inst.joined || inst.spec.NeverJoins {
		return ctrl.Result{}, nil
	}
	if booting := inst.spec.BootDelay.Duration - time.Since(inst.launched); booting > 0 {
		return ctrl.Result{RequeueAfter: booting}, nil
	}
	if err := inst.join(ctx); err != nil {
		return ctrl.Result{}, err
	}
	inst.joined = true
	return ctrl.Result{}, nil
}

func (r machineReconciler) terminate(ctx context.Context, simMachine *simv1.SimMachine, machine *clusterv1.Machine) error {
	if machine != nil {
		// The record must show the Machine as it is now, which the cache may not.
		key := client.ObjectKeyFromObject(machine)
		machine = &clusterv1.Machine{}
		if err := r.live.Get(ctx, key, machine); err != nil {
			return err
		}
	}
	if err := r.cloud.terminate(ctx, client.ObjectKeyFromObject(simMachine), machine); err != nil {
		// The instance is dead all the same, and Cluster API removes the Node.
		ctrl.LoggerFrom(ctx).Error(err, "Could not remove the Node")
	}
	before := client.MergeFrom(simMachine.DeepCopy())
	if !controllerutil.RemoveFinalizer(simMachine, finalizer) {
		return nil
	}
	return client.IgnoreNotFound(r.client.Patch(ctx, simMachine, before))
}
