// Package httpguard puts an HTTP client's calls under a backend's breaker,
// rate, queue and timeout.
package httpguard

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/internal/admit"
)

// Wrap returns a transport that admits each request to the named backend, and
// then sends it with next, or with http.DefaultTransport if next is nil.
//
// A call holds its slot until its body is read to the end or closed, and the
// backend's timeout covers the body. A refused call is not sent, and its error
// matches gateway.ErrBusy. Give each request the context of the one being
// served, which carries its priority and caller.
//
// Each host has a breaker of its own, so one that is broken rests alone. All
// hosts share the backend's rate and slots.
func Wrap(gw *gateway.Gateway, backend string, next http.RoundTripper) http.RoundTripper {
	if next == nil {
		next = http.DefaultTransport
	}
	return &transport{gw: gw, backend: backend, next: next}
}

type transport struct {
	gw      *gateway.Gateway
	backend string
	next    http.RoundTripper
}

var errNoResponse = errors.New("httpguard: the transport returned no response")

func (t *transport) RoundTrip(req *http.Request) (res *http.Response, err error) {
	admitted, permit, err := t.gw.Acquire(admit.WithGuarded(req.Context(), admit.Guarded{Host: hostOf(req)}), t.backend)
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close() // as every RoundTripper must
		}
		return nil, err
	}
	ctx, cancel := outlastPermit(req.Context(), admitted)
	err = errNoResponse // if next panics
	defer func() {
		if err != nil {
			permit.Done(err)
			cancel()
		}
	}()
	sent := req.WithContext(ctx)
	if req.Body != nil && req.Body != http.NoBody && req.GetBody == nil { // the others are in memory
		sent.Body = &upload{ReadCloser: req.Body, permit: permit}
	}
	if res, err = t.next.RoundTrip(sent); err != nil {
		return nil, err
	} else if res == nil {
		return nil, errNoResponse
	}

	if res.Body == nil || res.Body == http.NoBody || res.StatusCode == http.StatusSwitchingProtocols {
		permit.DoneStatus(res.StatusCode)
		cancel()
		return res, nil
	}
	if res.StatusCode >= http.StatusInternalServerError {
		// A handler answers before its deferred Close, and by then the gateway must know whose failure it is.
		permit.DoneStatus(res.StatusCode)
	}
	res.Body = &body{
		ReadCloser: res.Body, status: res.StatusCode, permit: permit, cancel: cancel,
		// Or a body that nobody closes would keep its slot, and count as a timeout.
		stopWatching: context.AfterFunc(ctx, func() { permit.Done(ctx.Err()) }),
	}
	return res, nil
}

func hostOf(req *http.Request) string {
	if req.URL == nil {
		return "" // the next transport reports it
	}
	return strings.ToLower(req.URL.Host)
}

// upload is a request's body. If it cannot be read, the host is not to blame.
type upload struct {
	io.ReadCloser
	permit *gateway.Permit
	closed atomic.Bool // by the transport, which fails a Read that is under way
}

func (u *upload) Close() error {
	u.closed.Store(true)
	return u.ReadCloser.Close()
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if err != nil && err != io.EOF && !u.closed.Load() {
		u.permit.Done(admit.ErrNoVerdict)
	}
	return n, err
}

// CloseIdleConnections keeps the http.Client method of that name working.
func (t *transport) CloseIdleConnections() { (&http.Client{Transport: t.next}).CloseIdleConnections() }

// outlastPermit returns a context with the deadline of admitted, which Permit.Done does not cancel.
func outlastPermit(caller, admitted context.Context) (context.Context, context.CancelFunc) {
	own, _ := caller.Deadline()
	if deadline, ok := admitted.Deadline(); ok && !deadline.Equal(own) {
		return context.WithDeadline(caller, deadline)
	}
	return context.WithCancel(caller)
}

// body ends the permit when the response ends.
type body struct {
	io.ReadCloser
	status       int
	permit       *gateway.Permit
	cancel       context.CancelFunc
	stopWatching func() bool
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.permit.DoneStatus(b.status)
	} else if err != nil {
		b.permit.Done(err)
	}
	return n, err
}

func (b *body) Close() error {
	defer b.cancel()
	b.stopWatching()
	// First, or a Read that Close interrupts would count as the backend's failure.
	b.permit.DoneStatus(b.status)
	return b.ReadCloser.Close()
}
