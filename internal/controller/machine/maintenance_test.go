package machine

import (
	"math"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain"
	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/state"
)

var maintenanceStart = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func TestEvictionDeadline(t *testing.T) {
	at := func(offset time.Duration) time.Time { return maintenanceStart.Add(offset) }
	for name, test := range map[string]struct {
		seconds   *int32
		created   time.Duration
		startTime *metav1.Time
		want      time.Time
	}{
		"none":                          {},
		"the wait for a slot is free":   {seconds: new(int32(60)), created: -time.Hour, want: at(61 * time.Second)},
		"created during another drain":  {seconds: new(int32(60)), created: time.Hour, want: at(time.Hour + 61*time.Second)},
		"starts during another drain":   {seconds: new(int32(60)), startTime: new(metav1.NewTime(at(time.Hour))), want: at(time.Hour + 61*time.Second)},
		"the largest does not overflow": {seconds: new(int32(math.MaxInt32)), want: at((math.MaxInt32 + 1) * time.Second)},
	} {
		t.Run(name, func(t *testing.T) {
			request := &interlockv1.MachineMaintenance{}
			request.CreationTimestamp = metav1.NewTime(at(test.created))
			request.Spec.StartTime, request.Spec.Drain.DeadlineSeconds = test.startTime, test.seconds
			NewWithT(t).Expect(evictionDeadline(request, maintenanceStart)).To(BeTemporally("==", test.want))
		})
	}
}

func TestSummarizeMaintenance(t *testing.T) {
	pass := func(selector *metav1.LabelSelector, timedOut bool, report drain.Report) maintenancePass {
		request := &interlockv1.MachineMaintenance{}
		request.Spec.Drain.PodSelector = selector
		return maintenancePass{request: request, timedOut: timedOut, report: report}
	}
	some := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	empty, blocked := drain.Report{Empty: true}, drain.Report{Blocked: true}
	for name, test := range map[string]struct {
		passes []maintenancePass
		reason string
	}{
		"all pods are gone":           {[]maintenancePass{pass(nil, false, empty)}, interlockv1.DrainedReason},
		"an empty selector means all": {[]maintenancePass{pass(&metav1.LabelSelector{}, false, empty)}, interlockv1.DrainedReason},
		"the selected pods are gone":  {[]maintenancePass{pass(some, false, empty)}, interlockv1.PartiallyDrainedReason},
		"a whole and a partial drain": {[]maintenancePass{pass(nil, false, empty), pass(some, false, empty)}, interlockv1.DrainedReason},
		"one of two is blocked":       {[]maintenancePass{pass(some, false, empty), pass(nil, false, blocked)}, interlockv1.DrainBlockedReason},
		"under way":                   {[]maintenancePass{pass(nil, false, drain.Report{})}, interlockv1.DrainingReason},
		"past the deadline":           {[]maintenancePass{pass(nil, true, blocked)}, interlockv1.DrainTimedOutReason},
		"emptied after the deadline":  {[]maintenancePass{pass(nil, true, empty)}, interlockv1.DrainedReason},
	} {
		t.Run(name, func(t *testing.T) {
			reason, _ := summarizeMaintenance(test.passes)
			NewWithT(t).Expect(reason).To(Equal(test.reason))
		})
	}
}

// scopeAfterMaintenance is a Machine whose last request has just ended. Its Node is Ready, and passed before.
func scopeAfterMaintenance() *scope {
	s := &scope{now: maintenanceStart, machine: &clusterv1.Machine{}, node: &corev1.Node{}}
	s.rules.Readiness.Timeout = time.Minute
	s.node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	s.record.Maintenance = &state.Maintenance{Requests: []string{"firmware"}}
	s.record.Add(s.machine, clusterv1.MachineSkipRemediationAnnotation, "")
	passCurrentRound(s)
	storeRecord(s)
	return s
}

func passCurrentRound(s *scope) {
	state.Write(s.node, state.Node{Scope: readiness.ScopeOf(s.machine, s.record, s.node), PassedAt: s.stamp()})
}

func storeRecord(s *scope) {
	state.Write(s.machine, s.record)
	s.original = s.machine.DeepCopy()
}

func TestMayReturn(t *testing.T) {
	notReady := func(s *scope) { s.node.Status.Conditions[0].Status = corev1.ConditionFalse }
	for name, test := range map[string]struct {
		steps []func(*scope)
		want  bool
	}{
		"passed again":                 {[]func(*scope){storeRecord, passCurrentRound}, true},
		"passed only before":           {[]func(*scope){storeRecord}, false},
		"the return is not stored yet": {[]func(*scope){passCurrentRound}, false},
		"no longer Ready":              {[]func(*scope){storeRecord, passCurrentRound, notReady}, false},
		"no Node":                      {[]func(*scope){storeRecord, func(s *scope) { s.node = nil }}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := scopeAfterMaintenance()
			s.followReturn()
			for _, step := range test.steps {
				step(s)
			}
			NewWithT(t).Expect(s.mayReturn()).To(Equal(test.want))
		})
	}
}

func TestNodeThatNeverReturnsGoesBackToItsHealthCheck(t *testing.T) {
	g, s := NewWithT(t), scopeAfterMaintenance()
	s.followReturn()
	g.Expect(s.machine.Annotations).To(HaveKey(clusterv1.MachineSkipRemediationAnnotation))
	g.Expect(s.recheckAt).To(BeTemporally("==", maintenanceStart.Add(time.Minute)))

	s.now = s.recheckAt
	s.followReturn()
	g.Expect(s.machine.Annotations).NotTo(HaveKey(clusterv1.MachineSkipRemediationAnnotation))
	g.Expect(s.record.Maintenance.GivenUp).To(BeTrue())
	g.Expect(s.record.Round).To(Equal(1), "a return is one round of gates, however long it takes")
}
