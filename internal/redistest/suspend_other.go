//go:build !unix

package redistest

import (
	"os"
	"testing"
)

func suspend(t testing.TB, _ *os.Process) { t.Skip("this system has no SIGSTOP") }

func resume(t testing.TB, _ *os.Process) { t.Skip("this system has no SIGCONT") }
