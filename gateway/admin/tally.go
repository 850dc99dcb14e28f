package admin

import (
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
}

func (t *tally) record(_ *http.Request, e gateway.Event) {
	rt, ok := t.routes.Load(e.Route)
	if !ok {
		rt = &routeTally{}
		rt.series.Store(new([]*series))
		rt, _ = t.routes.LoadOrStore(e.Route, rt)
	}
	l := labels{outcome: e.Outcome, reason: e.Reason, shadow: e.Shadow, limit: e.Limit, backend: e.Backend}
	s := rt.find(&l)
	if s == nil {
		s = rt.add(l)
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
