package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/yaml"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

const root = "../../.."

var defaultConfig = sync.OnceValues(func() (resmap.ResMap, error) { return kustomize(filepath.Join(root, "config", "default")) })

func shipped[T any](g *WithT, kind string) (objects []T) {
	resources, err := defaultConfig()
	g.Expect(err).NotTo(HaveOccurred())
	for _, resource := range resources.Resources() {
		g.Expect(resource.GetLabels()).To(HaveKeyWithValue(clusterv1.ProviderNameLabel, "addon-interlock"), resource.GetName())
		if resource.GetKind() == kind {
			var object T
			g.Expect(yaml.Unmarshal([]byte(resource.MustYaml()), &object)).To(Succeed())
			objects = append(objects, object)
		}
	}
	g.Expect(objects).NotTo(BeEmpty(), kind)
	return objects
}

func read(g *WithT, elem ...string) string {
	text, err := os.ReadFile(filepath.Join(elem...))
	g.Expect(err).NotTo(HaveOccurred())
	return string(text)
}

func goList(g *WithT, args ...string) []string {
	out, err := exec.Command("go", append([]string{"-C", root, "list"}, args...)...).Output()
	g.Expect(err).NotTo(HaveOccurred())
	return strings.Fields(string(out))
}

// managerSources returns the files and folders in the root that the manager is built from.
func managerSources(g *WithT) []string {
	sources := append(goList(g, "-f", `{{join .GoFiles " "}}`, "."), "go.mod", "go.sum")
	for _, dependency := range goList(g, "-f", `{{join .Deps " "}}`, ".") {
		if path, ours := strings.CutPrefix(dependency, "github.com/capi-interlock/interlock/"); ours {
			folder, _, _ := strings.Cut(path, "/")
			sources = append(sources, folder)
		}
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}

func TestWebhooksReachTheManager(t *testing.T) {
	g := NewWithT(t)
	type certificate struct {
		Spec struct {
			DNSNames   []string
			SecretName string
			IssuerRef  struct{ Name string }
		}
	}
	cert := shipped[certificate](g, "Certificate")[0].Spec
	g.Expect(cert.IssuerRef.Name).To(Equal("interlock-selfsigned-issuer"))
	g.Expect(shipped[appsv1.Deployment](g, "Deployment")[0].Spec.Template.Spec.Volumes).To(ConsistOf(HaveField("Secret.SecretName", cert.SecretName)))

	// The two kinds have the same shape as far as this test looks.
	type configuration = admissionv1.ValidatingWebhookConfiguration
	for _, c := range append(shipped[configuration](g, "ValidatingWebhookConfiguration"), shipped[configuration](g, "MutatingWebhookConfiguration")...) {
		g.Expect(c.Annotations).To(HaveKeyWithValue("cert-manager.io/inject-ca-from", "interlock-system/interlock-serving-cert"))
		for _, webhook := range c.Webhooks {
			service := webhook.ClientConfig.Service
			g.Expect(service).NotTo(BeNil(), "selectors.yaml names a webhook that does not exist: %s", webhook.Name)
			g.Expect(shipped[corev1.Service](g, "Service")).To(ContainElement(And(HaveField("Name", service.Name), HaveField("Namespace", service.Namespace))))
			g.Expect(cert.DNSNames).To(ContainElement(service.Name + "." + service.Namespace + ".svc"))
			switch rule := webhook.Rules[0]; {
			case rule.APIGroups[0] == interlockv1.GroupVersion.Group:
				g.Expect(webhook).To(And(HaveField("FailurePolicy", HaveValue(Equal(admissionv1.Fail))), HaveField("MatchConditions", HaveLen(1))))
			case rule.Operations[0] == admissionv1.Delete:
				g.Expect(webhook.MatchConditions).To(ConsistOf(HaveField("Expression", ContainSubstring(clusterv1.MachineControlPlaneLabel))))
				fallthrough
			default:
				g.Expect(webhook.FailurePolicy).To(HaveValue(Equal(admissionv1.Ignore)))
			}
		}
	}
}

func TestTheManagerToleratesItsOwnTaints(t *testing.T) {
	g := NewWithT(t)
	g.Expect(shipped[appsv1.Deployment](g, "Deployment")[0].Spec.Template.Spec.Tolerations).To(ContainElements(
		HaveField("Key", interlockv1.NotReadyTaint), HaveField("Key", interlockv1.DegradedTaint)))
}

func TestTheManagerGetsRoomAndLeavesInOrder(t *testing.T) {
	g := NewWithT(t)
	pod := shipped[appsv1.Deployment](g, "Deployment")[0].Spec.Template.Spec
	g.Expect(pod.PriorityClassName).To(Equal("system-cluster-critical"))
	g.Expect(pod.Containers[0].Lifecycle.PreStop.Sleep.Seconds).To(BeNumerically(">", 0))
}

func TestEachAdmissionPolicyIsBound(t *testing.T) {
	g := NewWithT(t)
	policies := shipped[admissionv1.ValidatingAdmissionPolicy](g, "ValidatingAdmissionPolicy")
	bindings := shipped[admissionv1.ValidatingAdmissionPolicyBinding](g, "ValidatingAdmissionPolicyBinding")
	g.Expect(policies).To(And(HaveLen(3), HaveLen(len(bindings))))
	for _, policy := range policies {
		g.Expect(policy.ObjectMeta).To(And(HaveField("Namespace", ""), HaveField("Annotations", BeEmpty())))
		g.Expect(bindings).To(ContainElement(And(HaveField("Namespace", ""), HaveField("Spec.PolicyName", policy.Name))))
	}
}

func TestNoExampleSelectsEveryMachine(t *testing.T) {
	g := NewWithT(t)
	examples, err := filepath.Glob(filepath.Join(root, "examples", "*.yaml"))
	g.Expect(examples, err).NotTo(BeEmpty())
	for _, example := range examples {
		g.Expect(read(g, example)).NotTo(ContainSubstring("machineSelector: {}"), example)
	}
}

func TestTheManagerCannotEditOwnersOrListSecrets(t *testing.T) {
	g := NewWithT(t)
	var role rbacv1.ClusterRole
	g.Expect(shipped[rbacv1.ClusterRole](g, "ClusterRole")).To(ContainElement(HaveField("Name", "interlock-manager-role"), &role))
	for _, rule := range role.Rules {
		g.Expect(slices.Concat(rule.APIGroups, rule.Verbs)).NotTo(ContainElement("*"))
		if slices.ContainsFunc(rule.Resources, func(r string) bool { return r == "*" || r == "machinedeployments" || r == "machinesets" }) {
			g.Expect(rule.Verbs).To(HaveEach(BeElementOf("get", "list", "watch")))
		}
		if slices.Contains(rule.Resources, "secrets") {
			g.Expect(rule.Verbs).To(ConsistOf("get"))
		}
	}
}

func TestComponentsNeedNoVariables(t *testing.T) {
	g := NewWithT(t)
	g.Expect(components(root, "localhost:5000/interlock", "v0.1.2-rc.1")).To(And(
		ContainSubstring("image: localhost:5000/interlock:v0.1.2-rc.1\n"), HavePrefix("apiVersion: v1\nkind: Namespace\n"), Not(ContainSubstring("${"))))
	for _, image := range []string{"interlock", "me/interlock", "localhost/interlock:v1"} {
		g.Expect(components(root, image, "v0.1.0")).Error().To(MatchError(HavePrefix("IMAGE")), image)
	}
	for _, release := range []string{"0.1.0", "v0.1", "v0.1.0+dirty", "v9.0.0", "../v0.1.0"} {
		g.Expect(checkRelease(root, release)).To(MatchError(ContainSubstring("VERSION")), release)
	}
}

func TestTiltProviderSuitsClusterAPIsTiltfile(t *testing.T) {
	g := NewWithT(t)
	var provider struct {
		Name   string
		Config map[string]any
	}
	g.Expect(json.Unmarshal([]byte(read(g, root, "tilt-provider.json")), &provider)).To(Succeed())
	tiltfile := read(g, goList(g, "-m", "-f", "{{.Dir}}", "sigs.k8s.io/cluster-api")[0], "Tiltfile")
	// tilt-prepare reads the version.
	known := []string{"version"}
	for _, match := range regexp.MustCompile(`\bp\.get\("(\w+)"`).FindAllStringSubmatch(tiltfile, -1) {
		known = append(known, match[1])
	}
	for key := range provider.Config {
		g.Expect(known).To(ContainElement(key))
	}
	g.Expect(provider.Name).To(Equal("interlock"))
	g.Expect(provider.Config).To(And(HaveKey("label"), HaveKeyWithValue("go_main", "."), HaveKeyWithValue("live_reload_deps", ConsistOf(managerSources(g)))))
	g.Expect(checkRelease(root, provider.Config["version"].(string))).To(Succeed())
	g.Expect(shipped[appsv1.Deployment](g, "Deployment")[0].Spec.Template.Spec.Containers).To(ConsistOf(And(
		HaveField("Name", "manager"), HaveField("Image", HavePrefix(provider.Config["image"].(string)+":")))))
}

func TestTheImageGetsEverySource(t *testing.T) {
	g := NewWithT(t)
	dockerfile, allowed := read(g, root, "Dockerfile"), strings.Fields(read(g, root, ".dockerignore"))
	for _, source := range managerSources(g) {
		if filepath.Ext(source) == ".go" {
			source = "*.go"
		}
		g.Expect(dockerfile).To(MatchRegexp(`(?m)^COPY (.* )?%s `, regexp.QuoteMeta(source)))
		g.Expect(allowed).To(ContainElement("!" + source))
	}
}
