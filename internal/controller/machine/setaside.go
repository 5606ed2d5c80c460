package machine

import (
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/state"
)

// ownersLabels tie a Machine to its MachineSet and MachineDeployment, and are never put back.
var ownersLabels = []string{
	clusterv1.MachineSetNameLabel, clusterv1.MachineDeploymentUniqueLabel, clusterv1.MachineDeploymentNameLabel,
	clusterv1.ClusterTopologyOwnedLabel, clusterv1.ClusterTopologyMachineDeploymentNameLabel,
}

// setAside takes a held Machine out of its owner's sight. The owner replaces it, and its Node keeps serving.
func (r *Reconciler) setAside(ctx context.Context, d *deletion, f *fleet.Fleet, forExclusion bool) {
	if d.record.SetAside != nil {
		d.record.SetAside.ForExclusion = forExclusion
		return
	}
	owner := f.Member(d.machine.Name).Owner
	aside := &state.SetAside{
		Owner: owner, Labels: map[string]string{}, ForExclusion: forExclusion, Cause: d.progress.Cause, Outdated: d.progress.Outdated,
	}
	selector := f.Pools[owner].Selector
	keys := slices.AppendSeq(slices.Clone(ownersLabels), maps.Keys(selector.MatchLabels))
	for _, requirement := range selector.MatchExpressions {
		keys = append(keys, requirement.Key)
	}
	for _, key := range keys {
		if value, present := d.machine.Labels[key]; present && key != clusterv1.ClusterNameLabel && key != clusterv1.WatchLabel {
			aside.Labels[key] = value
			delete(d.machine.Labels, key)
		}
	}

	// As its controller, the Cluster keeps any MachineSet from adopting it, whatever labels come back.
	d.machine.OwnerReferences = append(
		slices.DeleteFunc(d.machine.OwnerReferences, func(ref metav1.OwnerReference) bool {
			return ptr.Deref(ref.Controller, false) || ref.UID == d.cluster.UID
		}),
		metav1.OwnerReference{
			APIVersion: clusterv1.GroupVersion.String(), Kind: clusterv1.ClusterKind, Name: d.cluster.Name, UID: d.cluster.UID, Controller: ptr.To(true),
		})
	d.record.SetAside = aside
	r.note(ctx, d.scope, "SetAside", "%s no longer counts this Machine and replaces it. Its Node keeps serving", owner)
}

// restoreLabels puts the user's labels back before the drain, so that MachineDrainRules match.
func (r *Reconciler) restoreLabels(_ context.Context, d *deletion) (*wait, error) {
	if d.record.SetAside == nil {
		return nil, nil
	}
	for key, value := range d.record.SetAside.Labels {
		if _, present := d.machine.Labels[key]; !present && !slices.Contains(ownersLabels, key) {
			metav1.SetMetaDataLabel(&d.machine.ObjectMeta, key, value)
		}
	}
	return nil, nil
}
