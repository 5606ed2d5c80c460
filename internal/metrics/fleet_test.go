package metrics

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clocktesting "k8s.io/utils/clock/testing"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/record"
)

func TestHoldsAreTimedByReasonAndBounded(t *testing.T) {
	now := time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)
	counts := newCensus()
	add := func(reason string, timeline ...record.Step) {
		machine := &clusterv1.Machine{}
		machine.Status.Conditions = []metav1.Condition{{
			Type: interlockv1.HeldCondition, Status: metav1.ConditionTrue, Reason: reason, LastTransitionTime: metav1.NewTime(now.Add(-time.Hour)),
		}}
		record.Write(machine, record.Machine{Deletion: &record.Deletion{Timeline: timeline}})
		counts.add(machine, now)
	}
	add(interlockv1.DrainingReason, record.Step{Reason: interlockv1.DrainingReason, At: metav1.NewTime(now.Add(-time.Minute))})
	for i := range 3 {
		add(fmt.Sprint("Unheard", i))
	}
	g := NewWithT(t)
	g.Expect(counts.held).To(Equal(map[string]float64{interlockv1.DrainingReason: 1, other: 3}))
	g.Expect(counts.longestHold).To(Equal(map[string]float64{interlockv1.DrainingReason: 60, other: 3600}))
}

func TestAStandbyReportsNoFleet(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(&fleet{elected: make(chan struct{})})
	NewWithT(t).Expect(registry.Gather()).To(BeEmpty())
}

func TestRolloutsAreCountedByWhatTheyWaitFor(t *testing.T) {
	now := time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)
	waiting := func(reason string, stallsIn time.Duration) record.Rollout {
		return record.Rollout{Replaces: true, Wait: &record.Wait{Reason: reason, StallsAt: metav1.NewTime(now.Add(stallsIn))}}
	}
	halted := waiting(interlockv1.RolloutHaltedReason, 0)
	halted.Canary = &record.Progress{Readings: []record.Reading{{Result: interlockv1.CheckFailed}}}
	cluster := &clusterv1.Cluster{}
	record.Write(cluster, record.Cluster{Pacing: record.Pacing{Rollouts: map[string]record.Rollout{
		"halted": halted, "waiting": waiting(interlockv1.WaitingForWaveReason, time.Second), "forged": waiting("Unheard", time.Hour),
		"rolling": {Replaces: true}, "done": {Replaces: true, Finished: true}, "new": {},
	}}})
	counts := newCensus()
	counts.addRollouts(cluster, now)
	g := NewWithT(t)
	g.Expect(counts.rollouts).To(Equal(map[string]float64{
		interlockv1.RolloutHaltedReason: 1, interlockv1.WaitingForWaveReason: 1, interlockv1.ProgressingReason: 1, other: 1,
	}))
	g.Expect(counts.stalled).To(Equal(map[string]float64{interlockv1.RolloutHaltedReason: 1}))
	g.Expect(counts.checks).To(Equal(map[string]float64{"Failed": 1}))
}

// The e2e tests check the other queries against a running manager. These series exist only while something is wrong.
func TestEveryAlertOnAClusterIsServed(t *testing.T) {
	g, scheme := NewWithT(t), runtime.NewScheme()
	g.Expect(errors.Join(clusterv1.AddToScheme(scheme), interlockv1.AddToScheme(scheme))).To(Succeed())
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "fleet", Name: name} }
	prod, overdue := &clusterv1.Cluster{ObjectMeta: named("prod")}, &interlockv1.MachineMaintenance{ObjectMeta: named("firmware")}
	stalled := func(reason string) record.Rollout {
		return record.Rollout{Replaces: true, Wait: &record.Wait{Reason: reason, StallsAt: metav1.Unix(1, 0)}}
	}
	record.Write(prod, record.Cluster{Pacing: record.Pacing{Rollouts: map[string]record.Rollout{"a": stalled(interlockv1.RolloutHaltedReason), "b": stalled(interlockv1.WaitingForWaveReason)}}})
	prod.Annotations[interlockv1.PausedAnnotation] = ""
	overdue.Spec.MachineName, overdue.Status.Conditions = interlockv1.DegradedReason, []metav1.Condition{{Type: interlockv1.OverdueCondition, Status: metav1.ConditionTrue}}
	objects := []client.Object{prod, overdue, &clusterv1.Cluster{ObjectMeta: named("healthy")}}
	for conditionType, reasons := range map[string][]string{interlockv1.HeldCondition: holdReasons, interlockv1.NodeReadyPlusPlusCondition: {interlockv1.DegradedReason, interlockv1.GatesTimedOutReason}} {
		for _, reason := range reasons {
			machine := &clusterv1.Machine{ObjectMeta: named(reason), Spec: clusterv1.MachineSpec{ClusterName: "prod"}}
			machine.Status.Conditions = []metav1.Condition{{Type: conditionType, Status: metav1.ConditionTrue, Reason: reason}}
			objects = append(objects, machine)
		}
	}
	key, elected := client.ObjectKeyFromObject(prod), make(chan struct{})
	close(elected)
	DrainFinished(key, interlockv1.DrainAbandonedReason, time.Second)
	now, registry := clocktesting.NewFakePassiveClock(time.Now()), prometheus.NewPedanticRegistry()
	registry.MustRegister(&fleet{
		fake.NewClientBuilder().WithScheme(scheme).WithObjects(objects...).Build(),
		func() []client.ObjectKey { return []client.ObjectKey{key} }, func(*clusterv1.Cluster) bool { return true }, elected, now,
	})
	scrape := func() string {
		response := httptest.NewRecorder()
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
		return response.Body.String()
	}

	rules, err := os.ReadFile("../../config/prometheus/alerts.yaml")
	g.Expect(err).NotTo(HaveOccurred())
	selectors := regexp.MustCompile(`(interlock_cluster_\w+)(?:\{reason[=!~]+"([^"]*)")?`).FindAllStringSubmatch(string(rules), -1)
	g.Expect(selectors).To(HaveLen(strings.Count(string(rules), "- alert:")-1), "all but the one on the leader name a Cluster")
	served := scrape()
	for _, selector := range selectors {
		for reason := range strings.SplitSeq(selector[2], "|") {
			g.Expect(served).To(MatchRegexp(`(?m)^%s\{cluster_name="prod",cluster_namespace="fleet".*%s`, selector[1], reason))
		}
	}
	g.Expect(served).NotTo(ContainSubstring("healthy"))
	now.SetTime(now.Now().Add(time.Hour))
	g.Expect(scrape()).NotTo(ContainSubstring("drains_given_up"))
}
