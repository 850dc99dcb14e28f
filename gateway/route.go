package gateway

import (
	"cmp"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/responsecache"
)

const (
	limitedMessage  = "Too many requests, please slow down."
	notFoundMessage = "Not found."
)

// route is a Route made ready to run, with the fields of each stage in the chain's order. A nil stage is off.
type route struct {
	Route
	policy *policy
	match  pattern.Match
	mode   mode
	// attached says that it was given in code, and so may have the name of one in the config.
	attached bool

	params []paramRule

	limits []*charge.Limit // in the order in which they are asked
	// charged are those that requests are charged, and anonymous those of them that can stand before authentication.
	charged, anonymous []*charge.Limit
	preflights         []*charge.Limit // charged to a CORS preflight in their place
	metered            bool            // blocks and limits apply
	waitsForTokens     bool

	cache                      *responsecache.Route
	stores                     bool // its cache keeps and serves responses
	tags, invalidates, expires []pattern.Tag
	exists, creates            *filter

	backend *backend
	gate    *admit.Route
	gated   bool // it has a backend or slots of its own
	fairBy  client.Selector

	plan    invoke.Plan
	proxyTo *url.URL

	pages  *respond.Pages
	ladder respond.Ladder
}

type paramRule struct {
	name  string
	whole *regexp.Regexp
	// complaint is the message of its 400.
	complaint string
}

func (b builder) route(cfg Route, old *route) (rt *route, err error) {
	p := b.policy
	old = cmp.Or(old, &route{})
	rt = &route{Route: cfg, policy: p, mode: modes[cfg.Mode], backend: p.backends[cfg.Backend], pages: p.pages.Clone()}
	if rt.match, err = pattern.ParseMatch(cfg.Match); err != nil {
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
	if rt.cache, err = b.cache(rt, old); err != nil {
		return nil, err
	}
	if err := b.gate(rt, old); err != nil {
		return nil, err
	}
	if cfg.Exists != nil {
		rt.exists = p.filters[cfg.Exists.Filter]
	}
	if cfg.Creates != nil {
		rt.creates = p.filters[cfg.Creates.Filter]
	}
	for name, backend := range p.backends {
		if name == cfg.Backend || cfg.Backend == "" && len(p.backends) == 1 {
			rt.proxyTo = backend.url
		}
	}
	rt.applyMode()
	return rt, rt.parseTags()
}

// applyMode leaves out the stages that the route's mode does not run.
func (rt *route) applyMode() {
	rt.plan.Passive = true
	switch rt.Mode {
	case Enforce:
		rt.stores, rt.ladder = rt.cache != nil, rt.fallbacks()
		rt.plan = invoke.Plan{Timeout: rt.Timeout, IdleTimeout: rt.IdleTimeout}
		if rt.gated {
			rt.plan.Timeout = cmp.Or(rt.Timeout, invoke.Never)
		}
	case Shadow:
	case Off:
		rt.params, rt.charged, rt.anonymous = nil, nil, nil
	}
	rt.ladder = append(rt.ladder, respond.Busy(rt.pages, rt.policy.cfg.Busy.Message))
}

func (rt *route) compileParams() error {
	for _, name := range sortedNames(rt.Params) {
		whole, err := regexp.Compile(resolve.Anchored(rt.Params[name]))
		if err != nil {
			return err
		}
		complaint := `The path parameter "` + name + `" is not valid.`
		rt.params = append(rt.params, paramRule{name, whole, complaint})
		rt.pages.Prepare(http.StatusBadRequest, complaint)
	}
	return nil
}

func (b builder) gate(rt, old *route) (err error) {
	cfg := admit.RouteConfig{Name: rt.Name, Concurrency: rt.Concurrency, Timeout: rt.Timeout, Slow: rt.Slow, Switches: b.policy.gateway.gateSwitches}
	rt.gated, rt.fairBy = rt.backend != nil || rt.Concurrency > 0, client.ParseSelector(defaultFairBy)
	if backend := rt.backend; backend != nil {
		if cfg.Backend, rt.fairBy = backend.enforced.Backend, backend.fairBy; rt.Mode != Enforce {
			cfg.Backend = backend.shadow.Backend
		}
	}
	if rt.Mode != Enforce && rt.IdleTimeout > 0 {
		cfg.Timeout = 0 // nothing tells whether a long response kept flowing
	}
	if rt.gate, err = admit.NewRoute(cfg, old.gate); err == nil {
		b.later(rt.gate.Commit)
	}
	return err
}

func (rt *route) fallbacks() (ladder respond.Ladder) {
	if cors := rt.pages.CORS; cors != nil {
		ladder = append(ladder, cors.Responder)
	}
	if compute := rt.FallbackFunc; compute != nil {
		ladder = append(ladder, respond.Fallback(func(r *http.Request, reason string) *respond.Response {
			r = r.Clone(r.Context())
			for _, name := range rt.match.Params {
				r.SetPathValue(name, rt.match.Param(r.URL.EscapedPath(), name))
			}
			return (*respond.Response)(compute(r, Reason(reason)))
		}))
	}
	if fixed := (*respond.Response)(rt.Fallback); fixed != nil {
		ladder = append(ladder, respond.Fallback(func(*http.Request, string) *respond.Response { return fixed }))
	}
	return ladder
}

func (rt *route) hasFallback(method string) bool {
	return rt.FallbackFunc != nil || (*respond.Response)(rt.Fallback).Suits(method)
}

// patience is the longest that a call of the route's handler can take, waiting included.
func (rt *route) patience() time.Duration {
	if rt.backend == nil {
		return rt.Timeout
	}
	return rt.backend.enforced.Wait() + rt.Timeout
}

// informs reports whether responses carry the headers that only inform.
func (rt *route) informs() bool { return !rt.policy.cfg.MinimalHeaders }

func (rt *route) catchesAll() bool { return slices.Contains(rt.match.Params, pattern.Wildcard) }
