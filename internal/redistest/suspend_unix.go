//go:build unix

package redistest

import (
	"errors"
	"os"
	"syscall"
	"testing"
)

// suspend returns once the process has stopped, which is later than the signal is sent.
func suspend(t testing.TB, process *os.Process) {
	err := process.Signal(syscall.SIGSTOP)
	for waiting := err == nil; waiting; waiting = errors.Is(err, syscall.EINTR) {
		_, err = syscall.Wait4(process.Pid, nil, syscall.WUNTRACED, nil)
	}
	if err != nil {
		t.Errorf("freezing redis-server: %v", err)
	}
}

func resume(t testing.TB, process *os.Process) {
	if err := process.Signal(syscall.SIGCONT); err != nil {
		t.Errorf("thawing redis-server: %v", err)
	}
}
