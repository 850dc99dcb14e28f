package admin

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/snowshed/snowshed/gateway"
)

func TestNewNamesTheWrongField(t *testing.T) {
	gw := newShop(t).gw
	for field, cfg := range map[string]Config{
		"Token":      {Token: "from-a-file\n"},
		"Actions[0]": {Actions: []Action{{Label: "Go"}}},
	} {
		if _, err := New(gw, cfg); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("the error about %s is %v", field, err)
		}
	}
	if _, err := New(nil, Config{}); err == nil {
		t.Error("a nil gateway was accepted")
	}
}

func TestItWorksUnderAPrefix(t *testing.T) {
	r := newShop(t)
	for _, prefix := range []string{"/ops/shed", "/ops/shed/"} {
		get := func(target string) *httptest.ResponseRecorder {
			w := httptest.NewRecorder()
			http.StripPrefix(prefix, r.admin).ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
			return w
		}
		page := get("/ops/shed/")
		r.expect(page, 200, `src="dashboard/main.js"`)
		r.expect(get("/ops/shed/dashboard/main.js"), 200, "import")
		r.expect(get("/ops/shed//healthz"), 200, "ok")
		r.expect(get("/ops/shed/dashboard/../admin.go"), 404)
		if policy := page.Header().Get("Content-Security-Policy"); !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("the page's policy is %q", policy)
		}
		if to := get("/ops/shed").Header().Get("Location"); prefix == "/ops/shed" && to != "./shed/" {
			t.Errorf("the bare prefix redirects to %q", to)
		}
	}
}

func TestReadinessFollowsWarmUpAndShutdown(t *testing.T) {
	r := newShop(t)
	r.expect(r.ask("GET /readyz", ""), 200)
	if _, err := r.gw.Warm(t.Context(), r.app, func(func(*http.Request) bool) {
		r.expect(r.ask("GET /readyz", ""), 503)
	}, nil); err != nil {
		t.Fatal(err)
	}
	r.expect(r.ask("GET /readyz", ""), 200)
	if err := r.gw.Shutdown(context.Background()); err != nil {
		t.Fatal(err)
	}
	r.expect(r.ask("GET /readyz", ""), 503)
	r.expect(r.ask("GET /healthz", ""), 200)
	r.expect(r.ask("POST /api/purge", `{"tags":["a"]}`), 503)
	r.expect(r.ask("POST /api/controls", `{"kind":"route-off","target":"login"}`), 503)
}

func TestAnEmptyGatewayHasEmptyLists(t *testing.T) {
	r := newRig(t, nil, gateway.Config{}, Config{})
	r.expect(r.ask("GET /api/live", ""), 200, `"routes":[]`, `"backends":[]`, `"filters":[]`, `"controls":[]`, `"hot_keys":[]`, `"actions":[]`)
}

func TestCloseStopsEverything(t *testing.T) {
	r := newShop(t)
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	h, err := New(r.gw, Config{})
	if err != nil {
		t.Fatal(err)
	}
	h.Close()
	h.Close()
	r.visit("/login")
	if n := h.collector.series.Size(); n != 0 {
		t.Errorf("%d routes were counted after Close", n)
	}
}
