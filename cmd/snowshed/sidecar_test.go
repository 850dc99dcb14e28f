//go:build unix

package main

import (
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (p *process) admin(address, path string) answer {
	return p.read(send(p.t, address, "GET "+path+" HTTP/1.1\r\nHost: "+address+"\r\n\r\n"))
}

func TestSIGTERMFailsReadinessWhileItStillServes(t *testing.T) {
	t.Parallel()
	admin := redistest.FreeAddr(t)
	p := start(t, "admin: {listen: '"+admin+"'}\n"+catchAll(backend(t, func(http.ResponseWriter, *http.Request) {}), "cache: {ttl: 1m}"), "--drain-delay=1h")
	if got := p.admin(admin, "/readyz"); got.status != http.StatusOK {
		t.Errorf("at first /readyz gave %+v", got)
	}
	p.signal(syscall.SIGTERM, "not ready any more")
	if ready, alive := p.admin(admin, "/readyz"), p.admin(admin, "/healthz"); ready.status != http.StatusServiceUnavailable || alive.status != http.StatusOK {
		t.Errorf("/readyz gave %+v, and /healthz %+v", ready, alive)
	}
	for range 2 { // a miss and a hit
		got, err := http.ReadResponse(p.ask("/"), nil)
		must(t, err)
		if _ = got.Body.Close(); got.StatusCode != http.StatusOK || !got.Close {
			t.Errorf("got %+v", got)
		}
	}
	must(t, p.cmd.Process.Signal(syscall.SIGTERM))
	if err := p.cmd.Wait(); err == nil || !strings.Contains(err.Error(), "terminated") {
		t.Errorf("a second signal ended in %v", err)
	}
}

func TestAFileThatIsSwappedByALinkIsReloaded(t *testing.T) {
	t.Parallel()
	admin := redistest.FreeAddr(t)
	saying := func(text string) string {
		return "admin: {listen: '" + admin + "'}\n" + catchAll(backend(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }), "backend: db")
	}
	p := start(t, saying("old"))
	dir := filepath.Dir(p.file)
	link := func(to, name string) {
		must(t, os.Symlink(to, name+".new"))
		must(t, os.Rename(name+".new", name))
	}
	publish := func(config string) { // as Kubernetes does it
		version := t.TempDir()
		writeConfig(t, filepath.Join(version, "g.yaml"), "listen: "+p.address+"\n"+config)
		link(version, filepath.Join(dir, "..data"))
	}
	expect := func(body, failed string) {
		redistest.Eventually(t, "the answer "+body+" and the metric "+failed, func() bool {
			return p.get("/").body == body && strings.Contains(p.admin(admin, "/metrics").body, "snowshed_reload_failed "+failed)
		})
	}
	publish(saying("bad") + "mode: of\n")
	link("..data/g.yaml", p.file)
	expect("old", "1")
	publish(saying("new"))
	expect("new", "0")
}

func TestAFileIsReloadedOnceItHoldsStill(t *testing.T) {
	w := fileWatch{path: writeConfig(t, filepath.Join(t.TempDir(), "g.yaml"), "old")}
	w.mark()
	var got []string
	for _, content := range []string{"old", "", "ne", "new", "new", "new", "new", "old", "old"} {
		writeConfig(t, w.path, content)
		if w.changed() {
			got = append(got, content)
			w.mark()
		}
	}
	if strings.Join(got, " ") != "new old" {
		t.Errorf("it reloaded %q", got)
	}
}

func TestTheKubernetesExampleCanBeServed(t *testing.T) {
	manifest, err := os.ReadFile("../../deploy/kubernetes.yaml")
	must(t, err)
	_, config, _ := strings.Cut(string(manifest), "gateway.yaml: |\n")
	config, _, _ = strings.Cut(config, "---")
	t.Setenv("ADMIN_TOKEN", "9f2c41d7be0a8356c4e1f07b2d9a6e38")
	t.Setenv("REDIS_URL", "redis://127.0.0.1:1")
	_, err = loadForProxy(writeConfig(t, filepath.Join(t.TempDir(), "g.yaml"), config), slog.New(slog.DiscardHandler))
	must(t, err)
}
