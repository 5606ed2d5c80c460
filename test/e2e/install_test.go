package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

const providerNamespace = "interlock-elsewhere"

var shippedManifests = sync.OnceValues(func() ([]byte, error) {
	return exec.Command(sandbox.Tool("kubectl"), "kustomize", sandbox.RepoPath("config", "default")).Output()
})

// shippedObject returns the one object of this kind in config/default.
func shippedObject[T any](e *env, kind string) *T {
	e.t.Helper()
	manifests, err := shippedManifests()
	e.must(err)
	var document string
	e.Expect(strings.Split(string(manifests), "\n---\n")).To(ContainElement(ContainSubstring("\nkind: "+kind+"\n"), &document))
	object := new(T)
	e.must(yaml.UnmarshalStrict([]byte(document), object))
	return object
}

// localRepository makes a release, and returns a way to run clusterctl with nothing but local files.
func (e *env) localRepository() (clusterctl func(args ...string) outcome) {
	e.t.Helper()
	dir := e.t.TempDir()
	e.Expect(e.run(exec.CommandContext(e.ctx, "make", "-s", "-C", sandbox.RepoPath(), "release",
		"RELEASE_DIR="+dir, "VERSION=v0.1.7", "IMAGE=registry.example.com/interlock", "PLUGIN_PLATFORMS=host"))).To(exitWith(0))
	plugin := filepath.Join(dir, "addon-interlock", "v0.1.7", "kubectl-interlock-"+runtime.GOOS+"-"+runtime.GOARCH)
	e.Expect(e.run(exec.CommandContext(e.ctx, plugin, "version"))).To(exitWith(0, "v0.1.7"))

	// Cluster API already runs, beside the cluster. clusterctl only needs it in its inventory.
	coreMetadata, err := os.ReadFile(filepath.Join(sandbox.Tool("cluster-api"), "metadata.yaml"))
	e.must(err)
	for name, content := range map[string]string{
		"cluster-api/v1.14.0/metadata.yaml":        string(coreMetadata),
		"cluster-api/v1.14.0/core-components.yaml": "apiVersion: v1\nkind: Namespace\nmetadata: {name: capi-system}\n",
		"clusterctl.yaml": fmt.Sprintf(`
providers:
- {name: interlock, type: AddonProvider, url: "%[1]s/addon-interlock/v0.1.7/addon-components.yaml"}
- {name: cluster-api, type: CoreProvider, url: "%[1]s/cluster-api/v1.14.0/core-components.yaml"}
cert-manager: {url: "%[1]s/cert-manager/latest/cert-manager.yaml"}`, dir),
	} {
		e.must(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		e.must(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return func(args ...string) outcome {
		command := e.admin().command(e.ctx, sandbox.Tool("clusterctl"), append(args, "--config", filepath.Join(dir, "clusterctl.yaml"))...)
		command.Env = append(command.Env, "CLUSTERCTL_DISABLE_VERSIONCHECK=true", "XDG_CONFIG_HOME="+dir)
		return e.run(command)
	}
}

// installProvider installs a release in an empty management cluster, by kubectl and then by clusterctl, and runs
// the manager with the rights of its service account.
func (e *env) installProvider(target *sandbox.Sandbox, clusterctl func(args ...string) outcome) {
	e.t.Helper()
	api, admin := target.Management, operator{e, target.Management.Kubeconfig}
	// Stand-ins for cert-manager's CRDs: nothing issues the certificate.
	for _, kind := range []string{"Issuer", "Certificate"} {
		e.must(api.ApplyYAML(e.ctx, "", fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]ss.cert-manager.io}
spec:
  group: cert-manager.io
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]ss}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`, kind, strings.ToLower(kind))))
	}
	components := filepath.Join(e.t.TempDir(), "components.yaml")
	e.Expect(clusterctl("generate", "provider", "--addon", "interlock:v0.1.7", "--target-namespace", providerNamespace, "--write-to", components)).To(exitWith(0))
	e.Expect(os.ReadFile(components)).To(And(ContainSubstring("interlock-webhook-service."+providerNamespace+".svc"), Not(ContainSubstring("interlock-system"))))
	e.Expect(e.run(admin.command(e.ctx, sandbox.Tool("kubectl"), "apply", "-f", components))).To(And(exitWith(0), HaveField("Stderr", BeEmpty())))
	e.Expect(clusterctl("init", "--kubeconfig", api.Kubeconfig, "--target-namespace", providerNamespace,
		"--core", "cluster-api:v1.14.0", "--bootstrap", "-", "--control-plane", "-", "--addon", "interlock:v0.1.7")).To(exitWith(0, "addon-interlock"))

	deployment := &appsv1.Deployment{}
	e.must(api.Get(e.ctx, client.ObjectKey{Namespace: providerNamespace, Name: "interlock-controller-manager"}, deployment))
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: providerNamespace, Name: "manager"}, Spec: deployment.Spec.Template.Spec}
	container := &pod.Spec.Containers[0]
	e.Expect(container.Image).To(Equal("registry.example.com/interlock:v0.1.7"))
	e.must(api.Create(e.ctx, pod.DeepCopy(), client.DryRunAll))
	container.SecurityContext.AllowPrivilegeEscalation = ptr.To(true)
	e.Expect(api.Create(e.ctx, pod, client.DryRunAll)).To(MatchError(ContainSubstring(`violates PodSecurity "restricted`)))

	// No pod stands behind the webhook Service, so the sandbox registers the manager's webhooks itself.
	for _, configuration := range []client.Object{&admissionv1.MutatingWebhookConfiguration{}, &admissionv1.ValidatingWebhookConfiguration{}} {
		e.must(api.DeleteAllOf(e.ctx, configuration, client.MatchingLabels{clusterv1.ProviderNameLabel: "addon-interlock"}))
	}
	kubeconfig := filepath.Join(e.t.TempDir(), "kubeconfig")
	e.must(api.WriteKubeconfig(kubeconfig, "system:serviceaccount:"+providerNamespace+":"+pod.Spec.ServiceAccountName))
	_, err := target.StartInterlock(e.ctx, sandbox.InterlockOptions{
		Kubeconfig: kubeconfig, Args: append(container.Args, "--leader-elect-namespace="+providerNamespace, "--diagnostics-address=0"),
	})
	e.must(err)
}

func TestShardsServeOnlyTheirOwnClusters(t *testing.T) {
	t.Parallel()
	labelled := func(shard string) sandbox.ClusterOptions {
		return sandbox.ClusterOptions{NoControlPlane: true, Labels: map[string]string{clusterv1.WatchLabel: shard}}
	}
	a, elsewhere := newEnv(t, withNoManager, withCluster(labelled("a"))), newEnv(t, withNoManager, withCluster(labelled("a")))
	beside := labelled("b")
	beside.Namespace = a.Namespace
	b := newEnv(t, withNoManager, withCluster(beside))
	policy := manifestOf("LifecyclePolicy", `{machineSelector: {}, readiness: {gates: [{name: vetted, matchLabels: {`+vettedLabel+`: "true"}}]}}`)
	a.must(a.ApplyYAML(a.ctx, policy))
	a.must(elsewhere.ApplyYAML(a.ctx, policy))
	untouched := HaveField("Annotations", Not(HaveKey(ContainSubstring("interlock"))))

	a.startManager(sandbox.InterlockOptions{WatchFilter: "a", LeaderElect: true})
	ofA, ofB, outside := a.loneWorker("worker", bornTainted()), b.loneWorker("worker", bornTainted()), elsewhere.loneWorker("worker", bornTainted())
	a.Eventually(a.machine(ofA)).Should(failGates("vetted"))
	a.Expect(b.machine(ofB)()).To(untouched)

	a.startManager(sandbox.InterlockOptions{WatchFilter: "b", LeaderElect: true})
	for e, name := range map[*env]string{a: ofA, b: ofB} {
		e.Eventually(e.machine(name)).Should(failGates("vetted"))
		e.vet(name)
		e.Eventually(e.node(name)).Should(And(havePassed(), beUntainted()))
	}
	a.Expect(elsewhere.machine(outside)()).To(untouched)
}

// The managers are processes beside the cluster. Their pods, from the shipped Deployment, only stand for them: the
// leader is stopped when the pod on the old Node has been evicted.
func TestStandbyFinishesTheDrainOfTheLeadersNode(t *testing.T) {
	t.Parallel()
	e := newEnv(t, withNoManager)
	leader := e.startManager(sandbox.InterlockOptions{LeaderElect: true})
	e.newPolicy("workers", withGates(agentGate(e.newAgent("cni"))))
	e.startManager(sandbox.InterlockOptions{LeaderElect: true})
	pool, names := e.runningPool(sandbox.PoolOptions{Replicas: 1, Instance: bornTainted()})
	old := names[0]

	shipped, budget := shippedObject[appsv1.Deployment](e, "Deployment"), shippedObject[policyv1.PodDisruptionBudget](e, "PodDisruptionBudget")
	managers, err := e.NewApp(e.ctx, "interlock", *shipped.Spec.Replicas, func(d *appsv1.Deployment) {
		pod := &d.Spec.Template
		pod.Spec.Tolerations, pod.Spec.Affinity = shipped.Spec.Template.Spec.Tolerations, shipped.Spec.Template.Spec.Affinity
		pod.Spec.NodeSelector[sandbox.PoolLabel] = pool.Name
		for key, value := range shipped.Spec.Template.Labels {
			pod.Labels[key] = value
		}
	})
	e.must(err)
	budget.Namespace = e.Namespace
	e.must(e.Workload.Create(e.ctx, budget))
	e.must(managers.WaitReady(e.ctx))
	web := e.runningApp("web", 1)
	e.must(web.SetBudget(e.ctx, 0))

	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	e.Eventually(managers.Pods).WithArguments(e.ctx).Should(HaveEach(HaveField("Spec.NodeName", Not(Equal(old)))))
	leader.Terminate()
	e.Expect(e.machine(old)()).To(HaveField("Annotations", HaveKey(interlockv1.DrainAnnotation)))
	e.must(web.SetBudget(e.ctx, 1))
	e.Expect(e.terminated(old)).To(beDrained())
	e.settled(pool)
}
