//go:build !(linux || darwin || freebsd)

package cluster

import (
	"errors"
	"os"
	"os/exec"
)

var errUnsupported = errors.New("the local control plane needs Linux or macOS; use WSL, or name a cluster with --kubeconfig")

func startInGroup(*exec.Cmd, int) error { return errUnsupported }

func killGroup(int) {}

func tryLock(*os.File) error { return errUnsupported }
