package invoke

import (
	"bufio"
	"errors"
	"maps"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/snowshed/snowshed/internal/httpx"
)

const (
	eventStream = "text/event-stream"
	// maxHeld is how much of a held response waits for the handler to return.
	maxHeld = 64 << 10
	// Under an idle timeout a large write is split, so that its progress shows.
	flowingWrite = 32 << 10
)

// headers are the maps of replaceable calls. Their handlers must not share one with whoever may answer for them.
var headers = sync.Pool{New: func() any { return http.Header{} }}

// writer is the handler's ResponseWriter.
type writer struct {
	to   http.ResponseWriter
	call *Call

	header    http.Header
	outer     []headerField // the headers from before the handler ran
	outerRoom [4]headerField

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

type headerField struct {
	name   string
	values []string
}

func (w *writer) start(c *Call, to http.ResponseWriter) {
	w.to, w.call, w.header, w.outer, w.length = to, c, to.Header(), w.outerRoom[:0], -1
	for name, values := range w.header {
		w.outer = append(w.outer, headerField{name, values})
	}
	if c.plan.Replaceable {
		w.header = headers.Get().(http.Header)
		w.restoreOuter(w.header)
	}
}

func (w *writer) restoreOuter(h http.Header) {
	clear(h)
	for _, f := range w.outer {
		h[f.name] = f.values
	}
}

func (w *writer) Header() http.Header { return w.header }

func (w *writer) Unwrap() http.ResponseWriter { return w.to }

// enter gives the handler the use of the next writer, unless it has lost that. leave must follow.
func (w *writer) enter(final bool) bool {
	c := w.call
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.replaced {
		return false
	}
	c.written = c.written || final
	c.enterClient(&c.writes)
	if c.timedOut && !w.graced {
		w.lateWrite, w.graced = true, true
		c.endWrites(time.Now().Add(lateWriteGrace))
	}
	return true
}

func (w *writer) leave(err *error) {
	c := w.call
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leaveClient(&c.writes)
	// A backend that has said that it failed is judged by that.
	if err != nil && *err != nil && w.status < http.StatusInternalServerError {
		_, lost := errors.AsType[net.Error](*err)
		c.clientFailed = c.clientFailed || lost || c.ctx.parent.Err() != nil
	}
}

func (w *writer) WriteHeader(status int) {
	switch {
	case w.status != 0:
	case httpx.IsInterim(status):
		w.sendInterim(status)
	default:
		if w.decide(status); w.disposition == Send {
			w.commit()
		}
	}
}

func (w *writer) sendInterim(status int) {
	if !w.enter(false) {
		return
	}
	defer w.leave(nil)
	w.interim = true
	if w.call.plan.Replaceable {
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

// copyHeader gives the next writer the handler's headers.
func (w *writer) copyHeader() {
	to := w.to.Header()
	if w.call.plan.Replaceable {
		maps.Copy(to, w.header)
	}
	for _, f := range w.outer {
		if _, kept := w.header[f.name]; kept {
			continue
		}
		if w.interim { // httputil.ReverseProxy clears the headers after a 1xx
			to[f.name] = f.values
		} else {
			delete(to, f.name)
		}
	}
}

func (w *writer) commit() {
	if w.disposition = Send; !w.enter(true) {
		w.disposition = Discard
		return
	}
	defer w.leave(nil)
	w.committed = true
	w.copyHeader()
	w.to.WriteHeader(w.status)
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
	if w.stopHolding(); w.disposition == Discard {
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

func (w *writer) send(p []byte) (n int, err error) {
	if !w.enter(true) {
		return 0, http.ErrHandlerTimeout
	}
	defer w.leave(&err)
	return w.to.Write(p)
}

func (w *writer) Flush() {
	w.WriteHeader(http.StatusOK)
	if w.stopHolding(); w.disposition == Send && w.enter(true) {
		defer w.leave(nil)
		_ = http.NewResponseController(w.to).Flush() // a failure shows in the next Write
	}
}

func (w *writer) Hijack() (conn net.Conn, buffered *bufio.ReadWriter, err error) {
	if !w.enter(true) {
		return nil, nil, http.ErrHandlerTimeout
	}
	defer w.leave(nil)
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
		// What a handler started may outlive it after a timeout or in a stream, and still hold the map.
		if !w.call.timedOut && !w.streaming {
			clear(w.header)
			headers.Put(w.header)
			w.header = w.to.Header()
		}
	}
}

func (w *writer) copyTrailers() {
	announced := w.header["Trailer"]
	for name, values := range w.header {
		if strings.HasPrefix(name, http.TrailerPrefix) || httpguts.HeaderValuesContainsToken(announced, name) {
			w.to.Header()[name] = values
		}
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
