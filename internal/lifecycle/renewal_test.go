package lifecycle

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/fleettest"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/planner"
	"github.com/capi-interlock/interlock/internal/record"
)

func TestRenewal(t *testing.T) {
	asked, mayRenew := annotated(interlockv1.ReplaceAnnotation, "bad disk"), boardSays(planner.Decision{Question: planner.AsksToRenew, Go: true})
	maxAge := withPolicy(func(spec *interlockv1.LifecyclePolicySpec) { spec.Replacement.MaxAgeSeconds = new(int32(3600)) })
	forged := func(s *scene) {
		stored := recordOf(s.Machine)
		stored.Renewal, stored.BornAt = interlockv1.CauseExpiry, metav1.NewTime(s.Now.Add(-24*time.Hour))
		record.Write(s.Machine, stored)
	}
	recreated := func(s *scene) { s.Machine.CreationTimestamp = metav1.NewTime(s.Now) }
	keep := annotated(interlockv1.KeepAnnotation, "true")
	kept := all(serving, asked, keep, deleted, boardSays(planner.Decision{Reason: interlockv1.ExcludedReason, SetAside: stage.ForExclusion}))
	deletes, cordoned := makes("Delete"), nodeField("Spec.Unschedulable", true)
	stored := func(matches OmegaMatcher) OmegaMatcher {
		return WithTransform(func(s *scene) *scene { return s.beforeWrite["Delete"] }, matches)
	}
	runStories(t, map[string]story{
		"a request asks the board":            when(serving, asked).expect(asksBoard, makes()),
		"and is held as that says":            when(serving, asked, boardSays(planner.Decision{Question: planner.AsksToRenew, Reason: interlockv1.RenewalRefusedReason})).expect(heldFor(interlockv1.RenewalRefusedReason)),
		"the cause is stored before deleting": when(serving, asked, mayRenew).expect(deletes, stored(recordField("Renewal", interlockv1.CauseManual)), tells("Renewing")),
		"so are the hooks, with no policy":    when(noPolicy, serving, asked, mayRenew).expect(deletes, stored(And(has(turnHook), has(drainHook), has(instanceHook)))),
		"which go again with the request":     when(noPolicy, serving, asked, reconciled, without(interlockv1.ReplaceAnnotation)).expect(lacks(turnHook)),
		"false asks for nothing":              when(serving, annotated(interlockv1.ReplaceAnnotation, "false"), mayRenew).expect(makes()),
		"a withdrawn grant deletes nothing":   when(serving, asked, mayRenew, answering(ClaimGrant{}, false)).expect(makes()),
		"nor does one in an outage":           when(serving, asked, mayRenew, cutOff).expect(makes(), heldFor(interlockv1.WorkloadUnreachableReason)),
		"or under a paused control plane":     when(serving, asked, mayRenew, func(s *scene) { s.ControlPlanePause = fleet.Pause{Of: fleettest.Workers} }).expect(makes(), heldFor(interlockv1.PausedReason)),

		"a Machine wakes when it expires":  when(maxAge, serving, after(time.Minute), mayRenew).expect(makes(), wakesIn(59*time.Minute)),
		"and is deleted then":              when(maxAge, serving, after(time.Hour), mayRenew).expect(deletes, stored(recordField("Renewal", interlockv1.CauseExpiry))),
		"a move does not make it young":    when(maxAge, serving, after(time.Hour), recreated, mayRenew).expect(deletes, stored(recordField("BornAt.Time", BeTemporally("==", fleettest.Noon)))),
		"a forged record deletes nothing":  when(maxAge, serving, forged, mayRenew).expect(makes(), recordField("Renewal", BeEmpty()), recordField("BornAt", BeZero())),
		"nor where there is no such limit": when(serving, forged, mayRenew).expect(makes()),

		"a kept Node is cordoned":            when(kept).expect(cordoned, has(turnHook), heldFor(interlockv1.ExcludedReason), recordField("SetAside", Not(BeNil()))),
		"and stays so once it is released":   when(kept, reconciled, without(interlockv1.KeepAnnotation), awaitsReplacement).expect(cordoned),
		"and after a move":                   when(kept, reconciled, moved).expect(cordoned, deletes),
		"it is kept with no Node or cluster": when(kept, reconciled, neverHadNode, cutOff).expect(has(turnHook)),
		"a Cluster's deletion ends that":     when(kept, reconciled, tornDown).expect(lacks(turnHook)),
		"keep alone does nothing":            when(serving, keep, mayRenew).expect(makes(), Not(cordoned)),
	})
}
