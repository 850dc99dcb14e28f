package gateway

import (
	"context"
	"net/http"
	"slices"

	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/gateway/internal/respond"
)

// This file joins a request to the charge stage: before it runs, after its handler, and at its end.

const blockedMessage = "This client is blocked."

// charge takes tokens from each limit, or from none, and reports whether the request goes on.
func (q *request) charge(limits []*charge.Limit) bool {
	rt := q.route
	if !rt.metered || q.warming || q.predicted {
		return true
	}
	switch {
	case charge.IsPreflight(q.client.HTTP):
		limits = rt.preflights
	case rt.waitsForTokens && len(limits) > 0:
		q.readBody() // Fetch deals with one that came too slowly
	}
	d := q.charged.Take(q, limits, &q.client, &rt.policy.clients, q.gateway.switches.Load().forLimits())
	q.event.Waited, q.event.Limit = q.event.Waited+d.Waited, d.RefusedBy
	rt.mode.stateLimits(q)
	switch {
	case !d.Refused():
		return true
	case d.Blocked:
		return !rt.mode.refuse(q, OutcomeRejected, respond.Refusal{Status: http.StatusForbidden, Message: blockedMessage, RetryAfter: d.RetryAfter})
	}
	outcome := OutcomeLimited
	if d.Waited > 0 && q.clientLeft() {
		outcome = OutcomeGone
	}
	return !rt.mode.refuse(q, outcome, respond.Refusal{Status: http.StatusTooManyRequests, Message: limitedMessage, RetryAfter: d.RetryAfter})
}

// meterCall records a run of the handler, unless Enforce would not have made it.
func (q *request) meterCall(res invoke.Result, h http.Header) {
	if !q.route.metered || q.warming || q.background || q.predicted {
		return
	}
	q.charged.Answered(res.Status, h)
	// A route mounted inside this one has counted the time for its own backend.
	if inner := q.inner.Load(); q.route.Backend != "" && (inner == nil || inner.Backend != q.route.Backend) {
		q.gateway.top.NoteCall(&q.charged, &q.client, q.route.Backend, res.Took-res.Away)
	}
}

// settle charges what the request really cost. It runs last, even after a panic.
func (q *request) settle() {
	if (q.event.Reason == ReasonQueue || q.event.Reason == ReasonRate) && !q.outer.whole && !q.warming {
		q.gateway.top.NoteRefusal(&q.charged, &q.client)
	}
	q.charged.Settle(q, charge.Ending{Status: q.event.Status, Busy: q.event.Outcome == OutcomeBusy || q.event.Outcome == OutcomeGone})
}

// ServeLimits is Serve for only those of the route's limits that need no
// identity, so that they can stand before authentication. It returns the
// request to go on with, or nil if it has refused it. Limits that depend on the
// answer are left to Serve; ServeLimitsAround applies those too.
func (g *Gateway) ServeLimits(w http.ResponseWriter, r *http.Request, a Adapter) *http.Request {
	q := g.requestFor(w, r, a)
	if q == nil || q.outer.whole || q.outer.reported {
		return r
	}
	limits := q.route.anonymous
	if slices.ContainsFunc(limits, (*charge.Limit).Settles) {
		limits = slices.DeleteFunc(slices.Clone(limits), (*charge.Limit).Settles)
	}
	return q.chargeEarly(limits)
}

// ServeLimitsAround is ServeLimits with the limits that depend on the answer,
// such as one that counts failed logins. If the route has any, it runs a.Next
// itself and returns nil. Otherwise the caller goes on with admitted, and then
// gives ended the status and the error that the rest of the chain came to.
func (g *Gateway) ServeLimitsAround(w http.ResponseWriter, r *http.Request, a Adapter) (admitted *http.Request, ended func(status int, err error)) {
	q := g.requestFor(w, r, a)
	if q == nil || q.outer.whole || q.outer.reported {
		return r, func(int, error) {}
	}
	if !slices.ContainsFunc(q.route.anonymous, (*charge.Limit).Settles) {
		return q.chargeEarly(q.route.anonymous), q.reportEarlyFailure
	}
	answer := &statusWriter{ResponseWriter: w}
	defer func() {
		q.charged.Answered(answer.status, w.Header())
		q.charged.Settle(q, charge.Ending{})
	}()
	if admitted := q.chargeEarly(q.route.anonymous); admitted != nil {
		_, err := a.Next(answer, admitted) // an error has been rendered
		answer.note(http.StatusOK)
		q.reportEarlyFailure(answer.status, err)
	}
	return nil, nil
}

// reportEarlyFailure counts a request that failed between the early limits and
// the rest of the chain, as when authentication cannot reach the database.
func (q *request) reportEarlyFailure(status int, err error) {
	if status < http.StatusInternalServerError || q.reported || q.continued.Load() {
		return
	}
	q.event.Outcome, q.event.Status, q.event.Err = OutcomeFailed, status, err
	if status == http.StatusServiceUnavailable {
		q.conclude(OutcomeBusy, reasonOf(err))
	}
	q.report()
}

// chargeEarly returns the request to go on with, or nil if it was refused.
func (q *request) chargeEarly(limits []*charge.Limit) *http.Request {
	q.whole, q.cached = false, false
	if !q.charge(limits) {
		q.report()
		return nil
	}
	if q.reported = q.predicted; q.reported { // authentication may keep it from the rest of the chain
		q.report()
	}
	r := q.client.HTTP
	return r.WithContext(context.WithValue(r.Context(), recordKey{q.gateway}, &q.record))
}

// statusWriter notes the status of a response.
type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) note(status int) {
	if w.status == 0 && status >= http.StatusOK {
		w.status = status
	}
}

func (w *statusWriter) WriteHeader(status int) {
	w.note(status)
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusWriter) Write(p []byte) (int, error) {
	w.note(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

func (w *statusWriter) Flush() {
	w.note(http.StatusOK)
	_ = http.NewResponseController(w.ResponseWriter).Flush() // a failure shows in the next Write
}

func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
