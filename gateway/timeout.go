package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// lateWriteGrace is how long a client gets to take what is written after the timeout.
const lateWriteGrace = time.Second

// callContext is the handler's context. Unlike one from context.WithTimeout,
// its timeout can be lifted, and it also breaks off a read or a write that a
// slow client is holding up.
type callContext struct {
	context.Context
	call     *call
	parent   context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	deadline time.Time // zero if none is announced
	progress progress
	body     watchedBody

	mu       sync.Mutex // keeps expire away from a response that has ended
	over     bool
	timedOut atomic.Bool

	// A proxy closes the body while another goroutine is reading it.
	reading, closing, writing clientWait
	clientFailed              atomic.Bool
}

func (c *callContext) start(call *call, r *http.Request) *http.Request {
	x := call.exchange
	c.call, c.parent, c.Context, c.progress = call, r.Context(), r.Context(), x.progress()
	c.progress.released = &call.reported
	timeout := x.route.Timeout
	if timeout == 0 || x.route.Mode != Enforce {
		return r.WithContext(c)
	}

	c.Context, c.cancel = context.WithCancelCause(c.parent)
	// A context derived from one with a deadline relies on it, so a request
	// that asks for a stream is told of none.
	if len(r.Header["Upgrade"]) == 0 && !slices.ContainsFunc(r.Header["Accept"], namesEventStream) {
		c.deadline = call.began.Add(timeout)
	}
	r = r.WithContext(c)
	if r.Body != nil && r.Body != http.NoBody {
		c.body = watchedBody{ReadCloser: r.Body, ctx: c}
		r.Body = &c.body
	}
	c.timer = time.AfterFunc(timeout, c.expire)
	return r
}

func namesEventStream(accept string) bool { return strings.Contains(accept, eventStream) }

func (c *callContext) Deadline() (time.Time, bool) {
	outer, limited := c.parent.Deadline()
	if c.deadline.IsZero() || limited && outer.Before(c.deadline) {
		return outer, limited
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.over && !c.timedOut.Load() {
		return outer, limited
	}
	return c.deadline, true
}

func (c *callContext) Err() error {
	err := c.Context.Err()
	if err != nil && c.timedOut.Load() {
		return context.DeadlineExceeded
	}
	return err
}

func (c *callContext) Value(key any) any {
	if key == (progressKey{c.call.exchange.gateway}) {
		return &c.progress
	}
	return c.Context.Value(key)
}

func (c *callContext) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.over || c.parent.Err() != nil {
		return
	}
	c.timedOut.Store(true)
	c.cancel(context.DeadlineExceeded)

	// A writer that has no deadlines has no socket to block on either.
	if c.reading.active() || c.closing.active() {
		_ = http.NewResponseController(c.call.out.ResponseWriter).SetReadDeadline(time.Now())
	}
	if c.writing.active() {
		c.endWrites(time.Now())
	}
}

// endWrites ends reads too, since net/http drains a request's body before it sends the header.
func (c *callContext) endWrites(at time.Time) {
	conn := http.NewResponseController(c.call.out.ResponseWriter)
	_ = conn.SetWriteDeadline(at)
	if c.body.ReadCloser != nil {
		_ = conn.SetReadDeadline(at)
	}
}

// lift ends the timeout, and reports whether that came too late.
func (c *callContext) lift() (timedOut bool) {
	if c.timer == nil {
		return false
	}
	c.timer.Stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.over = true
	// A driver that set the deadline on its socket can wake before the timer does.
	if !c.deadline.IsZero() && !c.call.reported.Load() && c.parent.Err() == nil && time.Until(c.deadline) <= 0 {
		c.timedOut.Store(true)
	}
	return c.timedOut.Load()
}

// expired reports whether the timeout has passed.
func (c *callContext) expired() bool {
	return c.timedOut.Load() || !c.deadline.IsZero() && !c.call.reported.Load() && time.Until(c.deadline) <= 0
}

// outrun reports whether a deadline from further out has passed.
func (c *callContext) outrun() bool {
	return c.call.exchange.route.Mode == Enforce && errors.Is(c.parent.Err(), context.DeadlineExceeded)
}

// stop ends the context. left is set if whoever asked stopped waiting first.
func (c *callContext) stop() (timedOut bool, left error) {
	if timedOut = c.lift(); !timedOut {
		left = c.parent.Err()
	}
	if c.cancel != nil {
		c.cancel(nil)
	}
	return timedOut, left
}

func (c *callContext) timeWithClient() time.Duration {
	return max(c.reading.total(), c.closing.total()) + c.writing.total()
}

// clientWait adds up the time spent in one direction of the client's connection.
type clientWait struct {
	spent atomic.Int64
	since atomic.Int64 // 0 outside a read or write
}

var processStart = time.Now()

func (w *clientWait) enter()       { w.since.Store(int64(time.Since(processStart)) | 1) }
func (w *clientWait) active() bool { return w.since.Load() != 0 }

func (w *clientWait) leave() {
	w.spent.Store(int64(w.total()))
	w.since.Store(0)
}

func (w *clientWait) total() time.Duration {
	total := time.Duration(w.spent.Load())
	if since := w.since.Load(); since != 0 {
		total += time.Since(processStart) - time.Duration(since)
	}
	return total
}

// watchedBody is a request body whose slowness or failure is the client's doing.
type watchedBody struct {
	io.ReadCloser
	ctx *callContext
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.ctx.reading.enter()
	defer b.ctx.reading.leave()
	if b.ctx.timedOut.Load() {
		return 0, context.DeadlineExceeded
	}
	n, err := b.ReadCloser.Read(p)
	if err != nil && err != io.EOF && !errors.Is(err, http.ErrBodyReadAfterClose) {
		b.ctx.clientFailed.Store(true)
	}
	return n, err
}

// Close waits for the rest of the body. After the timeout that is left to the server.
func (b *watchedBody) Close() error {
	b.ctx.closing.enter()
	defer b.ctx.closing.leave()
	if b.ctx.timedOut.Load() {
		return nil
	}
	return b.ReadCloser.Close()
}
