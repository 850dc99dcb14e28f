package responsecache

import (
	"net/http"
	"strings"

	"github.com/snowshed/snowshed/responsecache/internal/rfc9111"
	"github.com/snowshed/snowshed/responsecache/internal/store"
)

// wishes are those of a request's cache directives that the route honours.
type wishes struct{ *rfc9111.Directives }

var noWishes = wishes{&rfc9111.Directives{}}

func (p *Policy) wishesOf(r *http.Request) wishes {
	if len(r.Header["Cache-Control"]) == 0 {
		if p.AllowNoCache && strings.EqualFold(r.Header.Get("Pragma"), "no-cache") {
			return wishes{&rfc9111.Directives{NoCache: true}}
		}
		return noWishes
	}
	d := rfc9111.ParseDirectives(r.Header)
	if !p.AllowNoCache { // these two cannot get a request past a fresh copy
		d = rfc9111.Directives{NoStore: d.NoStore, OnlyIfCached: d.OnlyIfCached}
	}
	return wishes{&d}
}

// accept reports whether c answers the request with no further ado.
func (w wishes) accept(c store.Copy) bool {
	if c.Entry == nil || w.refuse(c) {
		return false
	}
	window := min(w.MaxStale.Duration, max(c.Life.WhileRefreshing, c.Life.IfError))
	return c.Fresh() || c.FreshFor <= 0 && c.FreshFor+window > 0 && !c.AfterFailedWrite()
}

// refuse reports whether the client has ruled c out.
func (w wishes) refuse(c store.Copy) bool {
	if w.NoCache || c.Entry == nil {
		return w.NoCache
	}
	return w.MaxAge.Set && headOf(c.Entry).age+c.Age >= w.MaxAge.Duration || w.MinFresh.Set && c.FreshFor < w.MinFresh.Duration
}
