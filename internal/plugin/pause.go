package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/status/hold"
)

const (
	someClusters = " (CLUSTER | --selector LABELS | --all-namespaces)"
	maxReason    = 200
	maxExpedite  = 30 * 24 * time.Hour
)

// clusterEdit is what a command does to one Cluster.
type clusterEdit struct {
	// annotations are set, or if nil removed. With none, the Cluster stays as it is.
	annotations map[string]*string
	// done comes before the Cluster's name, and detail after it. done is also the reason of the event.
	done, detail string
	// wantsDrains asks for a warning if the Cluster's drains are still paused after the edit.
	wantsDrains bool
}

var noChange = clusterEdit{detail: " needs no change"}

// chooser picks the edit for a Cluster. signed has the user's reason and name.
type chooser func(cluster *clusterv1.Cluster, signed string) clusterEdit

func (e *env) pauseCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "pause" + someClusters,
		Short: "Stop all drains",
		Long: `Start no drain, stop evicting, and refuse to delete control-plane Machines, until unpause.
Gates, remediation and the deletion of a Cluster go on. A Node that was draining stays cordoned.`,
		Example: "  kubectl interlock pause prod --reason 'INC-4711: database failover'\n  kubectl interlock pause -A",
	}
	return e.clusterEditCommand(command, func(cluster *clusterv1.Cluster, signed string) clusterEdit {
		if reason, paused := inspect.PauseReason(cluster); paused {
			// Whoever unpauses the fleet afterwards has to see that someone else had a reason here.
			return clusterEdit{detail: " is paused already: " + reason}
		}
		return clusterEdit{annotations: map[string]*string{interlockv1.PausedAnnotation: &signed}, done: "Paused"}
	})
}

func (e *env) unpauseCommand() *cobra.Command {
	command := &cobra.Command{Use: "unpause" + someClusters, Short: "Let drains go on", Example: "  kubectl interlock unpause prod"}
	return e.clusterEditCommand(command, func(cluster *clusterv1.Cluster, _ string) clusterEdit {
		change := clusterEdit{annotations: map[string]*string{interlockv1.PausedAnnotation: nil}, done: "Unpaused", wantsDrains: true}
		if reason, paused := inspect.PauseReason(cluster); !paused {
			return noChange
		} else if reason != "" {
			change.detail = fmt.Sprintf(" (paused for %q)", reason)
		}
		return change
	})
}

func (e *env) expediteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "expedite" + someClusters + " --for DURATION",
		Short: "For a while, ignore " + hold.ExpediteIgnores,
		Long: "Until the time is up, ignore " + hold.ExpediteIgnores + `, as for a security patch.
Pods are evicted without notice, whatever their drain-window and do-not-disrupt annotations say.
Gates, a canary's checks, halts and pausing steps, budgets, exclusions and a pause still hold.`,
		Example: "  kubectl interlock expedite prod --for 4h --reason CVE-2027-0001\n  kubectl interlock expedite prod --for 0    # end it now",
	}
	duration := command.Flags().Duration("for", 0, "How long, at most 720h. 0 ends it")
	_ = command.MarkFlagRequired("for")
	command.PreRunE = func(*cobra.Command, []string) error {
		if *duration < 0 || *duration > maxExpedite {
			return fmt.Errorf("--for %s must be from 0 to 720h", *duration)
		}
		return nil
	}
	until := sync.OnceValue(func() string { return text.Time(e.clock.Now().Add(*duration)) })
	return e.clusterEditCommand(command, func(cluster *clusterv1.Cluster, signed string) clusterEdit {
		const untilKey, reasonKey = interlockv1.ExpediteUntilAnnotation, interlockv1.ExpediteReasonAnnotation
		switch {
		case *duration > 0:
			annotations := map[string]*string{untilKey: new(until()), reasonKey: new(until() + " " + signed)}
			return clusterEdit{annotations: annotations, done: "Expedited", detail: " until " + until(), wantsDrains: true}
		case metav1.HasAnnotation(cluster.ObjectMeta, untilKey):
			return clusterEdit{annotations: map[string]*string{untilKey: nil, reasonKey: nil}, done: "Unexpedited"}
		default:
			return noChange
		}
	})
}

// clusterEditCommand makes the command apply choose to the Clusters that its argument or flags select.
func (e *env) clusterEditCommand(command *cobra.Command, choose chooser) *cobra.Command {
	selector := command.Flags().StringP("selector", "l", "", "Act on the Clusters with these labels")
	reason := command.Flags().String("reason", "", "Why, for others to read")
	e.addAllNamespaces(command)
	command.Args, command.ValidArgsFunction = cobra.MaximumNArgs(1), e.completeArgs(clusterKind)
	command.RunE = e.connected(func(ctx context.Context, args []string) error {
		// An unset shell variable must not widen a selector to the whole fleet.
		if command.Flags().Changed("selector") && strings.TrimSpace(*selector) == "" {
			return errors.New("--selector is empty")
		}
		if err := validateReason(*reason); err != nil {
			return err
		}
		signed := e.signed(ctx, *reason)
		clusters, err := e.findClusters(ctx, args, *selector)
		// One Cluster that cannot be changed must not keep a pause from the others.
		for i := range clusters {
			err = errors.Join(err, e.editCluster(ctx, &clusters[i], choose(&clusters[i], signed), signed))
		}
		return err
	})
	return command
}

func (e *env) editCluster(ctx context.Context, cluster *clusterv1.Cluster, change clusterEdit, signed string) error {
	name := cluster.Namespace + "/" + cluster.Name
	if len(change.annotations) == 0 {
		e.printer().Linef("Cluster %s%s", name, change.detail)
		return nil
	}
	// Strings and null always marshal.
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": change.annotations}})
	if err := e.client.Patch(ctx, cluster, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return fmt.Errorf("changing Cluster %s: %w", name, err)
	}
	e.leaveEvent(ctx, cluster, corev1.EventTypeWarning, change.done, change.done+change.detail+": "+signed)
	e.printer().Linef("%s Cluster %s%s", change.done, name, change.detail)
	if change.wantsDrains && inspect.DrainsArePaused(cluster) {
		e.warnf("Cluster %s is still paused, so nothing is drained there. See: kubectl interlock status %s -n %s", name, cluster.Name, cluster.Namespace)
	}
	return nil
}
