package lifecycle

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	capilabels "sigs.k8s.io/cluster-api/util/labels"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/record"
)

// ownerLabels tie a Machine to its MachineSet and MachineDeployment, and are never put back.
var ownerLabels = []string{
	clusterv1.MachineSetNameLabel, clusterv1.MachineDeploymentUniqueLabel, clusterv1.MachineDeploymentNameLabel,
	clusterv1.ClusterTopologyOwnedLabel, clusterv1.ClusterTopologyMachineDeploymentNameLabel,
}

// setAside makes the owner replace a held Machine while its Node keeps serving. It removes the owner reference and the
// labels that the owner selects by.
func (d *deletion) setAside(why stage.Aside) {
	if d.record.SetAside == nil {
		d.leaveOwner()
	}
	aside := d.record.SetAside
	aside.ForExclusion, aside.ForRollback, aside.ForPods = why == stage.ForExclusion, why == stage.ForRollback, why == stage.ForPods
}

func (d *deletion) leaveOwner() {
	aside := &record.SetAside{Owner: d.Board.Owner, Labels: map[string]string{}, Cause: d.progress.Cause, Outdated: d.progress.Outdated}
	// Cluster API would take these off the Node too.
	synced := capilabels.GetManagedLabels(d.machine.Labels)
	for _, key := range slices.Concat(ownerLabels, d.Board.SelectorKeys) {
		_, isSynced := synced[key]
		if value, present := d.machine.Labels[key]; present && !isSynced && key != clusterv1.ClusterNameLabel && key != clusterv1.WatchLabel {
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
	d.normalEvent("SetAside", "%s no longer counts this Machine, and replaces it", aside.Owner)
}

// setAsideIfBlockingRollback sets a Machine aside if the board finds that its stuck drain blocks a rollback.
func (d *deletion) setAsideIfBlockingRollback(*Hold) *stepResult {
	if len(d.progress.StuckOn) == 0 || stage.AsideOf(d.record) == stage.ForRollback {
		return nil
	}
	decision, s := d.decision(planner.AsksIfBlocksRollback)
	if decision.SetAside == stage.NotAside {
		return s
	}
	d.setAside(decision.SetAside)
	d.warningEvent("ClearingTheWay", "Its drain waits for pods that fail on, or do not fit, Node %s, which is to be removed. To make room for that, "+
		"this Machine no longer counts for its pool or against maxConcurrentDrains", text.List(d.progress.StuckOn, 3))
	return d.restoreLabels()
}

// annotateHeldNode keeps the autoscaler from draining a Node that has to keep serving, and copies SetAside to the Node.
func (d *deletion) annotateHeldNode(h *Hold) *stepResult {
	if d.node == nil || d.Teardown || d.stage() == stage.Terminated {
		return nil
	}
	node := d.node.DeepCopy()
	if h != unchanged && (!d.stage().HadTurn() || d.standsBy || d.record.Pods.OnlyWaits) {
		setScaleDownGuard(node, true)
	}
	if d.record.SetAside != nil {
		record.CopyAside(&node.ObjectMeta, d.machine.Name, *d.record.SetAside)
	}
	return d.writeNode(WriteNode{purpose: toAnnotateHeldNode, Wanted: node})
}

// recoverSetAside restores SetAside from the Node's copy if the Machine's record has been removed. Policies that
// selected the Machine by the labels it lost would otherwise no longer hold it.
func (l *lifecycle) recoverSetAside() *stepResult {
	if l.record.SetAside != nil || l.Teardown || !inspect.IsTakenOver(l.machine) || !l.hasHook(interlockv1.WaitForReplacementAnnotation) {
		return nil
	}
	if l.node == nil {
		return failed(l.Node.Err)
	}
	aside := record.CopiedAside(l.node, l.machine.Name)
	if aside == nil {
		return nil
	}
	l.record.SetAside = aside
	l.record.Deletion = &record.Deletion{Cause: aside.Cause, Outdated: aside.Outdated, DrainHook: l.hasHook(interlockv1.DrainAnnotation)}
	// Storing this triggers another reconcile, which finds those policies.
	return &stepResult{hold: unchanged}
}

// restoreSetReference gives a Machine that was set aside an owner reference to a MachineSet again. Providers such as
// Metal3 look for one when they release a host. The Cluster stays the controller, so the MachineSet does not count the
// Machine. The reference names the pool's current MachineSet, because Cluster API deletes the old ones and cannot
// finish deleting a Machine that refers to a missing one.
func (d *deletion) restoreSetReference() *stepResult {
	if d.record.SetAside == nil || !inspect.IsTakenOver(d.machine) {
		return nil
	}
	var present []metav1.OwnerReference
	if !d.Teardown && d.stage() != stage.Terminated {
		pool, s := ask(d.lifecycle, ReadPool{})
		if s != nil {
			return s
		}
		if pool.Set != nil {
			present = append(present, *pool.Set)
		}
	}
	isSet := func(ref metav1.OwnerReference) bool { return ref.Kind == "MachineSet" }
	d.machine.OwnerReferences = append(slices.DeleteFunc(d.machine.OwnerReferences, isSet), present...)
	return nil
}

func (d *deletion) restoreLabels() *stepResult {
	RestoreLabels(d.machine, d.record)
	return nil
}

// RestoreLabels gives a Machine that was set aside the user's labels back, so that MachineDrainRules match it.
func RestoreLabels(machine *clusterv1.Machine, record record.Machine) {
	if record.SetAside == nil {
		return
	}
	for key, value := range record.SetAside.Labels {
		if !metav1.HasLabel(machine.ObjectMeta, key) && !slices.Contains(ownerLabels, key) {
			metav1.SetMetaDataLabel(&machine.ObjectMeta, key, value)
		}
	}
}
