package gateway

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/httpx"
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
		p := &Permit{}
		ctx, err := g.admitCall(ctx, backendName, client.IdentityOf(ctx).Prioritize(priority), mayWait, p)
		if err != nil {
			return err
		}
		p.atTimeout(p.held.Report) // the call keeps its slot until it returns
		res := admit.Result{Broke: true}
		defer func() { p.finish(res) }()
		err = call(ctx)
		res = admit.Result{Err: err}
		return err
	}
}

// Acquire is Guard for a call that outlasts a function, such as a query whose
// rows are read later. It has the priority of the request in ctx. Make the call
// under the context that it returns, and then call one of the Permit's methods.
// At the backend's timeout that context ends, the call counts as failed, and its
// slot is given back. Packages httpguard, sqlguard and pgxguard are built on it.
func (g *Gateway) Acquire(ctx context.Context, backendName string) (context.Context, *Permit, error) {
	p := &Permit{}
	ctx, err := g.admitCall(ctx, backendName, g.recordIn(ctx).priority(ctx), true, p)
	if err != nil {
		return ctx, nil, err
	}
	p.atTimeout(p.held.Done) // or rows that nobody closes would hold the slot for good
	return ctx, p, nil
}

// Permit is one admitted call to a backend. Only the first call of its methods counts.
type Permit struct {
	held     admit.Permit
	caller   context.Context
	deadline time.Time // zero if it runs in the slot of an enclosing call
	timer    *time.Timer
	cancel   context.CancelFunc
}

// Done ends the call. A timeout, a lost connection, or an error that says that
// the server is in trouble counts against the backend. An error about the call
// itself, such as "no rows" or a violated constraint, does not. "Guard a
// dependency" in docs/mounting.md has the whole rule.
func (p *Permit) Done(err error) { p.finish(admit.Result{Err: err}) }

// DoneStatus ends a call that was answered with an HTTP status.
func (p *Permit) DoneStatus(status int) { p.finish(admit.Result{Status: status}) }

// admitCall fills p, and returns the call's context.
func (g *Gateway) admitCall(ctx context.Context, backendName string, priority queue.Priority, mayWait bool, p *Permit) (context.Context, error) {
	policy, rec := g.policy.Load(), g.recordIn(ctx)
	b := policy.backends[backendName]
	if b == nil {
		return ctx, fmt.Errorf("gateway: no backend is named %q", backendName)
	}
	mode := modes[policy.cfg.Mode]
	if rec.route != nil && rec.route.Mode != Enforce {
		mode = rec.route.mode
	}
	req := rec.dependency(ctx, b)
	req.Priority, req.MayWait, req.Within = priority, mayWait, g.permitIn(ctx)
	req.Guarded = admit.GuardedIn(ctx)

	limited, err := mode.guard(ctx, b, req, &p.held)
	if reason, ok := errors.AsType[admit.Reason](err); ok {
		return ctx, fmt.Errorf("%w: %w", ErrBusy, reason)
	} else if err != nil {
		return ctx, err
	}
	if p.caller = ctx; p.held.Borrowed() {
		return ctx, nil
	}
	if p.deadline = time.Now().Add(b.Timeout); limited {
		ctx, p.cancel = context.WithDeadline(ctx, p.deadline)
	}
	return context.WithValue(ctx, permitKey{g}, &p.held), nil
}

// dependency says whose call to b this is. It may run on any goroutine, and after the request has ended.
func (rec *record) dependency(ctx context.Context, b *backend) admit.Request {
	req := admit.Request{Caller: client.IdentityKey(ctx)}
	if rec.route != nil {
		req.Route, req.Write = rec.route.Name, !httpx.IsSafe(rec.method)
	}
	if rec.route != nil && !rec.warming {
		from := rec.client.WithoutRouter()
		if req.Caller == "" {
			req.Caller = from.Address()
		}
		if b.fairBy.Kind != "identity" {
			req.FairKey = from.Key(b.fairBy)
		}
	}
	if b.fairBy.Kind == "identity" {
		req.FairKey = req.Caller
	}
	return req
}

func (p *Permit) atTimeout(end func(admit.Result)) {
	if !p.deadline.IsZero() {
		p.timer = time.AfterFunc(time.Until(p.deadline), func() { end(admit.Result{TimedOut: true}) })
	}
}

func (p *Permit) finish(res admit.Result) {
	if p.timer != nil {
		p.timer.Stop()
		res.TimedOut = !time.Now().Before(p.deadline)
	}
	if p.cancel != nil {
		defer p.cancel()
	}
	res.Left = p.caller.Err()
	p.held.Done(res)
}
