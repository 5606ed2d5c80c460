// Package cleanup removes everything that Interlock has put on other objects. It works without the manager. It may import
// the packages that add those things, such as lifecycle, policy and surge, but no controller.
package cleanup

import (
	"context"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/record"
)

// Options says what to clean.
type Options struct {
	Management client.Client
	Workload   func(context.Context, *clusterv1.Cluster) (client.Client, error)
	// Namespace is empty for all of them.
	Namespace string
	DryRun    bool
}

// Report is what was removed, or under DryRun would be.
type Report struct {
	Changes []Change `json:"changes"`
	// Warnings are consequences to know of.
	Warnings []string `json:"warnings,omitempty"`
	// Left is what could not be removed.
	Left []string `json:"left,omitempty"`
}

// Change is what one object loses.
type Change struct {
	// Cluster is set for an object in a workload cluster.
	Cluster string `json:"cluster,omitempty"`
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	// Removed is empty if the object itself is deleted.
	Removed []string `json:"removed,omitempty"`
}

// Run cleans up as far as it can. It can be run again for what is left.
func Run(ctx context.Context, options Options) Report {
	report := Report{Changes: []Change{}}
	management := &cleaner{Client: options.Management, dryRun: options.DryRun, report: &report}
	inScope := client.InNamespace(options.Namespace)

	var clusters clusterv1.ClusterList
	var machines clusterv1.MachineList
	if !management.list(ctx, &clusters, inScope) || !management.list(ctx, &machines, inScope) {
		return report
	}
	var rollouts interlockv1.MachineRolloutList
	management.list(ctx, &rollouts, inScope)

	// Nodes go first: pods need somewhere to run by the time that held Machines are let go.
	for i := range clusters.Items {
		cluster := &clusters.Items[i]
		if hasAPIServer(cluster) {
			workload := &cleaner{cluster: nameOf(cluster), dryRun: options.DryRun, report: &report}
			var err error
			if workload.Client, err = options.Workload(ctx, cluster); err != nil {
				workload.reportLeft("Nodes", err)
			} else {
				workload.cleanWorkload(ctx, leavingNodes(cluster, machines.Items))
			}
		}
		report.Warnings = append(report.Warnings, heldRollouts(cluster, rollouts.Items)...)
		management.edit(ctx, "Cluster", cluster, func() []string {
			return removeAnnotations(cluster, interlockv1.StateAnnotation, interlockv1.PromoteAnnotation, interlockv1.RetryRolloutAnnotation,
				interlockv1.RequestReasonAnnotation, interlockv1.PausedAnnotation, interlockv1.ExpediteUntilAnnotation, interlockv1.ExpediteReasonAnnotation)
		})
	}
	for i := range rollouts.Items {
		management.delete(ctx, "MachineRollout", &rollouts.Items[i])
	}
	management.deleteJobs(ctx, inScope)
	management.checkTemplates(ctx, inScope)
	for i := range machines.Items {
		management.cleanMachine(ctx, &machines.Items[i])
	}

	var policies interlockv1.LifecyclePolicyList
	management.list(ctx, &policies, inScope)
	for i := range policies.Items {
		p := &policies.Items[i]
		management.edit(ctx, "LifecyclePolicy", p, func() []string { return removeFinalizer(p, interlockv1.PolicyFinalizer) })
	}
	var maintenances interlockv1.MachineMaintenanceList
	management.list(ctx, &maintenances, inScope)
	for i := range maintenances.Items {
		m := &maintenances.Items[i]
		management.edit(ctx, "MachineMaintenance", m, func() []string { return removeFinalizer(m, interlockv1.MaintenanceFinalizer) })
	}
	return report
}

func heldRollouts(cluster *clusterv1.Cluster, all []interlockv1.MachineRollout) (warnings []string) {
	own := slices.DeleteFunc(slices.Clone(all), func(r interlockv1.MachineRollout) bool {
		return load.ClusterKey(&r) != client.ObjectKeyFromObject(cluster)
	})
	for pool, rollout := range record.ReadRollouts(cluster, own).Pools {
		if wait := rollout.Wait; wait != nil {
			warnings = append(warnings, fmt.Sprintf("%s of Cluster %s is held (%s): Cluster API will roll all of it to that template", pool, nameOf(cluster), wait.Reason))
		}
	}
	slices.Sort(warnings)
	return warnings
}

// cleaner cleans the objects of one API server.
type cleaner struct {
	client.Client
	cluster string
	dryRun  bool
	report  *Report
}

func (c *cleaner) reportLeft(what string, err error) {
	if c.cluster != "" {
		what += " of Cluster " + c.cluster
	}
	c.report.Left = append(c.report.Left, fmt.Sprintf("%s: %v", what, err))
}

// list treats a kind that is not installed as empty.
func (c *cleaner) list(ctx context.Context, list client.ObjectList, options ...client.ListOption) bool {
	if err := c.List(ctx, list, options...); err != nil && !meta.IsNoMatchError(err) {
		gvk, _ := c.GroupVersionKindFor(list)
		c.reportLeft("every "+strings.TrimSuffix(gvk.Kind, "List"), err)
		return false
	}
	return true
}

// edit applies remove, which names what it took off the object, and reports whether that is now stored.
func (c *cleaner) edit(ctx context.Context, kind string, object client.Object, remove func() []string) bool {
	return c.write(ctx, kind, object, remove, func(patch client.Patch) error { return c.Patch(ctx, object, patch) })
}

func (c *cleaner) editStatus(ctx context.Context, kind string, object client.Object, remove func() []string) bool {
	return c.write(ctx, kind, object, remove, func(patch client.Patch) error { return c.Status().Patch(ctx, object, patch) })
}

func (c *cleaner) write(ctx context.Context, kind string, object client.Object, remove func() []string, send func(client.Patch) error) bool {
	var removed []string
	stale := false
	backoff := retry.DefaultRetry
	backoff.Steps = 20
	err := retry.RetryOnConflict(backoff, func() error {
		if stale {
			if err := c.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
				return err
			}
		}
		stale = true
		// A merge patch replaces whole lists, so the lock protects other controllers' entries.
		patch := client.MergeFromWithOptions(object.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
		if removed = remove(); len(removed) == 0 || c.dryRun {
			return nil
		}
		return send(patch)
	})
	if client.IgnoreNotFound(err) != nil {
		c.reportLeft(kind+" "+nameOf(object), err)
		return false
	}
	if len(removed) > 0 {
		c.record(Change{Cluster: c.cluster, Kind: kind, Name: nameOf(object), Removed: removed})
	}
	return true
}

func (c *cleaner) record(change Change) {
	if n := len(c.report.Changes); n > 0 {
		if last := &c.report.Changes[n-1]; last.Cluster == change.Cluster && last.Kind == change.Kind && last.Name == change.Name {
			last.Removed = append(last.Removed, change.Removed...)
			return
		}
	}
	c.report.Changes = append(c.report.Changes, change)
}

func (c *cleaner) delete(ctx context.Context, kind string, object client.Object) {
	if !c.dryRun {
		if err := c.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground)); client.IgnoreNotFound(err) != nil {
			c.reportLeft(kind+" "+nameOf(object), err)
			return
		}
	}
	c.record(Change{Cluster: c.cluster, Kind: kind, Name: nameOf(object)})
}

func (c *cleaner) deleteJobs(ctx context.Context, options ...client.ListOption) {
	var jobs batchv1.JobList
	c.list(ctx, &jobs, append(options, client.HasLabels{interlockv1.HookLabel})...)
	for i := range jobs.Items {
		c.delete(ctx, "Job", &jobs.Items[i])
	}
}

func removeAnnotations(object client.Object, keys ...string) []string {
	var removed []string
	for _, key := range slices.Sorted(slices.Values(keys)) {
		if _, present := object.GetAnnotations()[key]; present {
			delete(object.GetAnnotations(), key)
			removed = append(removed, "annotation "+key)
		}
	}
	return removed
}

func removeFinalizer(object client.Object, finalizer string) []string {
	if controllerutil.RemoveFinalizer(object, finalizer) {
		return []string{"finalizer " + finalizer}
	}
	return nil
}

// removeFrom deletes the items whose name is one of ours.
func removeFrom[T any](items *[]T, what string, name func(T) string, ours ...string) []string {
	var removed []string
	*items = slices.DeleteFunc(*items, func(item T) bool {
		isOurs := slices.Contains(ours, name(item))
		if isOurs {
			removed = append(removed, what+" "+name(item))
		}
		return isOurs
	})
	return removed
}

func nameOf(object client.Object) string {
	return strings.TrimPrefix(client.ObjectKeyFromObject(object).String(), "/")
}
