package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-interlock/interlock/internal/plugin/manifest"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
)

func (e *env) validateCommand() *cobra.Command {
	var files []string
	command := &cobra.Command{
		Use:   "validate -f FILE",
		Short: "Check policies, hooks and maintenances without a cluster",
		Long: `Validate each object as the API server and Interlock's webhook would on creation. Other kinds are skipped.
The exit status is 1 if any is invalid.`,
		Example: "  kubectl interlock validate -f policy.yaml\n  kustomize build . | kubectl interlock validate -f -",
		RunE: func(command *cobra.Command, args []string) error {
			// The shell turns -f *.yaml into one flag and many arguments.
			verdicts, err := e.validateFiles(command.Context(), append(files, args...), cmp.Or(*e.flags.Namespace, metav1.NamespaceDefault))
			if err != nil {
				return err
			}
			if err := e.print(verdicts, func(p terminal.Printer) { printVerdicts(p, verdicts) }); err != nil {
				return err
			}
			if invalid := countInvalid(verdicts); invalid > 0 {
				return answerNo(fmt.Sprintf("%d of %d documents invalid", invalid, len(verdicts)))
			}
			return nil
		},
	}
	addFilename(command, &files, "File or folder to check, or - for stdin")
	e.addOutput(command)
	return command
}

func addFilename(command *cobra.Command, files *[]string, usage string) {
	command.Flags().StringArrayVarP(files, "filename", "f", nil, usage)
	_ = command.MarkFlagFilename("filename", "yaml", "yml", "json")
}

func (e *env) validateFiles(ctx context.Context, files []string, namespace string) ([]manifest.Verdict, error) {
	if len(files) == 0 {
		return nil, errors.New("name a file with -f, or -f - for stdin")
	}
	documents, err := manifest.Read(files, e.In)
	if err != nil {
		return nil, err
	}
	verdicts, err := manifest.Validate(ctx, documents, namespace)
	if err == nil && !slices.ContainsFunc(verdicts, func(v manifest.Verdict) bool { return !v.Skipped }) {
		// A pipeline that checked nothing must not pass.
		err = errors.New("found no LifecyclePolicy, MachineHook or MachineMaintenance")
	}
	return verdicts, err
}

func countInvalid(verdicts []manifest.Verdict) (invalid int) {
	for _, verdict := range verdicts {
		if len(verdict.Errors) > 0 {
			invalid++
		}
	}
	return invalid
}

func printVerdicts(p terminal.Printer, verdicts []manifest.Verdict) {
	for _, v := range verdicts {
		subject := terminal.Plain.Sprintf("%s: %s %s ", v.File, v.Kind, v.Name)
		switch {
		case v.Kind == "":
			p.Line(terminal.Plain.Sprintf("%s ", v.File), terminal.Red.Sprintf("cannot be read"))
		case v.Skipped:
			p.Line(subject, terminal.Faint.Sprintf("is skipped"))
		case len(v.Errors) > 0:
			p.Line(subject, terminal.Red.Sprintf("is invalid"))
		default:
			p.Line(subject, terminal.Green.Sprintf("is valid"))
		}
		for _, problem := range v.Errors {
			p.Linef("  %s", problem)
		}
		for _, warning := range v.Warnings {
			p.Line(terminal.Yellow.Sprintf("  warning: "), terminal.Plain.Sprintf("%s", warning))
		}
	}
}
