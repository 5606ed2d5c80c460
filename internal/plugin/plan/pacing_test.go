package plan

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/fleettest"
	"github.com/capi-interlock/interlock/internal/record"
)

func TestWhatARolloutWaitsFor(t *testing.T) {
	canary := interlockv1.Replacement{Canary: &interlockv1.Canary{}}
	halt := &interlockv1.RolloutWait{Reason: interlockv1.RolloutHaltedReason, Message: "web fails", StallsAt: metav1.NewTime(fleettest.Noon)}
	for name, tc := range map[string]struct {
		replacement interlockv1.Replacement
		wait        *interlockv1.RolloutWait
		want        types.GomegaMatcher
	}{
		"a halt":           {canary, halt, finds(Blocker, interlockv1.RolloutHaltedReason, "MachineDeployment workers waits now: web fails")},
		"a soak":           {canary, &interlockv1.RolloutWait{Reason: interlockv1.SoakingReason}, finds(Note, interlockv1.SoakingReason, "waits now")},
		"the default step": {canary, nil, And(finds(Note, "CanarySteps", "after 1 of the Machines for its checks"), Not(ContainElement(HaveField("Severity", Blocker))))},
		"a pause": {
			interlockv1.Replacement{Canary: &interlockv1.Canary{Steps: []interlockv1.CanaryStep{{Replaced: intstr.FromString("25%"), SoakSeconds: 600, Pause: true}}}},
			nil, finds(Note, "CanarySteps", "after 25% of the Machines for its checks and a soak of 10m and a promotion"),
		},
		"a wave": {
			interlockv1.Replacement{After: &interlockv1.After{ClusterSelector: metav1.LabelSelector{MatchLabels: map[string]string{"ring": "dev"}}, SoakSeconds: 86400}},
			nil, finds(Note, "FollowsWave", "(ring=dev) have finished the same change, and run it for 24h"),
		},
		"other Clusters":                       {interlockv1.Replacement{MaxConcurrentClusters: new(int32(3))}, nil, finds(Note, "ClustersAtOnce", "3 other Clusters")},
		"a halt whose canary is proposed away": {interlockv1.Replacement{}, halt, Not(ContainElement(HaveField("Severity", Blocker)))},
	} {
		objects := fleettest.Rollout(1, 1, fleettest.Machine("new", "v2", fleettest.Passed), fleettest.Machine("old", "v1", fleettest.Passed))
		objects.Rollouts.Pools = map[record.Owner]interlockv1.PoolRollout{fleettest.Workers: {Revision: interlockv1.Revision{Name: "v2"}, Replaces: true, Wait: tc.wait}}
		NewWithT(t).Expect(findingsUnder(t, tc.replacement, objects)).To(tc.want, name)
	}
}
