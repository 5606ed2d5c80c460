package plugin

import (
	"bytes"
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/lib/lease"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/plugin/view"
)

const clearScreen = "\x1b[H\x1b[2J"

func (e *env) statusCommand() *cobra.Command {
	var watch, all bool
	command := &cobra.Command{
		Use:     "status [CLUSTER]",
		Short:   "Show Clusters, pools and Machines, and what each waits for",
		Example: "  kubectl interlock status prod --watch\n  kubectl interlock status -A",
		Args:    cobra.MaximumNArgs(1),

		ValidArgsFunction: e.completeArgs(clusterKind),
		RunE: e.connected(func(ctx context.Context, args []string) error {
			fleets, err := e.load(ctx, e.client, args)
			if err != nil {
				return err
			}
			if len(fleets) == 0 && e.output == "" {
				terminal.NewPrinter(e.ErrOut).Linef("No Clusters in %s", e.scope())
			}
			detail := view.Usual
			if all {
				detail = view.Everything
			} else if e.allNamespaces {
				detail = view.Glance
			}
			statusOf := e.statusFunc(ctx, fleets, args)
			if watch {
				return e.watchStatus(ctx, args, statusOf, detail)
			}
			status := statusOf(fleets)
			return e.print(status, func(p terminal.Printer) { status.Print(p, e.clock.Now(), detail) })
		}),
	}
	command.Flags().BoolVarP(&watch, "watch", "w", false, "Keep showing changes")
	command.Flags().BoolVar(&all, "all", false, "List every Cluster and Machine, without folding any into a count")
	e.addAllNamespaces(command)
	e.addOutput(command)
	return command
}

// statusFunc returns a function that summarizes fleets. It adds the waves, unless one Cluster was asked for.
func (e *env) statusFunc(ctx context.Context, fleets []*fleet.Fleet, args []string) func([]*fleet.Fleet) view.Status {
	namespaces := map[string]labels.Set{}
	if len(args) == 0 && e.allNamespaces && view.SpansNamespaces(fleets) {
		var list corev1.NamespaceList
		if err := e.client.List(ctx, &list); err != nil {
			e.warnf("the waves may be in the wrong order: %v", err)
		}
		for _, namespace := range list.Items {
			namespaces[namespace.Name] = namespace.Labels
		}
	}
	leases, histories := e.leases(ctx), e.histories(ctx)
	return func(fleets []*fleet.Fleet) view.Status {
		status := view.StatusOf(fleets, e.clock.Now())
		for i, f := range fleets {
			status.Clusters[i].Unattended = view.Unattended(f, leases(), e.clock.Now())
			status.Clusters[i].AddEstimates(f, func() []interlockv1.HistoryEntry { return histories(client.ObjectKeyFromObject(f.Cluster)) }, e.clock.Now())
		}
		if len(args) == 0 {
			status.Waves = view.WavesOf(fleets, namespaces)
		}
		return status
	}
}

// leases returns a function that reads the managers' Leases, at most every five seconds. It finds none on an error.
func (e *env) leases(ctx context.Context) func() lease.Set {
	var leases lease.Set
	var readAt time.Time
	return func() lease.Set {
		if e.clock.Since(readAt) > 5*time.Second {
			leases, _ = lease.List(ctx, e.client)
			readAt = e.clock.Now()
		}
		return leases
	}
}

// histories returns a function that reads a Cluster's history, at most every 15 seconds. It finds none on an error.
func (e *env) histories(ctx context.Context) func(cluster client.ObjectKey) []interlockv1.HistoryEntry {
	read := cache.NewExpiring()
	return func(cluster client.ObjectKey) []interlockv1.HistoryEntry {
		if entries, found := read.Get(cluster); found {
			return entries.([]interlockv1.HistoryEntry)
		}
		var history interlockv1.MachineHistory
		_ = e.client.Get(ctx, cluster, &history)
		read.Set(cluster, history.Entries, 15*time.Second)
		return history.Entries
	}
}

// load reads the Cluster that args names, which must exist, or else all of them.
func (e *env) load(ctx context.Context, reader client.Reader, args []string) ([]*fleet.Fleet, error) {
	if len(args) == 0 {
		return load.All(ctx, reader, e.namespace, "")
	}
	name, err := clusterName(args[0])
	if err != nil {
		return nil, err
	}
	fleets, err := load.All(ctx, reader, e.namespace, name)
	if err == nil && len(fleets) == 0 {
		err = fmt.Errorf("no Cluster in %s is named %q", e.scope(), name)
	}
	return fleets, err
}

// watchStatus redraws a terminal. To a pipe or a file it writes the whole status again whenever that changes.
func (e *env) watchStatus(ctx context.Context, args []string, statusOf func([]*fleet.Fleet) view.Status, detail view.Detail) error {
	reader, err := e.watchingReader(ctx)
	if err != nil {
		return err
	}
	redraw := e.output == "" && terminal.CanRedraw(e.Out)
	var last view.Status
	var lastFrame []byte
	return e.await(ctx, 0, func(ctx context.Context) (bool, string, error) {
		fleets, err := e.load(ctx, reader, args)
		if err != nil {
			return false, "", err
		}
		status := statusOf(fleets)
		if !redraw && reflect.DeepEqual(status, last) {
			return false, "", nil
		}
		last = status
		frame, err := e.statusFrame(status, redraw, detail)
		if err == nil && !bytes.Equal(frame, lastFrame) {
			lastFrame = frame
			_, err = e.Out.Write(frame)
		}
		return false, "", err
	})
}

func (e *env) statusFrame(status view.Status, redraw bool, detail view.Detail) ([]byte, error) {
	switch e.output {
	case "json":
		return e.encode(status)
	case "yaml":
		encoded, err := e.encode(status)
		return append([]byte("---\n"), encoded...), err
	}
	var frame bytes.Buffer
	if redraw {
		frame.WriteString(clearScreen)
	}
	p := e.reportPrinter()
	p.Out = &frame
	status.Print(p, e.clock.Now(), detail)
	p.Line()
	return frame.Bytes(), nil
}
