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
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/fleettest"
	"github.com/capi-interlock/interlock/internal/record"
)

func TestHoldsAreTimedByReasonAndBounded(t *testing.T) {
	now := time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)
	counts := newFleetCounts()
	add := func(reason string, timeline ...record.Step) {
		machine := &clusterv1.Machine{}
		machine.Status.Conditions = []metav1.Condition{{
			Type: interlockv1.HeldCondition, Status: metav1.ConditionTrue, Reason: reason, LastTransitionTime: metav1.NewTime(now.Add(-time.Hour)),
		}}
		record.Write(machine, record.Machine{Deletion: &record.Deletion{Timeline: timeline}})
		counts.addFleet(fleet.New(fleet.Objects{Cluster: &clusterv1.Cluster{}, Machines: []clusterv1.Machine{*machine}}), now)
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
	registry.MustRegister(&fleetCollector{elected: make(chan struct{})})
	NewWithT(t).Expect(registry.Gather()).To(BeEmpty())
}

func TestRolloutsAreCountedByWhatTheyWaitFor(t *testing.T) {
	now := time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)
	waiting := func(reason string, stallsIn time.Duration) interlockv1.PoolRollout {
		return interlockv1.PoolRollout{Replaces: true, Wait: &interlockv1.RolloutWait{Reason: reason, StallsAt: metav1.NewTime(now.Add(stallsIn))}}
	}
	halted := waiting(interlockv1.RolloutHaltedReason, 0)
	halted.Canary = &interlockv1.CanaryProgress{Readings: []interlockv1.CheckReading{{Result: interlockv1.CheckFailed}}}
	counts := newFleetCounts()
	for _, rollout := range []interlockv1.PoolRollout{
		halted, waiting(interlockv1.WaitingForWaveReason, time.Second), waiting("Unheard", time.Hour), {Replaces: true}, {Replaces: true, Finished: true}, {},
	} {
		objects := fleettest.Rollout(1, 1)
		rollout.Revision.Name = "v2"
		objects.Rollouts.Pools = map[record.Owner]interlockv1.PoolRollout{fleettest.Workers: rollout}
		counts.addFleet(fleet.New(objects), now)
	}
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
	prod.Annotations = map[string]string{interlockv1.PausedAnnotation: ""}
	overdue.Spec.MachineName, overdue.Status.Conditions = interlockv1.DegradedReason, []metav1.Condition{{Type: interlockv1.OverdueCondition, Status: metav1.ConditionTrue}}
	maxAge := &interlockv1.LifecyclePolicy{ObjectMeta: named("age"), Spec: interlockv1.LifecyclePolicySpec{Replacement: interlockv1.Replacement{MaxAgeSeconds: new(int32(60))}}}
	objects := []client.Object{prod, overdue, maxAge, &clusterv1.Cluster{ObjectMeta: named("healthy")}}
	for pool, reason := range map[string]string{"a": interlockv1.RolloutHaltedReason, "b": interlockv1.WaitingForWaveReason} {
		deployment := &clusterv1.MachineDeployment{ObjectMeta: named(pool), Spec: clusterv1.MachineDeploymentSpec{ClusterName: "prod"}}
		set := &clusterv1.MachineSet{ObjectMeta: fleettest.OwnedBy(pool, "MachineDeployment", pool), Spec: clusterv1.MachineSetSpec{ClusterName: "prod"}}
		set.Namespace = deployment.Namespace
		objects = append(objects, deployment, set, &interlockv1.MachineRollout{
			ObjectMeta: named(pool), ClusterName: "prod", Pool: interlockv1.PoolReference{Kind: "MachineDeployment", Name: pool},
			PoolRollout: interlockv1.PoolRollout{Revision: interlockv1.Revision{Name: pool}, Replaces: true, Wait: &interlockv1.RolloutWait{Reason: reason, StallsAt: metav1.Unix(1, 0)}},
		})
	}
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
	registry.MustRegister(&fleetCollector{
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
