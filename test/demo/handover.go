package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/test/sandbox"
)

const instructions = `. %s
kubectl interlock status
ship bad         # an image on which the CNI agent crashes
ship crashing    # one that passes its gates, and crashes the app; docs/internals/sandbox.md has more
ship v2          # a good one; v1 is what runs now
kubectl interlock workload demo -- get nodes,pods -o wide
# docs/start/walkthrough.md has a tour. The logs are in %s
`

const shellSetup = `export KUBECONFIG=%s
export PATH=%s:%s:"$PATH"
ship() {
	kubectl patch machinedeployment workers --type merge -p '{"spec":{"template":{"spec":{"infrastructureRef":{"name":"'"$1"'"}}}}}'
}
`

// handOver leaves the clusters to the user, and prints what happens to the pool until it is interrupted.
func handOver(ctx context.Context, s *scene, o options) error {
	for _, image := range []string{
		sandbox.BadImage, sandbox.GoodImage, sandbox.CrashingImage, sandbox.ExitingImage, sandbox.UnstartableImage,
		sandbox.NoSandboxImage, sandbox.RejectingImage, sandbox.EvictingImage, sandbox.DyingImage,
	} {
		instance := workerInstance
		instance.Image, instance.NodeLabels = image, map[string]string{sandbox.PoolLabel: s.pool.Name}
		if _, err := s.cluster.NewMachineTemplate(ctx, instance); err != nil {
			return err
		}
	}
	if o.noManager {
		s.cluster.Sandbox.Interlock.Terminate()
	}
	dir, err := filepath.Abs(o.dir)
	if err != nil {
		return err
	}
	remove, err := writeAccess(s.cluster, dir)
	defer remove()
	if err != nil {
		return err
	}
	s.out.heading("The sandbox is yours until Ctrl-C. In another terminal:")
	s.out.block(fmt.Sprintf(instructions, terminal.Command(filepath.Join(dir, "env")), s.cluster.Sandbox.Dir))
	for {
		// The user may break anything, so a failed look is no reason to stop.
		if v, err := s.look(ctx); err == nil {
			s.out.changes(v)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(500 * time.Millisecond):
		}
	}
}

// writeAccess writes what a user needs to reach the sandbox. The management cluster's kubeconfig comes last, so that
// the rest is there once it works.
func writeAccess(c *sandbox.Cluster, dir string) (remove func(), err error) {
	env, manager := filepath.Join(dir, "env"), filepath.Join(dir, "manager")
	workload, management := filepath.Join(dir, "workload.kubeconfig"), filepath.Join(dir, "management.kubeconfig")
	remove = func() {
		for _, path := range []string{management, workload, manager, env, dir} {
			os.Remove(path)
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return remove, err
	}
	quote := terminal.Command
	return remove, errors.Join(
		os.WriteFile(env, fmt.Appendf(nil, shellSetup, quote(management), quote(sandbox.RepoPath("bin")), quote(sandbox.Tool(""))), 0o600),
		os.WriteFile(manager, []byte("#!/bin/sh\nexec "+quote(c.Sandbox.Interlock.CommandLine()...)+` "$@"`+"\n"), 0o700),
		c.Workload.WriteKubeconfig(workload, "admin", "system:masters"),
		c.Management.WriteKubeconfig(management, "admin", "system:masters"),
	)
}
