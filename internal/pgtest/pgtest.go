// Package pgtest starts a PostgreSQL server for a test. It imports no driver.
package pgtest

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

// Start runs a server in a temporary directory until the test ends, and returns
// its URL. Without PostgreSQL it skips the test, or fails it if SNOWSHED_REQUIRE_REDIS is 1.
func Start(t testing.TB) (url string) {
	t.Helper()
	bin := findPrograms(t)
	dir, err := os.MkdirTemp("", "snowshed-postgres-") // t.TempDir's parent is closed to other users
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	asOwner := ownerOf(t, dir)
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), filepath.Join(bin, program), args...)
		cmd.Dir = dir
		asOwner(cmd)
		return cmd
	}
	if out, err := command("initdb", "-D", dir, "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}

	addr := redistest.FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	server := command("postgres", "-D", dir, "-F", "-h", host, "-p", port, "-k", "")
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	url = "postgres://test@" + addr + "/postgres?sslmode=disable"
	redistest.Eventually(t, "PostgreSQL answers", func() bool { return command("pg_isready", "-d", url).Run() == nil })
	return url
}

func findPrograms(t testing.TB) (dir string) {
	t.Helper()
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		return filepath.Dir(debian[len(debian)-1])
	}
	path, err := exec.LookPath("initdb")
	if err != nil && os.Getenv("SNOWSHED_REQUIRE_REDIS") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return filepath.Dir(path)
}
