package chain

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"runtime/debug"
	"sync/atomic"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/health"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/internal/pages"
)

// call joins an admitted request's permit to the run of its handler. It implements invoke.Hooks.
type call struct {
	run     *run
	handler invoke.Call
	// began says that the handler has been called.
	began bool
	// written says that some of the response has been passed to the next writer.
	written bool
	// unheard says that the client had left when the answer came.
	unheard bool
	// doubted says that the answer was taken for a failure; see doubt.go.
	doubted bool

	// route and use are for a context that outlives the run; see reuse.go.
	route *Route
	use   atomic.Int32

	late *lateAnswer // nil unless the client was answered before the handler returned
	// checkup is the latest that an overdue write has asked for, or nil.
	checkup *health.Checkup
}

// errUnrendered ends a run whose handler has left its error for outer middleware to answer.
var errUnrendered = errors.New("the error is left to outer middleware")

// invoke runs the handler, and returns why its response cannot stand, if it cannot.
func (q *run) invoke() (failure error) {
	c, w, r := &call{run: q, route: q.route}, q.w, q.client.HTTP
	q.call = c
	if q.fill != nil {
		w, r = q.fill.Begin(&q.ctx)
	}
	plan := q.plan()
	if plan.Replaceable {
		q.spare = q.spareRequest()
	}

	defer func() {
		panicked := recover()
		failure = c.finish()
		switch {
		case panicked == nil, failure != nil && panicked == http.ErrAbortHandler: //nolint:errorlint // net/http compares it so too
		case failure != nil && (c.late != nil || q.bestRung() != Busy && !q.hasSent()):
			q.engine.Log.Error("handler panicked", "route", q.route.Name, "panic", panicked, "stack", string(debug.Stack()))
		default:
			panic(panicked) // for the server's own recovery
		}
	}()
	c.began = true
	c.handler.Run(w, r, q.handler, plan, c, &q.engine.calls)
	return nil
}

func (q *run) plan() invoke.Plan {
	rt := q.route
	if rt.Mode != Enforce {
		return invoke.Plan{Passive: true}
	}
	plan := invoke.Plan{Timeout: rt.Timeout, IdleTimeout: rt.IdleTimeout, Stores: q.fill != nil && q.fill.Stores}
	switch {
	case q.write.hasClaim(): // the client that has left is the one that will ask again
		plan.Detached = true
	case q.isProxied(): // most backends go on working for a client that has left
		plan.Detached = q.origin == Client && rt.Timeout > 0
	default:
		plan.Replaceable = rt.Timeout > 0 && (q.reads() || q.write == nil && q.origin == Client && rt.Backend != "")
	}
	if q.fill == nil && q.origin == Client && q.reads() {
		plan.Longest = rt.LongestRead
	}
	if rt.Gated || plan.Detached {
		plan.Timeout = cmp.Or(rt.Timeout, invoke.Never)
	}
	return plan
}

// finish settles the call with the backend's gates, the limits, the cache's tags and the client.
func (c *call) finish() (failure error) {
	q, res := c.run, c.handler.End()
	if c.doubted {
		res.Status, res.Err = http.StatusServiceUnavailable, errDenied
	}
	judged := c.forGates(res)
	q.permit.Done(judged)
	ending := endingOf(res, q.meaning())
	failure = q.failureOf(ending, res, q.permit.DependencyFault(judged))

	if res.Interrupted() { // the permit may keep its slot for a while yet
		c.share()
	}
	if res.Doubtful || q.suspect.Load() {
		q.suspect.Store(true)
		if q.outer != nil {
			q.outer.suspect.Store(true)
		}
	}
	if failure == nil && !res.Panicked && !res.Interrupted() {
		res.Status = cmp.Or(res.Status, http.StatusOK)
	}
	if ending != NotSent {
		q.meterCall(res, c.handler.Header())
		q.announceWrite(res.Status, c.handler.Header(), res.Interrupted() || broke(res))
	}
	q.forgetSession(res.Status)
	if failure == nil {
		c.handler.Send()
	} else {
		c.written = c.handler.Withdraw()
	}

	q.result.Call, q.result.Err = ending, res.Err
	if inner := q.inner.Load(); inner != nil && !res.Interrupted() {
		q.result.Call = inner.Call
	}
	q.result.Passed = c.written || failure == nil && !res.Panicked
	if q.result.Passed {
		q.result.Status = cmp.Or(res.Status, http.StatusOK)
	}
	switch {
	case c.unheard, ending == Cancelled:
		q.result.Outcome = Gone
	case ending != Answered || failure != nil:
		q.result.Outcome = Failed
	default:
		q.result.Outcome = Served
	}
	if res.Unrendered && failure == nil {
		return errUnrendered
	}
	return failure
}

// forGates describes the call to the breaker and the queue, which decide whether the backend is to blame.
func (c *call) forGates(res invoke.Result) admit.Result {
	judged := admit.Result{
		Status: res.Status, Err: res.Err, Broke: broke(res), CutOff: res.CutOff,
		TimedOut: res.TimedOut, Left: res.Left, Away: res.Away, ClientFault: res.ClientFault,
	}
	// A route mounted inside this one may have answered in the handler's place.
	if inner := c.run.inner.Load(); inner != nil && !inner.Shadow && inner.Outcome != Served && inner.Outcome != Failed {
		sameBackend := inner.Backend == "" || inner.Backend == c.run.route.Backend
		judged.Broke = sameBackend && (inner.Reason == admit.TimedOut || inner.Reason == admit.Failed)
		judged.Skipped = !judged.Broke && !res.Interrupted()
	}
	return judged
}

// hasSent reports whether some of the handler's response has reached the client.
func (q *run) hasSent() bool {
	if q.fill != nil {
		return q.fill.Sent()
	}
	return q.call != nil && q.call.written
}

func (c *call) Decide(status int, late bool) invoke.Disposition {
	q := c.run
	q.charged.DropClashes(c.handler.Header())
	q.keepPass(c.handler.Header())
	c.unheard = q.isProxied() && q.clientLeft()
	failed := status >= http.StatusInternalServerError && q.route.Mode == Enforce
	c.doubted = q.doubts(status)
	switch {
	case c.doubted, failed && (late || q.bestRung() != Busy || q.isVisitorsProbe() || errors.Is(q.ctx.Err(), context.DeadlineExceeded)):
		return invoke.Discard
	case failed: // the error that the handler returns may yet show that a dependency is at fault
		return invoke.Hold
	case q.outdates(), q.endsSession(status): // until what it outdates has been invalidated
		return invoke.Hold
	}
	return invoke.Send
}

// isVisitorsProbe reports whether a browser's read tries a backend that has been failing. It may well
// have come back from the busy page by itself, and the backend's own error page would not try again.
func (q *run) isVisitorsProbe() bool {
	return q.route.Gate.OnTrial() && httpx.IsSafe(q.method) && pages.Wanted(q.client.HTTP)
}

// MayGoOn takes a slow read for a long poll, as long as its backend answers others.
func (c *call) MayGoOn() bool {
	b := c.run.engine.backend(c.route.Backend)
	return b != nil && b.Load.SucceededWithin(c.route.Timeout/2)
}

// Sending announces a write that may not have committed yet, so finish announces it again.
func (c *call) Sending(status int, h http.Header) {
	c.run.charged.DropClashes(h)
	c.run.announceWrite(status, h, false)
	c.run.forgetSession(status)
}

func (c *call) Streaming(res invoke.Result)      { c.run.permit.Done(c.forGates(res)) }
func (c *call) TimedOut(res invoke.Result)       { c.run.permit.Report(c.forGates(res)) }
func (c *call) Pause() bool                      { return c.run.permit.Pause() }
func (c *call) Resume(ctx context.Context) error { return c.run.permit.Resume(ctx) }
