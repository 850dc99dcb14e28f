package chain

import (
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
	"sync/atomic"
)

// Origin is who sent a request.
type Origin uint8

// Only a client's request is charged to limits, and has an event.
const (
	Client Origin = iota
	WarmUp
	Refresh // of a stale copy, in the background
	Replay  // of a deferred write
	Probe   // of a backend's health path or of an identity, which takes no step of the chain
)

// An errand is a request that the gateway sends through the application's own
// server. It travels in the context, which the requests that a handler makes
// inherit too, so it also says which request it is.
type errand struct {
	origin Origin
	// target is the request line's, and path the one at which the gateway expects it.
	method, target, path string
	result               atomic.Pointer[Result]
}

type errandKey struct{ engine *Engine }

// placeOf returns the run of the same request at the mount before this one, and
// the errand that r is. Both are nil for a request that a handler has made.
func (e *Engine) placeOf(r *http.Request) (outer *run, is *errand) {
	outer = e.runIn(r.Context())
	if outer != nil && outer.method == r.Method && outer.path == r.URL.Path {
		return outer, outer.errand
	}
	is, _ = r.Context().Value(errandKey{e}).(*errand)
	if is == nil || is.method != r.Method {
		return nil, nil
	}
	// Middleware may have rewritten its path. Inside a handler only the expected path tells it from a new request.
	inHandler := outer != nil && outer.part == wholeChain
	if is.path == r.URL.EscapedPath() || !inHandler && is.target == r.RequestURI {
		return outer, is
	}
	return nil, nil
}

// Trip is how a warm-up or a replay went.
type Trip struct {
	// Result is nil if it reached no mount of the gateway, since middleware in front answered it.
	Result *Result
	// Panic is what no middleware recovered from, or nil.
	Panic error
}

// Send takes a warm-up or a replay through server. path is the escaped one at which the gateway expects it.
func (e *Engine) Send(origin Origin, server http.Handler, w http.ResponseWriter, r *http.Request, path string) (trip Trip) {
	sent := &errand{origin: origin, method: r.Method, target: r.RequestURI, path: path}
	// It may be sent from inside a handler, whose run is not its own.
	ctx := context.WithValue(context.WithValue(r.Context(), runKey{e}, nil), errandKey{e}, sent)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer func() { trip = Trip{Result: sent.result.Load(), Panic: e.logPanic(recover(), r)} }()
	server.ServeHTTP(w, r.WithContext(ctx))
	return trip
}

// logPanic does what a server would, for code that has none above it.
func (e *Engine) logPanic(recovered any, r *http.Request) error {
	switch recovered {
	case nil:
		return nil
	case http.ErrAbortHandler:
		return http.ErrAbortHandler
	}
	e.Log.Error("handler panicked", "method", r.Method, "path", r.URL.Path, "panic", recovered, "stack", string(debug.Stack()))
	return fmt.Errorf("panic: %v", recovered)
}
