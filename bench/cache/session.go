package cache

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"github.com/pintle-dev/pintle/bench/cache/probe"
	"github.com/pintle-dev/pintle/bench/harness"
)

type contender struct {
	name, program string
	args          []string
}

// A session is a running contender. After its first error it does nothing more.
type session struct {
	process  *harness.Process
	commands *json.Encoder
	replies  *json.Decoder
	err      error
}

func (b *benchmark) open(c contender, resource string) (*session, error) {
	cmd := exec.Command(c.program, slices.Concat(c.args, []string{b.kubeconfig, resource})...)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	process, err := b.lab.Start(c.name, cmd)
	return &session{process: process, commands: json.NewEncoder(in), replies: json.NewDecoder(out)}, err
}

func (s *session) fail(err error) {
	if s.err == nil && err != nil {
		s.err = s.process.Blame(err)
	}
}

func (s *session) send(command probe.Command) (reply probe.Reply) {
	if s.err != nil {
		return reply
	}
	s.fail(s.commands.Encode(command))
	s.fail(s.replies.Decode(&reply))
	if reply.Error != "" {
		s.fail(fmt.Errorf("%s: %s", command.Step, reply.Error))
	}
	return reply
}

func (s *session) step(name string) probe.Reply { return s.send(probe.Command{Step: name}) }

func (s *session) usage() harness.Usage {
	usage, err := s.process.Usage()
	s.fail(err)
	return usage
}

// verify checks every field of every cached object against the server's answers.
func (s *session) verify(want probe.Digest) {
	if got := s.step("digest").Digest; got != want {
		s.fail(fmt.Errorf("the cache holds %+v, but the server %+v", got, want))
	}
}
