package bench

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/internal/redistest"
)

// BenchmarkChain leaves out the network, to show in a profile what the chain itself costs.
func BenchmarkChain(b *testing.B) {
	addr := redistest.Real(b).Addr()
	for _, c := range []struct {
		name   string
		server http.Handler
	}{
		{"bare", newEcho(0)},
		{"cached", protectedEcho(b, addr, setup{route: cachedRoute})},
		{"minimal", protectedEcho(b, addr, setup{route: cachedRoute, minimalHeaders: true})},
		{"uncached", protectedEcho(b, addr, setup{route: uncachedRoute})},
		{"refused", protectedEcho(b, addr, setup{route: floodedRoute})},
	} {
		b.Run(c.name, func(b *testing.B) {
			w, r := sink{}, httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/items/1", nil)
			b.ReportAllocs()
			for b.Loop() {
				clear(w)
				c.server.ServeHTTP(w, r)
			}
		})
	}
}

type sink http.Header

func (s sink) Header() http.Header       { return http.Header(s) }
func (sink) WriteHeader(int)             {}
func (sink) Write(p []byte) (int, error) { return len(p), nil }

// BenchmarkIdentity compares a hit on a user's own copy with and without a remembered identity.
func BenchmarkIdentity(b *testing.B) {
	addr := redistest.Real(b).Addr()
	for _, c := range []struct{ name, source, per string }{
		{"credentials", "", "credentials"},
		{"identity", "identity: {ask: /me, ttl: 1h}", "identity"},
	} {
		b.Run(c.name, func(b *testing.B) {
			e := newEcho(0)
			e.GET("/me", func(c echo.Context) error { return c.JSON(http.StatusOK, echo.Map{"id": "ann"}) })
			route := setup{route: "backend: db, cache: {ttl: 1h, per: " + c.per + "}"}
			e.Use(echov4.Middleware(startGateway(b, route.yaml(addr, "127.0.0.1")+c.source)))
			w, r := sink{}, httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/items/1", nil)
			r.Header.Set("Authorization", "Bearer 0123456789abcdef0123456789abcdef")
			b.ReportAllocs()
			for b.Loop() {
				clear(w)
				e.ServeHTTP(w, r)
			}
			if status := http.Header(w).Get("Cache-Status"); b.N > 1 && !strings.Contains(status, "hit") {
				b.Fatalf("the last answer was no hit: %q", status)
			}
		})
	}
}
