package chain

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
)

// Proxy is gateway.Gateway.Proxy.
func (e *Engine) Proxy(forward func(http.ResponseWriter, *http.Request, *url.URL) error) http.Handler {
	e.forward.Store(&forward)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if e.servedReceipt(w, r) {
			return
		}
		if r.Method == http.MethodConnect { // a backend that said 200 would take the connection for a tunnel
			w.Header().Set("Allow", "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS")
			http.Error(w, "This proxy opens no tunnels.", http.StatusMethodNotAllowed)
			return
		}
		own, alikes := e.targetsAt(r)
		if own.route == nil {
			http.NotFound(w, r)
			return
		}
		h := &proxied{forward: forward, to: own.route.ProxyTo}
		if !e.tryServe(own, alikes, w, r, h) {
			if _, err := h.Next(w, r); err != nil {
				w.WriteHeader(http.StatusBadGateway)
			}
		}
	})
}

// proxied is the one handler that can run after its request has returned: frameworks reuse what they hand to theirs.
type proxied struct {
	forward func(http.ResponseWriter, *http.Request, *url.URL) error
	to      *url.URL
}

func (q *run) isProxied() bool {
	_, ok := q.handler.(*proxied)
	return ok
}

var errUnreachable = errors.New("the backend could not be reached")

func (p *proxied) Next(w http.ResponseWriter, r *http.Request) (cutOff bool, err error) {
	if p.to == nil {
		return false, fmt.Errorf("%w: it has no url", errUnreachable)
	}
	if err := p.forward(w, r, p.to); err != nil {
		return false, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	return false, nil
}

// neverSent reports whether the proxy failed before the backend could have had the request.
func neverSent(err error) bool {
	if !errors.Is(err, errUnreachable) {
		return false
	}
	op, _ := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || op != nil && op.Op == "dial"
}
