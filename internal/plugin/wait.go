package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/plugin/view"
	"github.com/capi-interlock/interlock/internal/status"
)

func (e *env) waitCommand() *cobra.Command {
	var timeout time.Duration
	var selector string
	command := &cobra.Command{
		Use:   "wait (CLUSTER | --selector LABELS | --all-namespaces)",
		Short: "Wait until the rollouts of a Cluster, or of many, are complete",
		Long: `Wait until every pool of the Clusters has its replicas, up to date and passed. Excluded Machines may remain.
The exit status is 1 as soon as a rollout stalls: a canary has halted it, gates or a drain have timed out, a hook has
failed or is missing, or an earlier wave cannot finish.`,
		Example: "  kubectl apply -f cluster.yaml && kubectl interlock wait prod --timeout 2h\n  kubectl interlock wait -A -l ring=canary",
		Args:    cobra.MaximumNArgs(1),

		ValidArgsFunction: e.completeArgs(clusterKind),
		RunE: e.connected(func(ctx context.Context, args []string) error {
			selected, err := parseClusterSelector(args, selector, e.allNamespaces)
			if err != nil {
				return err
			}
			return e.wait(ctx, args, selected, timeout)
		}),
	}
	command.Flags().DurationVar(&timeout, "timeout", 0, "How long to wait (default no limit)")
	command.Flags().StringVarP(&selector, "selector", "l", "", "Wait for the Clusters with these labels")
	e.addAllNamespaces(command)
	e.addOutput(command)
	return command
}

func (e *env) wait(ctx context.Context, args []string, selector labels.Selector, timeout time.Duration) error {
	var current view.Status
	var fleets []*fleet.Fleet
	check := func(ctx context.Context, reader client.Reader) (done bool, err error) {
		if fleets, err = e.load(ctx, reader, args); err != nil {
			return false, err
		}
		fleets = slices.DeleteFunc(fleets, func(f *fleet.Fleet) bool { return !selector.Matches(labels.Set(f.Cluster.Labels)) })
		if len(fleets) == 0 {
			return false, fmt.Errorf("no Cluster in %s matches %q", e.scope(), selector)
		}
		current = view.StatusOf(fleets, e.clock.Now())
		return current.Complete() || e.stall(current) != nil, nil
	}
	// Watches lag, each in its own way, so only a direct read ends the wait.
	confirm := func(ctx context.Context) (bool, error) {
		if done, err := check(ctx, e.client); !done {
			return false, err
		}
		for _, f := range fleets {
			if settled, err := e.controlPlaneIsSettled(ctx, f.Cluster, current.Complete()); !settled || err != nil {
				return false, err
			}
		}
		return check(ctx, e.client)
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
			return done, current.Progress(), err
		})
	}
	if err != nil {
		return err
	}
	return cmp.Or(e.printAwaited(current, len(args) == 1), e.stall(current))
}

func (e *env) printAwaited(current view.Status, named bool) error {
	var value any = current
	if named {
		value = current.Clusters[0]
	}
	return e.print(value, func(p terminal.Printer) {
		if current.Complete() && len(current.Clusters) == 1 {
			p.Linef("The rollout of Cluster %s is complete", current.Clusters[0].Name)
		} else if current.Complete() {
			p.Linef("The rollouts of %d Clusters are complete", len(current.Clusters))
		}
	})
}

func (e *env) stall(current view.Status) error {
	for _, cluster := range current.Clusters {
		stalled := func(on string, wait *status.Wait, see ...string) error {
			command := slices.Concat([]string{"kubectl", "interlock"}, see, []string{"-n", cluster.Namespace}, e.connectionFlags())
			return answerNo(fmt.Sprintf("Stalled on %s: %s: %s. See: %s", on, wait.Reason, wait.Message, terminal.Command(command...)))
		}
		for _, pool := range cluster.Pools {
			if pool.Wait.IsStalled() {
				return stalled(pool.Kind+" "+pool.Name, pool.Wait, "status", cluster.Name)
			}
			for _, m := range pool.Machines {
				if m.Wait.IsStalled() {
					return stalled("Machine "+m.Name, m.Wait, "why", m.Name)
				}
			}
		}
	}
	return nil
}

// controlPlaneIsSettled is false just after an edit of the control plane, while its Machines are still judged by the
// template before: old ones as up to date, and those of a template that was rolled back as stalled.
func (e *env) controlPlaneIsSettled(ctx context.Context, cluster *clusterv1.Cluster, mustBeUp bool) (bool, error) {
	if !cluster.Spec.ControlPlaneRef.IsDefined() {
		return true, nil
	}
	ref := cluster.Spec.ControlPlaneRef
	mapping, err := e.client.RESTMapper().RESTMapping(ref.GroupKind())
	if err != nil {
		return false, err
	}
	controlPlane := &unstructured.Unstructured{}
	controlPlane.SetGroupVersionKind(mapping.GroupVersionKind)
	if err := e.client.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: ref.Name}, controlPlane); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	// The contract does not require observedGeneration.
	observed, reported, _ := unstructured.NestedInt64(controlPlane.Object, "status", "observedGeneration")
	initialized := ptr.Deref(cluster.Status.Initialization.ControlPlaneInitialized, false)
	return (initialized || !mustBeUp) && (!reported || observed >= controlPlane.GetGeneration()), nil
}
