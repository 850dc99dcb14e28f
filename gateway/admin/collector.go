package admin

import (
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/internal/histogram"
)

// sweepEvery bounds the series that removed routes can hold while nobody reads the counts.
const sweepEvery = 1024

// A Collector is a prometheus.Collector of one gateway's metrics. Every label
// value comes from the config or from a fixed list, never from a request.
type Collector struct {
	gateway *gateway.Gateway
	stop    func()
	series  *xsync.Map[labels, *series]
	totals  sync.Map // of *routeTotals, by route
	created atomic.Uint64
	// address is where a request has arrived, which tells operators which instance this is.
	address atomic.Pointer[string]
}

// labels are what the events of one series have in common.
type labels struct {
	route, backend, limit string
	outcome               gateway.Outcome
	reason                gateway.Reason
	code                  code
	shadow, blocked       bool
}

type series struct {
	labels
	hits   []hit
	count  atomic.Uint64
	totals *routeTotals
}

// routeTotals are counted apart from a route's series, so that they never fall when a reload ends one of those.
type routeTotals struct {
	took   histogram.Histogram
	waited histogram.Sum
	byCode [len(codeNames)]atomic.Uint64
}

// code is the class of the status that a client really got. It is an index of codeNames.
type code uint8

var codeNames = [...]string{"none", "1xx", "2xx", "3xx", "4xx", "5xx", "401", "403"}

const nothingSent, serverError, unauthorized, forbidden code = 0, 5, 6, 7

func codeOf(status int) code {
	switch status {
	case http.StatusUnauthorized:
		return unauthorized
	case http.StatusForbidden:
		return forbidden
	}
	return code(min(max(status/100, 0), int(serverError)))
}

// NewCollector counts the requests of gw from now until Close. It registers itself nowhere.
func NewCollector(gw *gateway.Gateway) *Collector {
	c := &Collector{gateway: gw, series: xsync.NewMap[labels, *series]()}
	c.stop = gw.Observe(c.record)
	return c
}

// Close stops the counting.
func (c *Collector) Close() { c.stop() }

// record takes a lock or allocates only for the first event of a series.
func (c *Collector) record(r *http.Request, e gateway.Event) {
	l := labels{e.Route, e.Backend, e.Limit, e.Outcome, e.Reason, codeOf(e.Status), e.Shadow, e.Blocked}
	s, known := c.series.Load(l)
	if !known {
		totals, _ := c.totals.LoadOrStore(l.route, new(routeTotals))
		s, _ = c.series.LoadOrStore(l, &series{labels: l, hits: hitsOf(l), totals: totals.(*routeTotals)})
		c.noteAddress(r)
		if c.created.Add(1)%sweepEvery == 0 {
			c.read()
		}
	}
	s.count.Add(1)
	s.totals.byCode[l.code].Add(1)
	s.totals.took.Add(e.Duration)
	s.totals.waited.Add(e.Waited)
}

// noteAddress keeps the local address of r's connection, if it has one.
func (c *Collector) noteAddress(r *http.Request) {
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr); ok {
		c.address.Store(new(local.String()))
	}
}

// A reading is every running total at one moment.
type reading struct {
	gateway.Status
	at       time.Time
	requests map[*series]uint64
}

// read also forgets the series of the routes, backends and limits that the gateway no longer has.
func (c *Collector) read() reading {
	// They are listed before the status is taken, so that none is judged by a status older than itself.
	r := reading{at: time.Now(), requests: map[*series]uint64{}}
	for _, s := range c.series.Range {
		r.requests[s] = s.count.Load()
	}
	r.Status = c.gateway.Status()

	routes, backends, limits := map[string]bool{}, map[string]bool{"": true}, map[string]bool{"": true}
	for _, b := range r.Backends {
		backends[b.Name] = true
	}
	for _, route := range r.Routes {
		routes[route.Name] = true
		for name := range route.Limits {
			limits[name] = true
		}
	}
	for s := range r.requests {
		if !routes[s.route] {
			c.totals.Delete(s.route)
		}
		if !routes[s.route] || !backends[s.backend] || !limits[s.limit] {
			c.series.Delete(s.labels)
			delete(r.requests, s)
		}
	}
	return r
}
