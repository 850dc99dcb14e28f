package gateway

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/internal/bloom"
	"github.com/snowshed/snowshed/internal/changes"
	"github.com/snowshed/snowshed/internal/httpcache"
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

// closeParts stops those of p's filters and rooms that other does not use.
func (p *policy) closeParts(other *policy) {
	for name, f := range p.filters {
		if other.filters[name] != f {
			f.Close()
		}
	}
	for name, r := range p.rooms {
		if kept := other.rooms[name]; kept == nil || kept.Room != r.Room {
			r.Close()
		}
	}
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
		g.cache.Invalidate(ctx, httpcache.Change{Tags: chain.CreatedTags(filterName, ids...)})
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
	g.cache.Invalidate(ctx, httpcache.Change{Tags: chain.CreatedTags(filterName, "")})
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
		c.Invalidate = slices.Concat(c.Invalidate, chain.CreatedTags(name, ids...))
	}
	return g.cache.Invalidate(ctx, httpcache.Change{Tags: c.Invalidate, StaleTags: c.Expire})
}
