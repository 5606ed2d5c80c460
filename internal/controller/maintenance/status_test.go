package maintenance

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/record"
)

var now = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// situation starts as a Machine that was drained for the request an hour ago.
type situation struct {
	request *interlockv1.MachineMaintenance
	machine *clusterv1.Machine
	record  *record.Maintenance
}

func drainedMachine() *situation {
	s := &situation{
		request: &interlockv1.MachineMaintenance{
			ObjectMeta: metav1.ObjectMeta{Name: "firmware", Generation: 1},
			Spec:       interlockv1.MachineMaintenanceSpec{MachineName: "m", Runnable: new(false)},
		},
		machine: &clusterv1.Machine{},
		record:  &record.Maintenance{Requests: []string{"firmware"}, Served: map[string]int64{"firmware": 1}, StartedAt: metav1.NewTime(now.Add(-time.Hour))},
	}
	s.set(interlockv1.DrainingSucceededCondition, metav1.ConditionTrue, interlockv1.DrainedReason)
	return s
}

func (s *situation) set(conditionType string, status metav1.ConditionStatus, reason string) {
	conditions.Set(s.machine, metav1.Condition{Type: conditionType, Status: status, Reason: reason})
}

func (s *situation) progress() progress {
	if s.machine != nil {
		record.Write(s.machine, record.Machine{Maintenance: s.record})
	}
	return progressOf(s.request, s.machine, now)
}

func TestProgressOf(t *testing.T) {
	drainIs := func(reason string) func(*situation) {
		return func(s *situation) { s.set(interlockv1.DrainingSucceededCondition, metav1.ConditionFalse, reason) }
	}
	deleted := new(metav1.NewTime(now))
	for name, test := range map[string]struct {
		change                       func(*situation)
		reason                       string
		ready, stalled, outOfService bool
	}{
		"drained":   {change: func(*situation) {}, reason: "Drained", ready: true, outOfService: true},
		"partially": {change: drainIs(interlockv1.PartiallyDrainedReason), reason: "PartiallyDrained", ready: true, outOfService: true},
		"blocked":   {change: drainIs(interlockv1.DrainBlockedReason), reason: "DrainBlocked", outOfService: true},
		"timed out": {change: drainIs(interlockv1.DrainTimedOutReason), reason: "DrainTimedOut", stalled: true, outOfService: true},
		"cordoned": {
			change: func(s *situation) { s.request.Spec.Runnable, s.request.Spec.Schedulable = nil, new(false) },
			reason: "Cordoned", ready: true, outOfService: true,
		},
		"the spec changed after the drain": {change: func(s *situation) { s.request.Generation++ }, reason: "Progressing", outOfService: true},
		"recorded, but with no Node to cordon": {change: func(s *situation) {
			s.request.Spec.Runnable, s.request.Spec.Schedulable, s.record.Served = nil, new(false), nil
			s.set(interlockv1.NodeReadyPlusPlusCondition, metav1.ConditionFalse, interlockv1.WaitingForNodeReason)
		}, reason: "WaitingForNode", outOfService: true},
		"another request's drain": {change: func(s *situation) { s.request.Name = "disks" }, reason: "Progressing"},
		"waiting for a slot": {change: func(s *situation) {
			s.record = nil
			s.set(interlockv1.HeldCondition, metav1.ConditionTrue, interlockv1.WaitingForDrainSlotReason)
		}, reason: "WaitingForDrainSlot"},
		"scheduled": {
			change: func(s *situation) {
				s.record, s.request.Spec.StartTime = nil, new(metav1.NewTime(now.Add(time.Second)))
			},
			reason: "Scheduled",
		},
		"deleted, which the Machine has yet to see": {
			change: func(s *situation) { s.request.DeletionTimestamp = deleted }, reason: "Returning", outOfService: true,
		},
		"not coming back": {
			change: func(s *situation) {
				s.request.DeletionTimestamp, s.record.Returning, s.record.GivenUp = deleted, true, true
			},
			reason: "GatesTimedOut", stalled: true, outOfService: true,
		},
		"back":                   {change: func(s *situation) { s.record, s.request.Spec.Runnable = nil, new(true) }, reason: "InService", ready: true},
		"no Machine":             {change: func(s *situation) { s.machine = nil }, reason: "MachineNotFound", stalled: true},
		"the Machine is leaving": {change: func(s *situation) { s.machine.DeletionTimestamp = deleted }, reason: "MachineDeleting", stalled: true},
		"a rollout waits for it": {change: func(s *situation) {
			s.machine.Finalizers = []string{clusterv1.MachineFinalizer}
			s.machine.DeletionTimestamp = deleted
			s.machine.Annotations = map[string]string{interlockv1.WaitForReplacementAnnotation: interlockv1.Owner}
		}, reason: "Drained", ready: true, outOfService: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := drainedMachine()
			test.change(s)
			got := s.progress()
			got.message, got.startedAt = "", metav1.Time{}
			NewWithT(t).Expect(got).To(Equal(progress{reason: test.reason, ready: test.ready, stalled: test.stalled, outOfService: test.outOfService}))
		})
	}
}

func TestOverdue(t *testing.T) {
	g, s := NewWithT(t), drainedMachine()
	overdue := func() bool {
		return meta.IsStatusConditionTrue(s.request.Status.Conditions, interlockv1.OverdueCondition)
	}
	s.request.Spec.ExpectedDurationSeconds = new(int32(3601))

	due := s.progress().writeTo(s.request, now)
	g.Expect(due).To(BeTemporally("==", now.Add(time.Second)))
	g.Expect(overdue()).To(BeFalse())

	s.progress().writeTo(s.request, due)
	g.Expect(overdue()).To(BeTrue())
	settled := s.request.Status.DeepCopy()
	s.progress().writeTo(s.request, due.Add(time.Hour))
	g.Expect(&s.request.Status).To(Equal(settled), "time alone causes no more writes")

	s.record, s.request.Spec.Runnable = nil, new(true)
	s.progress().writeTo(s.request, due)
	g.Expect(overdue()).To(BeFalse())
}
