package gateway

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/responsecache"
)

// minLateCommit is the least time for which a write that was cut short is expected to commit yet.
const minLateCommit = 8 * time.Second

// outdates reports whether the request, if it succeeds, changes what is cached or filtered.
func (q *request) outdates() bool {
	rt := q.route
	declared := len(rt.invalidates)+len(rt.expires) > 0 || rt.creates != nil
	return declared && rt.match.Method != "" || (declared || rt.cache != nil) && !httpx.IsSafe(q.method)
}

// announceWrite tells the filter and the cache what a request has written, in
// every mode, since other routes may be enforced. status is 0 if the handler
// gave none; uncertain says that the write may still be under way.
func (q *request) announceWrite(status int, response http.Header, uncertain bool) {
	if !q.outdates() || status/100 == 4 && !uncertain {
		return
	}
	rt := q.route
	lateCommit := max(rt.Timeout, minLateCommit)
	tags := q.expand(rt.invalidates)
	if rt.creates != nil {
		id := q.createdID(response)
		tags = append(tags, createdTags(rt.Creates.Filter, id)...)
		f := cmp.Or(q.gateway.policy.Load().filters[rt.Creates.Filter], rt.creates) // a reload may have replaced it
		if id != "" {
			f.Add(q, id)
		} else {
			f.Distrust(q)
			if uncertain {
				f.DistrustAgain(lateCommit)
			}
		}
	}

	var paths []string
	if rt.cache != nil {
		paths = []string{q.client.HTTP.URL.EscapedPath()}
	}
	change := responsecache.Change{Tags: tags, StaleTags: q.expand(rt.expires)}
	if status == 0 || status >= http.StatusBadRequest {
		// It may not have committed, so the copies must still stand in for a backend that is down.
		change = responsecache.Change{FailedTags: change.Tags, StaleTags: change.StaleTags, FailedPaths: paths}
	} else if uncertain { // the cache outdates the path of a success itself, but only once
		change.Paths = paths
	}
	if uncertain {
		change.AgainAfter = lateCommit
	}
	q.gateway.cache.Invalidate(q, change)
}

func (q *request) createdID(response http.Header) string {
	switch from := client.ParseSelector(q.route.Creates.From); from.Kind {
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
