package responsecache

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/responsecache/internal/store"
)

var (
	errRefreshing = errors.New("refreshing")
	errNotCached  = errors.New("not cached")
)

// fetch answers a request for which memory has no fresh copy.
func (v *visit) fetch(ctx context.Context, found store.Copy) (Answer, error) {
	live := &fill{route: v.route, client: v.w, request: v.r, origin: v.origin, visit: v}
	result, err := v.ask(ctx, live, v.wishes.refuse(found))
	if err == nil && result.Source == store.Stored && v.wishes.refuse(result.Copy) { // it came from Redis
		result, err = v.ask(ctx, live, true)
	}

	switch {
	case live.sent && (err != nil || result.Despite != nil):
		panic(http.ErrAbortHandler)
	case live.sent:
		return Answer{}, nil
	case errors.Is(result.Despite, errNotCached) && result.FreshFor+result.Life.WhileRefreshing > 0:
		return v.hit(result.Copy), nil
	case errors.Is(err, errNotCached), errors.Is(result.Despite, errNotCached):
		return sendNotCached(v.w), nil
	case err != nil:
		addStatus(v.w.Header(), v.forwarded)
		return Answer{}, err
	case result.Source == store.Stored:
		return v.serveStored(result), nil
	}

	h, header := headOf(result.Entry), v.w.Header()
	h.copyTo(header)
	if result.Source == store.Joined || h.age >= time.Second {
		header["Age"] = h.stampsFor(result.Copy).ageLine
	}
	answer := Answer{}
	if result.Source == store.Joined {
		answer.Source = FreshCopy
		addStatus(header, v.forwarded+"; collapsed")
	} else {
		addStatus(header, v.forwarded+"; fwd-status="+strconv.Itoa(live.status)+"; stored")
	}
	answer.Status = h.send(v.w, v.r, result.Body)
	return answer, nil
}

func sendNotCached(w http.ResponseWriter) Answer {
	addStatus(w.Header(), "detail=only-if-cached")
	w.WriteHeader(http.StatusGatewayTimeout)
	return Answer{Status: http.StatusGatewayTimeout}
}

// ask fetches the request's entry, under its variant's key if the plain one holds another variant.
func (v *visit) ask(ctx context.Context, live *fill, reload bool) (store.Result, error) {
	tags := v.origin.Tags()
	for {
		q := v.route.storeQuery(v.key, tags)
		q.Key += v.variant
		q.Fits, q.Reload, q.Load = v.fits, reload, live.load
		// A partial answer is no use to others, and a stranger's no-store must not hold them up.
		if v.r.Method == http.MethodHead || len(v.r.Header["Range"]) > 0 || v.wishes.NoStore || v.wishes.OnlyIfCached {
			q.ReadOnly, q.Load = true, live.pass
		} else if detached := v.origin.Detach(); detached != nil {
			q.Background = func() store.Loader {
				f := &fill{route: v.route, client: nobody{}, request: v.r.Clone(context.WithoutCancel(ctx)), origin: detached}
				return f.load
			}
		}
		v.forwarded = forwardReason(reload, v.variant != "")

		result, err := v.route.cache.store.Fetch(ctx, &q)
		if err != nil || result.Source != store.Redirected {
			return result, err
		}
		first := headOf(result.Entry)
		v.route.varied.note(first)
		v.turnTo(first.vary)
	}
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

func (v *visit) fits(e *store.Entry) store.Fit {
	h := headOf(e)
	switch {
	case h == nil:
		return store.Replace
	case h.matches(v.r):
		if h.basis != statedFreshness {
			e.Shorten(v.route.policy.oldestFresh(h.basis))
		}
		return store.Fits
	case v.variant == "":
		return store.Elsewhere
	}
	return store.Replace
}

// serveStored serves a copy that was found late, or that is stale.
func (v *visit) serveStored(result store.Result) Answer {
	despite := result.Despite
	if despite == nil && result.FreshFor+result.Life.WhileRefreshing <= 0 {
		despite = errRefreshing
	}
	if despite == nil || result.FreshFor > 0 {
		return v.hit(result.Copy)
	}
	h := headOf(result.Entry)
	h.copyHitTo(v.w.Header(), result.Copy)
	markDegraded(v.w.Header(), despite.Error())
	return Answer{Source: StaleCopy, Despite: despite, Status: h.send(v.w, v.r, result.Body)}
}
