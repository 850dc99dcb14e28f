package gateway

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
)

// Middleware applies the config's routes to a net/http handler. It matches
// them against the request's path itself, and passes on a request that has
// none. A cache hit skips next, so authentication belongs outside it.
func (g *Gateway) Middleware(next http.Handler) http.Handler {
	h := &plainHandler{next}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.servedReceipt(w, r) {
			return
		}
		path := r.URL.EscapedPath()
		rt, ok := g.policy.Load().byPath.Find(r.Method, path)
		if !ok {
			next.ServeHTTP(w, r)
			return
		}
		q := g.newRequest(rt, w, r, h)
		q.client.Path = path
		q.serve()
	})
}

type plainHandler struct{ http.Handler }

func (h *plainHandler) Next(w http.ResponseWriter, r *http.Request) (cutOff bool, err error) {
	h.ServeHTTP(w, r)
	return false, nil
}

var errUnreachable = errors.New("the backend could not be reached")

// neverSent reports whether the proxy failed before the backend could have had the request.
func neverSent(err error) bool {
	if !errors.Is(err, errUnreachable) {
		return false
	}
	op, _ := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || op != nil && op.Op == "dial"
}

// Proxy is Middleware for a reverse proxy. forward sends a request to its
// route's backend URL, and returns an error only if it has written nothing.
// Its request's context outlasts a client that leaves, and it may be called
// after the client has been answered, to refresh a stale copy. A request that
// matches no route gets a 404, and CONNECT a 405.
func (g *Gateway) Proxy(forward func(w http.ResponseWriter, r *http.Request, to *url.URL) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.servedReceipt(w, r) {
			return
		}
		if r.Method == http.MethodConnect { // a backend that said 200 would take the connection for a tunnel
			w.Header().Set("Allow", "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS")
			http.Error(w, "This proxy opens no tunnels.", http.StatusMethodNotAllowed)
			return
		}
		path := r.URL.EscapedPath()
		rt, ok := g.policy.Load().byPath.Find(r.Method, path)
		if !ok {
			http.NotFound(w, r)
			return
		}
		q := g.newRequest(rt, w, r, &proxied{forward: forward, to: rt.proxyTo})
		q.client.Path = path
		q.serve()
	})
}

type proxied struct {
	forward func(http.ResponseWriter, *http.Request, *url.URL) error
	to      *url.URL
}

func (p *proxied) Next(w http.ResponseWriter, r *http.Request) (cutOff bool, err error) {
	if p.to == nil {
		return false, fmt.Errorf("%w: it has no url", errUnreachable)
	}
	if err := p.forward(w, r, p.to); err != nil {
		return false, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	return false, nil
}
