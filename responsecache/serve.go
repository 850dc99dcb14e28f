package responsecache

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/responsecache/internal/rfc9111"
	"github.com/snowshed/snowshed/responsecache/internal/store"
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
//
// ctx is r's context or one derived from it.
func (rt *Route) Serve(ctx context.Context, w http.ResponseWriter, r *http.Request, origin Origin) (Answer, error) {
	return abortIfSent(rt.serve(ctx, visit{w: w, r: r, origin: origin}))
}

// ServeGated is Serve for package gateway. It does not abort the connection:
// with an error, Answer.Sent tells the caller to.
func (rt *Route) ServeGated(ctx context.Context, w http.ResponseWriter, r *http.Request, gate Gate) (Answer, error) {
	return rt.serve(ctx, visit{w: w, r: r, gate: gate})
}

func abortIfSent(answer Answer, err error) (Answer, error) {
	if answer.Sent {
		panic(http.ErrAbortHandler)
	}
	return answer, err
}

func (rt *Route) serve(ctx context.Context, v visit) (Answer, error) {
	r := v.r
	v.route, v.wishes = rt, rt.policy.wishesOf(r)
	owner, bypass := rt.policy.screen(r)
	var found store.Copy
	if bypass == "" {
		v.key = rt.key(r, owner)
		rt.hot.Add(v.key.url)
		if found = v.peek(ctx); v.wishes.accept(found) {
			return v.hit(found), nil
		}
	} else if httpx.IsSafe(r.Method) && v.wishes.OnlyIfCached {
		return sendNotCached(v.w), nil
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
	slow := v // only a miss moves the visit to the heap
	return slow.fetch(ctx, found)
}

// visit is one cacheable request.
type visit struct {
	route  *Route
	w      http.ResponseWriter
	r      *http.Request
	origin Origin // as given to Serve
	gate   Gate
	wishes wishes

	// A URL's first variant is stored under its plain key, where it tells
	// other requests what the response varies on. Theirs go under a longer key.
	key     cacheKey
	variant string

	forwarded string // Cache-Status of a request that goes to the origin
}

// variedHint is what the route's responses last varied on. It finds a variant
// whose first one has left the cache.
type variedHint struct{ atomic.Pointer[[]string] }

func (hint *variedHint) note(h *head) {
	if last := hint.Load(); last == nil || !slices.Equal(*last, h.vary) {
		hint.Store(new(h.vary))
	}
}

// peek returns the request's copy in memory, fresh or not.
func (v *visit) peek(ctx context.Context) store.Copy {
	s := v.route.cache.store
	first := s.Peek(ctx, v.key.text)
	if first.Entry != nil {
		h := headOf(first.Entry)
		if h == nil {
			return store.Copy{}
		}
		if h.matches(v.r) {
			return v.route.current(first, h)
		}
		v.route.varied.note(h)
		v.turnTo(h.vary)
	} else if hint := v.route.varied.Load(); hint != nil {
		v.turnTo(*hint)
	} else {
		return first
	}

	if other := s.Peek(ctx, v.key.text+v.variant); other.Entry != nil {
		if h := headOf(other.Entry); h != nil && h.matches(v.r) {
			return v.route.current(other, h)
		}
	}
	if first.Entry == nil {
		v.variant = ""
	}
	return store.Copy{}
}

func (v *visit) turnTo(vary []string) {
	variant := rfc9111.VariantOf(v.r.Header, vary)
	v.variant = "\r" + string(variant[:])
}

// current applies today's TTL to a copy that may have been stored under a longer one.
func (rt *Route) current(c store.Copy, h *head) store.Copy {
	if h.basis == statedFreshness {
		return c
	}
	if oldest := rt.policy.oldestFresh(h.basis); c.Age >= oldest {
		c.Shorten(oldest)
		c.FreshFor = min(c.FreshFor, oldest-c.Age)
	}
	return c
}

func (v *visit) hit(c store.Copy) Answer {
	h := headOf(c.Entry)
	v.route.cache.store.Slide(c)
	h.copyHitTo(v.w.Header(), c)
	answer := Answer{Source: FreshCopy, Status: h.send(v.w, v.r, c.Body)}
	if c.FreshFor <= 0 {
		answer.Source = StaleCopy
	}
	return answer
}
