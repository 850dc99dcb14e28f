package gateway

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/snowshed/snowshed/internal/bloom"
	"github.com/snowshed/snowshed/internal/changes"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/responsecache"
)

// filter is a running existence filter. It outlives a reload that changes
// nothing but its IDs function.
type filter struct {
	*bloom.Filter
	cfg atomic.Pointer[Filter]
}

func (b builder) filter(name string, cfg Filter, old *filter) (f *filter, err error) {
	if cfg.IDs == nil {
		cfg.IDs = bloom.FromURL(cfg.URL)
	}
	if old != nil {
		was := old.cfg.Load()
		if was.Capacity == cfg.Capacity && was.FalsePositives == cfg.FalsePositives && was.RebuildEvery == cfg.RebuildEvery && was.URL == cfg.URL {
			b.later(func() { old.cfg.Store(&cfg) })
			return old, nil
		}
	}
	g, live := b.policy.gateway, b.policy.live
	f = &filter{}
	f.cfg.Store(&cfg)
	f.Filter, err = bloom.New(bloom.Config{
		Link: g.link, Name: name, Logger: g.log,
		Capacity: cfg.Capacity, FalsePositives: cfg.FalsePositives, RebuildEvery: cfg.RebuildEvery,
		IDs: func(ctx context.Context) iter.Seq2[string, error] {
			select {
			case <-live: // until then, new ids go to the filter that this one replaces
				return f.cfg.Load().IDs(ctx)
			case <-ctx.Done():
				return func(yield func(string, error) bool) { yield("", ctx.Err()) }
			}
		},
	})
	if err == nil && old != nil && old.cfg.Load().URL != cfg.URL { // the fleet's bits came from the old source
		b.later(func() { f.Distrust(context.Background()) })
	}
	return f, err
}

// closeFilters stops those of p's filters that other does not use.
func (p *policy) closeFilters(other *policy) {
	for name, f := range p.filters {
		if other.filters[name] != f {
			f.Close()
		}
	}
}

// absent reports whether the route's filter knows that the request's id does not
// exist. On a route for any method, a write may be what creates it.
func (q *request) absent(ctx context.Context) bool {
	rt := q.route
	mustExist := httpx.IsSafe(q.method) || rt.match.Method != "" && rt.creates == nil
	return rt.exists != nil && mustExist && rt.exists.Absent(ctx, q.client.Param(rt.Exists.Param))
}

// A cached 404 on a route with exists has a tag for any id of its filter, one for
// its id as written, and one for each id that it could be a spelling of. So
// creating 42 removes the 404 of 042. No configured tag holds a newline.
func anyIDTag(filterName string) string { return "\n" + filterName }

func idTags(filterName, id string, keys ...string) []string {
	stem := anyIDTag(filterName) + "\n"
	tags := []string{stem + id}
	for _, key := range keys {
		if key != id {
			tags = append(tags, stem+key)
		}
	}
	return tags
}

func notFoundTags(exists *Exists, match pattern.Match) func(*http.Request) []string {
	if exists == nil {
		return nil
	}
	return func(r *http.Request) []string {
		id := match.Param(r.URL.EscapedPath(), exists.Param)
		return append(idTags(exists.Filter, id, bloom.Keys(id)...), anyIDTag(exists.Filter))
	}
}

// maxCreatedTags keeps a bulk import from invalidating a tag for each of its ids.
const maxCreatedTags = 64

// createdTags are those of the cached 404s that new ids make wrong. An id of "" is unknown.
func createdTags(filterName string, ids ...string) (tags []string) {
	if len(ids) > maxCreatedTags || slices.Contains(ids, "") {
		return []string{anyIDTag(filterName)}
	}
	for _, id := range ids {
		tags = append(tags, idTags(filterName, id, bloom.Key(id))...)
	}
	return tags
}

func (g *Gateway) filterNamed(name string) (*filter, error) {
	if f := g.policy.Load().filters[name]; f != nil {
		return f, nil
	}
	return nil, fmt.Errorf("gateway: no filter is named %q", name)
}

// AddIDs tells a filter of new ids. Call it after they are committed, and
// before their creation is acknowledged.
func (g *Gateway) AddIDs(ctx context.Context, filterName string, ids ...string) error {
	f, err := g.filterNamed(filterName)
	if err == nil {
		f.Add(ctx, ids...)
		g.cache.Invalidate(ctx, responsecache.Change{Tags: createdTags(filterName, ids...)})
	}
	return err
}

// RebuildFilter builds a filter anew from its source, as after a bulk import.
// The old one serves until the new one is whole.
func (g *Gateway) RebuildFilter(ctx context.Context, filterName string) error {
	f, err := g.filterNamed(filterName)
	if err != nil {
		return err
	}
	g.cache.Invalidate(ctx, responsecache.Change{Tags: []string{anyIDTag(filterName)}})
	return f.Rebuild(ctx)
}

// applyChange takes in what was written behind the API's back.
func (g *Gateway) applyChange(ctx context.Context, c changes.Change) (shared bool) {
	for name, ids := range c.Created {
		f, err := g.filterNamed(name)
		if err != nil {
			g.log.Warn("the change stream names an unknown filter", "filter", name)
			continue
		}
		f.Add(ctx, ids...)
		c.Invalidate = slices.Concat(c.Invalidate, createdTags(name, ids...))
	}
	return g.cache.Invalidate(ctx, responsecache.Change{Tags: c.Invalidate, StaleTags: c.Expire})
}
