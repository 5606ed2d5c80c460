package validation

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/expression"
)

// expectFields takes specs, and for each the one field that is wrong with it, or none.
func expectFields[T any](t *testing.T, validate func(*T) field.ErrorList, cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		t.Run(want, func(t *testing.T) {
			g := NewWithT(t)
			var spec any
			g.Expect(yaml.Unmarshal([]byte(text), &spec)).To(Succeed())
			object, errs := Decode[T](spec)
			if len(errs) == 0 {
				errs = validate(object)
			}
			if want == "" {
				g.Expect(errs).To(BeEmpty(), text)
			} else {
				g.Expect(errs).To(HaveEach(HaveField("Field", want)), text)
			}
		})
	}
}

func TestPolicy(t *testing.T) {
	gate := func(text string) string { return `{readiness: {gates: [{csiDriver: a}, ` + text + `]}}` }
	expectFields(t, Policy, map[string]string{
		`{machineSelector: {}}`:                                                                  "",
		`{machineSelector: {matchLabels: {"a b": c}}}`:                                           "spec.machineSelector.matchLabels",
		`{clusterSelector: {matchExpressions: [{key: a, operator: In}]}}`:                        "spec.clusterSelector.matchExpressions[0].values",
		`{replacement: {exclude: {nodeSelector: {matchExpressions: [{key: a, operator: Is}]}}}}`: "spec.replacement.exclude.nodeSelector.matchExpressions[0].operator",
		`{replacement: {windows: [{start: "9:00", end: "10:00", timeZone: Berlin}]}}`:            "spec.replacement.windows[0].timeZone",
		`{replacement: {freezes: [{from: "2026-12-20t00:00:00z"}]}}`:                             "spec.replacement.freezes[0].from",
		`{replacement: {maxConcurrentDrains: 99999999999}}`:                                      "spec.replacement.maxConcurrentDrains",
		gate(`{matchAnnotations: {a: "any text"}}`):                                              "",
		gate(`{matchLabels: {a: "any text"}}`):                                                   "spec.readiness.gates[1].matchLabels",
		gate(`{matchAnnotations: {"a/b/c": d}}`):                                                 "spec.readiness.gates[1].matchAnnotations",
		gate(`{daemonSet: {selector: {matchLabels: {/: a}}}}`):                                   "spec.readiness.gates[1].daemonSet.selector.matchLabels",
		gate(`{expression: node.metadata.name}`):                                                 "spec.readiness.gates[1].expression",
	})
}

func TestHook(t *testing.T) {
	const podSpec = "spec.job.template.spec.template.spec"
	job := func(text string) string { return `{job: {template: {spec: {template: {spec: ` + text + `}}}}}` }
	container := func(text string) string { return job(`{containers: [{name: a, image: b}, {` + text + `}]}`) }
	expectFields(t, Hook, map[string]string{
		container(`name: c, image: d, resources: {limits: {cpu: 1}}`):                   "",
		container(`name: c, image: d, resources: {limits: {cpu: lots}}`):                podSpec + ".containers[1].resources.limits.cpu",
		container(`name: c, image: d, comand: [e]`):                                     podSpec + ".containers[1].comand",
		container(`name: c, Image: d`):                                                  podSpec + ".containers[1].Image",
		container(`name: c, image: d, command: e`):                                      podSpec + ".containers[1].command",
		container(`name: c, image: d, env: [{name: e, value: 1}]`):                      podSpec + ".containers[1].env[0].value",
		container(`name: a, image: d`):                                                  podSpec + ".containers[1].name",
		container(`name: c`):                                                            podSpec + ".containers[1].image",
		job(`{containers: {name: a}}`):                                                  podSpec + ".containers",
		job(`{}`):                                                                       podSpec + ".containers",
		job(`{restartPolicy: Always, containers: [{name: a, image: b}]}`):               podSpec + ".restartPolicy",
		`{script: {image: a, source: b, env: [{name: "c=d"}]}}`:                         "spec.script.env[0].name",
		`{script: {image: a, source: b, serviceAccountName: "C D"}}`:                    "spec.script.serviceAccountName",
		`{http: {url: "HTTPS://example.com:8443/a?b"}}`:                                 "",
		`{http: {secretName: a}}`:                                                       "",
		`{http: {url: "https://example.com:99999"}}`:                                    "spec.http.url",
		`{http: {url: "https://:80"}}`:                                                  "spec.http.url",
		`{http: {url: "https://a:b@example.com"}}`:                                      "spec.http.url",
		`{http: {secretName: a, method: put, body: '{"a": 1, "b": [secret.c, true]}'}}`: "",
		`{http: {secretName: a, method: SEND}}`:                                         "spec.http.method",
		`{http: {secretName: a, method: GET, body: "1"}}`:                               "spec.http.body",
		`{http: {secretName: a, body: '{"a": facts.nod}'}}`:                             "spec.http.body",
		`{http: {secretName: a, body: '1) + dyn(2'}}`:                                   "spec.http.body",
		`{http: {url: "https://example.com", body: secret.a}}`:                          "spec.http.secretName",
		`{wait: {expression: "node == null"}}`:                                          "",
		`{wait: {expression: "machine.nope"}}`:                                          "spec.wait.expression",
	})
}

func TestMaintenance(t *testing.T) {
	expectFields(t, Maintenance, map[string]string{
		`{drain: {podSelector: {matchLabels: {a: b}}}}`:     "",
		`{drain: {podSelector: {matchLabels: {a: "b c"}}}}`: "spec.drain.podSelector.matchLabels",
	})
}

func TestCost(t *testing.T) {
	policyOf := func(count int, source string) *interlockv1.LifecyclePolicy {
		p := &interlockv1.LifecyclePolicy{}
		p.Spec.Readiness.Gates = append([]interlockv1.Gate{{CSIDriver: "a"}}, slices.Repeat([]interlockv1.Gate{{Expression: source}}, count)...)
		return p
	}
	const (
		twoLoops   = `node.metadata.labels.all(a, machine.metadata.labels.exists(b, a == b))`
		threeLoops = `node.metadata.labels.all(a, node.metadata.labels.all(b, node.metadata.labels.all(c, a + b != c)))`
		digits     = `[0,1,2,3,4,5,6,7,8,9]`
		deep       = digits + `.all(a, ` + digits + `.all(b, ` + digits + `.all(c, ` + digits + `.all(d, a + b + c + d >= 0))))`
	)
	g, refused := NewWithT(t), ConsistOf(HaveField("Field", "spec.readiness.gates[1].expression"))
	for _, usual := range []string{
		`node.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')`,
		`quantity(node.status.allocatable[?'nvidia.com/gpu'].orValue('0')).asInteger() > 0`,
		`node.metadata.labels.exists(k, k.matches('^feature[.]node[.]kubernetes[.]io/.*$'))`,
		`int(node.status.nodeInfo.kernelVersion.split('.')[0]) >= 6 && semver(machine.spec.version, true).minor() >= 34`,
		`node.spec.taints.filter(t, t.effect == 'NoSchedule').map(t, t.key).all(k, k.startsWith('interlock'))`,
		`machine.status.addresses.exists(a, a.type == 'InternalIP' && cidr('10.0.0.0/8').containsIP(a.address))`,
		`node.metadata.annotations['a'].lowerAscii().replace('-', '_').split(',').exists(x, x.trim() in ['b', 'c'])`,
	} {
		g.Expect(expression.Check(usual)).To(Succeed())
		g.Expect(Cost(policyOf(64, usual), nil)).To(BeEmpty(), usual)
	}
	g.Expect(Cost(policyOf(8, twoLoops), nil)).To(BeEmpty())
	g.Expect(Cost(policyOf(1, threeLoops), nil)).To(refused)
	g.Expect(Cost(policyOf(1, `lists.range(2000).all(a, lists.range(2000).all(b, a + b >= 0))`), nil)).To(refused)
	g.Expect(Cost(policyOf(1, deep), nil)).To(BeEmpty())
	g.Expect(Cost(policyOf(64, deep), nil)).To(refused, "the sum counts")

	g.Expect(Policy(policyOf(64, deep))).To(BeEmpty(), "one that is stored does not turn Stalled")
	g.Expect(Cost(policyOf(63, deep), policyOf(64, deep))).To(BeEmpty(), "and can be edited")
	g.Expect(Cost(policyOf(64, deep), policyOf(63, deep))).To(refused)

	machineHook := &interlockv1.MachineHook{Spec: interlockv1.MachineHookSpec{HTTP: &interlockv1.HTTPHook{Body: threeLoops}}}
	g.Expect(Cost(machineHook, nil)).To(ConsistOf(HaveField("Field", "spec.http.body")))
}
