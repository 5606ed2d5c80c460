package sandbox

import (
	"os/exec"
	"runtime"
	"syscall"
)

// startTethered starts a command that cannot outlive this process, and closes exited when it ends.
func startTethered(cmd *exec.Cmd, exited chan<- struct{}) error {
	// Its own process group keeps Ctrl-C from reaching it before this process has wound down.
	cmd.SysProcAttr.Pdeathsig, cmd.SysProcAttr.Setpgid = syscall.SIGKILL, true
	started := make(chan error)
	go func() {
		// The kernel sends Pdeathsig when the forking thread ends, so keep that thread for as long as the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // being killed is the normal end
		}
	}()
	return <-started
}
