//go:build unix

package main

import (
	"database/sql"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestChangesMadeInPostgresReachCachedPages(t *testing.T) {
	server := redistest.Real(t)
	postgresURL, db := startPostgres(t)
	// Nothing is left to expire by itself, so only the relay can change a page.
	original := policy
	policy = []byte(strings.NewReplacer("ttl: 10s", "ttl: 1h", "negative_ttl: 2s", "negative_ttl: 1h").Replace(string(policy)))
	t.Cleanup(func() { policy = original })
	shop := startDemo(t, options{redisURL: "redis://" + server.Addr(), postgresURL: postgresURL})

	change := func(statement string) {
		t.Helper()
		if _, err := db.ExecContext(t.Context(), statement); err != nil {
			t.Fatal(err)
		}
	}
	await := func(path, text string) {
		t.Helper()
		redistest.Eventually(t, path+" shows "+text, func() bool { return strings.Contains(shop.get(path).body, text) })
	}

	shop.awaitHit("/products")
	shop.awaitHit("/products/2")
	change(`UPDATE snowshed_products SET cents = 123 WHERE id = 2`)
	await("/products/2", `"cents":123,`)
	await("/products", `"cents":123,`)
	change(`UPDATE snowshed_products SET stock = 7 WHERE id = 2`)
	await("/products/2", `"stock":7}`)

	shop.awaitFilter()
	if got := shop.get("/products/5000"); got.status != http.StatusNotFound {
		t.Fatalf("before its INSERT: %d", got.status)
	}
	change(`INSERT INTO snowshed_products (id, name, cents) VALUES (5000, 'Wax', 900)`)
	await("/products/5000", "Wax")
	change(`DELETE FROM snowshed_products WHERE id = 5000`)
	await("/products/5000", "Not Found")

	created := shop.write("demo-staff", http.MethodPost, "/products", `{"name": "Rope", "cents": 900}`)
	await(created.header.Get("Location"), "Rope")
	await("/search?q=rope", "Rope")
	await("/report", `"products":41`)

	shop.press("Redis", "Kill")
	change(`UPDATE snowshed_products SET cents = 456 WHERE id = 2`)
	shop.press("Redis", "Restore")
	await("/products/2", `"cents":456,`)

	redistest.CheckKeys(t, redistest.Client(t, server.Addr()), "snowshed-shop")
}

// startPostgres runs a server of the test's own, in a temporary directory.
func startPostgres(t *testing.T) (url string, db *sql.DB) {
	t.Helper()
	initdb := findInitdb(t)
	dir, err := os.MkdirTemp("", "snowshed-postgres-") // t.TempDir's parent is closed to other users
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	owner := postgresOwner(t, dir)
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: owner}
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) }
		return cmd
	}
	if out, err := command(initdb, "-D", dir, "-U", "shop", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}

	port := freePort(t)
	server := command(filepath.Join(filepath.Dir(initdb), "postgres"), "-D", dir, "-F", "-h", "127.0.0.1", "-p", port, "-k", "")
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })

	url = fmt.Sprintf("postgres://shop@127.0.0.1:%s/postgres?sslmode=disable", port)
	if db, err = sql.Open("pgx", url); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	redistest.Eventually(t, "PostgreSQL answers", func() bool { return db.PingContext(t.Context()) == nil })
	return url, db
}

func findInitdb(t *testing.T) string {
	t.Helper()
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		return debian[len(debian)-1]
	}
	path, err := exec.LookPath("initdb")
	if err != nil && os.Getenv("SNOWSHED_REQUIRE_REDIS") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return path
}

// postgresOwner gives dir to the postgres user if we are root, as whom PostgreSQL will not run.
func postgresOwner(t *testing.T, dir string) *syscall.Credential {
	t.Helper()
	if os.Geteuid() != 0 {
		return nil
	}
	postgres, err := user.Lookup("postgres")
	if err != nil {
		t.Fatal(err)
	}
	uid, _ := strconv.Atoi(postgres.Uid)
	gid, _ := strconv.Atoi(postgres.Gid)
	if err := os.Chown(dir, uid, gid); err != nil {
		t.Fatal(err)
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

func freePort(t *testing.T) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return port
}
