package chain

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/pages"
	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/queue"
)

// run is one request on its way through one mount.
//
// An application may mount the gateway more than once: Limits in front of
// authentication, a route of the config on a group, a route in Go on a handler.
// Each mount finds the run of the one before it in the request's context, so that
// each step is taken once and the request has one event.
type run struct {
	engine  *Engine
	route   *Route
	handler invoke.Handler
	w       http.ResponseWriter
	client  client.Request
	// method and path are those that the request had at this mount.
	method, path string
	// ctx is the request's context, for calls of Redis.
	ctx redisio.Scope

	part   part
	origin Origin
	errand *errand // nil unless it is a warm-up or a replay
	outer  *run    // nil at the first mount
	// cache is the route's, unless the request must not use it.
	cache *httpcache.Route

	// The steps leave these.
	charged charge.Receipt
	limited refusal // kept here, so that a flood allocates none
	visit   visit
	refused bool            // by the source of identities, on a route that is PerIdentity
	write   *write          // nil unless it is a write with idempotency or defer
	fill    *httpcache.Fill // nil unless the cache has missed
	permit  admit.Permit
	spare   spareRequest
	call    *call // nil until the handler runs
	result  Result

	observers *[]*Observer
	began     time.Time

	// Mounts further in set these, perhaps after a timeout has ended this run.
	inner     atomic.Pointer[Result]
	continued atomic.Bool // one of them has taken the request
	suspect   atomic.Bool // the response may lack something, and so is not stored
}

// part is how much of the chain a mount runs.
type part uint8

const (
	wholeChain part = iota
	earlyLimits
)

// The context of a handler holds its run, and the permit that leads to every slot that it has.
type (
	runKey    struct{ engine *Engine }
	permitKey struct{ engine *Engine }
)

// runIn returns nil outside a mount.
func (e *Engine) runIn(ctx context.Context) *run {
	q, _ := ctx.Value(runKey{e}).(*run)
	return q
}

// permitIn returns nil outside a handler or a guard.
func (e *Engine) permitIn(ctx context.Context) *admit.Permit {
	p, _ := ctx.Value(permitKey{e}).(*admit.Permit)
	return p
}

// nothingPaid is only read.
var nothingPaid charge.Receipt

func (e *Engine) newRun(to target, w http.ResponseWriter, r *http.Request, h invoke.Handler) *run {
	rt := to.route
	q := spareRuns.Get().(*run)
	q.engine, q.route, q.handler, q.w, q.method, q.path = e, rt, h, w, r.Method, r.URL.Path
	q.ctx.Context = r.Context()
	q.client.HTTP, q.client.Proxies, q.client.Match = r, rt.Policy.Proxies, &rt.Match
	q.client.Router, q.client.Path = to.router, to.path
	q.result.Route, q.result.Backend, q.result.Shadow = rt.Name, rt.Backend, rt.Mode == Shadow
	q.outer, q.errand = e.placeOf(r)
	if q.errand != nil {
		q.origin = q.errand.origin
	}
	if !to.ambiguous && !q.outer.storesResponse() {
		q.cache = rt.Cache
	}

	paid := &nothingPaid
	if q.outer != nil {
		q.outer.continued.Store(true)
		paid = &q.outer.charged
	}
	q.charged.Inherit(paid, rt.Mode.Buckets())
	if q.outer != nil && q.outer.refusedInShadow() && rt.Mode == Shadow {
		q.predict(Limited, "")
		return q
	}
	q.observers = e.observers.Load()
	if q.observers != nil || rt.Policy.Logging.All {
		q.began = time.Now()
	}
	return q
}

// storesResponse reports whether q, which may be nil, or a run further out caches what the handler answers.
func (q *run) storesResponse() bool {
	return q != nil && (q.part == wholeChain && q.cache != nil && q.route.Mode == Enforce || q.outer.storesResponse())
}

// hasApplied reports whether q, which may be nil, or a run further out is of rt, perhaps as it was before a reload.
func (q *run) hasApplied(rt *Route) bool {
	return q != nil && (q.part == wholeChain && q.route.Name == rt.Name && q.route.Source == rt.Source || q.outer.hasApplied(rt))
}

func (q *run) clientLeft() bool { return errors.Is(q.ctx.Err(), context.Canceled) }

// priority is that of q's request, for the caller whose identity is in ctx. q may be nil.
func (q *run) priority(ctx context.Context) queue.Priority {
	switch {
	case q == nil:
		return client.IdentityOf(ctx).Prioritize(queue.Normal)
	case q.errand != nil:
		return queue.Low
	}
	return client.IdentityOf(ctx).Prioritize(q.route.Priority)
}

// refusal turns a request away before the backend. A step that lets it pass returns nil.
type refusal struct {
	outcome Outcome
	page    pages.Page
	// reason, if set, sends the request down the ladder instead.
	reason Reason
}

func rejection(status int, message string) *refusal {
	return &refusal{outcome: Rejected, page: pages.Page{Kind: pages.Refused, Status: status, Detail: message}}
}

// refuses acts on a step's refusal, and reports whether the run ends with it. Shadow only notes it.
func (q *run) refuses(r *refusal) bool { return r != nil && q.refuse(r) }

func (q *run) refuse(r *refusal) bool {
	if q.route.Mode != Enforce {
		q.predict(r.outcome, Reason(r.page.Reason))
		return false
	}
	if r.reason != "" {
		q.descend(r.reason)
		return true
	}
	if cache := q.route.Cache; cache != nil && len(q.w.Header()["Cache-Status"]) == 0 {
		cache.MarkRefused(q.w.Header())
	}
	q.result.Outcome, q.result.Reason, q.result.Status = r.outcome, Reason(r.page.Reason), r.page.StatusCode()
	q.route.Pages.Send(q.w, q.client.HTTP, r.page)
	return true
}
