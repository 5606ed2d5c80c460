package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a program that the sandbox runs. It can be killed and started again with the same arguments and ports.
type Process struct {
	Name string
	// LogPath collects the output of every run.
	LogPath string

	binary string
	args   []string
	env    []string
	dir    string
	// user is nil for the sandbox's own.
	user *syscall.Credential
	// ready, if set, succeeds once the process serves.
	ready func(context.Context) error

	mu      sync.Mutex
	retired bool
	current *run
}

type run struct {
	process *os.Process
	exited  chan struct{}
}

// newProcess prepares a process that ends with the sandbox. Its environment is built from nothing, so that it can
// find neither the user's kubeconfig nor a proxy.
func (s *Sandbox) newProcess(name, binary string, args ...string) *Process {
	p := &Process{
		Name:    name,
		LogPath: filepath.Join(s.Dir, name+".log"),
		binary:  binary,
		args:    args,
		dir:     s.Dir,
		env:     []string{"HOME=" + s.Dir, "TMPDIR=" + s.Dir},
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.retired = s.stopped
	s.processes = append(s.processes, p)
	return p
}

// newTool prepares a supporting process, which trades memory for less time spent collecting garbage.
func (s *Sandbox) newTool(name, tool string, args ...string) *Process {
	p := s.newProcess(name, Tool(tool), args...)
	p.env = append(p.env, "GOGC=300")
	return p
}

// Start runs the process, unless it is running, and waits until it serves.
func (p *Process) Start(ctx context.Context) error {
	r, err := p.launch()
	if err != nil {
		return fmt.Errorf("starting %s: %w", p.Name, err)
	}
	if p.ready == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := p.ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-r.exited:
			return fmt.Errorf("%s exited; %s ends with:\n%s", p.Name, p.LogPath, p.LogTail(15))
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready (see %s): %w", p.Name, p.LogPath, errors.Join(ctx.Err(), err))
		case <-time.After(pollInterval):
		}
	}
}

func (p *Process) launch() (*run, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.retired {
		return nil, errors.New("it has been stopped for good")
	}
	if p.current.alive() {
		return p.current, nil
	}
	if _, err := os.Stat(p.binary); err != nil {
		return nil, fmt.Errorf("%w: run `make build tools`", err)
	}
	log, err := os.OpenFile(p.LogPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command(p.binary, p.args...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = p.env, p.dir, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: p.user}
	exited := make(chan struct{})
	if err := startTethered(cmd, exited); err != nil {
		return nil, err
	}
	p.current = &run{process: cmd.Process, exited: exited}
	return p.current, nil
}

// Kill is `kill -9`. It returns once the process is gone.
func (p *Process) Kill() { p.signalAndWait(syscall.SIGKILL) }

// Terminate asks the process to shut down, and returns once it has.
func (p *Process) Terminate() { p.signalAndWait(syscall.SIGTERM) }

// Restart kills the process and starts it again.
func (p *Process) Restart(ctx context.Context) error {
	p.Kill()
	return p.Start(ctx)
}

// Freeze has a server accept connections and never answer, until Thaw. The process must not be frozen already.
func (p *Process) Freeze() error {
	if err := p.signal(syscall.SIGSTOP); err != nil {
		return err
	}
	// The signal is only queued, and until every thread has stopped the server can still answer.
	_, err := syscall.Wait4(p.run().process.Pid, nil, syscall.WUNTRACED, nil)
	return err
}

// Thaw lets a frozen process go on.
func (p *Process) Thaw() error { return p.signal(syscall.SIGCONT) }

func (p *Process) signal(signal os.Signal) error {
	r := p.run()
	if !r.alive() {
		return fmt.Errorf("%s is not running", p.Name)
	}
	return r.process.Signal(signal)
}

// CommandLine is the program and its arguments.
func (p *Process) CommandLine() []string { return append([]string{p.binary}, p.args...) }

// PID is the process ID, or 0 if the process is not running.
func (p *Process) PID() int {
	if r := p.run(); r.alive() {
		return r.process.Pid
	}
	return 0
}

// LogTail returns the last lines of the log.
func (p *Process) LogTail(lines int) string {
	log, err := os.ReadFile(p.LogPath)
	if err != nil {
		return err.Error()
	}
	all := strings.Split(strings.TrimSpace(string(log)), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

// retire kills the process and keeps it from being started again.
func (p *Process) retire() {
	p.mu.Lock()
	p.retired = true
	p.mu.Unlock()
	p.Kill()
}

func (p *Process) signalAndWait(signal os.Signal) {
	if r := p.run(); r != nil {
		_ = r.process.Signal(signal) // fails only if it has already exited
		<-r.exited
	}
}

func (p *Process) run() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

func (r *run) alive() bool {
	if r == nil {
		return false
	}
	select {
	case <-r.exited:
		return false
	default:
		return true
	}
}
