package validation

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"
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
		container(`name: c, image: d, resources: {limits: {cpu: 1}}`):     "",
		container(`name: c, image: d, resources: {limits: {cpu: lots}}`):  podSpec + ".containers[1].resources.limits.cpu",
		container(`name: c, image: d, comand: [e]`):                       podSpec + ".containers[1].comand",
		container(`name: c, Image: d`):                                    podSpec + ".containers[1].Image",
		container(`name: c, image: d, command: e`):                        podSpec + ".containers[1].command",
		container(`name: c, image: d, env: [{name: e, value: 1}]`):        podSpec + ".containers[1].env[0].value",
		container(`name: a, image: d`):                                    podSpec + ".containers[1].name",
		container(`name: c`):                                              podSpec + ".containers[1].image",
		job(`{containers: {name: a}}`):                                    podSpec + ".containers",
		job(`{}`):                                                         podSpec + ".containers",
		job(`{restartPolicy: Always, containers: [{name: a, image: b}]}`): podSpec + ".restartPolicy",
		`{script: {image: a, source: b, env: [{name: "c=d"}]}}`:           "spec.script.env[0].name",
		`{script: {image: a, source: b, serviceAccountName: "C D"}}`:      "spec.script.serviceAccountName",
		`{http: {url: "HTTPS://example.com:8443/a?b"}}`:                   "",
		`{http: {secretName: a}}`:                                         "",
		`{http: {url: "https://example.com:99999"}}`:                      "spec.http.url",
		`{http: {url: "https://:80"}}`:                                    "spec.http.url",
		`{http: {url: "https://a:b@example.com"}}`:                        "spec.http.url",
		`{wait: {expression: "node == null"}}`:                            "",
		`{wait: {expression: "machine.nope"}}`:                            "spec.wait.expression",
	})
}

func TestMaintenance(t *testing.T) {
	expectFields(t, Maintenance, map[string]string{
		`{drain: {podSelector: {matchLabels: {a: b}}}}`:     "",
		`{drain: {podSelector: {matchLabels: {a: "b c"}}}}`: "spec.drain.podSelector.matchLabels",
	})
}
