package chain

import (
	"context"
	"errors"
	"net/http"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/httpcache"
)

// The ladder is what a client gets when the backend gives no answer: the first rung that can answer.
var ladder = [...]rung{
	{Stale, (*run).hasCopy, (*run).sendStale},
	{Deferred, (*run).mayDefer, (*run).sendDeferred},
	{Fallback, (*run).hasFallback, (*run).sendFallback},
	{Busy, func(*run) bool { return true }, (*run).sendBusy},
}

type rung struct {
	outcome Outcome
	// may reports ahead of time whether the rung is likely to answer.
	may func(*run) bool
	// send answers, or else writes nothing and returns no status.
	send func(*run, descent) sent
}

// descent is one request's way down the ladder. The rungs change nothing in
// the run, since at a deadline they are taken beside a handler that still runs.
type descent struct {
	w       http.ResponseWriter
	r       *http.Request
	failure error
	reason  Reason
}

// sent is what a rung has sent.
type sent struct {
	status int
	// outcome is the rung's, unless it is set.
	outcome Outcome
	// lost says that the client did not get all of it.
	lost bool
}

// bestRung is what the request is likely to get if the backend gives no answer.
func (q *run) bestRung() Outcome {
	for i := range ladder {
		if ladder[i].may(q) {
			return ladder[i].outcome
		}
	}
	return Busy
}

// descend answers a request that was refused, or whose handler failed.
func (q *run) descend(failure error) {
	if q.call != nil && q.call.late != nil {
		q.noteSent(q.call.late.sent, admit.TimedOut)
		return
	}
	if q.fill != nil {
		q.fill.Abandon(failure)
	}
	switch {
	case errors.Is(failure, errUnrendered), q.origin == Refresh:
		return
	case q.hasSent():
		panic(http.ErrAbortHandler) // so that half a response is not taken for a whole one
	}
	d := descent{w: q.w, r: q.client.HTTP, failure: failure, reason: reasonOf(failure)}
	q.noteSent(q.takeLadder(d), d.reason)
	// It was answered all the same, since a client that has only closed its
	// own side of the connection would take silence for a 200.
	if errors.Is(failure, context.Canceled) && (q.result.Outcome == Fallback || q.result.Outcome == Busy) {
		q.result.Outcome, q.result.Reason = Gone, ""
	}
}

func (q *run) takeLadder(d descent) (s sent) {
	for i := range ladder {
		if s = ladder[i].send(q, d); s.status != 0 {
			if s.outcome == "" {
				s.outcome = ladder[i].outcome
			}
			break
		}
	}
	return s
}

func (q *run) noteSent(s sent, reason Reason) {
	if s.outcome == Fresh {
		reason = ""
	}
	q.result.Outcome, q.result.Reason, q.result.Status, q.result.Passed = s.outcome, reason, s.status, false
	if s.lost {
		panic(http.ErrAbortHandler)
	}
}

// markDegraded says why the gateway answers itself, also to a page of another origin.
func (q *run) markDegraded(d descent) respond.Failure {
	d.w.Header().Set(respond.DegradedHeader, string(d.reason))
	q.route.Pages.CORS.Allow(d.w.Header(), d.r)
	return respond.Failure{Reason: string(d.reason), RetryAfter: q.route.Gate.RetryAfter(admit.Request{Route: q.route.Name})}
}

func (q *run) hasCopy() bool { return q.fill != nil && q.fill.HasCopy }

func (q *run) sendStale(d descent) sent {
	if q.fill == nil {
		return sent{}
	}
	answer := q.fill.Stale(string(d.reason))
	if answer.Source == httpcache.FreshCopy { // it was only being checked again
		return sent{status: answer.Status, outcome: Fresh, lost: answer.Lost}
	}
	return sent{status: answer.Status, lost: answer.Lost}
}

func (q *run) hasFallback() bool {
	return q.route.FallbackFunc != nil || q.route.Fallback.Suits(q.meaning())
}

func (q *run) sendFallback(d descent) sent {
	rt := q.route
	if rt.Mode != Enforce {
		return sent{}
	}
	failure := q.markDegraded(d)
	if rt.Pages.CORS.AnswerPreflight(d.w, d.r) {
		return sent{status: http.StatusNoContent}
	}
	if rt.FallbackFunc != nil {
		r := d.r.Clone(d.r.Context())
		for _, name := range rt.Match.Params {
			r.SetPathValue(name, rt.Match.Param(r.URL.EscapedPath(), name))
		}
		if computed := rt.FallbackFunc(r, d.reason); computed.Suits(q.meaning()) {
			return sent{status: computed.Send(d.w, failure)}
		}
	}
	if rt.Fallback.Suits(q.meaning()) {
		return sent{status: rt.Fallback.Send(d.w, failure)}
	}
	return sent{}
}

func (q *run) sendBusy(d descent) sent {
	failure := q.markDegraded(d)
	failure.MaybeApplied = !q.reads() && q.call != nil && q.call.began && q.result.Call != NotSent
	q.route.Pages.Busy(d.w, d.r, failure)
	return sent{status: http.StatusServiceUnavailable}
}
