package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

var peers = []struct {
	name, program string
	start         func(b *testing.B, program, origin string) (addr string)
}{
	{"Varnish", "varnishd", startVarnish},
	{"nginx", "nginx", startNginx},
}

func buildBinary(b *testing.B, checkout string) string { return build(b, checkout, "./cmd/snowshed") }

func build(b *testing.B, checkout, source string) (program string) {
	program = filepath.Join(scratch(b), "snowshed")
	if out, err := exec.CommandContext(b.Context(), "go", "-C", checkout, "build", "-o", program, source).CombinedOutput(); err != nil {
		b.Fatalf("building the binary: %v\n%s", err, out)
	}
	return program
}

// startBinary takes the command up to the program's own arguments.
func startBinary(b *testing.B, yaml string, command ...string) string {
	addr := redistest.FreeAddr(b)
	config := write(b, scratch(b), "gateway.yaml", "listen: "+addr+yaml)
	run(b, command[0], append(command[1:], "serve", "--config", config)...)
	return addr
}

// startVarnish caches and does not limit, which Varnish needs a module for.
func startVarnish(b *testing.B, program, origin string) string {
	addr := redistest.FreeAddr(b)
	run(b, program, "-F", "-j", "none", "-n", scratch(b), "-a", addr, "-b", origin, "-T", "none", "-t", "3600", "-s", "malloc,64m")
	return addr
}

func startNginx(b *testing.B, program, origin string) string {
	return runNginx(b, "auto", `proxy_cache_path cache keys_zone=pages:1m;`,
		limitInNginx+`proxy_cache pages; proxy_cache_valid 200 1h; proxy_pass http://`+origin+";", program)
}

const limitInNginx = `limit_req zone=clients burst=1000000 nodelay;`

// runNginx takes what goes into its http block and its one location, and the command up to nginx's own arguments.
func runNginx(b *testing.B, workers, http, location string, command ...string) string {
	dir, addr := scratch(b), redistest.FreeAddr(b)
	config := write(b, dir, "nginx.conf", fmt.Sprintf(`
daemon off; worker_processes %s; pid nginx.pid;
events {}
http {
  access_log off; keepalive_requests 1000000;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  limit_req_zone $binary_remote_addr zone=clients:1m rate=1000000r/s;
  %s
  server { listen %s; location / { %s } }
}`, workers, http, addr, location))
	run(b, command[0], append(command[1:], "-p", dir, "-c", config, "-e", filepath.Join(dir, "error.log"))...)
	return addr
}

// scratch is a directory that a server can still enter after it has dropped its privileges.
func scratch(b *testing.B) string {
	dir := must(os.MkdirTemp("", "snowshed-bench"))
	b.Cleanup(func() { _ = os.RemoveAll(dir) })
	if err := os.Chmod(dir, 0o755); err != nil {
		b.Fatal(err)
	}
	return dir
}

func write(b *testing.B, dir, name, text string) string {
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		b.Fatal(err)
	}
	return path
}

func run(b *testing.B, program string, args ...string) {
	ctx, stop := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that it ends its workers
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		stop()
		_ = cmd.Wait()
	})
}
