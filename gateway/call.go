package gateway

import (
	"context"
	"errors"
	"net/http"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/responsecache"
)

// call is one run of the handler.
type call struct {
	exchange *exchange
	attempt  responsecache.Attempt
	permit   permit
	ctx      callContext
	out      watchedWriter

	began    time.Time
	reported atomic.Bool // to the breaker, and its slots given back
}

// ending is how the handler came back.
type ending struct {
	err    error // what it returned
	cutOff bool  // it gave up part of the way through its response
	// broke says that it panicked, or that the proxy could not reach the backend.
	broke bool
}

func (c *call) run(w http.ResponseWriter, r *http.Request) (err error) {
	x := c.exchange
	c.began = time.Now()
	c.out.start(c, w)
	r = c.ctx.start(c, r)
	if r.MultipartForm == nil {
		defer removeUploads(r)
	}
	if b := x.backend(); b != nil {
		b.load.inFlight.Add(1)
	}

	end := ending{broke: true, cutOff: true}
	returned := false
	defer func() {
		if returned {
			err = c.finish(end)
			return
		}
		panicked := recover()
		err = c.finish(end)
		if panicked == nil || panicked == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too
			return
		}
		if !c.hasLadder() || c.out.committed && x.route.cache == nil {
			x.event.Outcome, x.event.Reason = OutcomeFailed, ""
			panic(panicked) // for the server's own recovery
		}
		x.gateway.log.Error("handler panicked", "route", x.route.Name, "panic", panicked, "stack", string(debug.Stack()))
	}()
	cutOff, handlerErr := x.handler.Next(&c.out, r)
	returned = true
	end = ending{err: handlerErr, cutOff: cutOff, broke: errors.Is(handlerErr, errUnreachable)}
	return nil
}

// removeUploads does for the handler's copy of a request what net/http does only for its own.
func removeUploads(r *http.Request) {
	if r.MultipartForm != nil {
		_ = r.MultipartForm.RemoveAll() // the handler may have moved the files
	}
}

// hasLadder reports whether there is something better to serve than the handler's own failure.
func (c *call) hasLadder() bool {
	x := c.exchange
	return x.route.Mode == Enforce && (c.attempt.HasCopy || x.route.fallbackFor(x.r.Method) != nil)
}

// finish settles the call with the breaker and the cache, and returns why the
// handler's response cannot stand, if it cannot.
func (c *call) finish(end ending) error {
	x, out := c.exchange, &c.out
	timedOut, left := c.ctx.stop()
	c.report(end, timedOut, left)
	x.event.Err = end.err

	err := c.verdict(end, timedOut, left)
	if err == nil {
		out.finish(timedOut || left != nil)
	} else {
		out.void(timedOut || left != nil || end.broke)
	}
	x.sent = out.committed
	if out.committed {
		x.event.Status = out.status
	}

	failed := err != nil || out.status >= http.StatusInternalServerError || end.cutOff && out.status < http.StatusMultipleChoices
	switch {
	case failed && errors.Is(left, context.Canceled):
		x.conclude(OutcomeGone, "")
	case failed && x.route.Mode == Shadow && x.rung(c.attempt) != OutcomeBusy:
		x.conclude(x.rung(c.attempt), ReasonError)
	case failed:
		x.conclude(OutcomeFailed, "")
	default:
		x.conclude(OutcomeServed, "")
	}
	return err
}

func (c *call) verdict(end ending, timedOut bool, left error) error {
	out := &c.out
	interrupted := timedOut || left != nil
	// A body that the end of the context overtook looks whole, and may not be.
	// None is stored, and one that stopped there is not passed off as whole.
	unfinished := !out.complete() && !out.streaming && out.status < http.StatusMultipleChoices && !isWrite(c.exchange.r.Method) &&
		(c.attempt.Stores && (end.cutOff || interrupted && !out.lateHeader) || timedOut && !out.lateWrite)
	switch {
	case !end.broke && !out.withheld && !unfinished && (out.status != 0 || !interrupted):
		return nil
	case timedOut || errors.Is(left, context.DeadlineExceeded):
		return errTimedOut
	case left != nil:
		return context.Canceled
	case end.cutOff:
		return errCutOff
	}
	return refused(ReasonError)
}

// judge says what the call has shown about the backend. The time that went to
// a slow client shows nothing.
func (c *call) judge(end ending, took time.Duration, timedOut bool, left error) breaker.Outcome {
	rt, withClient := c.exchange.route, c.ctx.timeWithClient()
	// A deadline from further out is a timeout too, unless most of it went on waiting in line.
	timedOut = timedOut || errors.Is(left, context.DeadlineExceeded) && took > c.exchange.event.Waited
	switch {
	case rt.Slow > 0 && took-withClient > rt.Slow:
		return breaker.Failure
	case timedOut && withClient > took/2:
		return breaker.Neutral
	case timedOut, rt.Mode == Shadow && rt.Timeout > 0 && took-withClient > rt.Timeout:
		return breaker.Failure
	case left != nil, c.ctx.clientFailed.Load():
		return breaker.Neutral
	case end.broke:
		return breaker.Failure
	}
	if inner := c.exchange.inner.Load(); inner != nil && !inner.Shadow {
		switch {
		case inner.Reason == ReasonTimeout, inner.Reason == ReasonError:
			return breaker.Failure
		case inner.Outcome != OutcomeServed && inner.Outcome != OutcomeFailed: // the handler did not run
			return breaker.Neutral
		}
	}
	status := max(c.out.status, http.StatusOK)
	failed := status >= http.StatusInternalServerError || end.cutOff && status < http.StatusMultipleChoices
	if rt.backend != nil && rt.backend.Failed != nil {
		failed = rt.backend.Failed(status, end.err)
	}
	if failed {
		return breaker.Failure
	}
	return breaker.Success
}

// report ends the call's claim on the backend.
func (c *call) report(end ending, timedOut bool, left error) {
	if c.reported.Swap(true) {
		return
	}
	took := time.Since(c.began)
	outcome := c.judge(end, took, timedOut, left)
	c.permit.trial.Done(outcome)
	c.permit.release()
	if b := c.exchange.backend(); b != nil {
		b.load.record(took, outcome)
	}
}

// becomeStream frees a response that has no end from the slot and the timeout.
func (c *call) becomeStream() {
	timedOut := c.ctx.lift()
	c.report(ending{}, timedOut, nil)
}
