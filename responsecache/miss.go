package responsecache

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/responsecache/internal/store"
)

var errNotCached = errors.New("not cached")

// fetch answers a request for which memory has no fresh copy.
func (v *visit) fetch(ctx context.Context, found store.Copy) (Answer, error) {
	live := &fill{route: v.route, client: v.w, request: v.r, origin: v.gate, gate: v.gate, visit: v}
	result, err := v.ask(ctx, live, v.wishes.refuse(found))
	if err == nil && result.Source == store.Stored && v.wishes.refuse(result.Copy) { // it came from Redis
		result, err = v.ask(ctx, live, true)
	}

	switch failure := cmp.Or(err, result.Despite); {
	case live.early != nil && live.early.Status != 0:
		return *live.early, nil
	case live.early != nil:
		return Answer{}, failure
	case live.sent.Load():
		return Answer{Sent: failure != nil}, failure
	}
	return v.respond(live, result, err)
}

// respond sends the client the result of a Fetch, unless that is an error.
func (v *visit) respond(live *fill, result store.Result, err error) (Answer, error) {
	switch {
	case errors.Is(result.Despite, errNotCached) && result.ServableWhileRefreshing():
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
	tags := v.gate.Tags()
	for {
		q := v.route.storeQuery(v.key, tags)
		q.Key += v.variant
		q.Fits, q.Reload, q.Load = v.fits, reload, live.load
		if !v.wishes.OnlyIfCached {
			q.Gate = v.gate
		}
		// A partial answer is no use to others, and a stranger's no-store must not hold them up.
		if v.r.Method == http.MethodHead || len(v.r.Header["Range"]) > 0 || v.wishes.NoStore || v.wishes.OnlyIfCached {
			q.ReadOnly, q.Load = true, live.pass
		} else if detached := v.gate.Detach(); detached != nil {
			q.Background = func() store.Loader { return v.backgroundFill(ctx, detached).load }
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

func (v *visit) backgroundFill(ctx context.Context, detached Origin) *fill {
	f := &fill{route: v.route, client: nobody{}, request: v.r.Clone(context.WithoutCancel(ctx)), origin: detached, gate: v.gate}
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
	if despite == nil && !result.ServableWhileRefreshing() {
		despite = ErrRefreshing
	}
	if despite == nil || result.FreshFor > 0 {
		return v.hit(result.Copy)
	}
	h := headOf(result.Entry)
	h.copyHitTo(v.w.Header(), result.Copy)
	markDegraded(v.w.Header(), degradedReason(despite))
	return Answer{Source: StaleCopy, Despite: despite, Status: h.send(v.w, v.r, result.Body)}
}
