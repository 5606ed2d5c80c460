//go:build kubelet

package e2e

import (
	"os"
	"strings"
	"sync"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/yaml"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

var (
	realKubeletSandbox = lazySandbox(sandbox.Options{Workload: sandbox.WorkloadOptions{RealKubelets: true}})
	// onRealKubelets has the Cluster's workers run Kubernetes' own kubelet. With withOwnWorkload they run kwok all the same.
	onRealKubelets = inSandbox(realKubeletSandbox)
)

// watchPods calls see, one call at a time, for every change to a pod of the test's namespace.
func (e *env) watchPods(see func(pod *corev1.Pod, gone bool)) {
	e.t.Helper()
	pods, err := cache.New(e.Workload.Config, cache.Options{Scheme: sandbox.Scheme, DefaultNamespaces: map[string]cache.Config{e.Namespace: {}}})
	e.must(err)
	informer, err := pods.GetInformer(e.ctx, &corev1.Pod{})
	e.must(err)
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { see(object.(*corev1.Pod), false) },
		UpdateFunc: func(_, object any) { see(object.(*corev1.Pod), false) },
		DeleteFunc: func(object any) {
			if missed, is := object.(toolscache.DeletedFinalStateUnknown); is {
				object = missed.Obj
			}
			see(object.(*corev1.Pod), true)
		},
	})
	e.must(err)
	go func() { _ = pods.Start(e.ctx) }() // it fails only if it has been started before
	if !pods.WaitForCacheSync(e.ctx) {
		e.t.Fatal("the watch of pods did not start")
	}
}

// watchServing returns a function that names the apps which have been without a Ready pod since, however briefly. It
// goes by pods, since an EndpointSlice cannot hold the loopback address that they have here.
func (e *env) watchServing() func() []string {
	e.t.Helper()
	var mu sync.Mutex
	ready, down := map[string]sets.Set[string]{}, sets.New[string]()
	e.watchPods(func(pod *corev1.Pod, gone bool) {
		mu.Lock()
		defer mu.Unlock()
		switch app := pod.Labels[sandbox.AppLabel]; {
		case sandbox.PodReady(pod) && !gone:
			ready[app] = sets.New(pod.Name).Union(ready[app])
		case ready[app].Has(pod.Name) && ready[app].Delete(pod.Name).Len() == 0:
			down.Insert(app)
		}
	})
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return sets.List(down)
	}
}

// readmePolicy applies the policy that the README recommends, with the test's own agent for its gate.
func (e *env) readmePolicy() *interlockv1.LifecyclePolicy {
	e.t.Helper()
	readme, err := os.ReadFile(sandbox.RepoPath("README.md"))
	e.must(err)
	_, manifest, _ := strings.Cut(string(readme), "```yaml\n")
	manifest, _, _ = strings.Cut(manifest, "```")
	recommended := &interlockv1.LifecyclePolicy{}
	e.must(yaml.UnmarshalStrict([]byte(manifest), recommended))
	gate := recommended.Spec.Readiness.Gates[0].DaemonSet
	// A CNI's agent is critical, so the kubelet never evicts it. Otherwise its evictions could be what halts a rollout.
	agent, err := e.NewAgent(e.ctx, gate.Name, func(d *appsv1.DaemonSet) { d.Spec.Template.Spec.PriorityClassName = "system-node-critical" })
	e.must(err)
	gate.Namespace = agent.Namespace
	return e.newPolicy(recommended.Name, func(spec *interlockv1.LifecyclePolicySpec) { *spec = recommended.Spec })
}

// singleOnEach gives each Node a single replica that suffers the fault of an image.
func (e *env) singleOnEach(nodes []string, customize ...func(*appsv1.Deployment)) {
	e.t.Helper()
	for _, node := range nodes {
		e.Eventually(e.node(node)).Should(Satisfy(sandbox.Serving))
		app, err := e.NewApp(e.ctx, "on-"+node[len(node)-5:], 1, append(customize, sandbox.Fragile, sandbox.Preferring(node))...)
		e.must(err)
		e.must(app.WaitReady(e.ctx))
	}
}
