package chain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/internal/pattern"
)

// Attached is a route that is given in code, for a framework to mount on a handler. It stays through reloads,
// so it is compiled when a request needs it: for each policy, and for each place where the router has put it.
type Attached struct {
	// Name and Match are empty if the application has left them to the router.
	Name, Match string
	Defers      bool
	// Invalid is a mistake in it, or nil.
	Invalid error
	// Compile makes it ready under the config in force. With no Match it takes that method and template. old may be nil.
	Compile func(method, template string, old *Route) (*Route, error)

	engine *Engine
	mu     sync.Mutex
	bound  atomic.Pointer[map[mountPoint]binding] // replaced, never changed
}

// mountPoint is where the router has put an attached route. It is zero if the route has its own Match.
type mountPoint struct{ method, template string }

type binding struct {
	policy *Policy
	route  *Route
	err    error
}

// Attach adds a route. A wrong one is logged and reported by Check, and answers 500, so that its handler never runs unprotected.
func (e *Engine) Attach(a *Attached) {
	a.engine = e
	a.bound.Store(&map[mountPoint]binding{})
	if a.Invalid != nil || a.Match != "" {
		a.bind(mountPoint{})
	}
	e.attachedMu.Lock()
	defer e.attachedMu.Unlock()
	e.attached = append(e.attached, a)
}

// Route returns the route for a request that a router has matched with template.
func (a *Attached) Route(method, template string) (*Route, error) {
	var at mountPoint
	if a.Invalid == nil && a.Match == "" {
		at.template = cmp.Or(template, "/*")
		if slices.Contains(pattern.Methods, method) { // clients can invent others without end
			at.method = method
		}
	}
	b := a.current(at)
	return b.route, b.err
}

func (a *Attached) current(at mountPoint) binding {
	if b := (*a.bound.Load())[at]; b.policy == a.engine.Policy.Load() {
		return b
	}
	return a.bind(at)
}

func (a *Attached) bind(at mountPoint) binding {
	a.mu.Lock()
	defer a.mu.Unlock()
	b, bound := binding{policy: a.engine.Policy.Load(), err: a.Invalid}, maps.Clone(*a.bound.Load())
	if bound[at].policy == b.policy {
		return bound[at]
	}
	if b.err == nil {
		b.route, b.err = a.Compile(at.method, at.template, bound[at].route)
	}
	if b.err != nil {
		a.engine.Log.Error("a route is wrong, and answers 500", "error", b.err)
	} else {
		b.route.Source = FromCode
	}
	bound[at] = b
	a.bound.Store(&bound)
	return b
}

func (e *Engine) allAttached() []*Attached {
	e.attachedMu.Lock()
	defer e.attachedMu.Unlock()
	return e.attached // which is only appended to
}

// Routes returns the config's routes, and then the attached ones whose match is known by now, one of each name.
func (e *Engine) Routes() []*Route { return slices.Concat(e.Policy.Load().routes, e.attachedRoutes()) }

func (e *Engine) attachedRoutes() []*Route {
	byName := map[string]*Route{}
	for _, a := range e.allAttached() {
		for at := range *a.bound.Load() {
			if rt := a.current(at).route; rt != nil && rt.Policy.byName[rt.Name] == nil {
				byName[rt.Name] = rt
			}
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *Route) int { return cmp.Compare(a.Name, b.Name) })
}

// RouteNamed returns one of Routes, or nil.
func (e *Engine) RouteNamed(name string) *Route {
	if rt := e.Policy.Load().byName[name]; rt != nil {
		return rt
	}
	for _, rt := range e.attachedRoutes() {
		if rt.Name == name {
			return rt
		}
	}
	return nil
}

// HasRoute also knows a named route that has served no request yet.
func (e *Engine) HasRoute(name string) bool {
	return name != "" && (e.RouteNamed(name) != nil || slices.ContainsFunc(e.allAttached(), func(a *Attached) bool { return a.Name == name }))
}

// LimitNamed finds a limit of any of Routes.
func (e *Engine) LimitNamed(id string) (*charge.Limit, error) {
	if l := e.Policy.Load().limits[id]; l != nil {
		return l, nil
	}
	for _, rt := range e.attachedRoutes() {
		if i := slices.IndexFunc(rt.Limits.All, func(l *charge.Limit) bool { return l.ID == id }); i >= 0 {
			return rt.Limits.All[i], nil
		}
	}
	return nil, fmt.Errorf("no limit is named %q", id)
}
