package gateway

import (
	"context"
	"fmt"

	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/internal/httpcache"
)

func (g *Gateway) filterNamed(name string) (*chain.Filter, error) {
	if f := g.policy.Load().Filters[name]; f != nil {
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
		g.engine.Cache.Invalidate(ctx, httpcache.Change{Tags: chain.CreatedTags(filterName, ids...)})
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
	g.engine.Cache.Invalidate(ctx, httpcache.Change{Tags: chain.CreatedTags(filterName, "")})
	return f.Rebuild(ctx)
}
