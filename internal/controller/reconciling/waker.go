package reconciling

import (
	"context"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Waker is a source through which code outside a controller has its objects reconciled. Its zero value is ready.
type Waker struct {
	mu    sync.Mutex
	queue Queue
	// early were woken before the controller had started.
	early []client.ObjectKey
}

// Start is called by the controller.
func (w *Waker) Start(_ context.Context, queue Queue) error {
	w.mu.Lock()
	early := w.early
	w.queue, w.early = queue, nil
	w.mu.Unlock()
	for _, key := range early {
		w.Wake(key)
	}
	return nil
}

// Wake has the object reconciled.
func (w *Waker) Wake(key client.ObjectKey) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.queue == nil {
		w.early = append(w.early, key)
		return
	}
	w.queue.Add(reconcile.Request{NamespacedName: key})
}

func (w *Waker) String() string { return "waker" }
