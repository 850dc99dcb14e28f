package httpcache

import (
	"context"
	"errors"
	"net/http"

	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// Miss is what the cache needs to know of a request that memory could not answer.
type Miss struct {
	// Tags name what the response will be made from, and NotFoundTags are added to a 404 or a 410.
	Tags, NotFoundTags []string
	// StoredTags are added only to a response that is stored, so that other requests leave nothing of them in Redis.
	StoredTags []string
	// Refusal, if not nil, is why the handler may not be called now. It spares Redis a request that cannot fill.
	Refusal error
	// Rank decides whether the request tries for itself after the one that it waited for was refused.
	Rank Rank
	// WarmUp says that no client sent it. Unless it names a scheme or a port, its copy serves them all.
	WarmUp bool
	// Background says that the handler can run after the request has returned.
	Background bool
}

// Rank is how a request stands with whatever may refuse it.
type Rank = store.Rank

var errNotCached = errors.New("not cached")

// Join looks further for an answer: in Redis, and in another request's rebuild,
// for which it may wait. If it finds one it sends it, and the Fill is nil.
//
// With a Fill and no error, the caller's handler is to answer. With an error it
// is not: the request was refused, or the rebuild that it waited for failed, and
// the Fill only holds the Stale copy.
func (l *Lookup) Join(ctx context.Context, m Miss) (Answer, *Fill, error) {
	found := take(&l.found)
	f := &Fill{lookup: l.lookup, ctx: ctx, miss: m, forwarded: l.bypass}
	switch {
	case l.bypass != "":
		return Answer{}, f, nil
	case l.route.policy.Shadow:
		f.joinInShadow()
		return Answer{}, f, nil
	case m.WarmUp && found.Entry == nil && !f.hasScheme():
		f.anySite, f.key, f.level = true, f.keyFor(true), plainKey
	}
	f.noteSplit()

	result, err := f.ask(f.directives.refuse(found))
	if result.Entry != nil && result.Source == store.Stored && f.directives.refuse(result.Copy) { // it came from Redis
		result, err = f.ask(true)
	}
	c, load := result.Copy, result.Load
	if load != nil {
		c = load.StandIn()
	}
	// An ordinary answer needs no mark: it is fresh, or may be served during a refresh.
	ordinary := c.Entry != nil && c.ServableWhileRefreshing()
	needNotWait := ordinary && m.Background && !f.readsOnly()
	switch {
	case load != nil && f.directives.OnlyIfCached:
		load.Fail(ctx, errNotCached)
		if !ordinary {
			return f.sendNotCached(), nil, nil
		}
	case load != nil:
		f.lead(load)
		if needNotWait {
			f.standIn = c
		}
		return Answer{}, f, nil
	case err != nil && !needNotWait && (c.Entry == nil || sourceOf(c) == StaleCopy):
		f.standIn = c
		return Answer{}, f, err
	case result.Source == store.Joined:
		f.setHeaders(c, f.route.statesAge(headOf(c.Entry), f.w.Header()), f.forwarded+"; collapsed")
		return f.send(FreshCopy, c.Entry), nil, nil
	case !ordinary:
		f.standIn = c
		answer := f.Stale(refreshing)
		answer.Refreshing = true
		return answer, nil, nil
	}
	return f.hit(c, false), nil, nil
}

// ask fetches the request's entry, going on to a longer key if it finds another variant.
func (f *Fill) ask(reload bool) (store.Result, error) {
	for {
		q := f.route.storeQuery(f.key, f.miss.Tags)
		q.Key, q.Fallbacks = f.variantOf(q.Key), f.fallbacks()
		q.Fits, q.Reload, q.ReadOnly, q.Rank = f.fits, reload, f.readsOnly(), f.miss.Rank
		if !f.directives.OnlyIfCached {
			q.Refusal = f.miss.Refusal
		}
		switch {
		case reload:
			f.forwarded = forwardedByRequest
		case f.level != plainKey:
			f.forwarded = "fwd=vary-miss"
		default:
			f.forwarded = "fwd=uri-miss"
		}

		result, err := f.route.cache.store.Fetch(f.ctx, &q)
		if result.Source != store.Redirected {
			return result, err
		}
		f.follow(headOf(result.Entry))
	}
}

// readsOnly reports whether the request can have a copy but not make one. A
// partial answer is no use to others, and a stranger's no-store must not hold them up.
func (v *lookup) readsOnly() bool {
	return v.r.Method == http.MethodHead || v.fields.has(hasRange) || v.directives.NoStore || v.directives.OnlyIfCached
}

const forwardedByRequest = "fwd=request"
