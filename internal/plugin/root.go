// Package plugin has the commands of kubectl interlock: their flags, reads and writes. It may import its subpackages,
// fleet, status and the other deciding packages, but no controller.
package plugin

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/utils/clock"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capi-interlock/interlock/internal/lib/version"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
)

// Exit statuses.
const (
	exitOK = 0
	// exitNo means that the command worked and its answer is no: an invalid file, a stalled rollout.
	exitNo = 1
	// exitError means that the command could not give an answer.
	exitError = 2
)

// answerNo is the error behind exitNo.
type answerNo string

func (a answerNo) Error() string { return string(a) }

// Run runs the command line, whose first word is the program's name, and returns the exit status.
func Run(ctx context.Context, commandLine []string, streams genericiooptions.IOStreams) int {
	ctrllog.SetLogger(logr.Discard())
	args := commandLine[1:]
	// kubectl completes a plugin's arguments by running a program of this name.
	if strings.HasPrefix(filepath.Base(commandLine[0]), "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root := newRoot(&env{IOStreams: streams, flags: genericclioptions.NewConfigFlags(true), clock: clock.RealClock{}})
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return exitOK
	}
	if kubectl, ran := errors.AsType[*exec.ExitError](err); ran && kubectl.Exited() {
		// kubectl, run by the workload command, has already printed its error.
		return kubectl.ExitCode()
	}
	stderr := terminal.NewPrinter(streams.ErrOut)
	if no := answerNo(""); errors.As(err, &no) {
		stderr.Linef("%v", err)
		return exitNo
	}
	stderr.Linef("error: %s", strings.Join(strings.Fields(err.Error()), " "))
	return exitError
}

func newRoot(e *env) *cobra.Command {
	root := &cobra.Command{
		Use:           "kubectl-interlock",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl interlock"},
		Short:         "Show what Cluster API's rollouts wait for, and pause, approve or override them",
		Version:       version.Get(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetIn(e.In)
	root.SetOut(e.Out)
	root.SetErr(e.ErrOut)
	e.flags.AddFlags(root.PersistentFlags())
	root.PersistentFlags().BoolVar(&e.trustSecrets, "trust-kubeconfig-secrets", false,
		"Let a Cluster's kubeconfig Secret run commands and read files on this computer")
	e.completeGlobalFlags(root)
	shortenHelp(root)

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Inspect", e.statusCommand(), e.whyCommand(), e.historyCommand(), e.waitCommand(), e.workloadCommand())
	group("Check beforehand", e.planCommand(), e.validateCommand())
	group("In an emergency", e.pauseCommand(), e.unpauseCommand(), e.expediteCommand())
	group("Act", e.approveCommand(), e.promoteCommand(), e.retryCommand(), e.releaseCommand(), e.replaceCommand(), e.maintainCommand(), e.resumeCommand(), e.cleanupCommand())
	root.AddCommand(&cobra.Command{
		Use:   "version",
		Short: "Print the plugin's version",
		Args:  cobra.NoArgs,
		Run:   func(*cobra.Command, []string) { e.printer().Linef("kubectl interlock version %s", version.Get()) },
	})
	return root
}
