package responsecache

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

// errCutOff is a body that is shorter or longer than its Content-Length.
var errCutOff = cutOff{}

type cutOff struct{}

func (cutOff) Error() string   { return ErrServerError.Error() }
func (cutOff) Unwrap() []error { return []error{ErrServerError, ErrInterrupted} }

// fill is one call of the origin on behalf of everyone who wants a key.
type fill struct {
	route   *Route
	client  http.ResponseWriter
	request *http.Request
	origin  Origin
	gate    Gate // asked only whether the response may be stored
	owner   string
	under   madeUnder
	lookup  *lookup // nil in the background

	status int         // the origin's
	called atomic.Bool // the backend was called
	sent   atomic.Bool // the response is going to the client as it comes
	early  *Answer     // set by GiveUp
}

func (f *fill) forward() { f.called.Store(true) }

// cacheStatus describes a call that a client made.
func (f *fill) cacheStatus() string {
	if f.status == 0 {
		return f.lookup.forwarded
	}
	return f.lookup.forwarded + "; fwd-status=" + strconv.Itoa(f.status)
}

// load asks the origin for the whole response, whatever the client asked for.
func (f *fill) load(ctx context.Context, attempt *store.Attempt) (*store.Value, error) {
	c := f.newCapture(ctx, attempt)
	defer c.release()
	fillCtx, done := f.detachContext(ctx, attempt, c.relaying)
	defer done()
	r := f.request.WithContext(context.WithValue(fillCtx, tagListKey{}, &c.tags))
	r.Header = r.Header.Clone()
	if r.Header == nil {
		r.Header = http.Header{}
	}
	switch {
	case c.previous != nil:
		rfc9111.AskIfChanged(r.Header, c.previous.header)
	case !attempt.Alone:
		rfc9111.AskIfChanged(r.Header, nil)
	}

	if err := f.origin.Fetch(ctx, c, r, Attempt{HasCopy: attempt.HasCopy, Stores: true, call: c}); err != nil {
		return nil, err
	}
	// A handler that gives up with its context may leave no sign of having done so.
	if fillCtx.Err() != nil {
		if c.mode == undecided {
			return nil, errCutOff
		}
		if c.mode == buffering && c.own.Get("Content-Length") == "" {
			c.relay("interrupted", false)
		}
	}
	c.WriteHeader(http.StatusOK)
	return f.finish(c)
}

// pass is the loader of a request whose answer is not stored.
func (f *fill) pass(ctx context.Context, attempt *store.Attempt) (*store.Value, error) {
	if f.lookup.directives.OnlyIfCached {
		return nil, errNotCached
	}
	c := f.newCapture(ctx, attempt)
	defer c.release()
	c.readOnly, c.previous = true, nil
	r := *f.request
	r.Header = r.Header.Clone() // GiveUp reads the original while the handler runs
	if err := f.origin.Fetch(ctx, c, &r, Attempt{HasCopy: attempt.HasCopy, call: c}); err != nil {
		return nil, err
	}
	c.WriteHeader(http.StatusOK)
	return f.finish(c)
}

// detachContext returns a context that survives the client's hanging up, so that
// impatient clients cannot keep a key from ever being filled. It ends with the
// client after all once the response is that client's alone.
func (f *fill) detachContext(ctx context.Context, attempt *store.Attempt, relaying <-chan struct{}) (context.Context, func()) {
	fillCtx, cancel := context.WithCancel(context.WithoutCancel(f.request.Context()))
	grace := f.route.policy.Patience
	if f.lookup == nil {
		grace = 0 // ctx ends at shutdown
	}
	stop := context.AfterFunc(ctx, func() {
		defer cancel()
		select {
		case <-fillCtx.Done():
		case <-relaying:
		case <-time.After(grace):
		}
	})
	deadline := attempt.Deadline
	if f.lookup == nil {
		deadline = time.Now().Add(f.route.policy.Patience)
	}
	if own, ok := ctx.Deadline(); ok && (deadline.IsZero() || own.Before(deadline)) {
		deadline = own
	}
	if deadline.IsZero() {
		return fillCtx, func() { stop(); cancel() }
	}
	bounded, release := context.WithDeadline(fillCtx, deadline)
	return bounded, func() { stop(); release(); cancel() }
}

// finish turns what was captured into a Value, or lets the client have it.
func (f *fill) finish(c *capture) (*store.Value, error) {
	switch c.mode {
	case replacing:
		return nil, ErrServerError
	case relaying:
		maps.Copy(f.client.Header(), c.trailers())
		return nil, c.lost
	case buffering:
	default:
		return nil, nil
	}
	if length, err := strconv.Atoi(c.own.Get("Content-Length")); err == nil && length != len(c.body) && c.status != http.StatusNoContent {
		return nil, errCutOff
	}
	if tagsFor := f.route.policy.NotFoundTags; tagsFor != nil && isNotFound(c.status) {
		c.tags.add(tagsFor(f.request)...)
	}
	tags, ok := c.tags.list()
	head := encodeHead(c.status, c.own, f.request.Header, c.storage, f.under, len(c.body))
	if trailers := c.trailers(); !ok || len(head) > maxHead || trailers != nil {
		maps.Copy(f.client.Header(), trailers) // first, or a short body would go unchunked
		c.relay("not-storable", true)
		return nil, c.lost
	}
	if !f.gate.Storable(c.status, c.own, c.body) {
		c.relay("not-storable", false)
		return nil, c.lost
	}
	if !c.revalidated && cap(c.body) > len(c.body) {
		c.body = slices.Clone(c.body) // drops the buffer's spare room
	}
	return &store.Value{Head: head, Body: c.body, Life: c.storage.life, Tags: tags}, nil
}
