package chain

import (
	"context"
	"net/http"
	"slices"

	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
)

// ServeEarly applies those of the route's limits that need no identity, so that
// they can stand before authentication. If it has answered the request, or has
// run a.Next itself to learn the answer that a limit depends on, admitted is nil.
// Otherwise the caller goes on with admitted, and then gives ended the status and
// the error that the rest of its middleware came to.
func (e *Engine) ServeEarly(w http.ResponseWriter, r *http.Request, a Adapter) (admitted *http.Request, ended func(status int, err error)) {
	own, alikes := e.targetsOf(r, a)
	return e.serveEarly(own, alikes, w, r, a)
}

func (e *Engine) serveEarly(own target, alikes []target, w http.ResponseWriter, r *http.Request, a invoke.Handler) (*http.Request, func(int, error)) {
	hideAccepted(r)
	var last *run
	var settling []*run // those with a limit that depends on the answer
	answer := statusWriter{ResponseWriter: w}
	defer func() {
		for _, q := range slices.Backward(settling) {
			q.charged.Answered(answer.status, w.Header())
			q.charged.Settle(&q.ctx, charge.Ending{})
		}
	}()
	for _, to := range append(alikes, own) {
		if to.route == nil {
			break
		}
		q := e.newRun(to, w, r, a)
		if q.outer != nil && (q.outer.part == wholeChain || q.outer.refusedInShadow()) {
			break
		}
		q.part, last = earlyLimits, q
		if slices.ContainsFunc(q.route.Limits.Early, (*charge.Limit).Settles) {
			settling = append(settling, q)
		}
		if r = q.chargeEarly(); r == nil {
			return nil, nil
		}
	}

	switch {
	case last == nil:
		return r, func(int, error) {}
	case settling == nil:
		return r, last.reportEarlyEnd
	}
	_, err := a.Next(&answer, r) // an error has been rendered
	answer.note(http.StatusOK)
	last.reportEarlyEnd(answer.status, err)
	return nil, nil
}

// chargeEarly returns the request to go on with, or nil if it was refused.
func (q *run) chargeEarly() *http.Request {
	if q.refuses(q.charge(q.route.Limits.Early)) || q.refuses(q.enterRoom()) {
		q.report()
		return nil
	}
	r := q.client.HTTP
	return r.WithContext(context.WithValue(r.Context(), runKey{q.engine}, q))
}

// refusedInShadow reports whether the early limits would have refused the request.
// Its event is then this run's to send, and not that of the rest of the chain.
func (q *run) refusedInShadow() bool { return q.part == earlyLimits && q.predicted() }

// reportEarlyEnd counts a request that the rest of the chain has not, as when
// authentication refuses it or cannot reach the database.
func (q *run) reportEarlyEnd(status int, err error) {
	if q.continued.Load() && !q.refusedInShadow() || q.origin != Client {
		return
	}
	q.result.Outcome, q.result.Status, q.result.Err = Served, status, err
	switch {
	case status == http.StatusServiceUnavailable:
		q.result.Outcome, q.result.Reason = Busy, reasonOf(err)
	case status >= http.StatusInternalServerError:
		q.result.Outcome = Failed
	}
	q.report()
}
