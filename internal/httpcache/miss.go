package httpcache

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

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
	f := &Fill{lookup: l.lookup, ctx: ctx, notFoundTags: m.NotFoundTags, storedTags: m.StoredTags}
	found := l.takeFound()
	switch {
	case l.bypass != "":
		f.forwarded = l.bypass
		return Answer{}, f, nil
	case l.route.policy.Shadow:
		f.joinInShadow(m.Tags)
		return Answer{}, f, nil
	case m.WarmUp && found.Entry == nil && !f.hasScheme():
		f.anySite, f.key, f.level = true, f.keyFor(true), plainKey
	}
	f.noteSplit()

	result, err := f.ask(m, f.directives.refuse(found))
	if err == nil && result.Source == store.Stored && f.directives.refuse(result.Copy) { // it came from Redis
		result, err = f.ask(m, true)
	}
	switch load := result.Load; {
	case load != nil && f.directives.OnlyIfCached:
		load.Fail(ctx, errNotCached)
		if c := load.StandIn(); c.Entry != nil && c.ServableWhileRefreshing() {
			return f.hit(c), nil, nil
		}
		return f.sendNotCached(), nil, nil
	case load != nil:
		f.lead(load)
		return Answer{}, f, nil
	case err != nil, result.Despite != nil && sourceOf(result.Copy) == StaleCopy:
		f.standIn = result.Copy
		return Answer{}, f, cmp.Or(err, result.Despite)
	case result.Source == store.Joined:
		return f.sendJoined(result.Copy), nil, nil
	case sourceOf(result.Copy) == StaleCopy && !result.ServableWhileRefreshing():
		f.standIn = result.Copy
		answer := f.Stale(refreshing)
		answer.Refreshing = true
		return answer, nil, nil
	}
	return f.hit(result.Copy), nil, nil
}

// ask fetches the request's entry, going on to a longer key if it finds another variant.
func (f *Fill) ask(m Miss, reload bool) (store.Result, error) {
	shared := f.isShared()
	for {
		q := f.route.storeQuery(f.key, m.Tags)
		q.Key, q.Fallbacks = f.variantOf(q.Key), f.fallbacks()
		q.Fits, q.Reload, q.MemoryOnly, q.ReadOnly = f.fits, reload, !shared, f.readsOnly()
		q.Rank, q.Background = m.Rank, m.Background && !q.ReadOnly
		if !f.directives.OnlyIfCached {
			q.Refusal = m.Refusal
		}
		f.forwarded = forwardReason(reload, f.level != plainKey)

		result, err := f.route.cache.store.Fetch(f.ctx, &q)
		if err != nil || result.Source != store.Redirected {
			return result, err
		}
		other := headOf(result.Entry)
		f.level, f.varying = f.nextLevel(f.match(other)), f.route.varied.note(other)
	}
}

// readsOnly reports whether the request can have a copy but not make one. A
// partial answer is no use to others, and a stranger's no-store must not hold them up.
func (v *lookup) readsOnly() bool {
	return v.r.Method == http.MethodHead || v.fields.has(hasRange) || v.directives.NoStore || v.directives.OnlyIfCached
}

const forwardedByRequest = "fwd=request"

func forwardReason(reload, varies bool) string {
	switch {
	case reload:
		return forwardedByRequest
	case varies:
		return "fwd=vary-miss"
	}
	return "fwd=uri-miss"
}

// sendJoined sends the answer of another request's rebuild.
func (v *lookup) sendJoined(c store.Copy) Answer {
	h, header := headOf(c.Entry), v.w.Header()
	h.copyTo(header)
	if v.route.statesAge(h, header) || h.age >= time.Second {
		header["Age"] = h.stampsFor(c).ageLine
	}
	v.route.addStatus(header, v.forwarded+"; collapsed")
	return v.send(FreshCopy, c.Entry)
}
