package httpcache

import (
	"net/http"
	"strings"

	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// requestDirectives are those of a request's cache directives that the route honours.
type requestDirectives struct{ *rfc9111.Directives }

var noDirectives = requestDirectives{&rfc9111.Directives{}}

func (p *Policy) directivesOf(r *http.Request, fields fieldSet) requestDirectives {
	if !fields.has(hasDirectives) {
		return noDirectives
	}
	if len(r.Header["Cache-Control"]) == 0 {
		if p.AllowNoCache && strings.EqualFold(r.Header.Get("Pragma"), "no-cache") {
			return requestDirectives{&rfc9111.Directives{NoCache: true}}
		}
		return noDirectives
	}
	d := rfc9111.ParseDirectives(r.Header)
	if !p.AllowNoCache { // these two cannot get a request past a fresh copy
		d = rfc9111.Directives{NoStore: d.NoStore, OnlyIfCached: d.OnlyIfCached}
	}
	return requestDirectives{&d}
}

// accept reports whether c answers the request without a call of the origin.
func (d requestDirectives) accept(c store.Copy) bool {
	if c.Entry == nil || d.refuse(c) {
		return false
	}
	window := min(d.MaxStale.Duration, max(c.Life.WhileRefreshing, c.Life.IfError))
	return c.Fresh() || c.FreshFor <= 0 && c.FreshFor+window > 0 && !c.Demoted()
}

// refuse reports whether the client has ruled c out.
func (d requestDirectives) refuse(c store.Copy) bool {
	if d.NoCache || c.Entry == nil {
		return d.NoCache
	}
	return d.MaxAge.Set && headOf(c.Entry).Age+c.Age >= d.MaxAge.Duration || d.MinFresh.Set && c.FreshFor < d.MinFresh.Duration
}
