package gateway

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	eventStream = "text/event-stream"
	// maxHeldBack is how much of a write's response waits for the handler to return.
	maxHeldBack = 64 << 10
)

// watchedWriter is the handler's ResponseWriter. It withholds a failure that
// the ladder will replace, and holds a write's response back until what the
// write outdated has been invalidated.
type watchedWriter struct {
	http.ResponseWriter
	call *call

	outer     []headerField // the headers from before the handler ran
	outerRoom [4]headerField

	status    int   // 0 until the handler has decided
	length    int64 // Content-Length, or -1
	written   int64
	withheld  bool
	holding   bool
	held      []byte
	committed bool
	streaming bool
	interim   bool // a 1xx has been sent
	graced    bool // the write deadline has been set
	// What came after the timeout was written by a handler that could know of it.
	lateHeader, lateWrite bool
}

type headerField struct {
	name   string
	values []string
}

func (w *watchedWriter) start(c *call, to http.ResponseWriter) {
	w.ResponseWriter, w.call, w.outer, w.length = to, c, w.outerRoom[:0], -1
	for name, values := range to.Header() {
		w.outer = append(w.outer, headerField{name, values})
	}
}

func (w *watchedWriter) WriteHeader(status int) {
	switch {
	case w.status != 0:
		return
	case status < http.StatusOK && status != http.StatusSwitchingProtocols:
		w.interim = true
		w.ResponseWriter.WriteHeader(status)
		return
	}
	w.decide(status)
	if !w.withheld && !w.holding {
		w.commit()
	}
}

func (w *watchedWriter) decide(status int) {
	c, h := w.call, w.Header()
	w.status, w.lateHeader = status, c.ctx.expired()
	w.lateWrite = w.lateHeader
	if lengths := h["Content-Length"]; len(lengths) > 0 {
		w.length, _ = strconv.ParseInt(lengths[0], 10, 64)
	}
	contentType := h.Get("Content-Type")
	w.streaming = status == http.StatusSwitchingProtocols ||
		status == http.StatusOK && strings.EqualFold(contentType[:min(len(contentType), len(eventStream))], eventStream)
	w.withheld = status >= http.StatusInternalServerError && (w.lateHeader || c.hasLadder() || c.ctx.outrun())
	w.holding = !w.withheld && !w.streaming && c.exchange.outdates()
	if w.streaming {
		c.becomeStream()
		c.exchange.announceWrite(status, h, false)
	}
}

func (w *watchedWriter) commit() {
	if w.interim { // httputil.ReverseProxy clears the headers after a 1xx
		for _, f := range w.outer {
			if _, kept := w.Header()[f.name]; !kept {
				w.Header()[f.name] = f.values
			}
		}
	}
	w.committed, w.holding = true, false
	w.ResponseWriter.WriteHeader(w.status)
	if len(w.held) > 0 {
		_, _ = w.send(w.held) // a failure shows in the next Write
	}
	w.held = nil
}

// letGo sends a held response before the handler has returned. The write may
// not have committed yet, so finish announces it again.
func (w *watchedWriter) letGo() {
	if w.holding {
		w.call.exchange.announceWrite(w.status, w.Header(), false)
		w.commit()
	}
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	w.written += int64(len(p))
	switch {
	case w.withheld:
		return len(p), nil
	case w.holding && len(w.held)+len(p) <= maxHeldBack:
		w.held = append(w.held, p...)
		return len(p), nil
	}
	w.letGo()
	return w.send(p)
}

func (w *watchedWriter) send(p []byte) (int, error) {
	w.enterClient()
	defer w.call.ctx.writing.leave()
	n, err := w.ResponseWriter.Write(p)
	if _, lost := errors.AsType[net.Error](err); lost {
		w.call.ctx.clientFailed.Store(true)
	}
	return n, err
}

func (w *watchedWriter) enterClient() {
	w.call.ctx.writing.enter()
	if w.call.ctx.timedOut.Load() && !w.graced {
		w.lateWrite, w.graced = true, true
		w.call.ctx.endWrites(time.Now().Add(lateWriteGrace))
	}
}

func (w *watchedWriter) Flush() {
	if w.WriteHeader(http.StatusOK); w.withheld {
		return
	}
	w.letGo()
	w.enterClient()
	defer w.call.ctx.writing.leave()
	_ = http.NewResponseController(w.ResponseWriter).Flush() // a failure shows in the next Write
}

func (w *watchedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		if w.status == 0 {
			w.decide(http.StatusSwitchingProtocols)
		}
		w.committed, w.holding, w.withheld = true, false, false
	}
	return conn, buffered, err
}

func (w *watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// complete reports whether the response is known to be whole.
func (w *watchedWriter) complete() bool {
	return w.written == w.length || w.status == http.StatusNoContent || w.status != 0 && w.call.exchange.r.Method == http.MethodHead
}

// finish lets the handler's response stand.
func (w *watchedWriter) finish(uncertain bool) {
	if w.status == 0 {
		w.decide(http.StatusOK)
	}
	w.call.exchange.announceWrite(w.status, w.Header(), uncertain)
	if !w.committed {
		w.commit()
	}
}

// void takes back as much of the handler's response as has not been sent.
func (w *watchedWriter) void(uncertain bool) {
	h := w.Header()
	w.call.exchange.announceWrite(w.status, h, uncertain)
	if w.holding && w.status < http.StatusBadRequest { // a write that succeeded must not be told to try again
		w.commit()
		w.flushBeforeBreak()
	}
	if w.committed {
		return
	}
	clear(h)
	for _, f := range w.outer {
		h[f.name] = f.values
	}
}

func (w *watchedWriter) flushBeforeBreak() {
	defer func() { _ = recover() }() // Echo panics over a writer that cannot flush, which would hide the handler's own panic
	_ = http.NewResponseController(w.ResponseWriter).Flush()
}
