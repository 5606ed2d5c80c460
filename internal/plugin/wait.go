package plugin

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/plugin/view"
)

func (e *env) waitCommand() *cobra.Command {
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "wait CLUSTER",
		Short: "Wait until a Cluster's rollout is complete",
		Long: `Wait until every pool of a Cluster has its replicas, up to date and passed. Excluded Machines may remain.
The exit status is 1 as soon as the rollout stalls: gates or a drain have timed out, or a hook has failed or is missing.`,
		Example: "  kubectl apply -f cluster.yaml && kubectl interlock wait prod --timeout 2h",
		Args:    cobra.ExactArgs(1),

		ValidArgsFunction: e.completeArgs(clusterKind),
		RunE:              e.connected(func(ctx context.Context, args []string) error { return e.wait(ctx, args, timeout) }),
	}
	command.Flags().DurationVar(&timeout, "timeout", 0, "How long to wait (default no limit)")
	e.addOutput(command)
	return command
}

func (e *env) wait(ctx context.Context, args []string, timeout time.Duration) error {
	var cluster view.Cluster
	check := func(ctx context.Context, reader client.Reader) (done bool, err error) {
		var fleets []*fleet.Fleet
		if fleets, err = e.load(ctx, reader, args); err != nil {
			return false, err
		}
		cluster = view.StatusOf(fleets).Clusters[0]
		return cluster.Complete || e.stall(cluster) != nil, nil
	}
	// Watches lag, each in its own way, so only a direct read ends the wait.
	confirm := func(ctx context.Context) (bool, error) {
		settled, err := e.controlPlaneIsSettled(ctx, args)
		if err != nil {
			return false, err
		}
		done, err := check(ctx, e.client)
		return done && (settled || !cluster.Complete), err
	}
	done, err := confirm(ctx)
	if err == nil && !done {
		var reader client.Reader
		if reader, err = e.watchingReader(ctx); err != nil {
			return err
		}
		err = e.await(ctx, timeout, func(ctx context.Context) (bool, string, error) {
			done, err := check(ctx, reader)
			if done {
				// A management cluster that rolls itself is briefly away: that is no reason to fail a pipeline.
				if done, err = confirm(ctx); err != nil && !apierrors.IsUnauthorized(err) {
					return false, err.Error(), nil
				}
			}
			return done, cluster.Progress(), err
		})
	}
	if err != nil {
		return err
	}
	if err := e.print(cluster, func(p terminal.Printer) {
		if cluster.Complete {
			p.Linef("The rollout of Cluster %s is complete", cluster.Name)
		}
	}); err != nil {
		return err
	}
	return e.stall(cluster)
}

func (e *env) stall(cluster view.Cluster) error {
	for _, pool := range cluster.Pools {
		for _, m := range pool.Machines {
			if m.Wait != nil && m.Wait.Stalled {
				why := append([]string{"kubectl", "interlock", "why", m.Name, "-n", cluster.Namespace}, e.connectionFlags()...)
				return answerNo(fmt.Sprintf("Stalled on Machine %s: %s: %s. See: %s", m.Name, m.Wait.Reason, m.Wait.Message, terminal.Command(why...)))
			}
		}
	}
	return nil
}

// controlPlaneIsSettled is false just after an edit of the control plane, while its Machines still read as up to date.
func (e *env) controlPlaneIsSettled(ctx context.Context, args []string) (bool, error) {
	_, name := splitResource(args[0])
	var cluster clusterv1.Cluster
	if err := e.client.Get(ctx, client.ObjectKey{Namespace: e.namespace, Name: name}, &cluster); err != nil || !cluster.Spec.ControlPlaneRef.IsDefined() {
		return true, err
	}
	ref := cluster.Spec.ControlPlaneRef
	mapping, err := e.client.RESTMapper().RESTMapping(ref.GroupKind())
	if err != nil {
		return false, err
	}
	controlPlane := &unstructured.Unstructured{}
	controlPlane.SetGroupVersionKind(mapping.GroupVersionKind)
	if err := e.client.Get(ctx, client.ObjectKey{Namespace: e.namespace, Name: ref.Name}, controlPlane); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	// The contract does not require observedGeneration.
	observed, reported, _ := unstructured.NestedInt64(controlPlane.Object, "status", "observedGeneration")
	initialized := cluster.Status.Initialization.ControlPlaneInitialized
	return initialized != nil && *initialized && (!reported || observed >= controlPlane.GetGeneration()), nil
}
