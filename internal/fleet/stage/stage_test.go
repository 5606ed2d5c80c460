package stage_test

import (
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	. "github.com/capi-interlock/interlock/internal/fleet/fleettest"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
)

func TestStages(t *testing.T) {
	unhooked := func(m *clusterv1.Machine) { m.Annotations = nil }
	controlPlane := func(m *clusterv1.Machine) { m.Labels = map[string]string{clusterv1.MachineControlPlaneLabel: ""} }
	for name, tc := range map[string]struct {
		traits []Trait
		want   stage.Stage
	}{
		"outdated worker":        {[]Trait{NotUpToDate}, stage.InService},
		"outdated control plane": {[]Trait{NotUpToDate, controlPlane}, stage.Candidate},
		"deleted":                {[]Trait{Deleted}, stage.Waiting},
		"paused":                 {[]Trait{Deleted, Annotated(clusterv1.PausedAnnotation, "")}, stage.Blocked},
		"damaged record":         {[]Trait{Deleted, Annotated(interlockv1.StateAnnotation, "{")}, stage.Blocked},
		"another owner's hook":   {[]Trait{Deleted, Annotated(clusterv1.PreDrainDeleteHookAnnotationPrefix+"/backup", "velero")}, stage.Blocked},
		"released":               {[]Trait{Deleted, unhooked}, stage.Leaving},
		"instance gone":          {[]Trait{Deleted, unhooked, func(m *clusterv1.Machine) { m.Finalizers = nil }}, stage.Terminated},
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(fleet.New(Rollout(1, 0, Machine("a", "v1", tc.traits...))).Member("a").Stage).To(Equal(tc.want))
		})
	}
}
