package admit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/queue"
)

// The statuses at which an answer's meaning changes.
const success, redirect, clientError, serverError = 200, 300, 400, 500

// Result is how a call ended.
type Result struct {
	// Status is the answer's, in HTTP's terms, or 0 if there was none.
	// A guarded call without one is judged by Err.
	Status int
	Err    error
	// Broke says that it panicked, or could not reach the backend.
	Broke bool
	// CutOff says that it gave up part of the way through its answer.
	CutOff bool
	// TimedOut says that the call's own timeout passed.
	TimedOut bool
	// Left is the error of the caller's context, if that ended first.
	Left error
	// Away is the time that says nothing of the backend, such as that spent on a slow client.
	Away time.Duration
	// ClientFault says that the client's connection failed, or was too slow for the timeout.
	ClientFault bool
	// Skipped says that the backend was not called after all.
	Skipped bool
}

// verdict is what a call has shown about its backend.
type verdict struct {
	outcome breaker.Outcome
	reason  Reason // set for a failure
	timing  queue.Result
	busy    time.Duration
}

// judge is the one place that decides whether a call counts against its backend.
func (p *Permit) judge(res Result, took time.Duration, deps dependencies) verdict {
	cfg := &p.route.cfg
	away := min(res.Away+deps.total(), took)
	busy := took - away
	failure := func(reason Reason, timing queue.Outcome) verdict {
		return verdict{outcome: breaker.Failure, reason: reason, timing: queue.Result{Outcome: timing, Away: away}, busy: busy}
	}
	neutral := verdict{outcome: breaker.Neutral}

	switch {
	case res.Skipped, !res.TimedOut && errors.Is(res.Err, ErrNoVerdict):
		return neutral
	case res.TimedOut && (res.ClientFault || deps.total() > took/2):
		return neutral
	case res.TimedOut, cfg.Timeout > 0 && busy > max(cfg.Timeout, cfg.Longest):
		return failure(TimedOut, queue.TimedOut)
	case res.Left != nil && p.overdue(busy, res.Left):
		return failure(TimedOut, queue.TimedOut)
	case cfg.Slow > 0 && busy > cfg.Slow:
		return failure(TimedOut, queue.Completed)
	case res.Left != nil, res.ClientFault, deps.fault(res) != "":
		return neutral
	case !res.Broke && p.passesOnRejection(res):
		return neutral
	case res.Broke, p.failed(res):
		return failure(Failed, queue.Unknown)
	case cfg.Dependency && res.Status == clientError && res.Err != nil && kindOf(res.Err) != rejected:
		return neutral // it may never have reached the backend
	case res.Status >= clientError: // it may have been turned down before any work
		return verdict{outcome: breaker.Success}
	}
	p.route.usual.add(busy)
	return verdict{outcome: breaker.Success, timing: queue.Result{Outcome: queue.Completed, Away: away}}
}

func (p *Permit) failed(res Result) bool {
	status := max(res.Status, success)
	switch failed := p.route.cfg.Backend.cfg.Failed; {
	case failed == nil, p.route.cfg.Dependency && (status == success && res.Err == nil || kindOf(res.Err) == rejected):
		return status >= serverError || res.CutOff && status < redirect
	default:
		return failed(status, res.Err)
	}
}

// A call that its caller stopped waiting for has failed if it had taken this
// many times its route's usual time by then, and no less than the floor. A
// deadline is the application's own choice, so less is needed than for a hang-up.
const (
	deadlineFactor, deadlineFloor = 2, 5 * time.Millisecond
	hangUpFactor, hangUpFloor     = 5, 100 * time.Millisecond
)

func (p *Permit) overdue(busy time.Duration, left error) bool {
	usual := p.route.usual.get()
	if errors.Is(left, context.DeadlineExceeded) {
		return busy > max(deadlineFactor*usual, deadlineFloor, p.Waited) // or most of its time went on waiting in line
	}
	limit := cmp.Or(hangUpFactor*usual, p.route.cfg.Timeout/2)
	return limit > 0 && busy > max(limit, hangUpFloor)
}

// describe says in a few words why a call failed.
func (v verdict) describe(res Result) (kind, detail string) {
	switch {
	case v.reason == TimedOut && res.Left != nil:
		return "abandoned", fmt.Sprint("given up by its caller after ", v.busy.Round(time.Millisecond))
	case v.reason == TimedOut && !res.TimedOut:
		return "slow", fmt.Sprint("too slow: it took ", v.busy.Round(time.Millisecond))
	case v.reason == TimedOut:
		return "timeout", fmt.Sprint("timed out after ", v.busy.Round(time.Millisecond))
	case res.Err != nil:
		detail = res.Err.Error()
	case res.Broke || res.CutOff:
		detail = "its answer broke off"
	default:
		detail = fmt.Sprint("status ", res.Status)
	}
	return detail, detail
}

// usualTime is a moving average of a route's successful calls. It is 0 before the first.
type usualTime struct{ nanos atomic.Int64 }

func (u *usualTime) get() time.Duration { return time.Duration(u.nanos.Load()) }

// add may lose one of two concurrent samples, which does an average no harm.
func (u *usualTime) add(took time.Duration) {
	const weight, mostAtOnce = 32, 4 // so that a stall does not soon look usual
	if usual := u.get(); usual > 0 {
		took = usual + (min(took, mostAtOnce*usual+weight)-usual)/weight
	}
	u.nanos.Store(int64(max(took, 1)))
}
