//go:build checkout

// Package checkout tests what a newcomer runs in a checkout: the walkthrough, the everyday jobs, and the Tiltfile.
package checkout

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

// terminal is a folder in which commands are typed.
type terminal struct {
	*WithT
	t   *testing.T
	dir string
	env []string
}

// newTerminal starts in an empty folder, with no way to any cluster of the user's.
func newTerminal(t *testing.T) *terminal {
	dir, g := t.TempDir(), NewWithT(t)
	g.SetDefaultEventuallyTimeout(4 * time.Minute)
	g.SetDefaultEventuallyPollingInterval(time.Second)
	return &terminal{WithT: g, t: t, dir: dir, env: append(os.Environ(),
		"KUBECONFIG="+filepath.Join(dir, "none"), "KUBECACHEDIR="+t.TempDir(), "MAKEFLAGS=", "COLUMNS=")}
}

// firstBuild is how long a start may take with a cold build cache.
const firstBuild = 20 * time.Minute

func (s *terminal) command(ctx context.Context, line string) *exec.Cmd {
	command := exec.CommandContext(ctx, "sh", "-c", line)
	command.Dir, command.Env = s.dir, s.env
	return command
}

// run returns what a command has printed.
func (s *terminal) run(line string) (string, error) {
	output, err := s.command(s.t.Context(), line).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", line, err, output)
	}
	return string(output), err
}

// keepRunning starts a command that is told to stop when the test ends. The function returns what it has printed, and
// ends an Eventually if the command has exited.
func (s *terminal) keepRunning(line string) (output func() (string, error)) {
	log, err := os.Create(filepath.Join(s.t.TempDir(), "output"))
	s.Expect(err).NotTo(HaveOccurred())
	command := s.command(s.t.Context(), line)
	command.Stdout, command.Stderr = log, log
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	s.Expect(command.Start()).To(Succeed())
	exited := make(chan struct{})
	go func() {
		_ = command.Wait() // any end before the test's is a failure, which output reports
		close(exited)
	}()
	s.t.Cleanup(func() {
		<-exited
		log.Close()
		if text, _ := os.ReadFile(log.Name()); s.t.Failed() {
			s.t.Logf("$ %s\n%s", line, text)
		}
	})
	return func() (string, error) {
		select {
		case <-exited:
			return "", StopTrying(line + " has exited")
		default:
			text, err := os.ReadFile(log.Name())
			return string(text), err
		}
	}
}
