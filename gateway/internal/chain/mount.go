package chain

import (
	"iter"
	"net/http"
	"strings"

	"github.com/snowshed/snowshed/gateway/internal/invoke"
)

// Adapter is one request as a framework with its own router holds it.
type Adapter interface {
	invoke.Handler
	// Template is the path template that the router matched, in Echo's syntax.
	Template() string
	// Param is a path parameter, decoded exactly once.
	Param(name string) string
	// Routes yields the method and template of each of the server's routes. An empty method means any.
	Routes() iter.Seq2[string, string]
}

// tryServe runs the chain under each lookalike and then under own. It does
// nothing and returns false if there is no route, or a mount further out has applied it.
func (e *Engine) tryServe(own target, alikes []target, w http.ResponseWriter, r *http.Request, h invoke.Handler) bool {
	hideAccepted(r)
	if len(alikes) > 0 {
		own, h = alikes[0], &further{engine: e, alikes: alikes[1:], own: own, handler: h}
	}
	if own.route == nil {
		return e.serveUnrouted(w, r, h)
	}
	q := e.newRun(own, w, r, h)
	applies := q.origin != Probe && !q.outer.hasApplied(q.route)
	if applies {
		q.walk()
	}
	q.release()
	return applies
}

// ServeRouted runs the chain under the route for a's template, or else under one that
// ends in "*" and covers the path. If there is none, it does nothing and returns false.
func (e *Engine) ServeRouted(w http.ResponseWriter, r *http.Request, a Adapter) bool {
	if e.servedReceipt(w, r) {
		return true
	}
	own, alikes := e.targetsOf(r, a)
	return e.tryServe(own, alikes, w, r, a)
}

func (e *Engine) targetsOf(r *http.Request, a Adapter) (own target, alikes []target) {
	p, template := e.Policy.Load(), a.Template()
	if !p.checked.Load() && !p.checked.Swap(true) {
		if err := p.missingFrom(a.Routes()); err != nil {
			e.Log.Warn("some policies protect nothing", "error", err)
		}
	}
	own = target{route: p.forTemplate(r.Method, template), router: a}
	if own.route == nil {
		own = target{path: r.URL.EscapedPath()}
		own.route, _ = p.catchAlls.Find(r.Method, own.path)
	}
	if template != "" && !strings.HasSuffix(template, "*") { // the router has settled which handler runs
		return own, nil
	}
	return p.targetsFor(r, r.URL.EscapedPath(), own)
}

// ServeRoute is ServeRouted under a route that was given in code.
func (e *Engine) ServeRoute(rt *Route, w http.ResponseWriter, r *http.Request, a Adapter) bool {
	return e.tryServe(target{route: rt, router: a}, nil, w, r, a)
}
