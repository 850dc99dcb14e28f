package chain

import (
	"net/http"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/internal/pattern"
)

// A backend may take POST /LOGIN for POST /login, though the request matches
// only "/*". The gateway cannot know, so it applies both: the request goes
// through its own route as usual, but first through a lookalike of each route
// that some server would take it for. A lookalike has only the route's limits,
// blocks, switches and invalidations. Such a request does not use the cache.

func (rt *Route) lookalike() (*Route, error) {
	gate, err := admit.NewRoute(admit.RouteConfig{Name: rt.Name, Switches: rt.Policy.Engine.GateSwitches}, nil)
	return &Route{
		Policy: rt.Policy, Source: lookalike, Name: rt.Name, Match: rt.Match, Mode: rt.Mode, Limits: rt.Limits,
		Cache: rt.Cache, Invalidates: rt.Invalidates, Expires: rt.Expires, Creates: rt.Creates,
		Gate: gate, Priority: rt.Priority, Pages: rt.Pages,
	}, err
}

// target is a route that a request is to run under.
type target struct {
	route *Route // nil if there is none
	// The path parameters come from router, or else from the escaped path.
	router interface{ Param(name string) string }
	path   string
	// ambiguous says that the backend may take the request for another route's.
	ambiguous bool
}

// targetsFor returns own, which is for the request as it is written, with the lookalikes to run in front of it.
func (p *Policy) targetsFor(r *http.Request, path string, own target) (_ target, alikes []target) {
	var methods [2]string
	var room [2]pattern.Reading
	for _, method := range appendMethods(methods[:0], r) {
		if own.route != nil && len(own.route.Match.Params) == 0 && method == r.Method {
			continue // the config names this very spelling
		}
		for _, reading := range pattern.AppendReadings(room[:0], path) {
			found := p.lookalikes.Find(method, reading.Path)
			own.ambiguous = own.ambiguous || found == nil && reading.Climbs
			alikes = addLookalikes(alikes, found, reading.Path, r, own)

			if bare, ok := pattern.WithoutFormat(reading.Path, !httpx.IsSafe(method)); ok {
				if found := p.lookalikes.Find(method, bare); found != nil && !found[0].Match.CatchesAll() {
					alikes = addLookalikes(alikes, found, bare, r, own)
				}
			}
		}
	}
	own.ambiguous = own.ambiguous || len(alikes) > 0
	return own, alikes
}

// appendMethods adds the request's method, and the one that it asks a backend to use instead.
func appendMethods(to []string, r *http.Request) []string {
	to = append(to, strings.ToUpper(r.Method))
	if to[0] != http.MethodPost {
		return to
	}
	for _, name := range [...]string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"} {
		if values := r.Header[name]; len(values) > 0 {
			return append(to, strings.ToUpper(values[0]))
		}
	}
	if strings.Contains(r.URL.RawQuery, "_method=") {
		to = append(to, strings.ToUpper(r.URL.Query().Get("_method")))
	}
	return to
}

// addLookalikes adds those of found, which all match path, that say something new of the request.
func addLookalikes(to []target, found []*Route, path string, r *http.Request, own target) []target {
	if own.route != nil {
		if i := slices.IndexFunc(found, func(alike *Route) bool { return alike.Name == own.route.Name }); i >= 0 {
			if !readsOtherParams(found[i], path, r) {
				return to
			}
			found = found[i : i+1]
		}
	}
	for _, alike := range found {
		if !slices.ContainsFunc(to, func(t target) bool { return t.route == alike }) {
			to = append(to, target{route: alike, path: alike.Match.Respell(path), ambiguous: true})
		}
	}
	return to
}

// readsOtherParams reports whether a request's own route would count or invalidate by other values under path, as for /items/42;x.
func readsOtherParams(rt *Route, path string, r *http.Request) bool {
	countsByParam := slices.ContainsFunc(rt.Limits.All, func(l *charge.Limit) bool { return l.Key.Kind == "param" })
	if !countsByParam && !rt.outdates(r.Method) {
		return false
	}
	written := r.URL.EscapedPath()
	return slices.ContainsFunc(rt.Match.Params, func(name string) bool { return rt.Match.Param(path, name) != rt.Match.Param(written, name) })
}

// further is the handler of a lookalike: the rest of the request's targets.
type further struct {
	engine  *Engine
	alikes  []target
	own     target
	handler invoke.Handler
}

func (f *further) Next(w http.ResponseWriter, r *http.Request) (cutOff bool, err error) {
	if f.engine.tryServe(f.own, f.alikes, w, r, f.handler) {
		return false, nil
	}
	return f.handler.Next(w, r)
}
