package responsecache

import (
	"context"
	"net/http"

	"github.com/snowshed/snowshed/internal/httpcache/store"
	"github.com/snowshed/snowshed/internal/httpx"
)

// Answer says how a request was answered.
type Answer struct {
	Source Source
	// Status is 0 if the Origin's response was passed on as it came.
	Status int
	// Despite is why a stale copy stood in for the Origin's answer, if it did.
	Despite error
	// Sent, with an error from ServeGated or ShadowGated, says that part of the
	// response has reached the client, so the caller must abort the connection.
	Sent bool
	// Hit says that a copy in memory answered at once, and that the cache has kept
	// neither the context nor the Origin. It is for package gateway.
	Hit bool
}

// Source is where an answer came from.
type Source int

// The sources of an answer.
const (
	FromOrigin Source = iota // this request called the Origin
	FreshCopy
	StaleCopy
)

// Serve answers r from a copy, from another request's rebuild, or from origin.
// After an error nothing has been sent, and the answer is the caller's to
// write. If origin fails once its response is on the way, Serve aborts the
// connection as net/http does, by panicking with http.ErrAbortHandler.
// It does the same to a slow client whose copy had to be freed (see Config.MaxBytes).
//
// ctx is r's context or one derived from it.
func (rt *Route) Serve(ctx context.Context, w http.ResponseWriter, r *http.Request, origin Origin) (Answer, error) {
	return abortIfSent(rt.serve(ctx, &lookup{w: w, r: r, origin: origin}))
}

// ServeGated is Serve for package gateway. It does not abort the connection:
// with an error, Answer.Sent tells the caller to.
func (rt *Route) ServeGated(ctx context.Context, w http.ResponseWriter, r *http.Request, gate Gate) (Answer, error) {
	return rt.serve(ctx, &lookup{w: w, r: r, gate: gate})
}

func abortIfSent(answer Answer, err error) (Answer, error) {
	if answer.Sent {
		panic(http.ErrAbortHandler)
	}
	return answer, err
}

func (rt *Route) serve(ctx context.Context, v *lookup) (Answer, error) {
	r := v.r
	bypass := v.begin(rt)
	v.directives = rt.policy.directivesOf(r, v.fields)
	var found store.Copy
	if bypass == "" {
		if found = v.peek(ctx); v.directives.accept(found) {
			answer, err := v.hit(found)
			answer.Hit = v.gate != nil
			return answer, err
		}
	} else if httpx.IsSafe(r.Method) && v.directives.OnlyIfCached {
		return rt.sendNotCached(v.w), nil
	}

	if v.gate == nil { // this allocates, so a hit must not reach it
		v.gate = openGate{v.origin}
	}
	if found.Entry == nil {
		if err := v.gate.Screen(ctx); err != nil {
			return Answer{}, err
		}
	}
	if bypass != "" {
		return rt.pass(ctx, v.w, r, v.gate, Attempt{}, bypass)
	}
	slow := *v // only a miss moves the lookup to the heap
	return slow.fetch(ctx, found)
}

// lookup is one request on its way through the cache.
type lookup struct {
	route      *Route
	w          http.ResponseWriter
	r          *http.Request
	origin     Origin // as given to Serve
	gate       Gate
	directives requestDirectives

	fields  fieldSet
	owner   string // its Per value
	anySite bool   // it is a warm-up for every scheme and port
	client  string // see clientFor

	key     cacheKey
	level   keyLevel
	varying *varying // set above plainKey

	forwarded string // Cache-Status of a request that goes to the origin
}

// begin finds the request's key, or returns the Cache-Status of a bypass.
func (v *lookup) begin(rt *Route) (bypass string) {
	v.route, v.fields = rt, fieldsOf(v.r.Header)
	if v.owner, bypass = rt.policy.ownerOf(v.r, v.fields); bypass == "" {
		v.key = v.keyFor(false)
		rt.hot.Add(v.key.url)
	}
	return bypass
}

// current applies today's TTL to a copy that may have been stored under a longer one.
func (rt *Route) current(c store.Copy, h *head) store.Copy {
	if h.basis == statedFreshness || h.basis == routeTTL && c.Age < rt.policy.TTL {
		return c
	}
	if oldest := rt.policy.oldestFresh(h.basis); c.Age >= oldest {
		c.Shorten(oldest)
		c.FreshFor = min(c.FreshFor, oldest-c.Age)
	}
	return c
}

func (v *lookup) hit(c store.Copy) (Answer, error) {
	v.route.cache.store.Slide(c)
	v.setHitHeaders(c)
	return v.send(Answer{Source: sourceOf(c)}, c.Entry)
}

func sourceOf(c store.Copy) Source {
	if c.FreshFor <= 0 || c.Demoted() {
		return StaleCopy
	}
	return FreshCopy
}
