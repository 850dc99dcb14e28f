package gateway

import (
	"cmp"
	"mime"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/internal/yamlconfig"
	"github.com/snowshed/snowshed/queue"
)

// Route is a method and path template with its policy.
type Route struct {
	// Name labels the route in metrics, switches and Redis. Default: Match.
	Name string `yaml:"name"`
	// Match is "GET /products/:id", in Echo's syntax. No method means any, and
	// a final "*" takes the rest of the path.
	Match string `yaml:"match"`
	// Mode replaces the gateway's mode for this route.
	Mode Mode `yaml:"mode"`
	// Backend names the backend that the handler calls. Default: none.
	Backend string `yaml:"backend"`
	// Priority orders the backend's line: low, normal, high or critical. Default normal.
	Priority queue.Priority `yaml:"priority" zero:"ok"`
	// Timeout replaces the backend's for this route.
	Timeout time.Duration `yaml:"timeout"`
	// IdleTimeout lets a response or an upload outlast Timeout for as long as it
	// never stands still for this long. Default: off.
	IdleTimeout time.Duration `yaml:"idle_timeout"`
	// Slow replaces the breaker's for this route.
	Slow time.Duration `yaml:"slow"`
	// Concurrency bounds this route's own calls in flight. Default: only the backend's does.
	Concurrency int `yaml:"concurrency"`
	// Params holds a regular expression for a path parameter, which must match it whole.
	Params map[string]string `yaml:"params"`
	// Room names the waiting room that a visitor must have passed. Default: none.
	Room string `yaml:"room"`
	// Limits must all admit a request.
	Limits []Limit `yaml:"limits"`
	// ReadOnly says that the route's POSTs only read, as a search does. They can then be cached by their
	// body, get stale copies and fallbacks, and invalidate nothing. The method QUERY is always so.
	ReadOnly bool `yaml:"read_only"`
	// Cache stores the responses to the route's reads. Default: off.
	Cache *Cache `yaml:"cache"`
	// Exists answers 404 for an id that a filter knows to be missing.
	Exists *Exists `yaml:"exists"`
	// Creates adds the id that a write creates to a filter.
	Creates *Creates `yaml:"creates"`
	// Invalidates lists tags whose copies are never served again, such as "product:{id}".
	Invalidates []string `yaml:"invalidates"`
	// Expires lists tags whose copies become stale.
	Expires []string `yaml:"expires"`
	// Logout makes the fleet forget the request's credentials: their identity, and the copies that are kept for them.
	Logout bool `yaml:"logout"`
	// Idempotency runs a write once for each Idempotency-Key. Default: off.
	Idempotency *Idempotency `yaml:"idempotency"`
	// Defer stores a write that the backend cannot take, and replays it later. Default: off.
	Defer *Defer `yaml:"defer"`
	// Fallback is served when the backend gives no answer and there is no stale copy.
	Fallback *Fallback `yaml:"fallback"`

	// FallbackFunc computes a fallback, or returns nil to leave it to Fallback and
	// "system busy". r.PathValue gives the path parameters. It must be quick,
	// and may be called while a handler that has missed its deadline still runs.
	FallbackFunc func(r *http.Request, why Reason) *Fallback `yaml:"-"`

	// untimed says that Timeout is its backend's default, once that has been filled in.
	untimed bool
}

// Exists ties a path parameter to a filter.
type Exists struct {
	// Filter names the filter.
	Filter string `yaml:"filter"`
	// Param names the parameter that holds the id.
	Param string `yaml:"param"`
}

// Creates says where a write's new id is found.
type Creates struct {
	// Filter names the filter.
	Filter string `yaml:"filter"`
	// From is param:NAME, header:NAME (of the response), or location for the
	// last segment of the Location header. Default location.
	From string `yaml:"from"`
}

// Fallback is a fixed response.
type Fallback struct {
	// Status is its status; a write cannot have a 2xx. Default 200.
	Status int `yaml:"status"`
	// ContentType is its media type. Default "text/plain; charset=utf-8".
	ContentType string `yaml:"content_type"`
	// Body is its text.
	Body string `yaml:"body" show:"size"`
}

func (r *resolver) routes(at resolve.Field, routes []Route) []Route {
	shapes, names := map[string]resolve.Field{}, map[string]resolve.Field{}
	return resolve.Each(at, routes, func(at resolve.Field, route Route) Route {
		route, t := r.route(at, route)
		if route.Match == "" {
			r.Fail(at.Key("match"), `is missing; write one such as "GET /products/:id"`)
		}
		if !t.Known() {
			return route
		}
		shape := t.Shape()
		if first, taken := shapes[shape]; taken {
			r.Fail(at.Key("match"), "is a duplicate: %s matches the same requests as %q; merge the two", first, route.Match)
		} else if first, taken := names[route.Name]; taken {
			r.Fail(at.Key("name"), "is a duplicate: %s is named %q too; give each route its own name", first, route.Name)
		}
		shapes[shape], names[route.Name] = cmp.Or(shapes[shape], at), cmp.Or(names[route.Name], at)
		return route
	})
}

func (r *resolver) route(at resolve.Field, route Route) (Route, resolve.Template) {
	route.Match = strings.TrimSpace(route.Match)
	t := r.Match(at.Key("match"), route.Match)
	if t.Known() {
		route.Match = t.String()
	}
	route.Name = r.Name(at.Key("name"), route.Name, route.Match)
	route.Mode = r.knownMode(at.Key("mode"), route.Mode, cmp.Or(r.mode, Enforce))
	if route.Priority < queue.Low || route.Priority > queue.Critical {
		r.Fail(at.Key("priority"), "must be low, normal, high or critical")
	}
	route = r.inherit(at, route)
	written := t
	if route.ReadOnly {
		t = r.readOnly(at, route, t)
	}
	route.Concurrency = r.Count(at.Key("concurrency"), route.Concurrency, 0)
	route.Params = r.Params(at.Key("params"), route.Params, t)
	route.Limits = r.routeLimits(at.Key("limits"), route.Limits, t)
	route.Room = r.routeRoom(at, route)
	route.Cache = resolve.Optional(route.Cache, func(c Cache) Cache { return r.cache(at.Key("cache"), c, t) })
	if route.Logout && route.Cache != nil {
		r.Fail(at.Key("cache"), "would keep a logout from its handler; remove it")
	}
	route.Exists = resolve.Optional(route.Exists, func(e Exists) Exists { return r.exists(at.Key("exists"), e, t) })
	route.Creates = resolve.Optional(route.Creates, func(c Creates) Creates { return r.creates(at.Key("creates"), c, t) })
	route.Invalidates = r.Tags(at.Key("invalidates"), route.Invalidates, t)
	route.Expires = r.Tags(at.Key("expires"), route.Expires, t)
	route.Idempotency = resolve.Optional(route.Idempotency, func(i Idempotency) Idempotency { return r.idempotency(at.Key("idempotency"), i, t) })
	route.Defer = resolve.Optional(route.Defer, func(d Defer) Defer { return r.deferral(at.Key("defer"), d, t) })
	route.Fallback = resolve.Optional(route.Fallback, func(f Fallback) Fallback { return r.fallback(at.Key("fallback"), f, t) })
	return route, written
}

// readOnly returns the template by which the rest of the route is judged: its POST is a QUERY.
func (r *resolver) readOnly(at resolve.Field, route Route, t resolve.Template) resolve.Template {
	switch {
	case t.Method == "":
	case t.Method != http.MethodPost && !httpx.IsSafe(t.Method):
		r.Fail(at.Key("read_only"), "is for a POST that only reads, and this route is for %s", t.Method)
	case len(route.Invalidates)+len(route.Expires) > 0 || route.Creates != nil:
		r.Fail(at.Key("read_only"), "contradicts invalidates, expires and creates; keep one")
	case t.Method == http.MethodPost:
		t.Method = httpx.MethodQuery
	}
	return t
}

// inherit gives a route the timeout and slow of its backend.
func (r *resolver) inherit(at resolve.Field, route Route) Route {
	var backend Backend
	found := !r.Unread(at.Key("backend"))
	route.Backend = strings.TrimSpace(route.Backend)
	if route.Backend != "" {
		backend, found = resolve.Reference(&r.Checker, at.Key("backend"), "backend", route.Backend, r.backends)
	}
	if route.Slow > 0 && found && backend.Breaker == nil && !r.Unread(resolve.Field("backends").Key(route.Backend).Key("breaker")) {
		r.Fail(at.Key("slow"), "has no effect unless the route's backend has a breaker; add one, or use timeout")
	}
	route.untimed = backend.untimed && (route.Timeout == 0 || route.untimed && route.Timeout == defaultTimeout)
	route.Timeout = r.Duration(at.Key("timeout"), route.Timeout, backend.Timeout)
	route.IdleTimeout = r.Duration(at.Key("idle_timeout"), route.IdleTimeout, 0)
	if route.IdleTimeout > 0 && route.Timeout == 0 && found && !r.Unread(at.Key("timeout")) {
		r.Fail(at.Key("idle_timeout"), "extends a timeout, and the route has none; give it a timeout or a backend")
	}
	route.Slow = r.Duration(at.Key("slow"), route.Slow, cmp.Or(backend.Breaker, &Breaker{}).Slow)
	return route
}

func (r *resolver) filterName(at resolve.Field, name string) string {
	if name = strings.TrimSpace(name); name == "" {
		r.Fail(at, "is missing; name one of the filters")
	} else {
		resolve.Reference(&r.Checker, at, "filter", name, r.filters)
	}
	return name
}

func (r *resolver) exists(at resolve.Field, e Exists, t resolve.Template) Exists {
	e.Filter = r.filterName(at.Key("filter"), e.Filter)
	e.Param = strings.TrimSpace(e.Param)
	if e.Param == "" {
		r.Fail(at.Key("param"), "is missing; name the path parameter that holds the id")
	} else {
		r.Param(at.Key("param"), e.Param, t)
	}
	return e
}

func (r *resolver) creates(at resolve.Field, c Creates, t resolve.Template) Creates {
	c.Filter = r.filterName(at.Key("filter"), c.Filter)
	c.From = r.Selector(at.Key("from"), cmp.Or(c.From, "location"), t, "location", "param:NAME", "header:NAME")
	return c
}

func (r *resolver) fallback(at resolve.Field, f Fallback, t resolve.Template) Fallback {
	f.ContentType = strings.TrimSpace(f.ContentType)
	switch f = Fallback(respond.Response(f).WithDefaults()); {
	case f.Status < 200 || f.Status > 599:
		r.Fail(at.Key("status"), "must be an HTTP status from 200 to 599")
	case t.Method != "" && !(*respond.Response)(&f).Suits(t.Method):
		r.Fail(at.Key("status"), "a 2xx fallback would report a %s as done when it was not; use a status such as 503", t.Method)
	case f.Body != "" && (f.Status == http.StatusNoContent || f.Status == http.StatusNotModified):
		r.Fail(at.Key("body"), "cannot be sent with status %d; remove one of the two", f.Status)
	}
	mediaType, _, err := mime.ParseMediaType(f.ContentType)
	if err != nil || !strings.Contains(mediaType, "/") || strings.ContainsFunc(f.ContentType, unicode.IsControl) {
		r.Fail(at.Key("content_type"), "%q is not a media type; write one such as application/json", yamlconfig.Clip(f.ContentType))
	}
	return f
}
