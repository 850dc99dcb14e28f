package gateway

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/responsecache"
)

const degradedHeader = "Snowshed-Degraded"

// refused is the error of a request that gets no answer from its backend.
type refused Reason

func (r refused) Error() string { return string(r) }

// interruption is a failure that may be one call's alone, so that those who
// waited for that call try once more.
type interruption struct{ refused }

func (i interruption) Unwrap() []error { return []error{i.refused, responsecache.ErrInterrupted} }

var (
	errTimedOut = interruption{refused(ReasonTimeout)}
	errCutOff   = interruption{refused(ReasonError)}
	errAbsent   = errors.New("no such id")
)

func reasonOf(err error) Reason {
	if r, ok := errors.AsType[refused](err); ok {
		return Reason(r)
	}
	switch {
	case errors.Is(err, responsecache.ErrOverdue), errors.Is(err, context.DeadlineExceeded):
		return ReasonTimeout
	case err.Error() == string(ReasonRefreshing):
		return ReasonRefreshing
	}
	return ReasonError
}

// rung is what the ladder has for this request.
func (x *exchange) rung(attempt responsecache.Attempt) Outcome {
	switch {
	case attempt.HasCopy:
		return OutcomeStale
	case x.route.fallbackFor(x.r.Method) != nil:
		return OutcomeFallback
	}
	return OutcomeBusy
}

// descend answers a request that neither the backend nor a stale copy has.
func (x *exchange) descend(err error) {
	if x.sent {
		panic(http.ErrAbortHandler) // so that half a response is not taken for a whole one
	}
	if errors.Is(err, errAbsent) {
		x.turnAway(OutcomeRejected, Refusal{Status: http.StatusNotFound, Message: notFoundMessage})
		return
	}

	reason := reasonOf(err)
	fallback := x.route.fallbackFor(x.r.Method)
	x.w.Header().Set(degradedHeader, string(reason))
	if fallback != nil && x.route.Mode == Enforce {
		x.conclude(OutcomeFallback, reason)
		x.sendFallback(fallback)
	} else {
		x.conclude(OutcomeBusy, reason)
		x.refuse(Refusal{Status: http.StatusServiceUnavailable, Message: x.route.policy.cfg.Busy.Message, Reason: reason, RetryAfter: x.retryAfter()})
	}
	// It was answered all the same, since a client that has only closed its
	// own side of the connection would take silence for a 200.
	if errors.Is(err, context.Canceled) {
		x.conclude(OutcomeGone, "")
	}
}

// retryAfter is jittered, so that those turned away together do not come back together.
func (x *exchange) retryAfter() time.Duration {
	const spread = 3 * time.Second
	var least time.Duration
	if b := x.route.backend; b != nil && b.breaker != nil {
		least = b.breaker.RetryAfter()
	}
	return least + 1 + rand.N(spread)
}

func (x *exchange) sendFallback(f *Fallback) {
	h := x.w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("Content-Type", f.ContentType)
	if f.Status == http.StatusServiceUnavailable || f.Status == http.StatusTooManyRequests {
		h.Set("Retry-After", strconv.FormatInt(wholeSeconds(x.retryAfter()), 10))
	}
	x.event.Status = f.Status
	x.w.WriteHeader(f.Status)
	_, _ = io.WriteString(x.w, f.Body) // a client that has left needs nothing more
}
