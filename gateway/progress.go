package gateway

import (
	"net/http"
	"sync/atomic"
)

// progress is what an earlier mount of the gateway has done for a request, so
// that each stage runs once, and the request has one event.
type progress struct {
	method, path string
	exchange     *exchange // set if the whole chain has run
	spent        []spentToken
	caches       bool
	backend      string       // the one whose gates it has passed
	released     *atomic.Bool // set once its place at that backend has been given back
	warming      bool
	limited      bool // in shadow, it has been reported as over a limit
}

var noProgress = &progress{}

type progressKey struct{ gateway *Gateway }

// progressOf ignores that of another request, as when a handler calls its own server.
func (g *Gateway) progressOf(r *http.Request) *progress {
	if p, ok := r.Context().Value(progressKey{g}).(*progress); ok && (p.warming || p.method == r.Method && p.path == r.URL.Path) {
		return p
	}
	return noProgress
}

// ran reports whether an earlier mount has applied rt, perhaps as it was before a reload.
func (p *progress) ran(rt *route) bool {
	return p.exchange != nil && p.exchange.route.Name == rt.Name && p.exchange.route.attached == rt.attached
}

// holds reports whether the request has a place at a backend now.
func (p *progress) holds(backend string) bool {
	return p != nil && p.backend == backend && p.released != nil && !p.released.Load()
}

// serve runs the chain, unless an earlier mount has.
func (x *exchange) serve() {
	if x.outer.ran(x.route) {
		_, _ = x.handler.Next(x.w, x.r) // an error has been rendered
		return
	}
	x.run()
}

func (x *exchange) progress() progress {
	p := progress{
		method: x.r.Method, path: x.r.URL.Path, exchange: x, spent: x.spent,
		caches: x.outer.caches || x.route.cache != nil && x.route.Mode == Enforce, backend: x.outer.backend, warming: x.outer.warming,
	}
	if x.route.backend != nil && x.route.Mode == Enforce {
		p.backend = x.route.Backend
	}
	return p
}

// backend is the route's, unless an earlier mount answers for it.
func (x *exchange) backend() *backend {
	if x.route.Backend == x.outer.backend {
		return nil
	}
	return x.route.backend
}
