package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/identify"
	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/pattern"
)

// route takes one that the resolver has passed, so its templates and expressions can be parsed.
func (p *policy) route(cfg Route, old *chain.Route) (rt *chain.Route, err error) {
	if cfg.Defer != nil && p.Engine.Link == nil {
		return nil, chain.ErrNoRedis
	}
	old = cmp.Or(old, &chain.Route{})
	rt = &chain.Route{
		Policy: p.Policy, Name: cfg.Name, Backend: cfg.Backend, Mode: chain.Mode(cfg.Mode), ReadOnly: cfg.ReadOnly, Logout: cfg.Logout,
		Room: p.Rooms[cfg.Room], Invalidates: parseTags(cfg.Invalidates), Expires: parseTags(cfg.Expires),
		Idempotency: cfg.Idempotency.compile(), Defer: cfg.Defer.compile(),
		Priority: cfg.Priority, Concurrency: cfg.Concurrency, Timeout: cfg.Timeout, IdleTimeout: cfg.IdleTimeout,
		Pages: p.Pages, Fallback: (*respond.Response)(cfg.Fallback),
	}
	rt.Match, _ = pattern.ParseMatch(cfg.Match)
	for _, name := range sortedNames(cfg.Params) {
		whole, err := regexp.Compile(resolve.Anchored(cfg.Params[name]))
		if err != nil {
			return nil, err
		}
		rt.Params = append(rt.Params, chain.ParamRule{Name: name, Whole: whole, Complaint: `The path parameter "` + name + `" is not valid.`})
	}
	if e := cfg.Exists; e != nil {
		rt.Exists = &chain.Exists{Filter: p.Filters[e.Filter], Name: e.Filter, Param: e.Param}
	}
	if c := cfg.Creates; c != nil {
		rt.Creates = &chain.Creates{Filter: p.Filters[c.Filter], Name: c.Filter, From: client.ParseSelector(c.From)}
	}
	for name, b := range p.Backends {
		if name == cfg.Backend || cfg.Backend == "" && len(p.Backends) == 1 {
			rt.ProxyTo = b.URL
		}
	}
	if compute := cfg.FallbackFunc; compute != nil {
		rt.FallbackFunc = func(r *http.Request, why chain.Reason) *respond.Response {
			return (*respond.Response)(compute(r, Reason(why)))
		}
	}
	var limits []charge.Config
	for _, l := range cfg.Limits {
		limits = append(limits, l.compile(rt.Mode.Buckets()))
	}
	if err := cmp.Or(rt.SetLimits(limits), p.cache(rt, cfg.Cache, old.Cache), p.gate(rt, cfg, old.Gate)); err != nil {
		return nil, err
	}
	return rt, nil
}

func parseTags(texts []string) (tags []pattern.Tag) {
	for _, text := range texts {
		tag, _ := pattern.ParseTag(text)
		tags = append(tags, tag)
	}
	return tags
}

func (p *policy) gate(rt *chain.Route, of Route, old *admit.Route) (err error) {
	cfg := admit.RouteConfig{Name: rt.Name, Concurrency: rt.Concurrency, Timeout: rt.Timeout, Slow: of.Slow, Switches: p.Engine.GateSwitches}
	b := p.Backends[rt.Backend]
	rt.Gated, rt.FairBy = b != nil || rt.Concurrency > 0, client.ParseSelector(defaultFairBy)
	if b != nil {
		cfg.Backend, rt.FairBy = b.Enforced.Backend, b.FairBy
		if rt.Mode != chain.Enforce {
			cfg.Backend = b.Shadow.Backend
		} else if rt.Room != nil {
			rt.Room.StandsBefore(cfg.Backend)
		}
	}
	if of.untimed && rt.IdleTimeout == 0 {
		cfg.Longest, rt.LongestRead = longestRead, longestRead
	}
	if rt.Mode != chain.Enforce && rt.IdleTimeout > 0 {
		cfg.Timeout = 0 // nothing tells whether a long response kept flowing
	}
	rt.Gate, err = admit.NewRoute(cfg, old)
	if err == nil {
		p.OnCommit(rt.Gate.Commit)
	}
	return err
}

func (p *policy) cache(rt *chain.Route, cfg *Cache, old *httpcache.Route) (err error) {
	if cfg == nil {
		return nil
	}
	top := &p.cfg
	rt.Tags, rt.Public, rt.PerCaller, rt.PerIdentity = parseTags(cfg.Tags), cfg.Public, cfg.Per != "", cfg.Per == "identity" && top.Identity != nil
	if rt.PerCaller && len(cfg.Tags) == 0 {
		rt.OwnPages = true
		p.Engine.OwnPages.Store(true)
	}
	policy := httpcache.Policy{
		Lifetime: httpcache.Lifetime{
			TTL: cfg.TTL, Jitter: *cfg.Jitter, NegativeTTL: cfg.NegativeTTL, SlideUpTo: cfg.SlideUpTo,
			StaleWhileRevalidate: cfg.StaleWhileRevalidate, StaleIfError: cfg.StaleIfError,
		},
		Query: cfg.Query, IgnoreQuery: cfg.IgnoreQuery, MaxSize: int64(cfg.MaxSize), AllowNoCache: cfg.AllowNoCache,
		Patience: rt.Timeout, Storable: cfg.Storable, Shadow: rt.Mode != chain.Enforce,
		Public: cfg.Public, CredentialHeaders: top.Credentials.Headers, CredentialCookies: top.Credentials.Cookies,
		IgnoreHeaders: cfg.IgnoreHeaders, IgnoreCacheControl: cfg.IgnoreCacheControl,
		Revision: fmt.Sprintf("%q", cfg.Per), TagRevision: fmt.Sprintf("%q", cfg.Tags),
		ShareAnonymous: cfg.ShareAnonymous, CDNCacheControl: cfg.CDNCacheControl, MinimalHeaders: top.MinimalHeaders,
	}
	if b := p.Backends[rt.Backend]; b != nil {
		policy.Patience += b.Enforced.Wait()
	}
	for _, text := range cfg.Vary {
		if s := client.ParseSelector(text); s.Kind == "cookie" {
			policy.VaryCookies = append(policy.VaryCookies, s.Name)
		} else {
			policy.Vary = append(policy.Vary, s.Name)
		}
	}
	identify.SetOwners(&policy, cfg.Per, top.Identity != nil, p.Reader)
	// A tag that names the user could not be put on a stranger's copy.
	if rt.PerIdentity && !slices.ContainsFunc(rt.Tags, func(t pattern.Tag) bool { return slices.Contains(t.Params(), "identity") }) {
		identify.AddSessions(&policy, p.Reader)
	}
	rt.Cache, err = p.Engine.Cache.Route(rt.Name, policy)
	if err == nil && old != nil {
		rt.Cache.Inherit(old)
	}
	return err
}

// Attach adds a route that is given in code. It uses the config's backends and filters, and stays through reloads.
func (m internals) Attach(cfg Route) *chain.Attached {
	g := m.gateway
	a := &chain.Attached{Name: cfg.Name, Match: cfg.Match, Defers: cfg.Defer != nil}
	a.Compile = func(method, template string, old *chain.Route) (rt *chain.Route, err error) {
		p, route := g.policy.Load(), cfg
		route.Match = cmp.Or(cfg.Match, method+" "+template)
		resolved, err := p.cfg.resolveRoute(route)
		if err != nil && cfg.Match == "" { // it may be mounted for several methods, with a cache or a fallback for its reads
			route.Match = template
			resolved, err = p.cfg.resolveRoute(route)
		}
		if err == nil {
			rt, err = p.route(resolved, old)
		}
		return rt, cfg.inCode(err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, err := g.policy.Load().cfg.resolveRoute(cfg); err != nil {
		a.Invalid = cfg.inCode(err)
	} else {
		g.attached = append(g.attached, cfg)
	}
	g.engine.Attach(a)
	return a
}

// inCode says which route has the mistake, if there is one.
func (r Route) inCode(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the route %q, attached in code: %w", cmp.Or(r.Name, r.Match), err)
}
