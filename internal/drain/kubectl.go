package drain

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	appsv1client "k8s.io/client-go/kubernetes/typed/apps/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	kubectldrain "k8s.io/kubectl/pkg/drain"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// vetoed puts the pods that would be evicted through kubectl's filters, and reports whether they refuse any. Each
// option is tried with the other one allowed, so that the message can name the field to set.
func (p *pass) vetoed(ctx context.Context, candidates []*corev1.Pod) bool {
	for _, check := range []struct {
		helper   kubectldrain.Helper
		obstacle string
	}{
		{
			kubectldrain.Helper{DeleteEmptyDirData: p.Maintenance.DeleteEmptyDirData, Force: true},
			"the emptyDir data of %s would be lost; set spec.drain.deleteEmptyDirData to allow that",
		},
		{
			kubectldrain.Helper{DeleteEmptyDirData: true, Force: p.Maintenance.DeleteUnmanagedPods},
			"no controller would recreate %s; set spec.drain.deleteUnmanagedPods to allow that",
		},
	} {
		p.view.pods = candidates
		check.helper.Ctx, check.helper.Client, check.helper.IgnoreAllDaemonSets = ctx, clientset{client: p.view}, true
		verdicts, errs := check.helper.GetPodsForDeletion(p.Node.Name)
		if verdicts == nil {
			p.block("%s", shorten(fmt.Sprint(errs)))
			continue
		}
		allowed := map[string]bool{}
		for _, pod := range verdicts.Pods() {
			allowed[nameOf(&pod)] = true
		}
		refused := slices.DeleteFunc(slices.Clone(candidates), func(pod *corev1.Pod) bool { return allowed[nameOf(pod)] })
		if len(refused) > 0 {
			p.block(check.obstacle, podNames(refused))
		}
	}
	return p.report.Blocked
}

// clientset lends a controller-runtime client to kubectl's cordon and pod filters. It has only the three calls that
// they make.
type clientset struct {
	kubernetes.Interface
	client client.Client
	// patched receives the Node that a patch returns.
	patched *corev1.Node
}

func (c clientset) CoreV1() corev1client.CoreV1Interface { return coreGroup{set: c} }
func (c clientset) AppsV1() appsv1client.AppsV1Interface { return appsGroup{set: c} }

type coreGroup struct {
	corev1client.CoreV1Interface
	set clientset
}

func (g coreGroup) Pods(string) corev1client.PodInterface { return podClient{set: g.set} }
func (g coreGroup) Nodes() corev1client.NodeInterface     { return nodeClient{set: g.set} }

type appsGroup struct {
	appsv1client.AppsV1Interface
	set clientset
}

func (g appsGroup) DaemonSets(namespace string) appsv1client.DaemonSetInterface {
	return daemonSetClient{set: g.set, namespace: namespace}
}

type podClient struct {
	corev1client.PodInterface
	set clientset
}

func (c podClient) List(ctx context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
	pods := &corev1.PodList{}
	return pods, c.set.client.List(ctx, pods, &client.ListOptions{Raw: &options})
}

type nodeClient struct {
	corev1client.NodeInterface
	set clientset
}

func (c nodeClient) Patch(ctx context.Context, name string, patchType types.PatchType, data []byte, _ metav1.PatchOptions, _ ...string) (*corev1.Node, error) {
	*c.set.patched = corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	return c.set.patched, c.set.client.Patch(ctx, c.set.patched, client.RawPatch(patchType, data))
}

type daemonSetClient struct {
	appsv1client.DaemonSetInterface
	set       clientset
	namespace string
}

func (c daemonSetClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*appsv1.DaemonSet, error) {
	daemonSet := &appsv1.DaemonSet{}
	return daemonSet, c.set.client.Get(ctx, client.ObjectKey{Namespace: c.namespace, Name: name}, daemonSet)
}
