package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/gateway/internal/resolve"
)

// attached is a Route given in code, for a framework to mount on a handler.
// Applications use Gateway.Route, echov4.Route or echov5.Route.
type attached struct {
	gateway *Gateway
	cfg     Route
	invalid error

	mu    sync.Mutex
	bound atomic.Pointer[map[mountPoint]binding] // replaced, never changed
}

// mountPoint is where the router has put an attached route. It is zero if the Route has its own Match.
type mountPoint struct{ method, template string }

type binding struct {
	policy *policy
	route  *route
	err    error
}

// Attach adds a route that uses the config's backends and filters, and stays
// through reloads. Without a Match it takes the method and template of the
// requests that it serves. A wrong route is logged and reported by Check, and
// answers 500, so that its handler never runs unprotected.
func (m internals) Attach(cfg Route) *attached {
	g := m.gateway
	g.mu.Lock()
	defer g.mu.Unlock()
	a := &attached{gateway: g, cfg: cfg}
	a.bound.Store(&map[mountPoint]binding{})
	if _, err := g.policy.Load().cfg.resolveRoute(cfg); err != nil {
		a.invalid = a.wrap(err)
		g.log.Error("a route is wrong, and answers 500", "error", a.invalid)
	} else if cfg.Match != "" {
		a.bind(mountPoint{})
	}
	g.attached = append(g.attached, a)
	return a
}

// Route returns the route for a request that a router has matched with template.
func (a *attached) Route(method, template string) (*chain.Route, error) {
	if a.invalid != nil {
		return nil, a.invalid
	}
	var at mountPoint
	if a.cfg.Match == "" {
		at.template = cmp.Or(template, "/*")
		if slices.Contains(resolve.Methods, method) { // clients can invent others without end
			at.method = method
		}
	}
	b := a.current(at)
	if b.err != nil {
		return nil, b.err
	}
	return b.route.run, nil
}

func (a *attached) current(at mountPoint) binding {
	if b := (*a.bound.Load())[at]; b.policy == a.gateway.policy.Load() {
		return b
	}
	return a.bind(at)
}

func (a *attached) bind(at mountPoint) binding {
	a.mu.Lock()
	defer a.mu.Unlock()
	p, bound := a.gateway.policy.Load(), maps.Clone(*a.bound.Load())
	if bound[at].policy == p {
		return bound[at]
	}

	b := binding{policy: p}
	cfg, err := a.resolve(p, at)
	if err == nil {
		b.route, err = builder{policy: p, later: func(change func()) { change() }}.route(cfg, bound[at].route)
	}
	if err != nil {
		b.route, b.err = nil, a.wrap(err)
		a.gateway.log.Error("a route is wrong, and answers 500", "error", b.err)
	} else {
		b.route.run.Source = chain.FromCode
	}
	bound[at] = b
	a.bound.Store(&bound)
	return b
}

func (a *attached) resolve(p *policy, at mountPoint) (Route, error) {
	cfg := a.cfg
	if cfg.Match != "" {
		return p.cfg.resolveRoute(cfg)
	}
	cfg.Match = at.method + " " + at.template
	if resolved, err := p.cfg.resolveRoute(cfg); err == nil {
		return resolved, nil
	}
	// It may be mounted for several methods, with a cache or a fallback for its reads.
	cfg.Match = at.template
	return p.cfg.resolveRoute(cfg)
}

func (a *attached) wrap(err error) error {
	return fmt.Errorf("the route %q, attached in code: %w", cmp.Or(a.cfg.Name, a.cfg.Match), err)
}

func (a *attached) problem() error {
	problems := []error{a.invalid}
	for _, b := range *a.bound.Load() {
		problems = append(problems, b.err)
	}
	return errors.Join(problems...)
}

func (g *Gateway) allAttached() []*attached {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.attached)
}

// attachedRoutes are those whose match is known by now, one of each name.
func (g *Gateway) attachedRoutes() []*route {
	byName := map[string]*route{}
	for _, a := range g.allAttached() {
		for at := range *a.bound.Load() {
			if rt := a.current(at).route; rt != nil && rt.policy.byName[rt.Name] == nil {
				byName[rt.Name] = rt
			}
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *route) int { return cmp.Compare(a.Name, b.Name) })
}

func (g *Gateway) routeNamed(name string) *route {
	if rt := g.policy.Load().byName[name]; rt != nil {
		return rt
	}
	for _, rt := range g.attachedRoutes() {
		if rt.Name == name {
			return rt
		}
	}
	return nil
}

// hasRoute also knows a named route that has served no request yet.
func (g *Gateway) hasRoute(name string) bool {
	return name != "" && (g.routeNamed(name) != nil || slices.ContainsFunc(g.allAttached(), func(a *attached) bool { return a.cfg.Name == name }))
}
