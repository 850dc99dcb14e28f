package responsecache

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/responsecache/internal/rfc9111"
)

// screen returns whose copy r may have, "" meaning everyone's, or else the
// Cache-Status that says why it has none.
func (p *Policy) screen(r *http.Request) (owner, bypass string) {
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		return "", "fwd=method"
	case r.ContentLength != 0:
		return "", "fwd=bypass; detail=request-body"
	case len(r.Header["Upgrade"]) > 0 && r.Header.Get("Upgrade") != "h2c":
		return "", "fwd=bypass; detail=upgrade"
	case len(r.Header["If-Match"])+len(r.Header["If-Unmodified-Since"]) > 0:
		return "", "fwd=bypass; detail=precondition"
	case p.Per != nil:
		if owner = p.Per(r); owner == "" {
			return "", "fwd=bypass; detail=no-per-value"
		}
	case !p.Public && p.hasCredentials(r):
		return "", "fwd=bypass; detail=credentials"
	}
	return owner, ""
}

func (p *Policy) hasCredentials(r *http.Request) bool {
	for _, name := range p.CredentialHeaders {
		if len(r.Header[name]) > 0 {
			return true
		}
	}
	// Request.Cookie is no use here: it skips cookies that other parsers accept.
	for _, line := range r.Header["Cookie"] {
		for pair := range strings.FieldsFuncSeq(line, func(c rune) bool { return c == ';' || c == ',' }) {
			name, _, _ := strings.Cut(pair, "=")
			if p.isCredentialCookie(strings.TrimSpace(name)) {
				return true
			}
		}
	}
	return p.Identified != nil && p.Identified(r)
}

func (p *Policy) isCredentialCookie(name string) bool {
	return len(p.CredentialCookies) == 0 ||
		slices.ContainsFunc(p.CredentialCookies, func(credential string) bool { return strings.EqualFold(name, credential) })
}

// markedPersonal reports whether outer middleware has made a response one
// user's own, as CSRF middleware does with a token that the handler repeats.
// A route that says who shares its copies knows better.
func (p *Policy) markedPersonal(h http.Header) bool {
	if p.Public || p.Per != nil {
		return false
	}
	d := rfc9111.ParseDirectives(h)
	return d.Private || d.NoStore || slices.ContainsFunc(h["Set-Cookie"], func(cookie string) bool {
		name, _, _ := strings.Cut(cookie, "=")
		return p.isCredentialCookie(strings.TrimSpace(name))
	})
}

// pass sends r to the origin and stores nothing. A write that succeeds
// outdates its own URL and those that it points to (RFC 9111, 4.4).
func (rt *Route) pass(ctx context.Context, w http.ResponseWriter, r *http.Request, origin Origin, attempt Attempt, status string) error {
	out := &relay{ResponseWriter: w, before: func(code int) {
		h := w.Header()
		delete(h, tagsHeader)
		addStatus(h, status)
		if !isSafe(r.Method) && code < http.StatusBadRequest {
			rt.cache.Invalidate(ctx, Change{Paths: outdatedPaths(r, h)})
		}
	}}
	err := origin.Fetch(ctx, out, r, attempt)
	switch {
	case err == nil:
		out.announce(http.StatusOK)
	case out.before == nil:
		panic(http.ErrAbortHandler)
	default:
		addStatus(w.Header(), status)
	}
	return err
}

func isSafe(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions || method == http.MethodTrace
}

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
