// Package pgxguard puts the calls of a pgx pool under a backend's breaker, rate,
// queue and timeout. It is a module of its own, so that only its users depend on pgx.
//
// A connection that is kept past the timeout, as for LISTEN, gives its slot back and is not guarded
// afterwards. That counts as a failure only if it has run nothing, or is at work. A transaction
// that has timed out is ended by the caller's Rollback. Migrations need a second pool.
package pgxguard

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/multitracer"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/internal/nesting"
)

// Configure makes a pool that is built from cfg admit each caller to the named
// backend before it hands out a connection. The slot is held until the
// connection is back: after an Exec, when rows are closed, or when a transaction
// ends. The backend's timeout covers a query with its rows, or a whole transaction.
// Nothing is refused on a connection that has been handed out.
//
// A refused call's error matches gateway.ErrBusy. Give each call the context of
// the request being served, which carries its priority and caller.
//
// It adds to cfg.ConnConfig.Tracer, so set your own tracer first.
func Configure(gw *gateway.Gateway, backend string, cfg *pgxpool.Config) {
	var tracer pgx.QueryTracer = &guard{gw: gw, backend: backend}
	if own := cfg.ConnConfig.Tracer; own != nil {
		tracer = multitracer.New(own, tracer)
	}
	cfg.ConnConfig.Tracer = tracer
}

// guard is a tracer, because no other hook of the pool runs before it picks a connection.
type guard struct {
	gw      *gateway.Gateway
	backend string
}

type holdKey struct{}

func (g *guard) TraceAcquireStart(ctx context.Context, _ *pgxpool.Pool, _ pgxpool.TraceAcquireStartData) context.Context {
	admitted, permit, err := g.gw.Acquire(nesting.Allow(ctx), g.backend)
	if err != nil {
		return refused{context.WithValue(ctx, holdKey{}, nil), err}
	}
	return context.WithValue(admitted, holdKey{}, newHold(ctx, admitted, permit))
}

func (g *guard) TraceAcquireEnd(ctx context.Context, _ *pgxpool.Pool, data pgxpool.TraceAcquireEndData) {
	h, admitted := ctx.Value(holdKey{}).(*hold)
	switch {
	case !admitted:
	case data.Conn == nil:
		h.permit.Done(data.Err)
	default:
		h.attach(data.Conn)
	}
}

func (g *guard) TraceRelease(_ *pgxpool.Pool, data pgxpool.TraceReleaseData) {
	if h := holdOf(data.Conn); h != nil {
		h.detach(data.Conn)
	}
}

// refused is a context that has ended with the refusal for its error. A tracer
// cannot return an error, but the pool returns the error of such a context.
type refused struct {
	context.Context
	err error
}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

func (r refused) Deadline() (time.Time, bool) { return time.Time{}, false }
func (r refused) Done() <-chan struct{}       { return closed }
func (r refused) Err() error                  { return r.err }
