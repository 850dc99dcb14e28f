package gateway

import (
	"cmp"
	"errors"
	"maps"
	"mime"
	"net/http"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/internal/yamlconfig"
	"github.com/snowshed/snowshed/queue"
)

// A parsedMatch is zero if the route has no match to check against.
type parsedMatch struct{ pattern.Match }

func (t parsedMatch) known() bool { return t.Path != "" }

// excludes reports whether the route is tied to a method other than these.
func (t parsedMatch) excludes(methods ...string) bool {
	return t.Method != "" && !slices.Contains(methods, t.Method)
}

var knownMethods = strings.Fields(`GET HEAD POST PUT PATCH DELETE OPTIONS QUERY TRACE CONNECT PURGE SEARCH
	PROPFIND PROPPATCH REPORT MKCOL MKCALENDAR COPY MOVE LOCK UNLOCK LINK UNLINK`)

func (r *resolver) routes(at field, routes []Route) []Route {
	shapes, names := map[string]field{}, map[string]field{}
	return each(at, routes, func(at field, route Route) Route {
		route, t := r.route(at, route)
		if route.Match == "" {
			r.fail(at.key("match"), `is missing; write one such as "GET /products/:id"`)
		}
		if !t.known() {
			return route
		}
		shape := t.Shape()
		if first, taken := shapes[shape]; taken {
			r.fail(at.key("match"), "is a duplicate: %s matches the same requests as %q; merge the two", first, route.Match)
		} else if first, taken := names[route.Name]; taken {
			r.fail(at.key("name"), "is a duplicate: %s is named %q too; give each route its own name", first, route.Name)
		}
		shapes[shape], names[route.Name] = cmp.Or(shapes[shape], at), cmp.Or(names[route.Name], at)
		return route
	})
}

func (r *resolver) route(at field, route Route) (Route, parsedMatch) {
	route.Match = strings.TrimSpace(route.Match)
	t := r.match(at.key("match"), route.Match)
	if t.known() {
		route.Match = t.String()
	}
	route.Name = r.name(at.key("name"), route.Name, route.Match)
	route.Mode = r.knownMode(at.key("mode"), route.Mode, cmp.Or(r.mode, Enforce))
	if route.Priority < queue.Low || route.Priority > queue.Critical {
		r.fail(at.key("priority"), "must be low, normal, high or critical")
	}
	route = r.inherit(at, route)
	route.Concurrency = r.count(at.key("concurrency"), route.Concurrency, 0)
	route.Params = r.params(at.key("params"), route.Params, t)
	route.Limits = r.routeLimits(at.key("limits"), route.Limits, t)
	route.Cache = optional(route.Cache, func(c Cache) Cache { return r.cache(at.key("cache"), c, t) })
	route.Exists = optional(route.Exists, func(e Exists) Exists { return r.exists(at.key("exists"), e, t) })
	route.Creates = optional(route.Creates, func(c Creates) Creates { return r.creates(at.key("creates"), c, t) })
	route.Invalidates = r.tags(at.key("invalidates"), route.Invalidates, t)
	route.Expires = r.tags(at.key("expires"), route.Expires, t)
	route.Fallback = optional(route.Fallback, func(f Fallback) Fallback { return r.fallback(at.key("fallback"), f, t) })
	return route, t
}

func (r *resolver) match(at field, text string) parsedMatch {
	if text == "" {
		return parsedMatch{}
	}
	m, err := pattern.ParseMatch(text)
	if err != nil {
		r.fail(at, "%v", err)
	} else if (parsedMatch{m}).excludes(knownMethods...) {
		r.unknown(at, "method", m.Method, knownMethods)
		m.Method = ""
	}
	return parsedMatch{m}
}

// inherit gives a route the timeout and slow of its backend.
func (r *resolver) inherit(at field, route Route) Route {
	var backend Backend
	found := !r.unread(at.key("backend"))
	if route.Backend = strings.TrimSpace(route.Backend); route.Backend != "" {
		backend, found = reference(r, at.key("backend"), "backend", route.Backend, r.backends)
	}
	if route.Slow > 0 && found && backend.Breaker == nil && !r.unread(field("backends").key(route.Backend).key("breaker")) {
		r.fail(at.key("slow"), "has no effect unless the route's backend has a breaker; add one, or use timeout")
	}
	route.Timeout = r.duration(at.key("timeout"), route.Timeout, backend.Timeout)
	route.Slow = r.duration(at.key("slow"), route.Slow, cmp.Or(backend.Breaker, &Breaker{}).Slow)
	return route
}

func (r *resolver) param(at field, name string, t parsedMatch) {
	switch {
	case !t.known() || slices.Contains(t.Params, name):
	case len(t.Params) == 0:
		r.fail(at, `the route has no parameter %q; add one to its match, as in "/products/:id"`, yamlconfig.Clip(name))
	default:
		r.fail(at, "the route has no parameter %q; %s", yamlconfig.Clip(name), yamlconfig.Hint(name, t.Params))
	}
}

func (r *resolver) params(at field, params map[string]string, t parsedMatch) map[string]string {
	for _, name := range sortedNames(params) {
		r.param(at.key(name), name, t)
		// The expression is also tried as it will be used, where an unended \Q would swallow the anchor.
		_, alone := syntax.Parse(params[name], syntax.Perl)
		_, anchored := syntax.Parse("^(?:"+params[name]+")$", syntax.Perl)
		if bad, ok := errors.AsType[*syntax.Error](cmp.Or(alone, anchored)); ok {
			r.fail(at.key(name), "%q is not a regular expression: %s; the syntax is Go's (RE2)", yamlconfig.Clip(params[name]), bad.Code)
		} else if params[name] == "" {
			r.fail(at.key(name), `is empty; write a regular expression such as "[0-9]+"`)
		}
	}
	return maps.Clone(params)
}

func (r *resolver) tags(at field, tags []string, t parsedMatch) []string {
	return each(at, tags, func(at field, text string) string {
		tag, err := pattern.ParseTag(text)
		if err != nil {
			r.fail(at, "%v", err)
		}
		for _, name := range tag.Params() {
			r.param(at, name, t)
		}
		return strings.TrimSpace(text)
	})
}

func (r *resolver) filterName(at field, name string) string {
	if name = strings.TrimSpace(name); name == "" {
		r.fail(at, "is missing; name one of the filters")
	} else {
		reference(r, at, "filter", name, r.filters)
	}
	return name
}

func (r *resolver) exists(at field, e Exists, t parsedMatch) Exists {
	e.Filter = r.filterName(at.key("filter"), e.Filter)
	if e.Param = strings.TrimSpace(e.Param); e.Param == "" {
		r.fail(at.key("param"), "is missing; name the path parameter that holds the id")
	} else {
		r.param(at.key("param"), e.Param, t)
	}
	return e
}

func (r *resolver) creates(at field, c Creates, t parsedMatch) Creates {
	c.Filter = r.filterName(at.key("filter"), c.Filter)
	c.From = r.selector(at.key("from"), cmp.Or(c.From, "location"), t, "location", "param:NAME", "header:NAME")
	return c
}

func (r *resolver) fallback(at field, f Fallback, t parsedMatch) Fallback {
	switch f.Status = cmp.Or(f.Status, http.StatusOK); {
	case f.Status < 200 || f.Status > 599:
		r.fail(at.key("status"), "must be an HTTP status from 200 to 599")
	case f.Status < 300 && t.excludes(http.MethodGet, http.MethodHead, http.MethodOptions):
		r.fail(at.key("status"), "a 2xx fallback would report a %s as done when it was not; use a status such as 503", t.Method)
	case f.Body != "" && (f.Status == http.StatusNoContent || f.Status == http.StatusNotModified):
		r.fail(at.key("body"), "cannot be sent with status %d; remove one of the two", f.Status)
	}
	f.ContentType = cmp.Or(strings.TrimSpace(f.ContentType), "text/plain; charset=utf-8")
	mediaType, _, err := mime.ParseMediaType(f.ContentType)
	if err != nil || !strings.Contains(mediaType, "/") || strings.ContainsFunc(f.ContentType, unicode.IsControl) {
		r.fail(at.key("content_type"), "%q is not a media type; write one such as application/json", yamlconfig.Clip(f.ContentType))
	}
	return f
}
