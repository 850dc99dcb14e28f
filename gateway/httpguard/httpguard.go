// Package httpguard puts an HTTP client's calls under a backend's breaker,
// rate, queue and timeout.
package httpguard

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/snowshed/snowshed/gateway"
)

// Wrap returns a transport that admits each request to the named backend, and
// then sends it with next, or with http.DefaultTransport if next is nil.
//
// A call holds its slot until its body is read to the end or closed, and the
// backend's timeout covers the body. A refused call is not sent, and its error
// matches gateway.ErrBusy. Give each request the context of the one being
// served, which carries its priority and caller.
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
	admitted, permit, err := t.gw.Acquire(req.Context(), t.backend)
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
	if res, err = t.next.RoundTrip(req.WithContext(ctx)); err != nil {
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
