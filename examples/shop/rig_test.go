package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/admin"
	"github.com/snowshed/snowshed/internal/redistest"
)

const testProducts = 40

func TestMain(m *testing.M) {
	logging.Disable()
	os.Exit(m.Run())
}

// A running demo, known only by what it has printed.
type running struct {
	t          *testing.T
	url, token string
	mu         sync.Mutex
	printed    strings.Builder
}

func (r *running) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.printed.Write(p)
}

func (r *running) output() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.printed.String()
}

func startDemo(t *testing.T, opts options) *running {
	t.Helper()
	opts.listen, opts.products = "127.0.0.1:0", testProducts
	r, stopped := &running{t: t}, make(chan struct{})
	go func() {
		defer close(stopped)
		if err := runDemo(t.Context(), opts, r, slog.New(slog.NewTextHandler(t.Output(), nil))); err != nil && t.Context().Err() == nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() { <-stopped })

	redistest.Eventually(t, "the shop opens", func() bool { return strings.Contains(r.output(), "Ctrl-C") })
	link := regexp.MustCompile(`(http://\S+)/admin/#token=(\w+)`).FindStringSubmatch(r.output())
	if link == nil {
		t.Fatalf("no link to the dashboard in:\n%s", r.output())
	}
	r.url, r.token = link[1], link[2]
	return r
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (r *running) send(method, path, body string, header http.Header) answer {
	r.t.Helper()
	req, err := http.NewRequestWithContext(context.Background(), method, r.url+path, strings.NewReader(body))
	if err != nil {
		r.t.Fatal(err)
	}
	req.Header, req.Close = header, true
	res, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		r.t.Fatal(err)
	}
	defer func() { _ = res.Body.Close() }()
	text, err := io.ReadAll(res.Body)
	if err != nil {
		r.t.Fatal(err)
	}
	return answer{res.StatusCode, res.Header, string(text)}
}

func (r *running) get(path string) answer { return r.send(http.MethodGet, path, "", http.Header{}) }

func (r *running) write(key, method, path, body string) answer {
	return r.send(method, path, body, http.Header{"X-Api-Key": {key}})
}

func (r *running) asAdmin(method, path string) answer {
	return r.send(method, "/admin/api/"+path, "", http.Header{"Authorization": {"Bearer " + r.token}})
}

func (r *running) status() (status gateway.Status) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.asAdmin(http.MethodGet, "status").body), &status); err != nil {
		r.t.Fatal(err)
	}
	return status
}

func (r *running) press(group, label string) {
	r.t.Helper()
	index := slices.IndexFunc(buttons(&site{}, nil), func(a admin.Action) bool { return a.Group == group && a.Label == label })
	if got := r.asAdmin(http.MethodPost, fmt.Sprint("actions/", index)); got.status != http.StatusOK {
		r.t.Fatalf("%s %s: %d %s", group, label, got.status, got.body)
	}
}

// deferWrite repeats a write that fails along with the database, since on a
// busy machine the embedded Redis may be too slow to take it.
func (r *running) deferWrite(send func() answer) (got answer) {
	r.t.Helper()
	redistest.Eventually(r.t, "the embedded Redis has time for the write", func() bool {
		if !r.status().Redis.Healthy {
			return false
		}
		got = send()
		return got.status < http.StatusInternalServerError
	})
	return got
}

func (r *running) awaitHit(path string) {
	r.t.Helper()
	redistest.Eventually(r.t, path+" is cached", func() bool {
		return strings.Contains(r.get(path).header.Get("Cache-Status"), "hit")
	})
}

// awaitFilter waits for an id that is new each time to get its 404 without a query.
func (r *running) awaitFilter() {
	r.t.Helper()
	id := 1_000_000
	redistest.Eventually(r.t, "the filter answers", func() bool {
		id++
		got := r.get(fmt.Sprint("/products/", id))
		return got.status == http.StatusNotFound && strings.Contains(got.header.Get("Content-Type"), "problem")
	})
}
