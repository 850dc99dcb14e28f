package gateway

import (
	"context"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/responsecache"
)

// ErrBusy is the refusal of Guard and Acquire. The error that wraps it gives
// the Reason. A handler that fails with it takes its route's ladder.
var ErrBusy = admit.ErrBusy

// Guard puts code that is not an HTTP handler under a backend's breaker, rate,
// queue and timeout, for responsecache.Item or to be called directly. The
// call's error is judged as by Permit.Done. Inside a handler or a guard that
// holds a slot of the same backend, the call runs at once. Inside a route that
// is not enforced, it is never refused.
func (g *Gateway) Guard(backendName string, priority queue.Priority) responsecache.Guard {
	return func(ctx context.Context, mayWait bool, call func(context.Context) error) error {
		return g.engine.Guard(ctx, backendName, priority, mayWait, call)
	}
}

// Acquire is Guard for a call that outlasts a function, such as a query whose
// rows are read later. It has the priority of the request in ctx. Make the call
// under the context that it returns, and then call one of the Permit's methods.
// At the backend's timeout that context ends, the call counts as failed, and its
// slot is given back. Packages httpguard, sqlguard and pgxguard are built on it.
func (g *Gateway) Acquire(ctx context.Context, backendName string) (context.Context, *Permit, error) {
	p := &Permit{}
	ctx, err := g.engine.Acquire(ctx, backendName, &p.call)
	if err != nil {
		return ctx, nil, err
	}
	return ctx, p, nil
}

// Permit is one admitted call to a backend. Only the first call of its methods counts.
type Permit struct{ call chain.Guarded }

// Done ends the call. A timeout, a lost connection, or an error that says that
// the server is in trouble counts against the backend. An error about the call
// itself, such as "no rows" or a violated constraint, does not.
// docs/guards.md has the whole rule.
func (p *Permit) Done(err error) { p.call.Done(admit.Result{Err: err}) }

// DoneStatus ends a call that was answered with an HTTP status.
func (p *Permit) DoneStatus(status int) { p.call.Done(admit.Result{Status: status}) }
