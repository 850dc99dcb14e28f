//go:build !unix

package pgtest

import (
	"os/exec"
	"testing"
)

func ownerOf(t testing.TB, _ string) func(*exec.Cmd) {
	t.Skip("PostgreSQL is started only on Unix")
	return nil
}
