package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Expose creates a Service with the app's name, and waits until it has a ready endpoint.
func (a *App) Expose(ctx context.Context) error {
	workload := a.cluster.Workload
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: a.Namespace, Name: a.Name, Labels: map[string]string{AppLabel: a.Name}},
		Spec:       corev1.ServiceSpec{Selector: appSelector(a.Name).MatchLabels, Ports: []corev1.ServicePort{{Port: 80}}},
	}
	if err := workload.createAll(ctx, service); err != nil {
		return err
	}
	return WaitFor(ctx, "Service "+a.Name, func(ctx context.Context) error {
		list := &discoveryv1.EndpointSliceList{}
		err := workload.List(ctx, list, client.InNamespace(a.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: a.Name})
		if err == nil && !slices.ContainsFunc(list.Items, hasReadyEndpoint) {
			return errors.New("it has no ready endpoint")
		}
		return err
	})
}

func hasReadyEndpoint(slice discoveryv1.EndpointSlice) bool {
	return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return ptr.Deref(e.Conditions.Ready, true) })
}

// Outages follows what Kubernetes' EndpointSlice controller says of a Cluster's Services, each of which has one slice.
type Outages struct {
	mu sync.Mutex
	// up has the Services that have been seen with a ready endpoint, and downSince those that have none now.
	up        map[string]bool
	downSince map[string]time.Time
	total     map[string]time.Duration
	err       error
}

// WatchOutages follows the Services of the Cluster's namespace until ctx ends.
func (c *Cluster) WatchOutages(ctx context.Context) (*Outages, error) {
	return c.Workload.WatchOutages(ctx, client.InNamespace(c.Namespace))
}

// WatchOutages follows Services until ctx ends. Their names must differ. It needs kwok, whose pods have addresses of their own.
func (w *Workload) WatchOutages(ctx context.Context, options ...client.ListOption) (*Outages, error) {
	watcher, err := w.Watch(ctx, &discoveryv1.EndpointSliceList{}, options...)
	if err != nil {
		return nil, err
	}
	o := &Outages{up: map[string]bool{}, downSince: map[string]time.Time{}, total: map[string]time.Duration{}}
	go func() {
		for event := range watcher.ResultChan() {
			o.note(event)
		}
		o.note(watch.Event{})
	}()
	return o, nil
}

func (o *Outages) note(event watch.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	slice, ok := event.Object.(*discoveryv1.EndpointSlice)
	if !ok {
		o.err = fmt.Errorf("the watch of EndpointSlices has ended: %v", event.Object)
		return
	}
	name := slice.Labels[discoveryv1.LabelServiceName]
	since, down := o.downSince[name]
	switch ready := event.Type != watch.Deleted && hasReadyEndpoint(*slice); {
	case ready && down:
		o.total[name] += time.Since(since)
		delete(o.downSince, name)
	case ready:
		o.up[name] = true
	case o.up[name] && !down:
		o.downSince[name] = time.Now()
	}
}

// Downtime has an entry for each Service that has been without a ready endpoint, however briefly.
func (o *Outages) Downtime() (map[string]time.Duration, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	total := maps.Clone(o.total)
	for name, since := range o.downSince {
		total[name] += time.Since(since)
	}
	return total, o.err
}
