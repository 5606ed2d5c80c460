package plugin

import (
	"bytes"
	"context"
	"fmt"
	"reflect"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/load"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/plugin/view"
)

const clearScreen = "\x1b[H\x1b[2J"

func (e *env) statusCommand() *cobra.Command {
	var watch, all bool
	command := &cobra.Command{
		Use:   "status [CLUSTER]",
		Short: "Show Clusters, pools and Machines, and what each waits for",
		Args:  cobra.MaximumNArgs(1),

		ValidArgsFunction: e.completeArgs(clusterKind),
		RunE: e.connected(func(ctx context.Context, args []string) error {
			fleets, err := e.load(ctx, e.client, args)
			if err != nil {
				return err
			}
			if len(fleets) == 0 && e.output == "" {
				terminal.NewPrinter(e.ErrOut).Linef("No Clusters in %s", e.scope())
			}
			if watch {
				return e.watchStatus(ctx, args, all)
			}
			status := view.StatusOf(fleets)
			return e.print(status, func(p terminal.Printer) { status.Print(p, e.clock.Now(), all) })
		}),
	}
	command.Flags().BoolVarP(&watch, "watch", "w", false, "Keep showing changes")
	command.Flags().BoolVar(&all, "all", false, "List every Machine, however many are simply in service")
	e.addAllNamespaces(command)
	e.addOutput(command)
	return command
}

// load reads the Cluster that args names, which must exist, or else all of them.
func (e *env) load(ctx context.Context, reader client.Reader, args []string) ([]*fleet.Fleet, error) {
	if len(args) == 0 {
		return load.All(ctx, reader, e.namespace, "")
	}
	kind, name := splitResource(args[0])
	if name == "" || kind != "" && kind != "cluster" && kind != "cl" {
		return nil, fmt.Errorf("%q does not name a Cluster", args[0])
	}
	fleets, err := load.All(ctx, reader, e.namespace, name)
	if err == nil && len(fleets) == 0 {
		err = fmt.Errorf("no Cluster in %s is named %q", e.scope(), name)
	}
	return fleets, err
}

// watchStatus redraws a terminal. Anything else gets the whole status again, only when it has changed.
func (e *env) watchStatus(ctx context.Context, args []string, all bool) error {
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
		status := view.StatusOf(fleets)
		if !redraw && reflect.DeepEqual(status, last) {
			return false, "", nil
		}
		last = status
		frame, err := e.statusFrame(status, redraw, all)
		if err == nil && !bytes.Equal(frame, lastFrame) {
			lastFrame = frame
			_, err = e.Out.Write(frame)
		}
		return false, "", err
	})
}

func (e *env) statusFrame(status view.Status, redraw, all bool) ([]byte, error) {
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
	p := terminal.Printer{Out: &frame, Color: e.printer().Color}
	status.Print(p, e.clock.Now(), all)
	p.Line()
	return frame.Bytes(), nil
}
