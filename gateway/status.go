package gateway

import (
	"cmp"
	"slices"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/responsecache"
	"github.com/snowshed/snowshed/room"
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

// RoomStatus describes a waiting room. Its counts run from the gateway's start.
type RoomStatus struct {
	Name string `json:"name"`
	// Configured is the config's rate, which a control may have replaced.
	Configured limiter.Rate `json:"rate"`
	room.Status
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
	e, p := g.engine, g.policy.Load()
	s := Status{
		Ready: !e.Warming() && !g.draining.Load() && !g.closed.Load(), ReloadFailed: g.reloadFailed.Load(),
		Cache: e.Cache.Stats(), Identity: p.identityStatus(), TopClients: g.topClients(),
	}
	if e.Link != nil {
		s.Redis = new(redislink.Status(e.Link.Status()))
	}
	waitingAtRoutes, switches := map[string]int{}, e.GateSwitches()
	for _, rt := range e.Routes() {
		s.Routes = append(s.Routes, routeStatus(rt, switches))
		waitingAtRoutes[rt.Backend] += rt.Gate.Waiting()
	}
	for _, name := range sortedNames(p.Backends) {
		b := backendStatus(p.Backends[name], p.cfg.Backends[name], switches)
		b.Waiting += waitingAtRoutes[name]
		s.Backends = append(s.Backends, b)
	}
	for _, name := range sortedNames(p.Filters) {
		f := p.Filters[name].Status()
		s.Filters = append(s.Filters, FilterStatus{Name: name, Complete: f.Complete, IDs: f.IDs})
	}
	for _, name := range sortedNames(p.Rooms) {
		s.Rooms = append(s.Rooms, RoomStatus{Name: name, Configured: p.cfg.Rooms[name].Rate, Status: p.Rooms[name].Status()})
	}
	for _, c := range e.Controls() {
		s.Controls = append(s.Controls, Control{Kind: ControlKind(c.Kind), Target: c.Target, Rate: c.Rate, Reason: Reason(c.Reason), Until: c.Until})
	}
	journals := g.journals()
	for _, name := range sortedNames(journals) {
		s.Journals = append(s.Journals, journals[name].Backlog())
	}
	return s
}

func routeStatus(rt *chain.Route, switches *admit.Switches) RouteStatus {
	s := RouteStatus{
		Name: rt.Name, Match: rt.Match.String(), Backend: rt.Backend, Mode: Mode(rt.Mode), Priority: rt.Priority,
		Cached: rt.Cache != nil, Unshared: unshared(rt), Limits: map[string]limiter.Rate{},
		Off: rt.Mode == chain.Enforce && switches.RouteRefusal(rt.Name, rt.Priority) != "",
	}
	if rt.Room != nil {
		s.Room = rt.Room.Name
	}
	for _, l := range rt.Limits.All {
		s.Limits[l.ID] = l.Rate
	}
	for _, tag := range slices.Concat(rt.Tags, rt.Invalidates, rt.Expires) {
		s.Tags = append(s.Tags, tag.String())
	}
	return s
}

func backendStatus(b *chain.Backend, cfg Backend, switches *admit.Switches) BackendStatus {
	heldBack := func(callers []queue.CallerStats) (shown []HeldBack) {
		for _, c := range callers {
			shown = append(shown, HeldBack{Caller: b.FairBy.Show(c.Caller), Refused: c.Refused})
		}
		return shown
	}
	gates, load := b.Enforced.Status(switches), b.Load.Status()
	s := BackendStatus{
		Name: b.Name, Breaker: gates.Breaker, InFlight: load.InFlight, Waiting: gates.Waiting,
		Rate: cfg.Rate, Concurrency: cfg.Concurrency, QueueSize: cmp.Or(cfg.Queue, &Queue{}).Size, Adaptive: cfg.Adaptive != nil,
		Limit: gates.Limit, Resting: gates.Resting, HeldBack: heldBack(gates.HeldBack),
		Calls: load.Calls, Failures: load.Failures, Timeouts: load.Timeouts, Shed: gates.Shed, Spent: load.Spent, Within: load.Within,
		LastError: load.LastError, LastErrorAt: load.LastErrorAt,
	}
	if s.Breaker == breaker.Open.String() { // it admits no others
		s.Resting = nil
	}
	if shadow := b.Shadow.Status(nil); shadow.Observed {
		s.Shadow = &ShadowStatus{Breaker: shadow.Breaker, Limit: shadow.Limit, Resting: shadow.Resting, HeldBack: heldBack(shadow.HeldBack)}
	}
	return s
}
