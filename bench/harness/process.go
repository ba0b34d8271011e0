package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// A Process is a running contender, or a server that one needs.
type Process struct {
	name   string
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Start runs cmd until Stop or Close. What it prints goes to a log, unless cmd says otherwise.
// cmd.Env is added to this process's environment, so all contenders get the same Go settings.
func (l *Lab) Start(name string, cmd *exec.Cmd) (*Process, error) {
	log, err := os.CreateTemp(l.Dir, filepath.Base(cmd.Path)+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	cmd.Env = append(os.Environ(), cmd.Env...)
	dieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	p := &Process{name: name, cmd: cmd, log: log.Name(), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Await reports an early exit.
		close(p.exited)
	}()
	l.Defer(p.Stop)
	return p, nil
}

// Stop sends SIGTERM, kills the process if that takes too long, and waits for it.
func (p *Process) Stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // It may have exited already.
	select {
	case <-p.exited:
	case <-time.After(10 * time.Second):
		p.Kill()
	}
}

// Kill ends the process at once, and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// Await polls until ready returns nil. It gives up when the process exits or the time is over.
func (p *Process) Await(ctx context.Context, limit time.Duration, ready func() error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return p.Blame(fmt.Errorf("ended early (%s)", p.cmd.ProcessState))
		case <-ctx.Done():
			return p.Blame(fmt.Errorf("%w: %w", ctx.Err(), err))
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Blame adds the process's name and the end of its log to err.
func (p *Process) Blame(err error) error {
	log, _ := os.ReadFile(p.log)
	return fmt.Errorf("%s: %w\n%s", p.name, err, strings.TrimSpace(string(log[max(0, len(log)-3000):])))
}

// Usage is what a process has cost so far.
type Usage struct {
	// CPU is user and system time, over all threads.
	CPU time.Duration
	// PeakRSS is in bytes.
	PeakRSS int64
}

// PeakMB returns PeakRSS in millions of bytes.
func (u Usage) PeakMB() float64 { return float64(u.PeakRSS) / 1e6 }

// Usage reads the cost of the process, which must still be running, from the kernel.
func (p *Process) Usage() (Usage, error) {
	u, err := usage(p.cmd.Process.Pid)
	if err != nil {
		return u, p.Blame(err)
	}
	return u, nil
}
