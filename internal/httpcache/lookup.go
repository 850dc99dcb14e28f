package httpcache

import (
	"context"
	"net/http"

	"github.com/snowshed/snowshed/internal/httpcache/store"
	"github.com/snowshed/snowshed/internal/httpx"
)

// Answer says what the cache has sent to a client.
type Answer struct {
	Source Source
	// Status is 0 if the cache has sent nothing of its own.
	Status int
	// Refreshing says that a stale copy stood in because another request is rebuilding it.
	Refreshing bool
	// Lost says that the client read so slowly that the body had to be freed. The caller must abort the connection.
	Lost bool
}

// Source is where an answer came from.
type Source int

// The sources of an answer.
const (
	FromHandler Source = iota
	FreshCopy
	StaleCopy
	NotCached // a 504 for a request that allowed only a copy
)

// Client tells clients apart when slow ones must be cut. It is asked only before a large body is sent.
type Client interface{ Caller() string }

// A Lookup is what memory holds for one request. If it is a Hit, call Send, and otherwise Join.
type Lookup struct {
	lookup
	found  store.Copy
	bypass string // the Cache-Status of a request that may not use the cache
}

// lookup is a request with its key.
type lookup struct {
	route      *Route
	w          http.ResponseWriter
	r          *http.Request
	from       Client // if nil, the peer's address stands for it
	directives requestDirectives

	fields  fieldSet
	reads   bool   // it changes nothing
	content string // the digest of a Query
	owner   string // its Per value
	anySite bool   // it is a warm-up for every scheme and port
	client  string // see clientFor

	key   cacheKey
	level keyLevel
	vary  []string // what the key adds above plainKey
}

// Lookup finds r's copy in memory. ctx is r's context or one derived from it. from and query may be nil.
func (rt *Route) Lookup(ctx context.Context, w http.ResponseWriter, r *http.Request, from Client, query *Query) (l Lookup) {
	l.route, l.w, l.r, l.from, l.directives = rt, w, r, from, noDirectives
	l.fields, l.reads = rt.fieldsOf(r.Header), query != nil || httpx.IsSafe(r.Method)
	l.owner, l.bypass = rt.ownerOf(r, l.fields, query)
	if l.bypass == "" {
		if query != nil {
			l.content = query.digest(r)
		}
		l.key = l.keyFor(false)
		rt.hot.Add(l.key.url)
	}
	if rt.policy.Shadow {
		return l
	}
	l.directives = rt.policy.directivesOf(r, l.fields)
	if l.bypass == "" {
		l.found = l.peek(ctx)
	}
	return l
}

// Hit reports whether the cache can answer at once.
func (l *Lookup) Hit() bool {
	return l.directives.accept(l.found) || l.bypass != "" && l.directives.OnlyIfCached && l.reads
}

// Keyed reports whether the request may use the cache.
func (l *Lookup) Keyed() bool { return l.bypass == "" }

// HasCopy reports whether memory holds a copy, however old.
func (l *Lookup) HasCopy() bool { return l.found.Entry != nil }

// Send answers a Hit.
func (l *Lookup) Send() Answer {
	if l.bypass != "" {
		return l.sendNotCached()
	}
	counted := l.serverCounts()
	return l.hit(take(&l.found), counted)
}

// take lets go of a copy, which a slow client would otherwise keep in memory.
func take(held *store.Copy) store.Copy {
	c := *held
	*held = store.Copy{}
	return c
}

// current applies today's TTL to a copy that may have been stored under a longer one.
func (rt *Route) current(c store.Copy, h *head) store.Copy {
	if h.Basis == statedFreshness || h.Basis == routeTTL && c.Age < rt.policy.TTL {
		return c
	}
	if oldest := rt.policy.oldestFresh(h.Basis); c.Age >= oldest {
		c.Shorten(oldest)
		c.FreshFor = min(c.FreshFor, oldest-c.Age)
	}
	return c
}

// hit sends c. See setHitHeaders for counted.
func (v *lookup) hit(c store.Copy, counted bool) Answer {
	v.route.cache.store.Slide(c)
	v.setHitHeaders(c, counted)
	return v.send(sourceOf(c), c.Entry)
}

func sourceOf(c store.Copy) Source {
	if c.FreshFor <= 0 || c.Demoted() {
		return StaleCopy
	}
	return FreshCopy
}

func (v *lookup) sendNotCached() Answer {
	v.route.addStatus(v.w.Header(), "detail=only-if-cached")
	v.w.WriteHeader(http.StatusGatewayTimeout)
	return Answer{Source: NotCached, Status: http.StatusGatewayTimeout}
}
