package admin

import (
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/internal/histogram"
)

// sweepEvery bounds what removed routes can hold while nobody reads the counts.
const sweepEvery = 1024

// tally counts events. It takes a lock or allocates only for the first event of a series.
type tally struct {
	gateway *gateway.Gateway
	routes  *xsync.Map[string, *routeTally]
	created atomic.Uint64
	// address is where a request has arrived, which tells operators which instance this is.
	address atomic.Pointer[string]
}

type routeTally struct {
	mu     sync.Mutex                // orders changes to series
	series atomic.Pointer[[]*series] // replaced, never changed; short enough to scan
	took   histogram.Histogram
	waited histogram.Sum
}

type series struct {
	labels
	count atomic.Uint64
}

type labels struct {
	outcome gateway.Outcome
	reason  gateway.Reason
	shadow  bool
	limit   string
	backend string
	code    code
	blocked bool
}

// code is the class of the status that a client really got.
type code string

const (
	nothingSent  code = "none"
	unauthorized code = "401"
	forbidden    code = "403"
	serverError  code = "5xx"
)

func codeOf(status int) code {
	switch status {
	case http.StatusUnauthorized:
		return unauthorized
	case http.StatusForbidden:
		return forbidden
	}
	return [...]code{nothingSent, "1xx", "2xx", "3xx", "4xx", serverError}[min(max(status/100, 0), 5)]
}

// noteAddress keeps the local address of r's connection, if it has one.
func (t *tally) noteAddress(r *http.Request) {
	if r == nil {
		return
	}
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr); ok {
		t.address.Store(new(local.String()))
	}
}

func (t *tally) record(r *http.Request, e gateway.Event) {
	rt, ok := t.routes.Load(e.Route)
	if !ok {
		rt = &routeTally{}
		rt.series.Store(new([]*series))
		rt, _ = t.routes.LoadOrStore(e.Route, rt)
	}
	l := labels{outcome: e.Outcome, reason: e.Reason, shadow: e.Shadow, limit: e.Limit, backend: e.Backend, code: codeOf(e.Status), blocked: e.Blocked}
	s := rt.find(&l)
	if s == nil {
		s = rt.add(l)
		t.noteAddress(r)
		if t.created.Add(1)%sweepEvery == 0 {
			t.sweep()
		}
	}
	s.count.Add(1)

	rt.took.Add(e.Duration)
	rt.waited.Add(e.Waited)
}

func (rt *routeTally) all() []*series { return *rt.series.Load() }

func (rt *routeTally) find(l *labels) *series {
	for _, s := range rt.all() {
		if s.labels == *l {
			return s
		}
	}
	return nil
}

func (rt *routeTally) add(l labels) *series {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	s := rt.find(&l)
	if s == nil {
		s = &series{labels: l}
		rt.series.Store(new(append(slices.Clip(rt.all()), s)))
	}
	return s
}

func (rt *routeTally) remove(gone *series) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	rt.series.Store(new(slices.DeleteFunc(slices.Clone(rt.all()), func(s *series) bool { return s == gone })))
}

// sweep forgets the routes, backends and limits that the gateway no longer
// has, and returns the status that it went by.
func (t *tally) sweep() gateway.Status {
	// Listed before the status is taken, so that nothing newer than the status is judged by it.
	counted := map[string][]*series{}
	for name, rt := range t.routes.Range {
		counted[name] = rt.all()
	}
	status := t.gateway.Status()

	routes, backends, limits := map[string]bool{}, map[string]bool{"": true}, map[string]bool{"": true}
	for _, b := range status.Backends {
		backends[b.Name] = true
	}
	for _, r := range status.Routes {
		routes[r.Name] = true
		for name := range r.Limits {
			limits[name] = true
		}
	}
	for name, all := range counted {
		if !routes[name] {
			t.routes.Delete(name)
		} else if rt, ok := t.routes.Load(name); ok {
			for _, s := range all {
				if !backends[s.backend] || !limits[s.limit] {
					rt.remove(s)
				}
			}
		}
	}
	return status
}
