package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/capi-interlock/interlock/test/sandbox"
)

const machineReconciles = `controller_runtime_reconcile_total{controller="machine"`

// manager is an Interlock manager under measurement.
type manager struct {
	*sandbox.Manager
	profiles string
}

// startManager starts a manager for the fleet alone. The kubeconfig may be empty.
func (f *fleet) startManager(ctx context.Context, kubeconfig string) (*manager, error) {
	m, err := f.bare.StartInterlock(ctx, sandbox.InterlockOptions{Namespace: f.namespace, Kubeconfig: kubeconfig, Args: f.managerArgs})
	if err != nil {
		return nil, err
	}
	f.onStop(func() {
		if err := m.Remove(context.WithoutCancel(ctx)); err != nil {
			log.Println("Could not remove the manager's webhooks:", err)
		}
	})
	return &manager{Manager: m, profiles: f.profiles}, nil
}

// metric sums the series that start with a prefix.
func (m *manager) metric(ctx context.Context, prefix string) (float64, error) {
	text, err := fetch(ctx, m.MetricsURL)
	if err != nil {
		return 0, err
	}
	sum, found := 0.0, false
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(line, prefix) {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
		if err != nil {
			return 0, err
		}
		sum, found = sum+value, true
	}
	if !found {
		return 0, fmt.Errorf("the manager has no metric %s", prefix)
	}
	return sum, nil
}

// awaitQuiet waits until the manager has finished at least so many reconciles, and then none for two seconds.
func (m *manager) awaitQuiet(ctx context.Context, atLeast int) error {
	var before float64
	var since time.Time
	return await(ctx, "the manager to go quiet", func(ctx context.Context) error {
		// Cluster API's health probes are reconciles too, and never end.
		machines, err := m.metric(ctx, machineReconciles)
		if err != nil {
			return err
		}
		if machines != before {
			before, since = machines, time.Now()
		}
		if int(machines) < atLeast || time.Since(since) < 2*time.Second {
			return fmt.Errorf("it has reconciled Machines %.0f times", machines)
		}
		return nil
	})
}

// liveHeap collects garbage and returns what is left.
func (m *manager) liveHeap(ctx context.Context) (mebibytes, error) {
	// Buffer pools are only emptied by the second collection.
	for range 2 {
		if _, err := fetch(ctx, m.ProfilerURL+"/heap?gc=1"); err != nil {
			return 0, err
		}
	}
	live, err := m.metric(ctx, "go_gc_heap_live_bytes ")
	return mebibytes(live / (1 << 20)), err
}

// peakMemory is the most that the process has had resident, its own code included. It needs Linux.
func (m *manager) peakMemory() (mebibytes, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.PID()))
	if err != nil {
		return 0, err
	}
	_, rest, _ := bytes.Cut(status, []byte("VmHWM:"))
	var kibibytes float64
	_, err = fmt.Sscan(string(rest), &kibibytes)
	return mebibytes(kibibytes / 1024), err
}

// profile saves CPU profiles until stop is called, and then the heap's. They come in slices, which pprof merges,
// because the profiler must be told beforehand how long to run.
func (m *manager) profile(ctx context.Context, name string) (stop func()) {
	if m.profiles == "" {
		return func() {}
	}
	save := func(file, path string) bool {
		data, err := fetch(ctx, m.ProfilerURL+path)
		if err == nil {
			err = os.MkdirAll(m.profiles, 0o750)
		}
		if err == nil {
			err = os.WriteFile(filepath.Join(m.profiles, file), data, 0o600)
		}
		if err != nil {
			log.Printf("Could not save %s: %v", file, err)
		}
		return err == nil
	}
	running, end := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for slice := 0; running.Err() == nil; slice++ {
			if !save(fmt.Sprintf("%s-cpu-%03d.pprof", name, slice), "/profile?seconds=3") {
				return
			}
		}
	}()
	return func() {
		end()
		<-done
		save(name+"-heap.pprof", "/heap?gc=1")
	}
}

func fetch(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}
