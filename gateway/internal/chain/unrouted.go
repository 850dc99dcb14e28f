package chain

import (
	"net/http"

	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/httpx"
)

// serveUnrouted runs a write that has no route, if it changes a page that some
// route caches, and then ends that page's copies. Otherwise it does nothing and returns false.
func (e *Engine) serveUnrouted(w http.ResponseWriter, r *http.Request, h invoke.Handler) bool {
	if httpx.IsSafe(r.Method) {
		return false
	}
	var paths []string
	if path := r.URL.EscapedPath(); e.Policy.Load().changesCachedPath(r.Method, path) {
		paths = []string{path}
	}
	own := e.writerTags(r)
	if paths == nil && own == nil {
		return false
	}
	answer := &statusWriter{ResponseWriter: w}
	defer func() {
		switch {
		case answer.status == 0, answer.status >= http.StatusInternalServerError:
			e.Cache.Invalidate(r.Context(), httpcache.Change{FailedPaths: paths, FailedTags: own})
		case answer.status < http.StatusBadRequest:
			e.Cache.Invalidate(r.Context(), httpcache.Change{Paths: paths, FailedTags: own})
		}
	}()
	_, _ = h.Next(answer, r) // an error has been rendered, and the adapter returns it
	answer.note(http.StatusOK)
	return true
}
