// Command demo shows Interlock stopping two bad rollouts on real Cluster API, or leaves the same clusters running.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/capi-interlock/interlock/test/sandbox"
)

type options struct {
	dir                               string
	noPolicy, noManager, realKubelets bool
}

func main() {
	var o options
	flag.StringVar(&o.dir, "sandbox", "", "instead of telling the story, keep running and put kubeconfigs in this `folder`")
	flag.BoolVar(&o.noPolicy, "no-policy", false, "with -sandbox, apply no policy")
	flag.BoolVar(&o.noManager, "no-manager", false, "with -sandbox, stop Interlock's manager once the pool serves, so that you can run your own")
	flag.BoolVar(&o.realKubelets, "real-kubelets", false, "with -sandbox, have the workers run Kubernetes' own kubelet")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := run(ctx, o); err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		fmt.Fprintln(os.Stderr, "\nThe demo did not finish:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) (err error) {
	out := newScreen(os.Stdout)
	out.heading("Starting Cluster API, Interlock and a workload cluster on loopback")
	s, err := sandbox.Start(ctx, sandbox.Options{Workload: sandbox.WorkloadOptions{RealKubelets: o.realKubelets}})
	if err != nil {
		return err
	}
	defer func() {
		if err == nil || ctx.Err() != nil {
			s.Stop()
			return
		}
		s.StopKeepingLogs()
		err = fmt.Errorf("%w\nThe logs are in %s", err, s.Dir)
	}()

	scene, err := newScene(ctx, s, out, !o.noPolicy)
	if err != nil {
		return err
	}
	if o.dir != "" {
		return handOver(ctx, scene, o)
	}
	if err := breakTheAgent(ctx, scene); err != nil {
		return err
	}
	return breakTheApps(ctx, scene)
}
