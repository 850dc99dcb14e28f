package chain

import (
	"cmp"
	"net/http"
	"sync"

	"github.com/snowshed/snowshed/internal/pattern"
)

// targetsAt is for a mount that matches the path itself.
func (e *Engine) targetsAt(r *http.Request) (own target, alikes []target) {
	p, path := e.Policy.Load(), r.URL.EscapedPath()
	return p.targetsFor(r, path, target{route: p.ForPath(r.Method, path), path: path})
}

// Middleware is gateway.Gateway.Middleware.
func (e *Engine) Middleware(next http.Handler) http.Handler {
	h := &plainHandler{next}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if e.servedReceipt(w, r) {
			return
		}
		if own, alikes := e.targetsAt(r); !e.tryServe(own, alikes, w, r, h) {
			next.ServeHTTP(w, r)
		}
	})
}

// Limits is gateway.Gateway.Limits.
func (e *Engine) Limits(next http.Handler) http.Handler {
	h := &plainHandler{next}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		own, alikes := e.targetsAt(r)
		switch admitted, ended := e.serveEarly(own, alikes, w, r, h); admitted {
		case nil:
		case r: // it has no route
			next.ServeHTTP(w, r)
		default:
			answer := &statusWriter{ResponseWriter: w}
			next.ServeHTTP(answer, admitted)
			answer.note(http.StatusOK)
			ended(answer.status, nil)
		}
	})
}

// RouteMiddleware runs the chain under the route that find gives for a request's method and template.
func (e *Engine) RouteMiddleware(find func(method, template string) (*Route, error), next http.Handler) http.Handler {
	h := &plainHandler{next}
	var templates sync.Map // by pattern, of which a server has only so many
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		template, known := templates.Load(r.Pattern)
		if !known {
			_, template = pattern.FromRouter(r.Pattern)
			templates.Store(r.Pattern, template)
		}
		rt, err := find(r.Method, template.(string))
		switch {
		case err != nil: // it has been logged
			http.Error(w, http.StatusText(http.StatusInternalServerError), http.StatusInternalServerError)
		case !e.servedReceipt(w, r) && !e.tryServe(target{route: rt, router: pathValues{r, &rt.Match}}, nil, w, r, h):
			next.ServeHTTP(w, r)
		}
	})
}

// pathValues gives a parameter as the router does to the handler, or else by its place in the match.
type pathValues struct {
	r     *http.Request
	match *pattern.Match
}

func (v pathValues) Param(name string) string {
	return cmp.Or(v.r.PathValue(name), v.match.Param(v.r.URL.EscapedPath(), name))
}

type plainHandler struct{ http.Handler }

func (h *plainHandler) Application() http.Handler { return h.Handler }

func (h *plainHandler) Next(w http.ResponseWriter, r *http.Request) (cutOff bool, err error) {
	h.ServeHTTP(w, r)
	return false, nil
}
