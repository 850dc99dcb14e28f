package gateway

import (
	"errors"
	"iter"
	"net/http"
	"net/url"

	"github.com/snowshed/snowshed/gateway/internal/chain"
)

// Middleware applies the config's routes to a net/http handler. It matches
// them against the request's path itself, and passes on a request that has
// none. A cache hit skips next, so authentication belongs outside it.
func (g *Gateway) Middleware(next http.Handler) http.Handler { return g.engine.Middleware(next) }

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

// Check reports every configured route that is not among a server's methods
// and templates, every attached route that is wrong, and what deferred writes lack.
func (a internals) Check(served iter.Seq2[string, string]) error {
	g := a.gateway
	problems := []error{g.policy.Load().run.MissingFrom(served), g.checkDeferral(served)}
	for _, attached := range g.allAttached() {
		problems = append(problems, attached.problem())
	}
	return errors.Join(problems...)
}
