package chain

import (
	"net/http"
	"path"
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
// room, blocks, switches and invalidations. Such a request does not use the cache.

func (rt *Route) lookalike() (*Route, error) {
	gate, err := admit.NewRoute(admit.RouteConfig{Name: rt.Name, Switches: rt.Policy.Engine.GateSwitches}, nil)
	return &Route{
		Policy: rt.Policy, Source: lookalike, Name: rt.Name, Match: rt.Match, Mode: rt.Mode, ReadOnly: rt.ReadOnly, Logout: rt.Logout, Limits: rt.Limits, Room: rt.Room,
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
			if bare, found := p.withoutFormat(method, reading.Path); found != nil {
				alikes = addLookalikes(alikes, found, bare, r, own)
			}
			found := p.lookalikes.Find(method, reading.Path)
			own.ambiguous = own.ambiguous || found == nil && reading.Climbs
			alikes = addLookalikes(alikes, found, reading.Path, r, own)
		}
	}
	own.ambiguous = own.ambiguous || len(alikes) > 0
	return own, alikes
}

// withoutFormat finds the routes of a path that ends in a format, as /login.json does.
// A suffix that is no usual format counts only for a write to a fixed name, since
// /app.js is not /app, and /users/john.doe is not /users/john.
func (p *Policy) withoutFormat(method, escaped string) (bare string, found []*Route) {
	format := path.Ext(escaped)
	usual := format == ".json" || format == ".xml" || format == ".html"
	if format == "" || !usual && httpx.IsSafe(method) {
		return "", nil
	}
	bare = strings.TrimSuffix(escaped, format)
	found = p.lookalikes.Find(method, bare)
	if found == nil || found[0].Match.CatchesAll() || !usual && strings.Contains(path.Base(found[0].Match.Path), ":") {
		return "", nil
	}
	return bare, found
}

// appendMethods adds the request's method, and those that it asks a backend to use instead.
func appendMethods(to []string, r *http.Request) []string {
	to = append(to, strings.ToUpper(r.Method))
	if to[0] != http.MethodPost {
		return to
	}
	asked := slices.Concat(r.Header["X-Http-Method-Override"], r.Header["X-Http-Method"], r.Header["X-Method-Override"])
	if r.URL.RawQuery != "" {
		asked = append(asked, r.URL.Query()["_method"]...)
	}
	for _, method := range [...]string{http.MethodGet, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if slices.ContainsFunc(asked, func(text string) bool { return strings.EqualFold(text, method) }) {
			to = append(to, method)
		}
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
