package chain

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/httpx"
)

// minLateCommit is the least time for which a write that was cut short is expected to commit yet.
const minLateCommit = 8 * time.Second

// Creates says where the id that a write adds to a filter is found.
type Creates struct {
	Filter *Filter
	Name   string
	From   client.Selector
}

// outdates reports whether a request, if it succeeds, changes what is cached or filtered.
func (rt *Route) outdates(method string) bool {
	declared := len(rt.Invalidates)+len(rt.Expires) > 0 || rt.Creates != nil
	return declared && rt.Match.Method != "" || (declared || rt.Cache != nil) && !httpx.IsSafe(method)
}

// changesCachedPath reports whether a request changes a page that another route
// caches, as PUT /products/7 does to GET /products/:id. A POST may be only a query.
func (p *Policy) changesCachedPath(method, path string) bool {
	if method != http.MethodPut && method != http.MethodPatch && method != http.MethodDelete {
		return false
	}
	reader := p.ForPath(http.MethodGet, path)
	return reader != nil && reader.Cache != nil
}

// outdatedPaths holds the request's path if a success ends its copies. With expires, the owner wants them kept.
func (q *run) outdatedPaths() []string {
	if q.reads() && !q.route.outdates(q.meaning()) {
		return nil
	}
	rt, path := q.route, cmp.Or(q.client.Path, q.client.HTTP.URL.EscapedPath())
	if rt.Cache != nil || len(rt.Expires) == 0 && rt.Policy.changesCachedPath(q.method, path) {
		return []string{path}
	}
	return nil
}

// outdates is Route.outdates, also for a request that changes another route's page.
func (q *run) outdates() bool {
	return q.route.outdates(q.meaning()) || q.outdatedPaths() != nil || q.outdatedOwn() != nil
}

// outdatedOwn holds the tags of the caller's own pages, if the request is a write.
func (q *run) outdatedOwn() []string {
	if q.reads() {
		return nil
	}
	return q.engine.writerTags(q.client.HTTP)
}

// writerTags join the writes of r's caller to that caller's copies on routes with OwnPages, so that
// the page after a form shows what it did. The copies remain for an outage.
func (e *Engine) writerTags(r *http.Request) (tags []string) {
	if !e.OwnPages.Load() {
		return nil
	}
	// Sessions share 65,536 tags, so that invented ones cannot fill Redis.
	if session := e.Policy.Load().Reader.Session(r); session != "" {
		tags = append(tags, "\x00writes of session "+session[:2])
	}
	if id := client.IdentityOf(r.Context()).ID; id != "" {
		tags = append(tags, "\x00writes of user "+id)
	}
	return tags
}

// announceWrite tells the filter and the cache what a request has written, in
// every mode, since other routes may be enforced. status is 0 if the handler
// gave none; uncertain says that the write may still be under way.
func (q *run) announceWrite(status int, response http.Header, uncertain bool) {
	rt := q.route
	if !q.outdates() || status/100 == 4 && !uncertain {
		return
	}
	lateCommit := max(rt.Timeout, minLateCommit)
	tags := q.expand(rt.Invalidates)
	if rt.Creates != nil {
		id := q.createdID(response)
		tags = append(tags, CreatedTags(rt.Creates.Name, id)...)
		f := cmp.Or(q.engine.Policy.Load().Filters[rt.Creates.Name], rt.Creates.Filter) // a reload may have replaced it
		if id != "" {
			f.Add(&q.ctx, id)
		} else {
			f.Distrust(&q.ctx)
			if uncertain {
				f.DistrustAgain(lateCommit)
			}
		}
	}

	paths := q.outdatedPaths()
	change := httpcache.Change{Tags: tags, StaleTags: q.expand(rt.Expires)}
	if status == 0 || status >= http.StatusBadRequest {
		// It may not have committed, so the copies must still stand in for a backend that is down.
		change = httpcache.Change{FailedTags: change.Tags, StaleTags: change.StaleTags, FailedPaths: paths}
	} else if uncertain || q.fill == nil { // a fill outdates the path of a success itself, but only once
		change.Paths = paths
	}
	change.FailedTags = append(change.FailedTags, q.outdatedOwn()...)
	if uncertain {
		change.AgainAfter = lateCommit
	}
	q.engine.Cache.Invalidate(&q.ctx, change)
}

func (q *run) createdID(response http.Header) string {
	switch from := q.route.Creates.From; from.Kind {
	case "param":
		return q.client.Param(from.Name)
	case "header":
		return response.Get(from.Name)
	}
	location, err := url.Parse(response.Get("Location"))
	if err != nil || location.Path == "" {
		return ""
	}
	id, _ := url.PathUnescape(path.Base(location.EscapedPath()))
	return id
}
