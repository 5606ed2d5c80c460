package load

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// maxFetched is how many Machines are fetched one by one before a whole list is the cheaper way.
	maxFetched = 50
	// pageSize bounds the memory that decoding a list takes.
	pageSize = 250
)

// liveMachines lists only the Machines' metadata from the API server, which is far cheaper to decode. It takes each
// Machine from the cache if the resourceVersion matches, and fetches the rest.
func liveMachines(ctx context.Context, api, cache client.Reader, cluster *clusterv1.Cluster) ([]clusterv1.Machine, error) {
	inNamespace, ofCluster := client.InNamespace(cluster.Namespace), labelled(cluster.Name)
	versions := &metav1.PartialObjectMetadataList{}
	versions.SetGroupVersionKind(clusterv1.GroupVersion.WithKind("MachineList"))
	missing := map[string]string{}
	note := func(m *metav1.PartialObjectMetadata) { missing[m.Name] = m.ResourceVersion }
	if err := eachInPages(ctx, api, versions, note, inNamespace, ofCluster); err != nil {
		return nil, fmt.Errorf("listing the versions of Machines: %w", err)
	}
	cached, err := CachedMachines(ctx, cache, cluster)
	if err != nil {
		return nil, err
	}
	machines := cached[:0]
	for i := range cached {
		if missing[cached[i].Name] == cached[i].ResourceVersion {
			delete(missing, cached[i].Name)
			machines = append(machines, cached[i])
		}
	}
	if len(missing) > maxFetched {
		machines = machines[:0]
		keep := func(m *clusterv1.Machine) {
			trim(m)
			machines = append(machines, *m)
		}
		if err := eachInPages(ctx, api, &clusterv1.MachineList{}, keep, inNamespace, ofCluster); err != nil {
			return nil, fmt.Errorf("listing Machines: %w", err)
		}
		return machines, nil
	}
	for name := range missing {
		machine := clusterv1.Machine{}
		switch err := api.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: name}, &machine); {
		case err == nil:
			machines = append(machines, machine)
		case client.IgnoreNotFound(err) != nil:
			return nil, fmt.Errorf("reading Machine %s: %w", name, err)
		}
	}
	return machines, nil
}

// eachInPages visits the items of a list of the same kind as empty, and keeps none of them.
func eachInPages[T client.Object](ctx context.Context, api client.Reader, empty client.ObjectList, visit func(T), options ...client.ListOption) error {
	pages := pager.ListPager{PageSize: pageSize, PageFn: func(ctx context.Context, next metav1.ListOptions) (runtime.Object, error) {
		page := empty.DeepCopyObject().(client.ObjectList)
		return page, api.List(ctx, page, append(options, client.Limit(next.Limit), client.Continue(next.Continue))...)
	}}
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		visit(item.(T))
		return nil
	})
}
