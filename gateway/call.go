package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/responsecache"
)

// call joins an admitted request's permit to the run of its handler. It implements invoke.Hooks.
type call struct {
	request *request
	attempt responsecache.Attempt
	permit  admit.Permit
	run     invoke.Call
	spare   spareRequest
	late    *lateAnswer // nil unless the client was answered before the handler returned
	// unheard says that the client had left when the answer came.
	unheard bool
}

// invoke reports, with an error, whether some of the response has been written to w.
func (c *call) invoke(w http.ResponseWriter, r *http.Request) (written bool, err error) {
	q := c.request
	plan := q.route.plan
	plan.Stores, plan.Detached = c.attempt.Stores, q.detached
	if _, ok := q.handler.(*proxied); ok {
		plan.Detached = !q.warming && !q.background // most backends go on working for a client that has left
	} else if plan.Replaceable = plan.Timeout > 0 && q.route.Timeout > 0 && httpx.IsSafe(q.method); plan.Replaceable {
		c.spare = q.spare(c.attempt) // a write may yet succeed, and must not be told to try again
	}

	defer func() {
		panicked := recover()
		switch written, err = c.finish(); {
		case panicked == nil, err != nil && panicked == http.ErrAbortHandler: //nolint:errorlint // net/http compares it so too
		case err != nil && (q.answered || c.hasLadder() && !c.sent(written)):
			q.gateway.log.Error("handler panicked", "route", q.route.Name, "panic", panicked, "stack", string(debug.Stack()))
		default:
			panic(panicked) // for the server's own recovery
		}
	}()
	c.run.Run(w, r, q.handler, plan, c)
	return false, nil
}

// finish settles the call with the backend's gates, the cache and the client.
func (c *call) finish() (written bool, err error) {
	q, res := c.request, c.run.End()
	c.permit.Done(c.forJudge(res))
	err = q.route.mode.accept(c, res)
	if q.event.Err = res.Err; res.Doubtful || q.doubtful.Load() {
		q.doubt()
	}

	if err == nil && !res.Panicked && !res.Interrupted() {
		res.Status = cmp.Or(res.Status, http.StatusOK)
	}
	if !neverSent(res.Err) {
		q.meterCall(res, c.run.Header())
		q.announceWrite(res.Status, c.run.Header(), res.Interrupted() || broke(res))
	}
	if err == nil {
		c.run.Send()
	} else {
		written = c.run.Withdraw()
	}
	if written || err == nil && !res.Panicked {
		q.event.Status = cmp.Or(res.Status, http.StatusOK)
	}

	switch bad := err != nil || failed(res); {
	case c.late != nil:
		c.late.note(q)
	case c.unheard, bad && errors.Is(res.Left, context.Canceled):
		q.conclude(OutcomeGone, "")
	case bad:
		q.conclude(OutcomeFailed, "")
	default:
		q.conclude(OutcomeServed, "")
	}
	if res.Unrendered && err == nil {
		return false, errUnrendered
	}
	return written, err
}

func (c *call) forJudge(res invoke.Result) admit.Result {
	judged := admit.Result{
		Status: res.Status, Err: res.Err, Broke: broke(res), CutOff: res.CutOff,
		TimedOut: res.TimedOut, Left: res.Left, Away: res.Away, ClientFault: res.ClientFault,
	}
	// A route mounted inside this one may have answered in the handler's place.
	if inner := c.request.inner.Load(); inner != nil && !inner.Shadow && inner.Outcome != OutcomeServed && inner.Outcome != OutcomeFailed {
		sameBackend := inner.Backend == "" || inner.Backend == c.request.route.Backend
		judged.Broke = sameBackend && (inner.Reason == ReasonTimeout || inner.Reason == ReasonError)
		judged.Skipped = !judged.Broke && !res.Interrupted()
	}
	return judged
}

// sent reports whether what was written has gone on to the client.
func (c *call) sent(written bool) bool {
	if c.request.usesCache() {
		return c.attempt.Sent()
	}
	return written
}

// hasLadder reports whether there may be something better to serve than the handler's own failure.
func (c *call) hasLadder() bool { return c.ladderOutcome() != OutcomeBusy }

// ladderOutcome is the best that the ladder may have for this request.
func (c *call) ladderOutcome() Outcome {
	switch {
	case c.attempt.HasCopy:
		return OutcomeStale
	case c.request.deferrable:
		return OutcomeDeferred
	case c.request.route.hasFallback(c.request.method):
		return OutcomeFallback
	}
	return OutcomeBusy
}

func (c *call) Value(key any) any {
	switch g := c.request.gateway; key {
	case recordKey{g}:
		return &c.request.record
	case permitKey{g}:
		return &c.permit
	}
	return nil
}

func (c *call) Decide(status int, late bool) invoke.Disposition {
	q, disposition := c.request, invoke.Send
	q.charged.DropClashes(c.run.Header())
	if _, ok := q.handler.(*proxied); ok {
		c.unheard = q.clientLeft()
	}
	if status >= http.StatusInternalServerError {
		disposition = q.route.mode.onFailure(c, late)
	}
	if disposition == invoke.Send && q.outdates() {
		return invoke.Hold // until what it outdates has been invalidated
	}
	return disposition
}

// Sending announces a write that may not have committed yet, so finish announces it again.
func (c *call) Sending(status int, h http.Header) {
	c.request.charged.DropClashes(h)
	c.request.announceWrite(status, h, false)
}

func (c *call) Streaming(res invoke.Result)      { c.permit.Done(c.forJudge(res)) }
func (c *call) TimedOut(res invoke.Result)       { c.permit.Report(c.forJudge(res)) }
func (c *call) Pause() bool                      { return c.permit.Pause() }
func (c *call) Resume(ctx context.Context) error { return c.permit.Resume(ctx) }

func (c *call) Overdue(written bool) (answer func()) {
	if c.sent(written) {
		return nil
	}
	c.late = &lateAnswer{at: time.Now()}
	return func() { c.late.answer(c.request, c.attempt, c.spare) }
}
