package gateway

import (
	"context"
	"fmt"

	"github.com/snowshed/snowshed/internal/httpcache"
)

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
	g.engine.Cache.Invalidate(ctx, httpcache.Change{StaleTags: tags})
	return nil
}

// Purge names cached copies to remove.
type Purge struct {
	Tags []string `json:"tags,omitempty"`
	// URLs are paths or whole URLs. Each stands for its path, with every host, query and fragment.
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
	change := httpcache.Change{Tags: what.Tags, Routes: what.Routes}
	for _, text := range what.URLs {
		path, ok := httpcache.PathOf(text)
		if !ok {
			return false, fmt.Errorf("gateway: %q is neither a URL nor a path that starts with /", text)
		}
		change.Paths = append(change.Paths, path)
	}
	for _, name := range what.Routes {
		if !g.engine.HasRoute(name) {
			return false, fmt.Errorf("gateway: no route is named %q", name)
		}
	}
	return g.engine.Cache.Invalidate(ctx, change), nil
}
