package httpcache

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// A Fill is one call of the handler, on behalf of everyone who wants its key.
//
// Call Begin once the handler may run, and Commit when it has returned. If it
// may not run, or fails, call Abandon and then Stale. Abandon does nothing
// after either, so defer it in case of a panic.
//
// Sent is safe from any goroutine. So are Abandon and Stale while the handler
// is still running, provided that nothing uses its writer any more.
type Fill struct {
	// HasCopy says that Stale has a copy, so the request should fail instead of waiting.
	HasCopy bool
	// Stores says that the response may be stored, so the request should fail unless it is whole.
	Stores bool
	// Needless says, under Policy.Shadow, that a copy would have answered.
	Needless bool

	lookup
	miss       Miss
	ctx        context.Context // ends when the client leaves
	load       *store.Load     // nil if nothing can be stored or served
	standIn    store.Copy      // the stale copy, for SendCopy or Stale
	forwarded  string          // its Cache-Status, if it goes to the handler
	background bool
	wouldStore *store.Value // under Policy.Shadow

	capture *capture // the handler's writer if there is a load,
	passing relay    // and otherwise
	status  int      // the handler's
	called  atomic.Bool
	sent    atomic.Bool
}

// lead gives f the load that others may be waiting for.
func (f *Fill) lead(load *store.Load) {
	f.load, f.HasCopy, f.Stores = load, load.HasCopy, !f.readsOnly()
	if load.Previous == nil {
		return
	}
	if f.forwarded != forwardedByRequest {
		f.forwarded = "fwd=stale"
	}
	f.clientFor(len(load.Previous.Body)) // now, since Stale may run beside the handler
}

// Sent reports whether any of the handler's final response has gone on to the client instead of into a buffer.
func (f *Fill) Sent() bool { return f.sent.Load() }

// Buffered reports, once the handler has returned, whether Commit may store its response.
func (f *Fill) Buffered() bool { return f.capture != nil && f.capture.mode <= buffering }

// CanWait reports whether the client can have its stale copy now, and the handler run in the background.
func (f *Fill) CanWait() bool { return f.load != nil && f.standIn.Entry != nil }

// InBackground returns a Fill for the same load that has no client, with its
// writer and request. If it is used, end f with SendCopy.
func (f *Fill) InBackground() (refresh *Fill, w http.ResponseWriter, r *http.Request) {
	refresh = &Fill{HasCopy: f.HasCopy, Stores: true, lookup: f.lookup, load: f.load, miss: f.miss, background: true}
	refresh.ctx = context.WithoutCancel(f.r.Context())
	refresh.w, refresh.r, refresh.from = noClient{}, f.r.Clone(refresh.ctx), nil
	return refresh, refresh.w, refresh.r
}

// SendCopy answers with the stale copy, and leaves the load to the Fill from InBackground.
func (f *Fill) SendCopy() Answer {
	f.load = nil
	return f.hit(take(&f.standIn), false)
}

// Begin returns the writer and the request for the handler. If others may get
// its response, the request asks for the whole of it, and outlasts a client that leaves.
func (f *Fill) Begin(ctx context.Context) (http.ResponseWriter, *http.Request) {
	f.ctx, f.standIn = ctx, store.Copy{}
	f.called.Store(true)
	if f.load == nil || f.route.policy.Shadow {
		return f.pass(), f.r
	}
	c := f.newCapture()
	f.capture = c
	r := f.r.WithContext(f.r.Context())
	r.Header = r.Header.Clone() // Stale may read the original while the handler runs
	if !f.Stores {
		return c, r
	}
	if r.Header == nil {
		r.Header = http.Header{}
	}
	switch {
	case c.previous != nil:
		rfc9111.AskIfChanged(r.Header, c.previous.header)
	case !f.load.Alone:
		rfc9111.AskIfChanged(r.Header, nil)
	}
	c.ctx, c.cancel = f.detachContext(c.relaying)
	return c, r.WithContext(context.WithValue(c.ctx, tagListKey{}, &c.tags))
}

// detachContext returns a context that survives the client's hanging up, so that
// impatient clients cannot keep a key from ever being filled. It ends with the
// client after all once the response is that client's alone.
func (f *Fill) detachContext(relaying <-chan struct{}) (context.Context, func()) {
	fillCtx, cancel := context.WithCancel(context.WithoutCancel(f.r.Context()))
	grace, deadline := f.route.policy.Patience, f.load.Deadline
	if f.background { // its ctx ends only at shutdown
		grace, deadline = 0, time.Now().Add(f.route.policy.Patience)
	}
	stop := context.AfterFunc(f.ctx, func() {
		defer cancel()
		select {
		case <-fillCtx.Done():
		case <-relaying:
		case <-time.After(grace):
		}
	})
	if own, ok := f.ctx.Deadline(); ok && (deadline.IsZero() || own.Before(deadline)) {
		deadline = own
	}
	if deadline.IsZero() {
		return fillCtx, func() { stop(); cancel() }
	}
	bounded, release := context.WithDeadline(fillCtx, deadline)
	return bounded, func() { stop(); release(); cancel() }
}

// Commit lets the handler's response stand: it stores it if it can, and sends
// whatever it has held back. suspect keeps it out of the cache, since it may
// lack something. After an error nothing has been sent, and the Fill is abandoned.
func (f *Fill) Commit(suspect bool) (Answer, error) {
	c := f.capture
	if c == nil {
		f.passing.announce(http.StatusOK)
		f.commitInShadow()
		return Answer{}, nil
	}
	value, err := c.finish(suspect)
	switch {
	case err != nil:
		f.Abandon(err)
		return Answer{}, err
	case value == nil:
		f.load.Unshareable(f.ctx, false)
		f.release()
		return Answer{Lost: c.lost}, nil
	}
	stored := f.load.Commit(f.ctx, value)
	f.release()
	f.setHeaders(stored, false, f.cacheStatus()+"; stored")
	return f.send(FromHandler, stored.Entry), nil
}

// finish turns what was captured into a Value, or lets the client have it.
func (c *capture) finish(suspect bool) (*store.Value, error) {
	f := c.fill
	// A handler that gives up with its context may leave no sign of having done so.
	if c.ctx != nil && c.ctx.Err() != nil {
		if c.mode == undecided {
			return nil, ErrCutOff
		}
		if c.mode == buffering && c.own.Get("Content-Length") == "" {
			c.relay("interrupted", false)
		}
	}
	c.WriteHeader(http.StatusOK)
	switch c.mode {
	case replacing:
		return nil, ErrServerError
	case relaying:
		maps.Copy(f.w.Header(), c.trailers())
		return nil, nil
	case buffering:
	default:
		return nil, nil
	}

	if length, err := strconv.Atoi(c.own.Get("Content-Length")); err == nil && length != len(c.body) && c.status != http.StatusNoContent {
		return nil, ErrCutOff
	}
	if isNotFound(c.status) {
		c.tags.add(f.miss.NotFoundTags...)
	}
	c.tags.add(f.miss.StoredTags...)
	moveOwnHeaders(c.own, f.w.Header())
	tags, ok := c.tags.list()
	head := f.encodeHead(c.status, c.own, c.storage, len(c.body))
	if trailers := c.trailers(); !ok || len(head) > maxHead || trailers != nil {
		maps.Copy(f.w.Header(), trailers) // first, or a short body would go unchunked
		c.relay("not-storable", true)
		return nil, nil
	}
	if storable := f.route.policy.Storable; suspect || storable != nil && !storable(c.status, c.own, c.body) {
		c.relay("not-storable", false)
		return nil, nil
	}
	if !c.revalidated && cap(c.body) > len(c.body) {
		c.body = slices.Clone(c.body) // drops the buffer's spare room
	}
	return &store.Value{Head: head, Body: c.body, Life: c.storage.life, Tags: tags}, nil
}

// Abandon voids what the handler has written, and lets the waiters go with err.
// Before Begin it counts as a refusal, which a waiter may outrank.
func (f *Fill) Abandon(err error) {
	switch {
	case f.load == nil:
		return
	case f.called.Load():
		f.load.Fail(f.ctx, err)
	default:
		f.load.Refused(f.ctx, err)
	}
	f.standIn = f.load.StandIn()
	f.release()
}

// release drops the bodies that f refers to, since the request's context keeps f in memory.
func (f *Fill) release() {
	f.load = nil
	if f.capture != nil {
		f.capture.release()
	}
}

// Stale sends the stale copy, marked as degraded for that reason. If there is
// none the Status is 0, and the caller writes the answer.
func (f *Fill) Stale(reason string) Answer {
	c, header := take(&f.standIn), f.w.Header()
	switch {
	case f.route.policy.Shadow:
		return Answer{}
	case c.Entry == nil && f.called.Load():
		f.route.addStatus(header, f.cacheStatus())
		return Answer{}
	case c.Entry == nil:
		f.route.MarkRefused(header)
		return Answer{}
	case f.called.Load(): // RFC 9211 calls it a hit only if the request went no further
		ttl := headOf(c.Entry).stampsFor(c).ttl
		f.setHeaders(c, true, f.cacheStatus()+"; ttl="+strconv.FormatInt(int64(ttl), 10))
	default:
		f.setHitHeaders(c, false)
	}
	source := sourceOf(c)
	if source == StaleCopy { // a copy that was only being checked again is still fresh
		markDegraded(header, reason)
	}
	return f.send(source, c.Entry)
}

// cacheStatus describes a call of the handler.
func (f *Fill) cacheStatus() string {
	if f.status == 0 {
		return f.forwarded
	}
	return f.forwarded + "; fwd-status=" + strconv.Itoa(f.status)
}
