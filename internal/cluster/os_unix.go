//go:build linux || darwin || freebsd

package cluster

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// startInGroup starts cmd in the process group pgid, or in a new one for 0.
func startInGroup(cmd *exec.Cmd, pgid int) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: pgid}
	return cmd.Start()
}

func killGroup(pgid int) { _ = syscall.Kill(-pgid, syscall.SIGKILL) }

// tryLock takes a lock that lasts until every copy of f, in any process, is closed.
func tryLock(f *os.File) error {
	err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return errInUse
	}
	return err
}
