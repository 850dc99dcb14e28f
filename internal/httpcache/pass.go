package httpcache

import (
	"net/http"
	"net/url"
	"strings"
	"time"
)

// pass returns the writer of a response that goes straight to the client.
func (f *Fill) pass() http.ResponseWriter {
	requested := time.Now()
	f.passing = relay{ResponseWriter: f.w, before: func(status int) {
		f.sent.Store(true)
		h := f.w.Header()
		delete(h, tagsHeader)
		if f.route.policy.Shadow {
			f.noteInShadow(status, requested)
		} else {
			f.route.addStatus(h, f.forwarded)
		}
		if !f.reads && status < http.StatusBadRequest {
			f.route.cache.Invalidate(f.ctx, Change{Paths: outdatedPaths(f.r, h)})
		}
	}}
	return &f.passing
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
