package responsecache

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"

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
	owner, bypass := rt.policy.screen(r)
	if bypass != "" {
		if isSafe(r.Method) && rt.policy.wishesOf(r).OnlyIfCached {
			return sendNotCached(w), nil
		}
		if err := screen(ctx, origin); err != nil {
			return Answer{}, err
		}
		return Answer{}, rt.pass(ctx, w, r, origin, Attempt{}, bypass)
	}
	v := visit{route: rt, w: w, r: r, origin: origin, key: rt.key(r, owner), wishes: rt.policy.wishesOf(r)}
	rt.hot.Add(v.key.url)

	found := v.peek(ctx)
	if v.wishes.accept(found) {
		return v.hit(found), nil
	}
	if found.Entry == nil {
		if err := screen(ctx, origin); err != nil {
			return Answer{}, err
		}
	}
	slow := v // only a miss moves the visit to the heap
	return slow.fetch(ctx, found)
}

func screen(ctx context.Context, origin Origin) error {
	if s, ok := origin.(interface{ Screen(context.Context) error }); ok {
		return s.Screen(ctx)
	}
	return nil
}

// visit is one cacheable request.
type visit struct {
	route  *Route
	w      http.ResponseWriter
	r      *http.Request
	origin Origin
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
