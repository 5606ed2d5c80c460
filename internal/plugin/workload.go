package plugin

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
)

func (e *env) workloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "workload CLUSTER -- KUBECTL-ARGUMENTS",
		Short: "Run kubectl on a workload cluster",
		Long: `Run kubectl with the kubeconfig in the Cluster's Secret, which is an administrator's. The kubeconfig is in a private file until
kubectl ends. Flags before -- are for the management cluster, and those after it for the workload cluster.`,
		Example: "  kubectl interlock workload prod -- get pods -A",
		Args: func(command *cobra.Command, args []string) error {
			if command.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("name one Cluster, then --, then what kubectl is to do")
			}
			return nil
		},

		ValidArgsFunction: e.completeArgs(clusterKind),
		RunE:              e.connected(e.runInWorkload),
	}
}

func (e *env) runInWorkload(ctx context.Context, args []string) error {
	clusters, err := e.findClusters(ctx, args[:1], "")
	if err != nil {
		return err
	}
	kubeconfig, err := e.workloads.Kubeconfig(ctx, &clusters[0])
	if err != nil {
		return err
	}
	// Ctrl-C ends kubectl, and must not keep the file from being removed.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	folder, err := os.MkdirTemp("", "kubectl-interlock-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	file := filepath.Join(folder, "kubeconfig")
	if err := os.WriteFile(file, kubeconfig, 0o600); err != nil {
		return err
	}
	kubectl := exec.CommandContext(ctx, "kubectl", args[1:]...)
	kubectl.Env, kubectl.Stdin, kubectl.Stdout, kubectl.Stderr = append(os.Environ(), "KUBECONFIG="+file), e.In, e.Out, e.ErrOut
	return kubectl.Run()
}
