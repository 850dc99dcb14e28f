package responsecache

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache/store"
)

var errNotCached = errors.New("not cached")

// fetch answers a request for which memory has no fresh copy.
func (v *lookup) fetch(ctx context.Context, found store.Copy) (Answer, error) {
	if isWarmUp := v.route.policy.IsWarmUp; isWarmUp != nil && found.Entry == nil && !v.hasScheme() && isWarmUp(v.r) {
		v.anySite, v.key, v.level = true, v.keyFor(true), plainKey
	}
	live := v.newFill()
	live.lookup = v
	result, err := v.ask(ctx, live, v.directives.refuse(found))
	if err == nil && result.Source == store.Stored && v.directives.refuse(result.Copy) { // it came from Redis
		result, err = v.ask(ctx, live, true)
	}

	switch failure := cmp.Or(err, result.Despite); {
	case live.early != nil && live.early.Status != 0 && !live.early.Sent:
		return *live.early, nil
	case live.early != nil:
		return *live.early, failure
	case live.sent.Load():
		return Answer{Sent: failure != nil}, failure
	}
	return v.respond(live, result, err)
}

// ask fetches the request's entry, going on to a longer key if it finds another variant.
func (v *lookup) ask(ctx context.Context, live *fill, reload bool) (store.Result, error) {
	tags, shared := v.gate.Tags(), v.isShared()
	for {
		q := v.route.storeQuery(v.key, tags)
		q.Key, q.Fallbacks = v.variantOf(q.Key), v.fallbacks()
		q.Fits, q.Reload, q.Load, q.MemoryOnly = v.fits, reload, live.load, !shared
		if !v.directives.OnlyIfCached {
			q.Gate = v.gate
		}
		// A partial answer is no use to others, and a stranger's no-store must not hold them up.
		if v.r.Method == http.MethodHead || v.fields.has(hasRange) || v.directives.NoStore || v.directives.OnlyIfCached {
			q.ReadOnly, q.Load = true, live.pass
		} else if detached := v.gate.Detach(); detached != nil {
			q.Background = func() store.Loader { return v.backgroundFill(ctx, detached).load }
		}
		v.forwarded = forwardReason(reload, v.level != plainKey)

		result, err := v.route.cache.store.Fetch(ctx, &q)
		if err != nil || result.Source != store.Redirected {
			return result, err
		}
		other := headOf(result.Entry)
		v.level, v.varying = v.nextLevel(v.match(other)), v.route.varied.note(other)
	}
}

func (v *lookup) newFill() *fill {
	f := &fill{route: v.route, client: v.w, request: v.r, origin: v.gate, gate: v.gate, owner: v.owner}
	f.under = madeUnder{Revision: v.route.revision, AnySite: v.anySite}
	if len(v.key.query) != len(v.r.URL.RawQuery) {
		f.under.QueryRules = v.route.queryRules
	}
	return f
}

func (v *lookup) backgroundFill(ctx context.Context, detached Origin) *fill {
	f := v.newFill()
	f.client, f.request, f.origin = noClient{}, v.r.Clone(context.WithoutCancel(ctx)), detached
	if v.origin != nil {
		f.origin = openGate{detached}
	} else if gate, ok := detached.(Gate); ok {
		f.gate = gate
	}
	return f
}

func forwardReason(reload, varies bool) string {
	switch {
	case reload:
		return "fwd=request"
	case varies:
		return "fwd=vary-miss"
	}
	return "fwd=uri-miss"
}

// respond sends the client the result of a Fetch, unless that is an error.
func (v *lookup) respond(live *fill, result store.Result, err error) (Answer, error) {
	switch {
	case errors.Is(result.Despite, errNotCached) && result.ServableWhileRefreshing():
		return v.hit(result.Copy)
	case errors.Is(err, errNotCached), errors.Is(result.Despite, errNotCached):
		return v.route.sendNotCached(v.w), nil
	case err != nil && live.called.Load():
		v.route.addStatus(v.w.Header(), live.cacheStatus())
		return Answer{}, err
	case err != nil:
		v.route.addStatus(v.w.Header(), refusedStatus)
		return Answer{}, err
	case result.Source == store.Stored:
		return v.serveStored(live, result)
	}

	h, header := headOf(result.Entry), v.w.Header()
	h.copyTo(header)
	if result.Source == store.Joined && v.route.statesAge(h, header) || h.age >= time.Second {
		header["Age"] = h.stampsFor(result.Copy).ageLine
	}
	if result.Source == store.Joined {
		v.route.addStatus(header, v.forwarded+"; collapsed")
		return v.send(Answer{Source: FreshCopy}, result.Entry)
	}
	v.route.addStatus(header, live.cacheStatus()+"; stored")
	return v.send(Answer{}, result.Entry)
}

func (rt *Route) sendNotCached(w http.ResponseWriter) Answer {
	rt.addStatus(w.Header(), "detail=only-if-cached")
	w.WriteHeader(http.StatusGatewayTimeout)
	return Answer{Status: http.StatusGatewayTimeout}
}

// serveStored serves a copy that was found late, or that is stale.
func (v *lookup) serveStored(live *fill, result store.Result) (Answer, error) {
	answer := Answer{Source: sourceOf(result.Copy)}
	if answer.Source == StaleCopy {
		if answer.Despite = result.Despite; answer.Despite == nil && !result.ServableWhileRefreshing() {
			answer.Despite = ErrRefreshing
		}
	}
	h, header := headOf(result.Entry), v.w.Header()
	switch {
	case live.called.Load(): // RFC 9211 calls it a hit only if the request went no further
		stamps := h.stampsFor(result.Copy)
		h.copyTo(header)
		header["Age"] = stamps.ageLine
		v.route.addStatus(header, live.cacheStatus()+"; ttl="+strconv.FormatInt(int64(stamps.ttl), 10))
	case answer.Despite == nil:
		return v.hit(result.Copy)
	default:
		v.setHitHeaders(result.Copy)
	}
	if answer.Despite != nil {
		markDegraded(header, degradedReason(answer.Despite))
	}
	return v.send(answer, result.Entry)
}
