package gateway

import (
	"cmp"
	"net/http"
	"regexp"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/pattern"
)

// route is a Route beside what has been compiled from it.
type route struct {
	Route
	policy *policy
	run    *chain.Route
	limits []*charge.Limit
}

func (b builder) route(cfg Route, old *route) (rt *route, err error) {
	p := b.policy
	old = cmp.Or(old, &route{run: &chain.Route{}})
	rt = &route{Route: cfg, policy: p, run: &chain.Route{
		Policy: p.run, Name: cfg.Name, Backend: cfg.Backend, Mode: chain.Mode(cfg.Mode), Priority: cfg.Priority, ReadOnly: cfg.ReadOnly, Logout: cfg.Logout,
		Timeout: cfg.Timeout, IdleTimeout: cfg.IdleTimeout, Pages: p.run.Pages,
		Idempotency: cfg.Idempotency.compile(), Defer: cfg.Defer.compile(),
	}}
	rt.run.Match, err = pattern.ParseMatch(cfg.Match)
	if err != nil {
		return nil, err
	}
	if cfg.Defer != nil && p.gateway.link == nil {
		return nil, errNoRedis
	}
	if err := rt.compileParams(); err != nil {
		return nil, err
	}
	if err := b.limits(rt); err != nil {
		return nil, err
	}
	rt.run.Cache, err = b.cache(rt, old)
	if err != nil {
		return nil, err
	}
	if err := b.gate(rt, old); err != nil {
		return nil, err
	}
	rt.run.Room = p.rooms[cfg.Room]
	if backend := rt.backend(); rt.run.Room != nil && backend != nil && cfg.Mode == Enforce {
		rt.run.Room.StandsBefore(backend.enforced.Backend)
	}
	if e := cfg.Exists; e != nil {
		rt.run.Exists = &chain.Exists{Filter: p.run.Filters[e.Filter], Name: e.Filter, Param: e.Param}
	}
	if c := cfg.Creates; c != nil {
		rt.run.Creates = &chain.Creates{Filter: p.run.Filters[c.Filter], Name: c.Filter, From: client.ParseSelector(c.From)}
	}
	for name, backend := range p.backends {
		if name == cfg.Backend || cfg.Backend == "" && len(p.backends) == 1 {
			rt.run.ProxyTo = backend.url
		}
	}
	rt.run.Fallback = (*respond.Response)(cfg.Fallback)
	if compute := cfg.FallbackFunc; compute != nil {
		rt.run.FallbackFunc = func(r *http.Request, why chain.Reason) *respond.Response {
			return (*respond.Response)(compute(r, Reason(why)))
		}
	}
	return rt, rt.parseTags()
}

func (rt *route) compileParams() error {
	for _, name := range sortedNames(rt.Params) {
		whole, err := regexp.Compile(resolve.Anchored(rt.Params[name]))
		if err != nil {
			return err
		}
		complaint := `The path parameter "` + name + `" is not valid.`
		rt.run.Params = append(rt.run.Params, chain.ParamRule{Name: name, Whole: whole, Complaint: complaint})
	}
	return nil
}

func (b builder) gate(rt, old *route) (err error) {
	cfg := admit.RouteConfig{Name: rt.Name, Concurrency: rt.Concurrency, Timeout: rt.Timeout, Slow: rt.Slow, Switches: b.policy.gateway.engine.GateSwitches}
	backend := rt.backend()
	rt.run.Gated, rt.run.FairBy = backend != nil || rt.Concurrency > 0, client.ParseSelector(defaultFairBy)
	if backend != nil {
		cfg.Backend, rt.run.FairBy = backend.enforced.Backend, backend.fairBy
		if rt.Mode != Enforce {
			cfg.Backend = backend.shadow.Backend
		}
	}
	if rt.untimed && rt.IdleTimeout == 0 {
		cfg.Longest, rt.run.LongestRead = longestRead, longestRead
	}
	if rt.Mode != Enforce && rt.IdleTimeout > 0 {
		cfg.Timeout = 0 // nothing tells whether a long response kept flowing
	}
	rt.run.Gate, err = admit.NewRoute(cfg, old.run.Gate)
	if err != nil {
		return err
	}
	b.later(rt.run.Gate.Commit)
	return nil
}

// backend returns nil if the route names none.
func (rt *route) backend() *backend { return rt.policy.backends[rt.Backend] }

func (rt *route) parseTags() error {
	for to, texts := range map[*[]pattern.Tag][]string{
		&rt.run.Tags:        cmp.Or(rt.Cache, &Cache{}).Tags,
		&rt.run.Invalidates: rt.Invalidates,
		&rt.run.Expires:     rt.Expires,
	} {
		for _, text := range texts {
			tag, err := pattern.ParseTag(text)
			if err != nil {
				return err
			}
			*to = append(*to, tag)
		}
	}
	return nil
}
