//go:build unix

package redisio_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestTrustLapsesWhileTheProcessIsPaused(t *testing.T) {
	t.Parallel()
	child, says := startChild(t, redistest.Mini(t).Addr())
	must(t, child.Signal(syscall.SIGSTOP))
	time.Sleep(1500 * ms)
	must(t, child.Signal(syscall.SIGCONT))
	if says.Scan(); says.Text() != "a new epoch" {
		t.Errorf("right after the pause the child sees %q", says.Text())
	}
}
