//go:build prometheus

package e2e

import (
	"context"
	"math"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/endpoint"
	"github.com/capi-interlock/interlock/internal/rollout/promql"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// monitoring is a real Prometheus server, and the exporter that it scrapes five times a second.
type monitoring struct {
	*sandbox.Server
	registry *prometheus.Registry
	errors   *prometheus.GaugeVec
}

func (e *env) startMonitoring() monitoring {
	e.t.Helper()
	m := monitoring{registry: prometheus.NewRegistry(), errors: prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "errors"}, []string{"cluster", "node"})}
	m.registry.MustRegister(m.errors)
	exporter := httptest.NewServer(promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	e.t.Cleanup(exporter.Close)
	var err error
	m.Server, err = e.Sandbox.StartPrometheus(e.ctx, exporter.Listener.Addr().String())
	e.must(err)
	e.t.Cleanup(m.Kill)
	return m
}

func secretFor(name, url string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{"url": []byte(url + "\n")}}
}

func read(result interlockv1.CheckResult, part string) types.GomegaMatcher {
	return And(HaveField("CheckResult", result), HaveField("Message", ContainSubstring(part)))
}

func TestPromQLReadings(t *testing.T) {
	t.Parallel()
	e := newEnv(t, workersOnly)
	m := e.startMonitoring()
	// Put into a query as they are, the last two would match every Node, or end the string.
	const cluster, hostile = "prod.eu", `x"} or vector(9) #\`
	for node, value := range map[string]float64{"a.b": 0.25, "aXb": 7, "over": 0.75, "nan": math.NaN(), "a.b:9100": 0.5, ".*": 0.125, hostile: 0.375} {
		m.errors.WithLabelValues(cluster, node).Set(value)
	}
	m.errors.WithLabelValues("prodXeu", "a.b").Set(8)
	run := func(ctx context.Context, query string, nodes ...string) promql.Result {
		names := promql.Names{Cluster: cluster, NewNodes: nodes, OldNodes: []string{"over"}}
		return promql.Run(ctx, interlockv1.PromQLCheck{Query: query, Max: "0.5"}, names, secretFor("prometheus", m.URL), endpoint.Guard{})
	}
	const passed, failed, unknown = interlockv1.CheckPassed, interlockv1.CheckFailed, interlockv1.CheckUnknown
	const ofNew = `errors{cluster="$cluster", node=~"$newNodes"}`
	e.Eventually(run).WithArguments(e.ctx, ofNew, "a.b").Should(read(passed, "0.25 is within the limit of 0.5"))

	for _, tc := range []struct {
		query string
		nodes []string
		want  types.GomegaMatcher
	}{
		{ofNew, []string{"a.b", "over"}, read(failed, `0.75 is over the limit of 0.5, for {__name__="errors", cluster="prod.eu"`)},
		{`errors{cluster=~'$cluster', node=~'${newNodes}:9100'}`, []string{"a.b", "c"}, read(passed, "0.5 is within")},
		{"errors{cluster=`$cluster`, node=~`$newNodes`}", []string{"a.b"}, read(passed, "0.25")},
		{ofNew, []string{".*"}, read(passed, "0.125")},
		{ofNew, []string{hostile}, read(passed, "0.375")},
		{`sum(` + ofNew + `) / sum(errors{node=~"$oldNodes"})`, []string{"a.b"}, read(passed, "0.333333")},
		{`label_replace(` + ofNew + `, "short", "$1", "node", "(.).*")`, []string{"over"}, read(failed, `short="o"`)},
		{`scalar(vector(1))`, nil, read(failed, "1 is over")},
		{`vector(1) / 0`, nil, read(failed, "+Inf")},
		{ofNew, []string{"absent"}, read(unknown, "no sample")},
		{ofNew, []string{"a.b", "nan"}, read(unknown, "NaN")},
		{ofNew, []string{"over", "nan"}, read(failed, "0.75")},
		{ofNew, nil, read(unknown, "no new Node")},
		{`errors[1m]`, nil, read(unknown, "instant vector")},
		{`sum(errors`, nil, read(unknown, "Prometheus refuses the query")},
		{`errors + on(cluster) errors`, nil, read(unknown, "Prometheus refuses the query")},
	} {
		e.Expect(run(e.ctx, tc.query, tc.nodes...)).To(tc.want, "%s for %q", tc.query, tc.nodes)
	}

	e.must(m.Freeze())
	ctx, cancel := context.WithTimeout(e.ctx, time.Second)
	defer cancel()
	e.Expect(run(ctx, ofNew, "a.b")).To(read(unknown, "did not answer in time"))
	m.Kill()
	e.Expect(run(e.ctx, ofNew, "a.b")).To(read(unknown, "refused the connection"))
}

func TestPromQLExampleHoldsWithoutData(t *testing.T) {
	t.Parallel()
	e := newEnv(t, workersOnly)
	m, example := e.startMonitoring(), &interlockv1.LifecyclePolicy{}
	manifest, err := os.ReadFile(sandbox.RepoPath("examples/policy-canary.yaml"))
	e.must(err)
	e.must(yaml.UnmarshalStrict(manifest, example))
	run := func(node string) promql.Result {
		names := promql.Names{Cluster: "prod", NewNodes: []string{node}}
		return promql.Run(e.ctx, *example.Spec.Replacement.Canary.Checks[1].PromQL, names, secretFor("prometheus", m.URL), endpoint.Guard{})
	}
	// A counter that goes up by a thousand each time that it is scraped.
	count := func(name, node string) {
		var total atomic.Int64
		options := prometheus.CounterOpts{Name: name, ConstLabels: prometheus.Labels{"cluster": "prod", "node": node}}
		m.registry.MustRegister(prometheus.NewCounterFunc(options, func() float64 { return float64(total.Add(1000)) }))
	}
	count("requests_total", "good")
	count("requests_total", "bad")
	count("errors_total", "bad")

	e.Eventually(run).WithArguments("good").Should(read(interlockv1.CheckPassed, "0 is within the limit"))
	e.Eventually(run).WithArguments("bad").Should(read(interlockv1.CheckFailed, "is over the limit"))
	e.Expect(run("silent")).To(read(interlockv1.CheckUnknown, "no sample"))
}

func TestPromQLSteersARollout(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	m := e.startMonitoring()
	e.create(secretFor("prometheus", m.URL))
	policy := e.newPolicy("workers", withCanary(soakAfter(1, 0)), func(spec *interlockv1.LifecyclePolicySpec) {
		spec.Replacement.Canary.Checks = []interlockv1.CanaryCheck{{Name: "errors", PromQL: &interlockv1.PromQLCheck{
			SecretName: "prometheus", Query: `errors{cluster="$cluster", node=~"$newNodes"}`, Max: "0.5",
		}}}
	})
	e.newPolicy("others", func(spec *interlockv1.LifecyclePolicySpec) {
		spec.MachineSelector.MatchLabels[sandbox.PoolLabel] = "others"
	})
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 2})
	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	fresh := e.newMachineIn(pool, old...)
	first := e.deletingMachine()
	waitsAs := func(reason, part string) {
		e.t.Helper()
		e.Eventually(e.machine(first)).Should(beHeld(reason, part))
	}
	waitsAs(interlockv1.SoakingReason, "no sample")

	t.Log("a server that hangs holds the rollout, and nothing else in its Cluster")
	e.must(m.Freeze())
	others := e.newPool(sandbox.PoolOptions{Name: "others", Replicas: 1})
	e.must(e.DeleteMachine(e.ctx, e.settled(others)[0]))
	e.Eventually(e.Terminations).Should(ConsistOf(beDrained()))
	waitsAs(interlockv1.SoakingReason, "did not answer in time")
	e.must(m.Thaw())

	m.errors.WithLabelValues(e.Name, fresh).Set(0.75)
	waitsAs(interlockv1.RolloutHaltedReason, "0.75 is over the limit of 0.5")
	e.Expect(e.admin().interlock("status")).To(exitWith(0, "Check errors: Failed: 0.75", fresh))

	m.errors.WithLabelValues(e.Name, fresh).Set(0.25)
	e.Expect(e.admin().interlock("retry", "cluster/"+e.Name)).To(exitWith(0, "Retried MachineDeployment workers"))
	e.settled(pool)
	e.Eventually(latest(e, policy)).Should(haveCompleted())
}
