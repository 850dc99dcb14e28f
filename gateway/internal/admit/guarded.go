package admit

import (
	"context"

	"github.com/snowshed/snowshed/gateway/internal/nesting"
)

// Guarded is what one of our guards knows about its call. It travels through
// Gateway.Acquire in the context, so that it needs no public API.
type Guarded struct {
	// Host is the server that is called, if the guard can call many. Each has its own breaker.
	Host string
	// Database is set by nesting.Allow. The call's errors come from a database
	// driver, and it may be made while another call of its request is still open.
	Database bool
	// InSession says that earlier calls on the same connection may have left
	// something, such as a lock, that only this call can undo. It is never
	// refused: it takes a slot and a token if there are any, and else runs without.
	InSession bool
}

type guardedKey struct{}

// WithGuarded describes the call that is made under the context it returns.
func WithGuarded(ctx context.Context, call Guarded) context.Context {
	return context.WithValue(ctx, guardedKey{}, call)
}

// GuardedIn describes the call that is made under ctx.
func GuardedIn(ctx context.Context) Guarded {
	call, _ := ctx.Value(guardedKey{}).(Guarded)
	call.Database = nesting.Allowed(ctx)
	return call
}
