//go:build !linux

package harness

import (
	"errors"
	"os/exec"
)

func dieWithParent(*exec.Cmd) {}

func usage(int) (Usage, error) {
	return Usage{}, errors.New("the cost of a process can be measured only on Linux")
}
