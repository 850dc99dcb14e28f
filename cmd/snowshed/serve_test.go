//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/snowshed/snowshed/internal/redistest"
)

type process struct {
	t                   *testing.T
	cmd                 *exec.Cmd
	address, file, logs string
}

func backend(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func catchAll(url, keys string) string {
	return fmt.Sprintf("backends: {db: {url: %q}}\nroutes: [{match: /*, %s}]\n", url, keys)
}

func start(t *testing.T, config string, flags ...string) *process {
	t.Helper()
	dir := t.TempDir()
	p := &process{t: t, address: redistest.FreeAddr(t), file: filepath.Join(dir, "g.yaml"), logs: filepath.Join(dir, "log")}
	p.configure(config)
	logs, err := os.Create(p.logs)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = logs.Close() }()
	p.cmd = command(t, append([]string{"serve", "--config", p.file}, flags...)...)
	p.cmd.Stderr = logs
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = p.cmd.Wait()
		if t.Failed() || strings.Contains(p.log(), "DATA RACE") {
			t.Error(p.log())
		}
	})
	p.awaitLog("listen=" + p.address)
	return p
}

func (p *process) configure(config string) {
	writeConfig(p.t, p.file, "listen: "+p.address+"\n"+config)
}

func (p *process) log() string {
	text, _ := os.ReadFile(p.logs)
	return string(text)
}

func (p *process) awaitLog(text string) {
	p.t.Helper()
	redistest.Eventually(p.t, "the log to say "+text, func() bool { return strings.Contains(p.log(), text) })
}

func (p *process) signal(s syscall.Signal, logged string) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(s); err != nil {
		p.t.Fatal(err)
	}
	p.awaitLog(logged)
}

func (p *process) ask(target string) *bufio.Reader {
	return send(p.t, p.address, "GET "+target+" HTTP/1.1\r\nHost: shop.test\r\n\r\n")
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (p *process) read(from *bufio.Reader) answer {
	p.t.Helper()
	response, err := http.ReadResponse(from, nil)
	if err != nil {
		p.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		p.t.Fatal(err)
	}
	return answer{response.StatusCode, response.Header, string(body)}
}

func (p *process) get(target string) answer { return p.read(p.ask(target)) }

func TestRequestsAndResponsesPassUntouched(t *testing.T) {
	url := backend(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Type"] = nil
		_, _ = fmt.Fprint(w, "<html>", r.Host, r.RequestURI, r.Header["Accept-Encoding"], r.Header["User-Agent"])
	})
	for _, keys := range []string{"backend: db", "cache: {ttl: 1m}"} {
		p := start(t, catchAll(url, keys))
		for _, target := range []string{"/a%2Fb", "/a/b", "//a//b/", "/a/../b/.", "/a;v=1?b=1;c=%zz&a=+", "/%61%2f|é", "/x?", "/a/b"} {
			got := p.get(target)
			if want := "<html>shop.test" + target + "[] []"; got.body != want || got.header["Content-Type"] != nil {
				t.Errorf("with %s got %+v, want %s and no type", keys, got, want)
			}
		}
	}
}

func TestUnreachableBackendTakesTheLadder(t *testing.T) {
	p := start(t, "backends: {db: {url: 'http://"+redistest.FreeAddr(t)+"'}}\nroutes: [{match: /a}, {match: /b, fallback: {body: spare}}]")
	if a, b, c := p.get("/a"), p.get("/b"), p.get("/c"); a.status != 503 || b.body != "spare" || c.status != 404 {
		t.Errorf("got %+v, %+v, %+v", a, b, c)
	}
}

func TestACutOffBodyIsNeitherCompletedNorCached(t *testing.T) {
	var calls atomic.Int32
	p := start(t, catchAll(backend(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "half")
		if calls.Add(1) == 1 {
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, " and half")
	}), "cache: {ttl: 1m}"))
	if response, err := http.ReadResponse(p.ask("/"), nil); err == nil {
		if body, err := io.ReadAll(response.Body); err == nil && response.StatusCode == http.StatusOK {
			t.Errorf("%q arrived as a whole response", body)
		}
		_ = response.Body.Close()
	}
	if got := p.get("/"); got.body != "half and half" {
		t.Errorf("got %+v", got)
	}
}

func TestAStalledUploadEndsAtTheTimeout(t *testing.T) {
	url := backend(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	p := start(t, catchAll(url, "timeout: 100ms"))
	got := p.read(send(t, p.address, "POST / HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 10\r\n\r\nhalf"))
	if got.status != http.StatusServiceUnavailable {
		t.Errorf("got %+v", got)
	}
}

func TestStreamsOutliveTheTimeout(t *testing.T) {
	const timeout = 500 * time.Millisecond
	p := start(t, catchAll(backend(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/events" {
			w.Header().Set("Content-Type", "text/event-stream")
			w.(http.Flusher).Flush()
			time.Sleep(2 * timeout)
			_, _ = io.WriteString(w, "data: late\n\n")
		} else if conn, err := websocket.Accept(w, r, nil); err == nil {
			kind, message, _ := conn.Read(r.Context())
			_ = conn.Write(r.Context(), kind, message)
			_ = conn.CloseNow()
		}
	}), fmt.Sprint("cache: {ttl: 1m}, timeout: ", timeout)))

	conn, _, err := websocket.Dial(t.Context(), "ws://"+p.address+"/socket", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.CloseNow() }()
	if got := p.get("/events"); got.body != "data: late\n\n" {
		t.Errorf("got %+v", got)
	}
	_ = conn.Write(t.Context(), websocket.MessageText, []byte("hello"))
	if _, message, err := conn.Read(t.Context()); string(message) != "hello" {
		t.Errorf("the socket gave %q, %v", message, err)
	}
}

func TestSIGHUPReloadsOnlyAGoodFile(t *testing.T) {
	saying := func(text string) string {
		return catchAll(backend(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }), "backend: db")
	}
	p := start(t, saying("old"))
	p.configure(saying("bad") + "mode: of\n")
	p.signal(syscall.SIGHUP, "g.yaml:4: mode")
	if got := p.get("/"); got.body != "old" {
		t.Errorf("after a bad file got %+v", got)
	}
	p.configure(saying("new"))
	p.signal(syscall.SIGHUP, "config reloaded")
	if got := p.get("/"); got.body != "new" {
		t.Errorf("after a good file got %+v", got)
	}
}

func TestSIGTERMDrainsWithinItsBound(t *testing.T) {
	arrived, finish := make(chan bool, 2), make(chan bool)
	p := start(t, catchAll(backend(t, func(w http.ResponseWriter, r *http.Request) {
		arrived <- true
		if r.URL.Path == "/endless" {
			<-r.Context().Done()
			return
		}
		<-finish
		_, _ = io.WriteString(w, "done")
	}), "timeout: 1h"), "--drain-delay=0", "--drain-timeout=2s")
	slow, _ := p.ask("/slow"), p.ask("/endless")
	<-arrived
	<-arrived
	p.signal(syscall.SIGTERM, "draining")
	redistest.Eventually(t, "new connections to be refused", func() bool {
		conn, err := net.Dial("tcp", p.address)
		return err != nil || conn.Close() != nil
	})
	close(finish)
	if got := p.read(slow); got.body != "done" {
		t.Errorf("got %+v", got)
	}
	if err := p.cmd.Wait(); err != nil {
		t.Error(err)
	}
}

func TestWarmUpFillsTheCacheAndAdminAnswers(t *testing.T) {
	var calls atomic.Int32
	adminAddress := redistest.FreeAddr(t)
	p := start(t, "admin: {listen: '"+adminAddress+"'}\nwarmup: {urls: ['http://shop.test/a']}\n"+
		catchAll(backend(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = fmt.Fprint(w, r.Host, calls.Add(1))
		}), "cache: {ttl: 1m}"))
	p.awaitLog("warm-up done")
	if warmed, got := calls.Load(), p.get("/a"); warmed != 1 || got.body != "shop.test1" {
		t.Errorf("after %d calls got %+v", warmed, got)
	}
	if got := p.read(send(t, adminAddress, "GET /metrics HTTP/1.1\r\nHost: "+adminAddress+"\r\n\r\n")); !strings.Contains(got.body, "snowshed_") {
		t.Errorf("/metrics gave %+v", got)
	}
}
