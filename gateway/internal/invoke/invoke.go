// Package invoke runs a handler once: under its timeout, with a writer that can
// hold its response back, and with an eye on the time that goes to the client.
// What to do at each point is its caller's policy, given as Hooks.
//
// At the timeout, an answer below 500 still goes out if nothing was sent before, with a second to
// be read. A read whose handler has not returned 20 ms later gets the ladder, past Echo's Gzip and
// Before hooks, and what the handler then writes is dropped. Under HTTP/2, or behind other
// compression, that response ends only when the handler returns. A response that has begun loses
// its connection, so that a part is not taken for the whole.
package invoke

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Handler is what a call runs.
type Handler interface {
	// Next renders to w any error that it returns. cutOff says that the error
	// came after the response had begun.
	Next(w http.ResponseWriter, r *http.Request) (cutOff bool, err error)
}

// Expired is what a Handler returns in place of nil if a timeout of its own passed while it ran.
type Expired struct{ At time.Time }

func (Expired) Error() string { return "the handler's own timeout passed" }

// Unrendered is what a Handler returns for an error that it has left to outer middleware.
type Unrendered struct {
	Err error
	// Status is the one that the client is likely to get.
	Status int
}

func (u Unrendered) Error() string { return u.Err.Error() }

// Never is the Timeout of a call that has none, but is to be paused for a slow client.
const Never = 100 * 365 * 24 * time.Hour

// Plan says how to run a handler.
type Plan struct {
	// Timeout ends its context, and breaks off a read or a write that the client is holding up.
	Timeout time.Duration
	// Longest is how far the deadline may move on, by one Timeout each time that Hooks.MayGoOn agrees.
	Longest time.Duration
	// IdleTimeout moves the deadline on to this long after each read or write.
	IdleTimeout time.Duration
	// Passive asks the Handler to leave its errors unrendered.
	Passive bool
	// Detached lets the call run on to its Timeout after the client has left, unless it is a stream.
	Detached bool
	// Replaceable lets Hooks.Overdue answer the client while the handler is still running.
	Replaceable bool
	// Stores says that the response may be cached.
	Stores bool
}

// Disposition is what the writer does with a response.
type Disposition int

// The dispositions of a response.
const (
	Send    Disposition = iota
	Hold                // until the handler returns, as far as it is small and not flushed
	Discard             // something else will be sent
)

// Hooks are the caller's policy.
type Hooks interface {
	// Value adds to the handler's context. It returns nil for a key that it does not know.
	Value(key any) any
	// Decide is asked when the handler has chosen its status. late says that a deadline has passed.
	Decide(status int, late bool) Disposition
	// Sending is called before a stream, or a held response, goes out while the handler still runs.
	Sending(status int, h http.Header)
	// Streaming is called when the response turns out to have no end. The timeout is lifted.
	Streaming(Result)

	// MayGoOn is asked at a deadline that could move on, from any goroutine.
	MayGoOn() bool
	// TimedOut is called at the deadline, from any goroutine, before the context ends.
	TimedOut(Result)
	// Overdue is called from another goroutine if the handler has not returned
	// soon after that. written says that some of its response has been passed
	// on. If it returns a function, the handler loses its writer and the function is called.
	// If it returns nil and nothing has been written, it is asked again.
	Overdue(written bool) (answer func())

	// Pause is called, from any goroutine, when the handler is waiting for a
	// slow client. If it reports false, that client's connection is broken off.
	Pause() bool
	// Resume is called after a paused read or write, before the handler goes on.
	Resume(context.Context) error
}

// Result is how a handler's run ended.
type Result struct {
	// Status is 0 if the handler gave none.
	Status int
	Err    error
	// Unrendered says that outer middleware will answer for Err, and Status is a guess.
	Unrendered bool
	// Panicked says that the handler did not return.
	Panicked bool
	// CutOff says that it gave up part of the way through its response.
	CutOff bool
	// TimedOut says that the call's own deadline passed.
	TimedOut bool
	// Left is the error of another context that ended the call first.
	Left error
	// Took is the time from the start to End.
	Took time.Duration
	// Away is the time that went to the client, or to a response that kept flowing.
	Away time.Duration
	// ClientFault says that the client's connection failed, or used up the timeout.
	ClientFault bool

	// Written says that some of the response has been passed on.
	Written bool
	// Discarded says that the response was dropped, by Decide or by Overdue.
	Discarded bool
	// Truncated says that the body seems to have stopped because the context ended.
	Truncated bool
	// Doubtful says that the response was finished after the context ended, and may lack something.
	Doubtful bool
}

// Interrupted reports whether the handler's context ended before it returned.
func (r Result) Interrupted() bool { return r.TimedOut || r.Left != nil }

// Call is one run of a handler. Call Run, then End even after a panic, and
// then Send or Withdraw. It must not be copied.
type Call struct {
	plan  Plan
	hooks Hooks
	ctx   callContext
	out   writer

	given    *http.Request
	own      http.Request // the handler's copy
	began    time.Time
	hasBody  bool
	returned bool
	cutOff   bool
	err      error

	mu sync.Mutex
	clock
	answering sync.WaitGroup // for the function from Hooks.Overdue
}

// Run calls the handler. A panic passes through it.
func (c *Call) Run(w http.ResponseWriter, r *http.Request, h Handler, plan Plan, hooks Hooks, pool *Pool) {
	plan.Replaceable = plan.Replaceable && plan.Timeout > 0 && (r.ContentLength == 0 || inMemory(r))
	c.plan, c.hooks, c.began = plan, hooks, time.Now()
	c.ctx.parent, c.ctx.hooks, c.ctx.timed = r.Context(), hooks, plan.Timeout > 0
	c.given, c.own = r, *r.WithContext(&c.ctx)
	c.out.start(c, w, pool.get())
	if c.ctx.timed {
		c.deadline, c.ctx.detached = plan.Timeout, plan.Detached
		// A context derived from one with a deadline relies on it, so none is announced that may be outlasted.
		if plan.IdleTimeout == 0 && plan.Timeout != Never && !asksForStream(r) {
			c.ctx.deadline = c.began.Add(max(plan.Timeout, plan.Longest))
		}
		if r.Body != nil && r.Body != http.NoBody {
			c.hasBody, c.own.Body = true, &watchedBody{ReadCloser: r.Body, call: c}
		}
		c.mu.Lock()
		c.timer = c.out.startTimer(c, plan.Timeout)
		c.mu.Unlock()
	}
	c.cutOff, c.err = h.Next(&c.out, &c.own)
	c.returned = true
}

func asksForStream(r *http.Request) bool {
	return len(r.Header["Upgrade"]) > 0 ||
		slices.ContainsFunc(r.Header["Accept"], func(accept string) bool { return strings.Contains(accept, eventStream) })
}

// End stops the timeout, ends the handler's context, and says how the run went.
func (c *Call) End() Result {
	res, replaced := c.stopClock()
	out := &c.out
	res.Status, res.Err, res.Panicked, res.CutOff = out.status, c.err, !c.returned, c.cutOff || !c.returned
	res.Written, res.Discarded = out.committed, out.disposition == Discard || replaced

	if u, ok := c.err.(Unrendered); ok { //nolint:errorlint // it is never wrapped
		res.Status, res.Err, res.Unrendered = u.Status, u.Err, true
	}
	lateHeader := out.lateHeader
	if expired, ok := errors.AsType[Expired](c.err); ok {
		res.Err, lateHeader = nil, lateHeader || c.headerAt >= expired.At.Sub(c.began)
		if !res.Interrupted() {
			res.Left = context.DeadlineExceeded
		}
	}
	// A handler that began its response after the deadline could know of it, and meant what it sent.
	open := !out.complete() && !out.streaming && out.status < http.StatusMultipleChoices
	res.Truncated = open && (c.plan.Stores && (res.CutOff || res.Interrupted() && !lateHeader) || res.TimedOut && !out.lateWrite)
	res.Doubtful = res.Interrupted() && (lateHeader || !out.complete())

	c.handBack()
	return res
}

// handBack does what the server and outer middleware expect to happen to their own copy of the request.
func (c *Call) handBack() {
	if c.given.MultipartForm == nil && c.own.MultipartForm != nil {
		_ = c.own.MultipartForm.RemoveAll() // the handler may have moved the files
	}
	if c.own.Pattern != c.given.Pattern {
		c.answering.Wait()
		c.given.Pattern = c.own.Pattern // an http.ServeMux inside has set it
	}
}

// Header returns the handler's response headers. It is for use between End and Send or Withdraw.
func (c *Call) Header() http.Header { return c.out.header }

// Send lets the handler's response stand.
func (c *Call) Send() { c.out.finish() }

// Spent reports, after Send, that the call ended in time with a response and was never paused, and so will use no hook but Value again.
func (c *Call) Spent() bool {
	return c.out.scratch == &spent && c.out.committed && !c.slow
}

// Request returns the one that Run was given.
func (c *Call) Request() *http.Request { return c.given }

// Withdraw takes back as much of the handler's response as has not been passed
// on, and reports whether some has. It waits for the answer of Hooks.Overdue.
func (c *Call) Withdraw() (written bool) {
	c.answering.Wait()
	return c.out.withdraw()
}

// PlanOf returns the plan of the call whose writer w is, or else the zero Plan.
func PlanOf(w http.ResponseWriter) Plan {
	if out, ok := w.(*writer); ok {
		return out.call.plan
	}
	return Plan{}
}
