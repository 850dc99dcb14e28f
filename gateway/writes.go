package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"time"

	"github.com/snowshed/snowshed/responsecache"
)

// minLateCommit is the least time for which a write that was cut short is expected to commit yet.
const minLateCommit = 8 * time.Second

// outdates reports whether the request, if it succeeds, changes what is cached or filtered.
func (x *exchange) outdates() bool {
	rt := x.route
	declared := len(rt.invalidates)+len(rt.expires) > 0 || rt.creates != nil
	return declared && rt.match.Method != "" || (declared || rt.cache != nil) && isWrite(x.r.Method)
}

// announceWrite tells the filter and the cache what a request has written, in
// every mode, since other routes may be enforced. status is 0 if the handler
// gave none; uncertain says that the write may still be under way.
func (x *exchange) announceWrite(status int, response http.Header, uncertain bool) {
	if !x.outdates() || status/100 == 4 && !uncertain {
		return
	}
	rt := x.route
	lateCommit := max(rt.Timeout, minLateCommit)
	if rt.creates != nil {
		f := cmp.Or(x.gateway.policy.Load().filters[rt.Creates.Filter], rt.creates) // a reload may have replaced it
		if id := x.createdID(response); id != "" {
			f.Add(x, id)
		} else {
			f.Distrust(x)
			if uncertain {
				f.DistrustAgain(lateCommit)
			}
		}
	}
	change := responsecache.Change{Tags: x.expand(rt.invalidates), StaleTags: x.expand(rt.expires)}
	if uncertain {
		change.AgainAfter = lateCommit
		if rt.cache != nil { // the cache sees only the writes that answer
			change.Paths = []string{x.r.URL.EscapedPath()}
		}
	}
	x.gateway.cache.Invalidate(x, change)
}

func (x *exchange) createdID(response http.Header) string {
	switch from := parseSelector(x.route.Creates.From); from.kind {
	case "param":
		return x.param(from.name)
	case "header":
		return response.Get(from.name)
	}
	location, err := url.Parse(response.Get("Location"))
	if err != nil || location.Path == "" {
		return ""
	}
	id, _ := url.PathUnescape(path.Base(location.EscapedPath()))
	return id
}

// Invalidate removes the copies that carry any of tags, so that they are not
// served again, even as stale. Call it after the write has committed. Losing
// Redis is no error: the other instances are told when it is back.
func (g *Gateway) Invalidate(ctx context.Context, tags ...string) error {
	_, err := g.Purge(ctx, Purge{Tags: tags})
	return err
}

// Expire is Invalidate that leaves the copies usable as stale ones.
func (g *Gateway) Expire(ctx context.Context, tags ...string) error {
	if g.closed.Load() {
		return ErrShutdown
	}
	g.cache.Invalidate(ctx, responsecache.Change{StaleTags: tags})
	return nil
}

// Purge names cached copies to remove.
type Purge struct {
	Tags []string `json:"tags,omitempty"`
	// URLs are paths or whole URLs. Each stands for its path, with every host and query.
	URLs []string `json:"urls,omitempty"`
	// Routes are names of routes.
	Routes []string `json:"routes,omitempty"`
}

// Purge removes copies from this instance at once. fleetWide is false if Redis
// is away; the other instances then follow when it is back.
func (g *Gateway) Purge(ctx context.Context, what Purge) (fleetWide bool, err error) {
	if g.closed.Load() {
		return false, ErrShutdown
	}
	change := responsecache.Change{Tags: what.Tags, Routes: what.Routes}
	for _, text := range what.URLs {
		u, err := url.ParseRequestURI(text)
		if err != nil || u.Opaque != "" {
			return false, fmt.Errorf("gateway: %q is neither a URL nor a path that starts with /", text)
		}
		change.Paths = append(change.Paths, cmp.Or(u.EscapedPath(), "/"))
	}
	for _, name := range what.Routes {
		if !g.hasRoute(name) {
			return false, fmt.Errorf("gateway: no route is named %q", name)
		}
	}
	return g.cache.Invalidate(ctx, change), nil
}
