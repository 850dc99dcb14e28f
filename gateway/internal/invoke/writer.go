package invoke

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/httpx"
)

const (
	eventStream = "text/event-stream"
	// maxHeld is how much of a held response waits for the handler to return.
	maxHeld = 64 << 10
	// Under an idle timeout a large write is split, so that its progress shows.
	flowingWrite = 32 << 10
	// net/http buffers this much of a body before it writes to the connection.
	serverBuffer = 2 << 10
)

// writer is the handler's ResponseWriter.
type writer struct {
	to   http.ResponseWriter
	call *Call

	header http.Header
	*scratch
	passing atomic.Bool // the next writer is being given the final status

	status      int // 0 until the handler has chosen one
	disposition Disposition
	length      int64 // Content-Length, or -1
	size        int64 // of the body so far
	held        []byte
	committed   bool
	streaming   bool
	interim     bool // a 1xx has been sent
	graced      bool // the write deadline has been set
	// These say that the handler wrote after the timeout.
	lateHeader, lateWrite bool
}

func (w *writer) start(c *Call, to http.ResponseWriter, s *scratch) {
	w.to, w.call, w.header, w.scratch, w.length = to, c, to.Header(), s, -1
	for name, values := range w.header {
		w.outer = append(w.outer, headerField{name, values})
	}
	if c.plan.Replaceable {
		w.header = w.own
		w.restoreOuter(w.header)
	}
}

// An OwnWriter is one that a mount gives to what is inside it. It must see the answer, so nothing writes past it.
type OwnWriter interface{ OwnWriter() }

func (*writer) OwnWriter() {}

func (w *writer) Unwrap() http.ResponseWriter { return w.to }

// enter gives the handler the use of the next writer, unless it has lost that.
// waits says that the write can wait for the client. leave must follow.
func (w *writer) enter(waits bool) bool {
	c := w.call
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.replaced {
		return false
	}
	c.written = c.written || w.status != 0
	if waits {
		c.enterClient(&c.writes)
	} else {
		c.buffering++
	}
	if c.timedOut && !w.graced {
		w.lateWrite, w.graced = true, true
		c.endWrites(time.Now().Add(lateWriteGrace))
	}
	return true
}

func (w *writer) leave(waits bool, err *error) {
	c := w.call
	c.mu.Lock()
	defer c.mu.Unlock()
	if waits {
		c.leaveClient(&c.writes)
	} else {
		c.buffering--
	}
	// A backend that has said that it failed is judged by that.
	if err != nil && *err != nil && w.status < http.StatusInternalServerError {
		_, lost := errors.AsType[net.Error](*err)
		c.clientFailed = c.clientFailed || lost || c.ctx.parent.Err() != nil
	}
}

// mayWait reports whether writing the body so far can wait for the client, or counts as progress.
func (w *writer) mayWait() bool { return w.size > serverBuffer || w.call.plan.IdleTimeout > 0 }

func (w *writer) WriteHeader(status int) {
	switch {
	case w.status != 0:
	case httpx.IsInterim(status):
		w.sendInterim(status)
	default:
		w.decide(status)
		if w.disposition == Send {
			w.commit()
		}
	}
}

func (w *writer) sendInterim(status int) {
	if !w.enter(true) {
		return
	}
	defer w.leave(true, nil)
	w.interim = true
	if w.call.plan.Replaceable && w.scratch != &spent {
		w.copyHeader()
		defer w.restoreOuter(w.to.Header())
	}
	w.to.WriteHeader(status)
}

func (w *writer) decide(status int) {
	c := w.call
	if lengths := w.header["Content-Length"]; len(lengths) > 0 {
		w.length, _ = strconv.ParseInt(lengths[0], 10, 64)
	}
	var contentType string
	if types := w.header["Content-Type"]; len(types) > 0 {
		contentType = types[0][:min(len(types[0]), len(eventStream))]
	}
	w.streaming = status == http.StatusSwitchingProtocols || status == http.StatusOK && strings.EqualFold(contentType, eventStream)

	sofar := c.noteHeader(w.streaming)
	w.status, w.lateHeader, w.lateWrite = status, sofar.TimedOut, sofar.TimedOut
	if !w.streaming {
		w.disposition = c.hooks.Decide(status, sofar.TimedOut)
		return
	}
	sofar.Status = status
	c.hooks.Streaming(sofar)
	c.hooks.Sending(status, w.header)
}

func (w *writer) commit() {
	waits := w.mayWait()
	w.disposition = Send
	if !w.enter(waits) {
		w.disposition = Discard
		return
	}
	defer w.leave(waits, nil)
	w.committed = true
	w.copyHeader()
	w.passing.Store(true)
	w.to.WriteHeader(w.status)
	w.passing.Store(false)
	if held := w.held; len(held) > 0 {
		w.held = nil
		_, _ = w.to.Write(held) // a failure shows in the next Write
	}
}

// stopHolding sends a held response before the handler has returned.
func (w *writer) stopHolding() {
	if w.disposition == Hold {
		w.call.hooks.Sending(w.status, w.header)
		w.commit()
	}
}

func (w *writer) Write(p []byte) (n int, err error) {
	w.WriteHeader(http.StatusOK)
	w.size += int64(len(p))
	if w.disposition == Hold && len(w.held)+len(p) <= maxHeld {
		w.held = append(w.held, p...)
		return len(p), nil
	}
	w.stopHolding()
	if w.disposition == Discard {
		return len(p), nil
	}
	for w.call.plan.IdleTimeout > 0 && len(p)-n > flowingWrite {
		sent, err := w.send(p[n : n+flowingWrite])
		if n += sent; err != nil {
			return n, err
		}
	}
	sent, err := w.send(p[n:])
	return n + sent, err
}

// resume returns once a call that was paused has its slot again, unless it has nothing more to write.
func (w *writer) resume() error {
	if w.complete() {
		return nil
	}
	return w.call.resume()
}

func (w *writer) send(p []byte) (n int, err error) {
	waits := w.mayWait()
	if !w.enter(waits) {
		return 0, http.ErrHandlerTimeout
	}
	defer func() {
		w.leave(waits, &err)
		if waits && err == nil {
			err = w.resume()
		}
	}()
	return w.to.Write(p)
}

func (w *writer) Flush() {
	w.WriteHeader(http.StatusOK)
	w.stopHolding()
	if w.disposition == Send && w.enter(true) {
		defer func() {
			w.leave(true, nil)
			_ = w.resume()
		}()
		_ = http.NewResponseController(w.to).Flush() // a failure shows in the next Write
	}
}

func (w *writer) Hijack() (conn net.Conn, buffered *bufio.ReadWriter, err error) {
	if !w.enter(true) {
		return nil, nil, http.ErrHandlerTimeout
	}
	defer w.leave(true, nil)
	if conn, buffered, err = http.NewResponseController(w.to).Hijack(); err == nil {
		if w.status == 0 {
			w.decide(http.StatusSwitchingProtocols)
		}
		w.committed, w.disposition = true, Send
	}
	return conn, buffered, err
}

// complete reports whether the response is known to be whole.
func (w *writer) complete() bool {
	return w.size == w.length || w.status == http.StatusNoContent || w.status != 0 && w.call.given.Method == http.MethodHead
}

func (w *writer) finish() {
	switch {
	case w.status == 0: // the server sends the 200, unless outer middleware writes something else
		w.copyHeader()
	case !w.committed:
		w.commit()
	}
	if w.call.plan.Replaceable {
		w.copyTrailers()
	}
	// What a handler started may outlive it after a timeout or in a stream, and still use the writer.
	if !w.call.timedOut && !w.streaming {
		w.giveBack()
		w.header, w.scratch = w.to.Header(), &spent
	}
}

func (w *writer) withdraw() (written bool) {
	if w.call.replaced {
		return w.committed
	}
	if w.disposition == Hold && w.status < http.StatusBadRequest { // a write that succeeded must not be told to try again
		w.commit()
		w.flushBeforeAbort()
	}
	if !w.committed && !w.call.plan.Replaceable {
		w.restoreOuter(w.header)
	}
	return w.committed
}

func (w *writer) flushBeforeAbort() {
	defer func() { _ = recover() }() // Echo panics over a writer that cannot flush, which would hide the handler's own panic
	_ = http.NewResponseController(w.to).Flush()
}
