package chain

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/snowshed/snowshed/internal/bloom"
	"github.com/snowshed/snowshed/internal/changes"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/pages"
)

// Filter is a running existence filter. It outlives a reload that changes nothing but its IDs function.
type Filter struct {
	*bloom.Filter
	url string
	cfg atomic.Pointer[bloom.Config]
}

// AddFilter takes over old, which may be nil, if it has the same settings. With no IDs, they are read from url.
func (p *Policy) AddFilter(cfg bloom.Config, url string, old *Filter) (err error) {
	if cfg.IDs == nil {
		cfg.IDs = bloom.FromURL(url)
	}
	if old != nil && old.url == url {
		if was := old.cfg.Load(); was.Capacity == cfg.Capacity && was.FalsePositives == cfg.FalsePositives && was.RebuildEvery == cfg.RebuildEvery {
			p.Filters[cfg.Name] = old
			p.OnCommit(func() { old.cfg.Store(&cfg) })
			return nil
		}
	}
	f, inForce := &Filter{url: url}, p.inForce
	f.cfg.Store(new(cfg))
	cfg.Link, cfg.Logger = p.Engine.Link, p.Engine.Log
	cfg.IDs = func(ctx context.Context) iter.Seq2[string, error] {
		select {
		case <-inForce: // until then, new ids go to the filter that this one replaces
			return f.cfg.Load().IDs(ctx)
		case <-ctx.Done():
			return func(yield func(string, error) bool) { yield("", ctx.Err()) }
		}
	}
	f.Filter, err = bloom.New(cfg)
	if err != nil {
		return err
	}
	p.Filters[cfg.Name] = f
	if old != nil && old.url != url { // the fleet's bits came from the old source
		p.OnCommit(func() { f.Distrust(context.Background()) })
	}
	return nil
}

// ApplyChange takes in what was written behind the API's back, and reports whether Redis has it.
func (e *Engine) ApplyChange(ctx context.Context, c changes.Change) (shared bool) {
	for name, ids := range c.Created {
		if f := e.Policy.Load().Filters[name]; f != nil {
			f.Add(ctx, ids...)
			c.Invalidate = slices.Concat(c.Invalidate, CreatedTags(name, ids...))
		} else {
			e.Log.Warn("the change stream names an unknown filter", "filter", name)
		}
	}
	return e.Cache.Invalidate(ctx, httpcache.Change{Tags: c.Invalidate, StaleTags: c.Expire})
}

// Exists ties a path parameter to an existence filter.
type Exists struct {
	Filter      *Filter
	Name, Param string
}

// filter refuses an id that is known not to exist.
func (q *run) filter(hasCopy bool) *refusal {
	rt := q.route
	if rt.Exists == nil || hasCopy || rt.Mode == Off || q.origin == Refresh || q.predicted() {
		return nil
	}
	// On a route for any method, a write may be what creates the id. So may one that waits in the journal.
	mustExist := q.reads() || rt.Match.Method != "" && rt.Creates == nil && !q.write.isBehindBacklog()
	if mustExist && rt.Exists.Filter.Absent(&q.ctx, q.client.Param(rt.Exists.Param)) {
		return &refusal{outcome: Rejected, page: pages.Page{Kind: pages.NotFound}}
	}
	return nil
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

func (q *run) notFoundTags() []string {
	exists := q.route.Exists
	if exists == nil {
		return nil
	}
	id := q.client.Param(exists.Param)
	return append(idTags(exists.Name, id, bloom.Keys(id)...), anyIDTag(exists.Name))
}

// maxCreatedTags keeps a bulk import from invalidating a tag for each of its ids.
const maxCreatedTags = 64

// CreatedTags are those of the cached 404s that new ids make wrong. An id of "" is unknown.
func CreatedTags(filterName string, ids ...string) (tags []string) {
	if len(ids) > maxCreatedTags || slices.Contains(ids, "") {
		return []string{anyIDTag(filterName)}
	}
	for _, id := range ids {
		tags = append(tags, idTags(filterName, id, bloom.Key(id))...)
	}
	return tags
}
