package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/record"
)

// DeletionPhases are the phases of a Machine's deletion, in order. HookPhases has the readiness phase before them.
var (
	DeletionPhases = []interlockv1.HookPhase{interlockv1.PhasePreDrain, interlockv1.PhasePreTerminate, interlockv1.PhasePostTerminate}
	HookPhases     = append([]interlockv1.HookPhase{interlockv1.PhaseReadiness}, DeletionPhases...)
)

var builtInHooks = []string{
	interlockv1.WaitForReplacementAnnotation, interlockv1.DrainAnnotation, interlockv1.WaitForDrainAnnotation,
}

// Enrol adds the hook annotations that the policies ask for to a Machine that is not deleting, and removes those that
// they no longer ask for. It records what it has added, and never removes an annotation that someone else added.
func (s Set) Enrol(machine *clusterv1.Machine, record *record.Machine) {
	var wanted []string
	if len(s) > 0 || AsksToBeReplaced(machine) {
		wanted = slices.Clone(builtInHooks)
	}
	for phase, names := range (&merger{set: s}).hooks() {
		for _, name := range names {
			wanted = append(wanted, phase.Annotation(name))
		}
	}
	for _, key := range slices.Clone(record.Added) {
		if machine.Annotations[key] == interlockv1.Owner && IsHookKey(key) && !slices.Contains(wanted, key) {
			record.TakeBack(machine, key)
		}
	}
	for _, key := range wanted {
		record.Add(machine, key, interlockv1.Owner)
	}
	record.Policies, record.GatedByAnnotation = s.Names(), HasGateAnnotation(machine)

	// A finalizer cannot be added once the Machine is deleting.
	if len(Hooks(machine, interlockv1.PhasePostTerminate)) > 0 {
		controllerutil.AddFinalizer(machine, interlockv1.PostTerminateFinalizer)
	} else {
		controllerutil.RemoveFinalizer(machine, interlockv1.PostTerminateFinalizer)
	}
}

// AsksToBeReplaced reports whether the Machine has the annotation replace. It then needs the built-in hooks, also with no policy.
func AsksToBeReplaced(machine *clusterv1.Machine) bool {
	value, present := machine.Annotations[interlockv1.ReplaceAnnotation]
	return present && !text.IsNo(value)
}

// SetReadinessGate adds or removes the NodeReadyPlusPlus readiness gate. It removes the gate only if Interlock added
// it.
func SetReadinessGate(machine *clusterv1.Machine, record *record.Machine, wanted bool) {
	switch {
	case wanted && !HasReadinessGate(machine):
		machine.Spec.ReadinessGates = append(machine.Spec.ReadinessGates,
			clusterv1.MachineReadinessGate{ConditionType: interlockv1.NodeReadyPlusPlusCondition})
		record.AddedGate = true
	case !wanted && record.AddedGate:
		machine.Spec.ReadinessGates = slices.DeleteFunc(machine.Spec.ReadinessGates, isOurGate)
		if len(machine.Spec.ReadinessGates) == 0 {
			// Cluster API refuses an empty list.
			machine.Spec.ReadinessGates = nil
		}
		record.AddedGate = false
	}
}

// HasReadinessGate reports whether the Machine's availability waits for NodeReadyPlusPlus.
func HasReadinessGate(machine *clusterv1.Machine) bool {
	return slices.ContainsFunc(machine.Spec.ReadinessGates, isOurGate)
}

func isOurGate(gate clusterv1.MachineReadinessGate) bool {
	return gate.ConditionType == interlockv1.NodeReadyPlusPlusCondition
}

// Hooks returns the names of the MachineHooks that the Machine asks Interlock to run in a phase, sorted.
func Hooks(machine metav1.Object, phase interlockv1.HookPhase) []string {
	var names []string
	prefix := phase.Annotation("")
	for key, owner := range machine.GetAnnotations() {
		name, inPhase := strings.CutPrefix(key, prefix)
		if inPhase && owner == interlockv1.Owner && !IsBuiltInHook(key) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// HookKeys returns the keys of the Machine's deletion hooks that Interlock serves, built-ins included, sorted.
func HookKeys(machine metav1.Object) []string {
	annotations := machine.GetAnnotations()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(annotations)), func(key string) bool {
		return annotations[key] != interlockv1.Owner || !IsHookKey(key)
	})
}

// HasHook reports whether the Machine carries that hook annotation for Interlock to serve.
func HasHook(machine metav1.Object, key string) bool {
	return machine.GetAnnotations()[key] == interlockv1.Owner
}

// IsHookKey reports whether an annotation's key is that of a deletion hook, whoever owns it.
func IsHookKey(key string) bool {
	prefix, _, _ := strings.Cut(key, "/")
	return prefix == clusterv1.PreDrainDeleteHookAnnotationPrefix ||
		prefix == clusterv1.PreTerminateDeleteHookAnnotationPrefix || prefix == interlockv1.PostTerminateHookAnnotationPrefix
}

// IsBuiltInHook reports whether an annotation's key is that of one of the three hooks that every policy adds.
func IsBuiltInHook(key string) bool { return slices.Contains(builtInHooks, key) }

// MisspeltHooks returns, sorted, the keys of the hook annotations that seem meant for Interlock, and have another value
// than its name. Nothing runs such a hook, and Cluster API waits for it for ever.
func MisspeltHooks(machine metav1.Object) []string {
	annotations := machine.GetAnnotations()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(annotations)), func(key string) bool {
		prefix, _, _ := strings.Cut(key, "/")
		value := annotations[key]
		onlyInterlocks := IsBuiltInHook(key) || prefix == interlockv1.PostTerminateHookAnnotationPrefix || prefix == interlockv1.ReadinessHookAnnotationPrefix
		return value == interlockv1.Owner || (!onlyInterlocks && (!IsHookKey(key) || !strings.EqualFold(strings.TrimSpace(value), interlockv1.Owner)))
	})
}

// DescribeMisspeltHook is the message for one of MisspeltHooks.
func DescribeMisspeltHook(machine metav1.Object, key string) string {
	return fmt.Sprintf("The annotation %s is %.40q, so Interlock does not run it. The value must be `%s`", key, machine.GetAnnotations()[key], interlockv1.Owner)
}
