package harness

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

func usage(pid int) (Usage, error) {
	// This is clock_getcpuclockid. It counts nanoseconds, where /proc counts ticks of 10 ms.
	const schedulerClock = 2
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &cpu); err != nil {
		return Usage{}, fmt.Errorf("reading the CPU clock: %w", err)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return Usage{}, err
	}
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int64
	if _, err := fmt.Sscan(peak, &kibibytes); err != nil {
		return Usage{}, fmt.Errorf("reading VmHWM: %w", err)
	}
	return Usage{CPU: time.Duration(cpu.Nano()), PeakRSS: kibibytes << 10}, nil
}
