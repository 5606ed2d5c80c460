package lifecycle

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-interlock/interlock/internal/state"
)

// ownersLabels tie a Machine to its MachineSet and MachineDeployment, and are never put back.
var ownersLabels = []string{
	clusterv1.MachineSetNameLabel, clusterv1.MachineDeploymentUniqueLabel, clusterv1.MachineDeploymentNameLabel,
	clusterv1.ClusterTopologyOwnedLabel, clusterv1.ClusterTopologyMachineDeploymentNameLabel,
}

// setAside takes a held Machine out of its owner's sight, by removing its owner reference and the labels that the
// owner selects by. The owner then replaces it, while its Node keeps serving.
func (d *deletion) setAside(forExclusion bool) {
	if d.record.SetAside != nil {
		d.record.SetAside.ForExclusion = forExclusion
		return
	}
	aside := &state.SetAside{
		Owner: d.Board.Owner, Labels: map[string]string{}, ForExclusion: forExclusion, Cause: d.progress.Cause, Outdated: d.progress.Outdated,
	}
	for _, key := range slices.Concat(ownersLabels, d.Board.SelectorKeys) {
		if value, present := d.machine.Labels[key]; present && key != clusterv1.ClusterNameLabel && key != clusterv1.WatchLabel {
			aside.Labels[key] = value
			delete(d.machine.Labels, key)
		}
	}

	// With the Cluster as its controller no MachineSet adopts it, whatever labels come back.
	d.machine.OwnerReferences = append(
		slices.DeleteFunc(d.machine.OwnerReferences, func(ref metav1.OwnerReference) bool {
			return ptr.Deref(ref.Controller, false) || ref.UID == d.Cluster.UID
		}),
		metav1.OwnerReference{
			APIVersion: clusterv1.GroupVersion.String(), Kind: clusterv1.ClusterKind, Name: d.Cluster.Name, UID: d.Cluster.UID, Controller: new(true),
		})
	d.record.SetAside = aside
	d.inform("SetAside", "%s no longer counts this Machine and replaces it. Its Node keeps serving", aside.Owner)
}

func (d *deletion) restoreLabels() *stop {
	RestoreLabels(d.machine, d.record)
	return nil
}

// RestoreLabels gives a Machine that was set aside the user's labels back, so that MachineDrainRules match it.
func RestoreLabels(machine *clusterv1.Machine, record state.Machine) {
	if record.SetAside == nil {
		return
	}
	for key, value := range record.SetAside.Labels {
		if !metav1.HasLabel(machine.ObjectMeta, key) && !slices.Contains(ownersLabels, key) {
			metav1.SetMetaDataLabel(&machine.ObjectMeta, key, value)
		}
	}
}
