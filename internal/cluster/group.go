package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
)

// The keeper leads the process group and waits on a pipe from this process.
// The kernel closes that pipe however this process ends, and the keeper then
// kills its own group, whose id cannot have been reused. Unlike Pdeathsig, this
// works on macOS and does not depend on which thread started a server.
// A line on the pipe names a file to wait on instead.
const keeperScript = `trap '' HUP INT TERM
if IFS= read -r marker; then while [ -e "$marker" ]; do sleep 1; done; fi
kill -s KILL 0`

// The sweeper's pipe is held by this process and by every server, so it
// removes the folder only after the last writer has gone.
const sweeperScript = `trap '' HUP INT TERM
read -r _
rm -rf -- "$1"`

// group is a set of processes that cannot outlive this one.
type group struct {
	lifeline  *os.File
	keeper    *exec.Cmd
	inherited []*os.File
	running   sync.WaitGroup
}

func startScript(script string, args ...string) (*exec.Cmd, *os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = r.Close() }()
	cmd := exec.Command("/bin/sh", append([]string{"-c", script, "pintle-cluster"}, args...)...)
	cmd.Stdin = r
	cmd.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	if err := startInGroup(cmd, 0); err != nil {
		_ = w.Close()
		return nil, nil, err
	}
	return cmd, w, nil
}

func newGroup(inherited ...*os.File) (*group, error) {
	keeper, lifeline, err := startScript(keeperScript)
	if err != nil {
		return nil, err
	}
	return &group{lifeline: lifeline, keeper: keeper, inherited: inherited}, nil
}

func (g *group) start(name string, cmd *exec.Cmd) (*process, error) {
	cmd.ExtraFiles = g.inherited
	if err := startInGroup(cmd, g.keeper.Process.Pid); err != nil {
		return nil, fmt.Errorf("run %s: %w", name, err)
	}
	p := &process{name: name, cmd: cmd, done: make(chan struct{})}
	g.running.Go(func() {
		p.err = cmd.Wait()
		close(p.done)
	})
	return p, nil
}

func (g *group) kill() {
	// The keeper has not been waited for, so its id still names this group.
	killGroup(g.keeper.Process.Pid)
	_ = g.lifeline.Close()
	_ = g.keeper.Wait() // always reports the kill
	g.running.Wait()
}

// detach lets the group live for as long as the file marker exists.
func (g *group) detach(marker string) error {
	if _, err := fmt.Fprintln(g.lifeline, marker); err != nil {
		return err
	}
	go func() { _ = g.keeper.Wait() }()
	return g.lifeline.Close()
}

type process struct {
	name string
	log  string
	cmd  *exec.Cmd
	done chan struct{}
	err  error // set once done is closed
}

func (p *process) kill() {
	if p != nil {
		_ = p.cmd.Process.Kill() // fails only if it has already ended
		<-p.done
	}
}

type sweeper struct {
	cmd  *exec.Cmd
	hold *os.File
}

func newSweeper(dir string) (*sweeper, error) {
	cmd, hold, err := startScript(sweeperScript, dir)
	if err != nil {
		return nil, err
	}
	return &sweeper{cmd, hold}, nil
}

func (s *sweeper) finish() {
	_ = s.hold.Close()
	_ = s.cmd.Wait()
}
