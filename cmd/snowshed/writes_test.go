//go:build unix

package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

// ledger is an application that commits every write, and then answers as its path says.
type ledger struct {
	mu sync.Mutex
	// commits has, by path, the Snowshed-Accepted header of each.
	commits map[string][]string
}

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	l.commits[r.URL.Path] = append(l.commits[r.URL.Path], r.Header.Get("Snowshed-Accepted"))
	l.mu.Unlock()
	switch r.URL.Path {
	case "/hangs":
		<-r.Context().Done()
	case "/drops":
		panic(http.ErrAbortHandler)
	case "/fails":
		w.WriteHeader(http.StatusInternalServerError)
	case "/redirects":
		http.Redirect(w, r, "/login", http.StatusFound)
	}
}

func (l *ledger) of(path string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.commits[path]
}

// startWrites returns a proxy whose application is away until it is opened.
func startWrites(t *testing.T, redis *redistest.RealServer) (p *process, open func() *ledger) {
	address := redistest.FreeAddr(t)
	p = start(t, fmt.Sprintf(`secret: 0123456789abcdef0123456789abcdef
redis: {url: "redis://%s", timeout: 5s}
backends: {db: {url: "http://%s", timeout: 1s, health: /healthz}}
routes: [{match: POST /:what, backend: db, defer: {}, idempotency: {}}]
`, redis.Addr(), address))
	return p, func() *ledger {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		app := &ledger{commits: map[string][]string{}}
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: app}}
		server.Start()
		t.Cleanup(server.Close)
		return app
	}
}

func (p *process) post(target, body string, headers ...string) answer {
	headers = append(headers, "Host: shop.test", "Content-Type: application/json", fmt.Sprint("Content-Length: ", len(body)))
	return p.read(send(p.t, p.address, "POST "+target+" HTTP/1.1\r\n"+strings.Join(headers, "\r\n")+"\r\n\r\n"+body))
}

func TestAWriteThatWasSentIsNotDeferred(t *testing.T) {
	t.Parallel()
	p, open := startWrites(t, redistest.Durable(t))
	app := open()
	for _, path := range []string{"/hangs", "/drops", "/fails"} {
		got := p.post(path, "", "Snowshed-Accepted: forged")
		if commits := app.of(path); got.status < http.StatusInternalServerError || len(commits) != 1 || commits[0] != "" {
			t.Errorf("%s got %d, with the commits %q", path, got.status, commits)
		}
	}
}

func TestAWriteThatWasNotSentIsReplayedOnce(t *testing.T) {
	t.Parallel()
	p, open := startWrites(t, redistest.Durable(t))
	ends := map[string]string{"/works": "applied", "/redirects": "set-aside", "/drops": "set-aside"}
	receipts := map[string]string{}
	for path := range ends {
		got := p.post(path, "")
		if got.status != http.StatusAccepted {
			t.Fatalf("%s got %+v", path, got)
		}
		receipts[path] = got.header.Get("Location")
	}
	app := open()
	for path, end := range ends {
		redistest.Eventually(t, path+" to be "+end, func() bool { return p.get(receipts[path]).header.Get("Snowshed-Write") == end })
		if commits := app.of(path); len(commits) != 1 || commits[0] == "" {
			t.Errorf("%s has the commits %q", path, commits)
		}
	}
}

func TestAWriteIsNotDeferredToARedisThatCouldLoseIt(t *testing.T) {
	t.Parallel()
	p, _ := startWrites(t, redistest.Real(t))
	if got := p.post("/works", ""); got.status != http.StatusServiceUnavailable {
		t.Errorf("got %+v", got)
	}
	p.awaitLog("append")
}

func TestARetryThatDiffersRunsOnce(t *testing.T) {
	t.Parallel()
	const key = "Idempotency-Key: 7c9e6679-7425-40de-944b-e07fc1f90ae7"
	p, open := startWrites(t, redistest.Durable(t))
	app := open()
	first := p.post("/works", `{"a":1,"b":2}`, key, "Authorization: Bearer ann", "Cookie: _ga=1")
	retry := p.post("/works", `{"b":2,"a":1}`, key, "Authorization: Bearer ann", "Cookie: _ga=2")
	renewed := p.post("/works", `{"a":1,"b":2}`, key, "Authorization: Bearer renewed")
	if first.status != http.StatusOK || retry.status != http.StatusOK || renewed.status != http.StatusConflict || len(app.of("/works")) != 1 {
		t.Errorf("got %d, %d and %d, with %d commits", first.status, retry.status, renewed.status, len(app.of("/works")))
	}
}
