package httpcache

import (
	"net/http"

	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
)

// A copy that is kept for one person is a private cache's, so "private" does
// not forbid it. A Per value alone does not make it so: many people have the same
// Accept-Language, or no cookie but theme=dark.

// obeyed returns the directives of a response that the request's copy obeys. ignored says
// that the route sets them all aside, and Expires and Set-Cookie too.
func (v *lookup) obeyed(h http.Header) (d rfc9111.Directives, ignored bool) {
	p := &v.route.policy
	personal := v.owner != "" && p.Personal != nil && p.Personal(v.r)
	// A cookie that is set for someone unknown may begin a session, which the page then belongs to.
	if p.IgnoreCacheControl && v.owner != "" && (personal || len(h["Set-Cookie"]) == 0) {
		return d, true
	}
	d = p.directives(h)
	d.Private = d.Private && !personal
	return d, false
}
