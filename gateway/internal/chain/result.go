package chain

import (
	"context"
	"errors"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/accesslog"
	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/internal/httpcache"
)

// Result is how a run ended. It says what really happened, in shadow too.
type Result struct {
	Route, Backend string

	// Call says whether the handler was reached, and how it ended.
	Call Ending
	// Err is what an Echo handler returned, or why the proxy could not reach its backend.
	Err error

	// Outcome, Reason and Status say what the client got. Status is 0 if nothing was sent.
	Outcome Outcome
	Reason  Reason
	Status  int
	// Passed says that this was the handler's own response, or the start of it.
	Passed bool

	// Shadow says that the route is in shadow, and Predicted where enforcing would have ended the run instead.
	Shadow    bool
	Predicted Prediction

	CacheAsked       bool
	Limit            string // the one that refused it, or would have
	Blocked          bool   // an operator's block did
	Waited, Duration time.Duration
	// Who is set only if the access log wants the result.
	Who accesslog.Who
}

// Prediction is what a client would have got. It is zero if that is what it did get.
type Prediction struct {
	Outcome Outcome
	Reason  Reason
}

// Outcome is what a client got. Package gateway explains each.
type Outcome string

// The outcomes of a run.
const (
	Served   Outcome = "served"
	Fresh    Outcome = "fresh"
	Stale    Outcome = "stale"
	Repeated Outcome = "repeated"
	Deferred Outcome = "deferred"
	Fallback Outcome = "fallback"
	Busy     Outcome = "busy"
	Waiting  Outcome = "waiting"
	Limited  Outcome = "limited"
	Rejected Outcome = "rejected"
	Failed   Outcome = "failed"
	Gone     Outcome = "gone"
)

// Reason is why the backend gave no answer. Package admit has most of them.
type Reason = admit.Reason

// The reasons that do not come from a backend's gates.
const (
	Refreshing Reason = "refreshing"
	Backlog    Reason = "backlog"
)

func reasonOf(failure error) Reason {
	if reason, ok := errors.AsType[Reason](failure); ok {
		return reason
	}
	if errors.Is(failure, httpcache.ErrOverdue) || errors.Is(failure, context.DeadlineExceeded) {
		return admit.TimedOut
	}
	return admit.Failed
}

// predict records, in shadow, how enforcing would have ended the run. The first prediction stands.
func (q *run) predict(outcome Outcome, reason Reason) {
	if !q.predicted() {
		q.result.Predicted = Prediction{outcome, reason}
	}
}

// predicted reports whether enforcing would not have come this far.
func (q *run) predicted() bool { return q.result.Predicted.Outcome != "" }

// mergeInner takes over the result of a route that was mounted inside this
// one, which knows more of an answer that was only passed on.
func (q *run) mergeInner() {
	own, inner := q.result, q.inner.Load()
	if own.Outcome == "" { // a panic is on its way up
		own.Outcome, q.result.Outcome = Failed, Failed
	}
	if inner == nil || own.Outcome != Served && own.Outcome != Failed {
		return
	}
	q.result = *inner
	q.result.Status, q.result.Waited = own.Status, own.Waited+inner.Waited
	if own.Predicted.Outcome != "" {
		q.result.Route, q.result.Backend, q.result.Limit = own.Route, own.Backend, own.Limit
		q.result.Blocked = own.Blocked
		q.result.Shadow, q.result.Predicted = true, own.Predicted
	}
}

// report hands the result on. Only the outermost run of a client's request goes to the observers, so that it has one event.
func (q *run) report() {
	q.logAccess()
	switch {
	case q.outer != nil && q.outer.part == wholeChain:
		q.outer.inner.Store(new(q.result))
	case q.errand != nil:
		q.errand.result.Store(new(q.result))
	case q.observers != nil:
		answeredAt := time.Now()
		if q.call != nil && q.call.late != nil {
			answeredAt = q.call.late.at
		}
		q.result.Duration = answeredAt.Sub(q.began)
		for _, observe := range *q.observers {
			(*observe)(q.client.HTTP, q.result)
		}
	}
}

// Shown is the outcome that an observer is told of: the prediction if there is one.
func (r *Result) Shown() (Outcome, Reason) {
	if r.Predicted.Outcome != "" {
		return r.Predicted.Outcome, r.Predicted.Reason
	}
	return r.Outcome, r.Reason
}
