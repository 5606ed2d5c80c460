package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/internal/plugin/terminal"
)

const refreshInterval = 500 * time.Millisecond

type waitFlags struct {
	wait    bool
	timeout time.Duration
}

func (w *waitFlags) add(command *cobra.Command, usage string) {
	command.Flags().BoolVar(&w.wait, "wait", false, usage)
	command.Flags().DurationVar(&w.timeout, "timeout", 0, "How long to --wait (default no limit)")
}

// await calls check until it is done or fails, and prints its progress on stderr whenever that changes.
func (e *env) await(ctx context.Context, timeout time.Duration, check func(context.Context) (done bool, progress string, err error)) error {
	if timeout < 0 {
		return fmt.Errorf("--timeout %s must not be negative", timeout)
	}
	if timeout > 0 {
		// Given a deadline, the client's rate limiter would fail a request just before it, with an error of its own.
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		defer time.AfterFunc(timeout, func() { cancel(context.DeadlineExceeded) }).Stop()
	}
	var last string
	err := wait.PollUntilContextCancel(ctx, refreshInterval, true, func(ctx context.Context) (bool, error) {
		done, progress, err := check(ctx)
		if err == nil && progress != "" && progress != last {
			terminal.NewPrinter(e.ErrOut).Linef("%s", progress)
			last = progress
		}
		return done, err
	})
	if err != nil && errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		return answerNo(fmt.Sprintf("Timed out after %s", timeout))
	}
	return err
}

// watchingReader answers from watches, so that reading twice a second costs the API server nothing. It blocks
// where a direct read would fail, so callers read directly once first.
func (e *env) watchingReader(ctx context.Context) (client.Reader, error) {
	options := cache.Options{Scheme: scheme, DefaultTransform: cache.TransformStripManagedFields()}
	if e.namespace != "" {
		options.DefaultNamespaces = map[string]cache.Config{e.namespace: {}}
	}
	informers, err := cache.New(e.config, options)
	if err != nil {
		return nil, err
	}
	if _, err := informers.GetInformer(ctx, &clusterv1.Machine{}); err != nil {
		return nil, err
	}
	go informers.Start(ctx) //nolint:errcheck // it fails only when started twice
	if !informers.WaitForCacheSync(ctx) {
		return nil, ctx.Err()
	}
	return informers, nil
}
