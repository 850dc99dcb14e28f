package gateway

import (
	"cmp"
	"slices"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/responsecache"
	"github.com/snowshed/snowshed/writebehind"
)

// Status is one instance at one moment.
type Status struct {
	// Ready is false during a warm-up, and after Drain or Shutdown. Redis plays no part in it.
	Ready bool `json:"ready"`
	// ReloadFailed says that the latest reload was refused, so an older config is in force.
	ReloadFailed bool `json:"reload_failed,omitempty"`
	// Redis is nil without Redis.
	Redis    *redislink.Status   `json:"redis"`
	Cache    responsecache.Stats `json:"cache"`
	Routes   []RouteStatus       `json:"routes"`
	Backends []BackendStatus     `json:"backends"`
	Filters  []FilterStatus      `json:"filters"`
	Rooms    []RoomStatus        `json:"rooms,omitempty"`
	Controls []Control           `json:"controls"`
	// Journals are those of the routes that defer, and those given to AddJournal.
	Journals []writebehind.Backlog `json:"journals,omitempty"`
	// Identity is nil unless the gateway looks up users or checks their tokens.
	Identity *IdentityStatus `json:"identity,omitempty"`
	// TopClients holds clients' own text.
	TopClients TopClients `json:"top_clients"`
}

// RouteStatus describes a route. One attached with no Match appears after its first request.
type RouteStatus struct {
	Name     string         `json:"name"`
	Match    string         `json:"match"`
	Backend  string         `json:"backend"`
	Room     string         `json:"room,omitempty"`
	Mode     Mode           `json:"mode"`
	Priority queue.Priority `json:"priority"`
	Cached   bool           `json:"cached"`
	// Off says that a control keeps it from its handler, which none does in shadow.
	Off bool `json:"off"`
	// Limits holds each limit's configured rate. One with no name of its own
	// goes by the route's name, "#" and its kind of key.
	Limits map[string]limiter.Rate `json:"limits"`
	// Tags are those in its cache.tags, invalidates and expires, as written there.
	Tags []string `json:"tags,omitempty"`
	// Unshared is nil unless a request header keeps requests from sharing its copies.
	Unshared *Unshared `json:"unshared,omitempty"`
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
	Adaptive    bool         `json:"adaptive"`

	// Limit is the bound on calls in flight that is in force now, or 0 if there is none.
	Limit int `json:"limit"`
	// Resting lists the routes that the breaker refuses while it admits the others.
	Resting []string `json:"resting,omitempty"`
	// HeldBack lists the callers who are made to wait or are refused so that others get their share.
	HeldBack []HeldBack `json:"held_back,omitempty"`
	// Shadow is nil until a call has been made in shadow.
	Shadow *ShadowStatus `json:"shadow,omitempty"`
	// LastError says why the latest failed call failed.
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`

	Calls    uint64 `json:"calls"`
	Failures uint64 `json:"failures"`
	// Timeouts counts those of the failures that timed out or were too slow.
	Timeouts uint64 `json:"timeouts"`
	// Shed counts the calls that its queue or its rate refused.
	Shed uint64 `json:"shed"`
	// Spent is the time that all calls took, and Within how many took no longer than each bound.
	Spent  time.Duration            `json:"spent_ns"`
	Within map[time.Duration]uint64 `json:"within_ns"`
}

// ShadowStatus is what a backend's gates would do, if its routes in shadow were enforced.
type ShadowStatus struct {
	Breaker  string     `json:"breaker"`
	Limit    int        `json:"limit"`
	Resting  []string   `json:"resting,omitempty"`
	HeldBack []HeldBack `json:"held_back,omitempty"`
}

// HeldBack is a caller who asks for more than a fair share of a backend.
type HeldBack struct {
	// Caller is an address, an identity, or a digest of a value that may be a credential. It is a client's text.
	Caller string `json:"caller"`
	// Refused counts its recent calls that were refused.
	Refused int `json:"refused"`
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
	p, gates := g.policy.Load(), g.engine.GateSwitches()
	s := Status{Ready: g.warming.Load() == 0 && !g.draining.Load() && !g.closed.Load(), Cache: g.cache.Stats(), Controls: g.switches.Load().list(), Journals: g.backlogs()}
	s.ReloadFailed = g.reloadFailed.Load()
	s.TopClients, s.Rooms = g.topClients(), p.roomStatus()
	s.Identity = p.identityStatus()
	if g.link != nil {
		s.Redis = new(g.link.Status())
	}
	waitingAtRoutes := map[string]int{}
	for _, rt := range slices.Concat(p.routes, g.attachedRoutes()) {
		s.Routes = append(s.Routes, rt.status(gates))
		waitingAtRoutes[rt.Backend] += rt.run.Gate.Waiting()
	}
	for _, name := range sortedNames(p.backends) {
		b := p.backends[name].status(gates)
		b.Waiting += waitingAtRoutes[name]
		s.Backends = append(s.Backends, b)
	}
	for _, name := range sortedNames(p.filters) {
		f := p.filters[name].Status()
		s.Filters = append(s.Filters, FilterStatus{Name: name, Complete: f.Complete, IDs: f.IDs})
	}
	return s
}

func (rt *route) status(switches *admit.Switches) RouteStatus {
	s := RouteStatus{
		Name: rt.Name, Match: rt.Match, Backend: rt.Backend, Room: rt.Room, Mode: rt.Mode, Priority: rt.Priority,
		Cached: rt.Cache != nil, Unshared: rt.unshared(), Limits: map[string]limiter.Rate{},
		Tags: slices.Concat(cmp.Or(rt.Cache, &Cache{}).Tags, rt.Invalidates, rt.Expires),
	}
	s.Off = rt.Mode == Enforce && switches.RouteRefusal(rt.Name, rt.Priority) != ""
	for _, l := range rt.limits {
		s.Limits[l.ID] = l.Rate
	}
	return s
}

func (b *backend) status(switches *admit.Switches) BackendStatus {
	gates, load := b.enforced.Status(switches), b.load.Status()
	s := BackendStatus{
		Name: b.name, Breaker: gates.Breaker, InFlight: load.InFlight, Waiting: gates.Waiting,
		Rate: b.Rate, Concurrency: b.Concurrency, QueueSize: cmp.Or(b.Queue, &Queue{}).Size, Adaptive: b.Adaptive != nil,
		Limit: gates.Limit, Resting: gates.Resting, HeldBack: b.heldBack(gates.HeldBack),
		Calls: load.Calls, Failures: load.Failures, Timeouts: load.Timeouts, Shed: gates.Shed, Spent: load.Spent, Within: load.Within,
		LastError: load.LastError, LastErrorAt: load.LastErrorAt,
	}
	if shadow := b.shadow.Status(nil); shadow.Observed {
		s.Shadow = &ShadowStatus{Breaker: shadow.Breaker, Limit: shadow.Limit, Resting: shadow.Resting, HeldBack: b.heldBack(shadow.HeldBack)}
	}
	return s
}

func (b *backend) heldBack(callers []queue.CallerStats) (shown []HeldBack) {
	for _, c := range callers {
		shown = append(shown, HeldBack{Caller: b.fairBy.Show(c.Caller), Refused: c.Refused})
	}
	return shown
}
