package sandbox

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// newManager returns a manager for the simulation's own controllers, which run in this process.
func (s *Sandbox) newManager(api *APIServer, scope map[client.Object]cache.ByObject) (ctrl.Manager, error) {
	log, err := os.Create(filepath.Join(s.Dir, api.name+"-simulation.log"))
	if err != nil {
		return nil, err
	}
	s.onStop(func() { log.Close() })
	return ctrl.NewManager(api.Config, ctrl.Options{
		Scheme:     Scheme,
		Logger:     textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(log))),
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Cache:      cache.Options{ByObject: scope, DefaultTransform: cache.TransformStripManagedFields()},
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
}

// runManager runs a manager until stop is called or the sandbox stops.
func (s *Sandbox) runManager(ctx context.Context, mgr ctrl.Manager) (stop func(), err error) {
	lifetime, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.onStop(stop)
	ended := make(chan error, 1)
	go func() { ended <- mgr.Start(lifetime) }()
	select {
	case <-mgr.Elected():
		return stop, nil
	case err := <-ended:
		return stop, fmt.Errorf("starting the simulation: %w", err)
	case <-ctx.Done():
		return stop, ctx.Err()
	}
}
