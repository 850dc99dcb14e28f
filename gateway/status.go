package gateway

import (
	"cmp"
	"slices"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/responsecache"
)

// Status is one instance at one moment.
type Status struct {
	// Ready is false during a warm-up and after Shutdown. Redis plays no part in it.
	Ready bool `json:"ready"`
	// Redis is nil without Redis.
	Redis    *redislink.Status   `json:"redis"`
	Cache    responsecache.Stats `json:"cache"`
	Routes   []RouteStatus       `json:"routes"`
	Backends []BackendStatus     `json:"backends"`
	Filters  []FilterStatus      `json:"filters"`
	Controls []Control           `json:"controls"`
}

// RouteStatus describes a route. One attached with no Match appears after its first request.
type RouteStatus struct {
	Name     string         `json:"name"`
	Match    string         `json:"match"`
	Backend  string         `json:"backend"`
	Mode     Mode           `json:"mode"`
	Priority queue.Priority `json:"priority"`
	Cached   bool           `json:"cached"`
	// Off says that a control keeps it from its handler.
	Off bool `json:"off"`
	// Limits holds each limit's configured rate. One with no name of its own
	// goes by the route's name, "#" and its kind of key.
	Limits map[string]limiter.Rate `json:"limits"`
}

// BackendStatus describes a backend. Its counts run from the gateway's start.
type BackendStatus struct {
	Name string `json:"name"`
	// Breaker is closed, half-open or open, or empty if there is none.
	Breaker  string `json:"breaker"`
	InFlight int    `json:"in_flight"`
	Waiting  int    `json:"waiting"`
	// Rate, Concurrency and QueueSize are as configured, and zero if left out.
	Rate        limiter.Rate `json:"rate,omitzero"`
	Concurrency int          `json:"concurrency"`
	QueueSize   int          `json:"queue_size"`

	Calls    uint64 `json:"calls"`
	Failures uint64 `json:"failures"`
	// Spent is the time that all calls took, and Within how many took no longer than each bound.
	Spent  time.Duration            `json:"spent_ns"`
	Within map[time.Duration]uint64 `json:"within_ns"`
}

// FilterStatus describes an existence filter.
type FilterStatus struct {
	Name string `json:"name"`
	// Complete is false while it lets everything through.
	Complete bool  `json:"complete"`
	IDs      int64 `json:"ids"`
}

// Status makes no call to Redis.
func (g *Gateway) Status() Status {
	p, switches := g.policy.Load(), g.switches.Load()
	s := Status{Ready: g.warming.Load() == 0 && !g.closed.Load(), Cache: g.cache.Stats(), Controls: switches.list()}
	if g.link != nil {
		s.Redis = new(g.link.Status())
	}
	waitingAtRoutes := map[string]int{}
	for _, rt := range slices.Concat(p.routes, g.attachedRoutes()) {
		s.Routes = append(s.Routes, rt.status(switches))
		waitingAtRoutes[rt.Backend] += waitingIn(rt.slots)
	}
	for _, name := range sortedNames(p.backends) {
		b := p.backends[name].status(switches)
		b.Waiting += waitingAtRoutes[name]
		s.Backends = append(s.Backends, b)
	}
	for _, name := range sortedNames(p.filters) {
		f := p.filters[name].Status()
		s.Filters = append(s.Filters, FilterStatus{Name: name, Complete: f.Complete, IDs: f.IDs})
	}
	return s
}

func (rt *route) status(switches *switches) RouteStatus {
	s := RouteStatus{
		Name: rt.Name, Match: rt.Match, Backend: rt.Backend, Mode: rt.Mode, Priority: rt.Priority,
		Cached: rt.cache != nil, Limits: map[string]limiter.Rate{},
	}
	s.Off = switches.refusal(rt.Name, rt.Priority) != nil
	for _, l := range rt.limits {
		s.Limits[l.id] = l.Rate
	}
	return s
}

func (b *backend) status(switches *switches) BackendStatus {
	s := BackendStatus{
		Name: b.name, InFlight: int(b.load.inFlight.Load()), Waiting: waitingIn(b.slots) + int(b.lined.Load()),
		Rate: b.Rate, Concurrency: b.Concurrency, QueueSize: cmp.Or(b.Queue, &Queue{}).Size,
		Failures: b.load.failures.Load(), Spent: time.Duration(b.load.spent.Load()), Within: map[time.Duration]uint64{},
	}
	switch {
	case switches.has(ControlBreakerOpen, b.name):
		s.Breaker = breaker.Open.String()
	case b.breaker != nil:
		s.Breaker = b.breaker.State().String()
	}
	for i := range b.load.within {
		if s.Calls += b.load.within[i].Load(); i < len(latencyBounds) {
			s.Within[latencyBounds[i]] = s.Calls
		}
	}
	return s
}

func waitingIn(q *queue.Queue) int {
	if q == nil {
		return 0
	}
	return q.Stats().Waiting
}

// HotKeys returns up to n of the URLs that a cached route is asked for most on
// this instance, hottest first.
func (g *Gateway) HotKeys(routeName string, n int) []responsecache.HotKey {
	if rt := g.routeNamed(routeName); rt != nil && rt.cache != nil {
		return rt.cache.HotKeys(n)
	}
	return nil
}
