//go:build unix && !linux

package sandbox

import (
	"os/exec"
	"strconv"
	"syscall"
)

// startTethered starts a command that cannot outlive this process, and closes exited when it ends. With no
// parent-death signal here, a shell waits on a pipe that closes when this process ends, and then kills the command.
func startTethered(cmd *exec.Cmd, exited chan<- struct{}) error {
	cmd.SysProcAttr.Setpgid = true
	if err := cmd.Start(); err != nil {
		return err
	}
	watchdog := exec.Command("/bin/sh", "-c", `read -r _; kill -9 "$0"`, strconv.Itoa(cmd.Process.Pid))
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err := watchdog.StdinPipe()
	if err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return err
	}
	go func() {
		defer close(exited)
		_ = cmd.Wait() // being killed is the normal end
		_ = watchdog.Process.Kill()
		_ = watchdog.Wait()
	}()
	return nil
}
