package admin

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/gateway"
)

const (
	testToken = "let-me-in-7f3a9c2e1b"
	shopYAML  = `
backends:
  db: {rate: 1000/s, concurrency: 4, queue: {}, breaker: {}}
routes:
  - name: product
    match: GET /products/:id
    backend: db
    cache: {ttl: 1h, tags: ["product:{id}"]}
  - name: login
    match: GET /login
    limits: [{name: attempts, rate: 1/h}]
  - name: trial
    match: GET /trial
    mode: shadow
    limits: [{rate: 1/h}]
`
)

type rig struct {
	t     testing.TB
	gw    *gateway.Gateway
	admin *Handler
	app   http.Handler
}

func parse(t testing.TB, yaml string) gateway.Config {
	t.Helper()
	cfg, err := gateway.ParseConfig([]byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func newRig(t testing.TB, rdb redis.UniversalClient, policy gateway.Config, cfg Config) *rig {
	t.Helper()
	gw, err := gateway.New(rdb, policy)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = gw.Shutdown(context.Background()) })
	h, err := New(gw, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(h.Close)
	app := gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }))
	return &rig{t: t, gw: gw, admin: h, app: app}
}

func newShop(t testing.TB) *rig { return newRig(t, nil, parse(t, shopYAML), Config{Token: testToken}) }

// visit is a client's request to the application.
func (r *rig) visit(target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r.app.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

// ask is an operator's request, from this machine and with the token unless edits say otherwise.
func (r *rig) ask(line, body string, edits ...func(*http.Request)) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(line, " ")
	req := httptest.NewRequest(method, target, strings.NewReader(body))
	req.Host, req.RemoteAddr = "127.0.0.1:9090", "127.0.0.1:50000"
	req.Header.Set("Authorization", "Bearer "+testToken)
	for _, edit := range edits {
		edit(req)
	}
	w := httptest.NewRecorder()
	r.admin.ServeHTTP(w, req)
	return w
}

func header(name, value string) func(*http.Request) {
	return func(r *http.Request) { r.Header.Set(name, value) }
}

func (r *rig) expect(w *httptest.ResponseRecorder, status int, parts ...string) {
	r.t.Helper()
	if w.Code != status {
		r.t.Errorf("status %d, want %d: %s", w.Code, status, w.Body)
	}
	for _, part := range parts {
		if !strings.Contains(w.Body.String(), part) {
			r.t.Errorf("no %s in:\n%s", part, w.Body)
		}
	}
}

func (r *rig) live(query string) (v liveView) {
	r.t.Helper()
	if err := json.Unmarshal(r.ask("GET /api/live?"+query, "").Body.Bytes(), &v); err != nil {
		r.t.Fatal(err)
	}
	return v
}
