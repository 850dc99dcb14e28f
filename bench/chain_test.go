package bench

import (
	"net/http"
	"net/http/httptest"
	"testing"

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
