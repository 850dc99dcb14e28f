package responsecache

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/snowshed/snowshed/internal/httpx"
)

// passCall is one call of the origin whose response goes straight to the client.
type passCall struct {
	relay
	sent, forwarded atomic.Bool
	gaveUp          bool
}

func (p *passCall) forward()      { p.forwarded.Store(true) }
func (p *passCall) hasSent() bool { return p.sent.Load() }

func (p *passCall) giveUp(error) Answer {
	p.gaveUp = true
	return Answer{}
}

// pass sends r to the origin and stores nothing.
func (rt *Route) pass(ctx context.Context, w http.ResponseWriter, r *http.Request, origin Origin, attempt Attempt, cacheStatus string) (Answer, error) {
	call := &passCall{}
	call.relay = relay{ResponseWriter: w, before: func(status int) {
		call.sent.Store(true)
		h := w.Header()
		delete(h, tagsHeader)
		rt.addStatus(h, cacheStatus)
		if !httpx.IsSafe(r.Method) && status < http.StatusBadRequest {
			rt.cache.Invalidate(ctx, Change{Paths: outdatedPaths(r, h)})
		}
	}}
	attempt.call = call
	err := origin.Fetch(ctx, &call.relay, r, attempt)
	switch {
	case err == nil:
		call.announce(http.StatusOK)
	case call.hasSent(), call.gaveUp:
	case call.forwarded.Load():
		rt.addStatus(w.Header(), cacheStatus)
	case cacheStatus != "":
		rt.addStatus(w.Header(), refusedStatus)
	}
	return Answer{Sent: err != nil && call.hasSent()}, err
}

// outdatedPaths are the path of a write, and those that its response points to (RFC 9111, 4.4).
func outdatedPaths(r *http.Request, response http.Header) []string {
	paths := []string{r.URL.EscapedPath()}
	base := &url.URL{Host: r.Host, Path: r.URL.Path, RawPath: r.URL.RawPath}
	for _, name := range []string{"Location", "Content-Location"} {
		if value := response.Get(name); value != "" {
			if to, err := base.Parse(value); err == nil && strings.EqualFold(to.Host, r.Host) {
				paths = append(paths, to.EscapedPath())
			}
		}
	}
	return paths
}
