package main

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/gatewaytest"
)

// send makes a request such as "GET /path body", as alice unless the headers, in pairs, say otherwise.
func send(h http.Handler, line string, headers ...string) *httptest.ResponseRecorder {
	parts := append(strings.SplitN(line, " ", 3), "")
	r := httptest.NewRequest(parts[0], parts[1], strings.NewReader(parts[2]))
	r.Header.Set("X-Api-Key", "demo-alice")
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

// expect checks the status, and that each text is in a header or in the body.
func expect(t *testing.T, w *httptest.ResponseRecorder, status int, texts ...string) {
	t.Helper()
	var got strings.Builder
	_ = w.Header().Write(&got)
	got.WriteString(w.Body.String())
	if w.Code != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(got.String(), text) }) {
		t.Fatalf("got %d\n%s\nwant %d with %q", w.Code, &got, status, texts)
	}
}

func start(t *testing.T, mode gateway.Mode) (*echo.Echo, *gateway.Gateway) {
	t.Helper()
	cfg := parse(t, read(t, "gateway.yaml"))
	cfg.Mode = mode
	e, gw := echo.New(), gatewaytest.New(t, cfg)
	if err := addRoutes(e, gw); err != nil {
		t.Fatal(err)
	}
	return e, gw
}

func TestShadowModeOnlyCounts(t *testing.T) {
	e, gw := start(t, gateway.Shadow)
	counts := map[gateway.Outcome]int{}
	gw.Observe(func(_ *http.Request, event gateway.Event) { counts[event.Outcome]++ })
	for range 12 {
		expect(t, send(e, "GET /api/products/1"), http.StatusOK)
	}
	if counts[gateway.OutcomeServed] != 1 || counts[gateway.OutcomeFresh] != 9 || counts[gateway.OutcomeLimited] != 2 {
		t.Errorf("counted %v, want 1 served, 9 fresh and 2 limited", counts)
	}
}

func TestEnforceCachesInvalidatesAndLimits(t *testing.T) {
	e, _ := start(t, gateway.Enforce)
	expect(t, send(e, "GET /api/products/1"), http.StatusOK, "stored")
	for range 9 {
		expect(t, send(e, "GET /api/products/1"), http.StatusOK, "hit")
	}
	expect(t, send(e, "GET /api/products/1"), http.StatusTooManyRequests, "Retry-After: 6")
	expect(t, send(e, "GET /api/products/1", "X-Api-Key", "wrong"), http.StatusUnauthorized)
	expect(t, send(e, "GET /api/products/1", "X-Api-Key", "demo-bob"), http.StatusOK, "hit")
	expect(t, send(e, "PUT /api/products/1"), http.StatusNoContent)
	expect(t, send(e, "GET /api/products/1", "X-Api-Key", "demo-bob"), http.StatusOK, "stored")
}

func TestProductsSurviveAnOutage(t *testing.T) {
	cfg, err := gateway.LoadConfig("gateway.yaml")
	if err != nil {
		t.Fatal(err)
	}
	cfg.Mode = gateway.Enforce
	e, gw := echo.New(), gatewaytest.New(t, cfg) // needs no Redis
	if err := addRoutes(e, gw); err != nil {
		t.Fatal(err)
	}

	expect(t, send(e, "GET /api/products/1"), http.StatusOK)
	gatewaytest.Stale(t, gw)
	gatewaytest.Degrade(t, gw, "product", gateway.ReasonBreaker)
	expect(t, send(e, "GET /api/products/1"), http.StatusOK, "Snowshed-Degraded: breaker-open")
	expect(t, send(e, "GET /api/products/2"), http.StatusServiceUnavailable) // it was never cached
}
