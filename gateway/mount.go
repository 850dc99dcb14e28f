package gateway

import (
	"errors"
	"net/http"
	"net/url"

	"github.com/snowshed/snowshed/gateway/internal/chain"
)

// Middleware applies the config's routes to a net/http handler. It matches
// them against the request's path itself, and passes on a request that has
// none. A cache hit skips next; see Config.Identity for authentication that is inside it.
func (g *Gateway) Middleware(next http.Handler) http.Handler { return g.engine.Middleware(next) }

// Limits applies only the limits that need no identity. It is for a server whose authentication
// comes before Middleware, so that a flood is refused before that. Middleware does not charge them again.
func (g *Gateway) Limits(next http.Handler) http.Handler { return g.engine.Limits(next) }

// Route is Middleware for one route that is given in code. Its Match may be left out under
// a router that sets Request.Pattern, as ServeMux and chi do. If it is wrong, Check says why, and its requests fail.
func (g *Gateway) Route(route Route) func(next http.Handler) http.Handler {
	attached := g.Internal().Attach(route)
	return func(next http.Handler) http.Handler { return g.engine.RouteMiddleware(attached.Route, next) }
}

// Check reports the configured routes that mux has no pattern for, other than "/", and those
// given to Route that are wrong. It leaves out routes that end in "*". Call it once mux has all of its routes.
func (g *Gateway) Check(mux *http.ServeMux) error {
	return errors.Join(append(g.engine.MissingFromMux(mux), g.engine.Problems())...)
}

// CheckRoutes is Check for another router, such as chi or Gin. Each of served
// is one of its routes, such as "GET /products/{id}" or "GET /products/:id".
func (g *Gateway) CheckRoutes(served ...string) error {
	return errors.Join(append(g.engine.MissingFromRouter(served), g.engine.Problems())...)
}

// Proxy is Middleware for a reverse proxy. forward sends a request to its
// route's backend URL, and returns an error only if it has written nothing.
// Its request's context outlasts a client that leaves, and it may be called
// after the client has been answered, to refresh a stale copy. A request that
// matches no route gets a 404, and CONNECT a 405.
func (g *Gateway) Proxy(forward func(w http.ResponseWriter, r *http.Request, to *url.URL) error) http.Handler {
	return g.engine.Proxy(forward)
}

// Internal is how packages echov4, echov5 and admin reach the chain. Applications have no use for it, and it may change.
func (g *Gateway) Internal() internals { return internals{g.engine, g} }

type internals struct {
	*chain.Engine
	gateway *Gateway
}
