package chain

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/internal/httpx"
)

// Ending is how a call of the handler ended.
type Ending uint8

// After the last four, a write may or may not have committed.
const (
	NotCalled Ending = iota // something answered or refused before the handler
	NotSent                 // the proxy could not connect
	Answered                // with a whole response below 500
	Errored                 // with a 5xx, a panic or a lost connection
	CutOff                  // part of the way through its response
	TimedOut
	Cancelled // by a client that left
)

// endingOf is the one place that decides how a call ended.
func endingOf(res invoke.Result, method string) Ending {
	failed := broke(res) || res.Status >= http.StatusInternalServerError || res.CutOff && res.Status < http.StatusMultipleChoices
	switch {
	case !failed && !unusable(res, method):
		return Answered
	case neverSent(res.Err):
		return NotSent
	case res.TimedOut, errors.Is(res.Left, context.DeadlineExceeded):
		return TimedOut
	case res.Left != nil:
		return Cancelled
	case res.CutOff:
		return CutOff
	}
	return Errored
}

func broke(res invoke.Result) bool { return res.Panicked || errors.Is(res.Err, errUnreachable) }

// unusable reports whether the handler has left no response that a client could be given.
// That of a write stands even if it stops early, so that the client does not try again.
func unusable(res invoke.Result, method string) bool {
	return broke(res) || res.Discarded || res.Truncated && httpx.IsSafe(method) || res.Status == 0 && res.Interrupted()
}

// failureOf returns why the client gets the ladder in place of the handler's
// response, or nil. dependency is the reason of a guarded call that made it fail.
func (q *run) failureOf(ending Ending, res invoke.Result, dependency Reason) error {
	if ending == Answered {
		return nil
	}
	replaced := unusable(res, q.meaning()) || dependency != "" && !res.Written
	if q.route.Mode != Enforce {
		if q.route.Mode == Shadow && res.Left == nil && (dependency != "" || q.bestRung() != Busy) {
			q.predict(q.bestRung(), cmp.Or(dependency, admit.Failed))
		}
		replaced = errors.Is(res.Err, errUnreachable) // the proxy has no response at all to pass on
	}
	switch {
	case !replaced:
		return nil
	case ending == TimedOut, ending == NotSent && res.TimedOut:
		return errTimedOut
	case ending == Cancelled, ending == NotSent && res.Left != nil:
		return context.Canceled
	case dependency != "":
		return dependency
	case ending == CutOff:
		return errCutOff
	}
	return admit.Failed
}
