package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/responsecache"
)

// record is what mounts and guards further in must know of a request, so that
// each stage runs once and the request has one event. They find it in the
// context, beside the permit that says which backends' slots it holds.
type record struct {
	route        *route // nil in the record that a warm-up starts with
	method, path string
	client       client.Request
	charged      charge.Receipt

	// whole says that the whole chain is running, and not only the limits before authentication.
	whole bool
	// cached says that this mount or one further out stores the response.
	cached  bool
	warming bool
	// reported says that shadow has sent the request's event already.
	reported bool
	// continued says that a mount further in has taken the request, and will send its event.
	continued atomic.Bool
	// doubtful says that the handler's response may be cut short, and so is not stored.
	doubtful atomic.Bool
	// inner is the event of a route that was mounted inside this one.
	inner atomic.Pointer[Event]
}

type (
	recordKey struct{ gateway *Gateway }
	permitKey struct{ gateway *Gateway }
)

var noRecord = &record{}

// recordOf ignores that of another request, as when a handler calls its own server.
func (g *Gateway) recordOf(r *http.Request) *record {
	if rec := g.recordIn(r.Context()); rec.warming || rec.method == r.Method && rec.path == r.URL.Path {
		return rec
	}
	return noRecord
}

func (g *Gateway) recordIn(ctx context.Context) *record {
	if rec, ok := ctx.Value(recordKey{g}).(*record); ok {
		return rec
	}
	return noRecord
}

// permitIn returns nil outside a handler or a guard.
func (g *Gateway) permitIn(ctx context.Context) *admit.Permit {
	p, _ := ctx.Value(permitKey{g}).(*admit.Permit)
	return p
}

// ran reports whether the record's mount has applied rt, perhaps as it was before a reload.
func (rec *record) ran(rt *route) bool {
	return rec.whole && rec.route.Name == rt.Name && rec.route.attached == rt.attached
}

// priority is that of the record's request for a caller whose identity is in ctx.
func (rec *record) priority(ctx context.Context) queue.Priority {
	switch {
	case rec.warming:
		return queue.Low
	case rec.route == nil:
		return client.IdentityOf(ctx).Prioritize(queue.Normal)
	}
	return client.IdentityOf(ctx).Prioritize(rec.route.Priority)
}

// request is one request on its way through one mount. It is also the context
// of that request's Redis calls, and the cache's Gate.
type request struct {
	redislink.Scope
	record
	outer   *record
	gateway *Gateway
	handler invoke.Handler
	w       http.ResponseWriter

	background bool // it refreshes a copy, and no client waits for it
	retried    bool // it has gone on after another caller's refusal once
	answered   bool // the client was answered while the handler was still running
	predicted  bool // shadow has found where Enforce would have ended it
	deferrable bool // it is a write that will be stored if the backend does not take it
	detached   bool // it is a write that runs to its end, even if its client leaves

	// retained says that it got past the copies in memory, after which a context or a rebuild may hold on to it.
	retained bool

	observers *[]*observer
	began     time.Time
	event     Event
}

// spareRequests holds zeroed requests. Allocating one is a fifth of the work of a hit.
var spareRequests = sync.Pool{New: func() any { return new(request) }}

// release lets the request be used again, unless something may still refer to it.
func (q *request) release() {
	if !q.retained {
		*q = request{}
		spareRequests.Put(q)
	}
}

func (g *Gateway) newRequest(rt *route, w http.ResponseWriter, r *http.Request, h invoke.Handler) *request {
	outer := g.recordOf(r)
	q := spareRequests.Get().(*request)
	q.outer, q.gateway, q.handler, q.w = outer, g, h, w
	q.Context, q.route, q.method, q.path = r.Context(), rt, r.Method, r.URL.Path
	q.client.HTTP, q.client.Proxies, q.client.Match = r, rt.policy.proxies, &rt.match
	q.whole, q.cached, q.warming = true, outer.cached || rt.stores, outer.warming
	if outer.route != nil {
		outer.continued.Store(true)
	}
	q.charged.Inherit(&outer.charged, rt.mode.buckets())
	q.event.Route, q.event.Backend, q.event.Shadow = rt.Name, rt.Backend, rt.Mode == Shadow
	if outer.reported && q.event.Shadow {
		q.predict(OutcomeLimited, "")
	} else if q.observers = g.observers.Load(); q.observers != nil {
		q.began = time.Now()
	}
	return q
}

// serve runs the chain, unless a mount further out has.
func (q *request) serve() {
	if q.outer.ran(q.route) {
		_, _ = q.handler.Next(q.w, q.client.HTTP) // an error has been rendered
		return
	}
	q.run()
	q.release()
}

func (q *request) usesCache() bool { return q.route.cache != nil && !q.outer.cached }

// doubt keeps the response out of this mount's cache, and that of the next one out.
func (q *request) doubt() {
	if q.doubtful.Store(true); q.outer.whole {
		q.outer.doubtful.Store(true)
	}
}

func (q *request) clientLeft() bool { return errors.Is(q.Err(), context.Canceled) }

// earlyBodyTimeout applies on a route that has no timeout.
const earlyBodyTimeout = 10 * time.Second

// readBody reads a small body before the request waits or takes a slot, and reports whether it came in time.
func (q *request) readBody() bool {
	return invoke.ReadEarly(q.w, q.client.HTTP, max(cmp.Or(q.route.Timeout, earlyBodyTimeout), q.route.IdleTimeout))
}

// admission describes the request to the backend's gates.
func (q *request) admission() admit.Request {
	req := admit.Request{Route: q.route.Name, Priority: q.priority(q), Write: !httpx.IsSafe(q.method), Within: q.gateway.permitIn(q)}
	if q.route.gated && !q.warming {
		req.Caller, req.FairKey = q.client.Caller(), q.client.Key(q.route.fairBy)
	}
	return req
}

func (q *request) failure(reason Reason) respond.Failure {
	return respond.Failure{Reason: string(reason), RetryAfter: q.route.gate.RetryAfter(admit.Request{Route: q.route.Name})}
}

// conclude records the outcome, unless shadow has predicted another.
func (q *request) conclude(outcome Outcome, reason Reason) {
	if !q.predicted {
		q.event.Outcome, q.event.Reason = outcome, reason
	}
}

// predict records, in shadow, how Enforce would have ended the request. The first prediction stands.
func (q *request) predict(outcome Outcome, reason Reason) {
	q.conclude(outcome, reason)
	q.predicted = true
}

func (q *request) noteAnswer(a responsecache.Answer) {
	if a.Status != 0 {
		q.event.Status = a.Status
	}
	switch {
	case a.Source == responsecache.FreshCopy:
		q.conclude(OutcomeFresh, "")
	case a.Source == responsecache.StaleCopy && a.Despite != nil:
		q.conclude(OutcomeStale, reasonOf(a.Despite))
	case a.Source == responsecache.StaleCopy:
		q.conclude(OutcomeStale, "")
	case a.Status != 0 && q.event.Outcome == "":
		q.conclude(OutcomeRejected, "") // only-if-cached, and it was not
	}
}

func (q *request) noteResponse(a respond.Answer, reason Reason) {
	q.event.Status = a.Status
	q.conclude(Outcome(a.Outcome), reason)
}

// report sends the request's one event.
func (q *request) report() {
	if q.event.Outcome == "" { // a panic is on its way up
		q.event.Outcome = OutcomeFailed
	}
	// A route mounted inside this one knows more of an answer that was only passed on.
	if inner := q.inner.Load(); inner != nil && (q.event.Outcome == OutcomeServed || q.event.Outcome == OutcomeFailed) {
		own := q.event
		q.event = *inner
		q.event.Status, q.event.Waited = own.Status, own.Waited+inner.Waited
	}
	if q.outer.whole {
		q.outer.inner.Store(new(q.event))
		return
	}
	if q.observers == nil || q.warming {
		return
	}
	if !q.answered {
		q.event.Duration = time.Since(q.began)
	}
	for _, observe := range *q.observers {
		(*observe)(q.client.HTTP, q.event)
	}
}
