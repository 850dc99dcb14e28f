package chain

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/queue"
)

// A Guarded is one admitted call that is not a handler's, such as a query. Only its first Done counts.
type Guarded struct {
	held     admit.Permit
	caller   context.Context
	deadline time.Time // zero if it runs in the slot of an enclosing call
	timer    *time.Timer
	cancel   context.CancelFunc
}

// Guard is gateway.Gateway.Guard.
func (e *Engine) Guard(ctx context.Context, backendName string, priority queue.Priority, mayWait bool, call func(context.Context) error) error {
	p := &Guarded{}
	ctx, err := e.admitGuarded(ctx, backendName, client.IdentityOf(ctx).Prioritize(priority), mayWait, p)
	if err != nil {
		return err
	}
	p.atTimeout(p.held.Report) // the call keeps its slot until it returns
	res := admit.Result{Broke: true}
	defer func() { p.Done(res) }()
	err = call(ctx)
	res = admit.Result{Err: err}
	return err
}

// Acquire is gateway.Gateway.Acquire. It fills p.
func (e *Engine) Acquire(ctx context.Context, backendName string, p *Guarded) (context.Context, error) {
	ctx, err := e.admitGuarded(ctx, backendName, e.runIn(ctx).priority(ctx), true, p)
	if err == nil {
		p.atTimeout(p.held.Done) // or rows that nobody closes would hold the slot for good
	}
	return ctx, err
}

// admitGuarded fills p, and returns the call's context.
func (e *Engine) admitGuarded(ctx context.Context, backendName string, priority queue.Priority, mayWait bool, p *Guarded) (context.Context, error) {
	policy, q := e.Policy.Load(), e.runIn(ctx)
	b := policy.Backends[backendName]
	if b == nil {
		return ctx, fmt.Errorf("gateway: no backend is named %q", backendName)
	}
	mode := policy.Mode
	if q != nil && q.route.Mode != Enforce {
		mode = q.route.Mode
	}
	req := q.dependency(ctx, b)
	req.Priority, req.MayWait, req.Within, req.Guarded = priority, mayWait, e.permitIn(ctx), admit.GuardedIn(ctx)
	return e.admitTo(ctx, b, mode, req, p)
}

func (e *Engine) admitTo(ctx context.Context, b *Backend, mode Mode, req admit.Request, p *Guarded) (context.Context, error) {
	if err := b.admit(ctx, mode, req, &p.held); err != nil {
		return ctx, err
	}
	p.caller = ctx
	if p.held.Borrowed() {
		return ctx, nil
	}
	p.deadline = time.Now().Add(b.Timeout)
	if mode == Enforce {
		ctx, p.cancel = context.WithDeadline(ctx, p.deadline)
	}
	return context.WithValue(ctx, permitKey{e}, &p.held), nil
}

func (b *Backend) admit(ctx context.Context, mode Mode, req admit.Request, p *admit.Permit) error {
	switch {
	case mode == Off:
		b.Shadow.Guards.Count(req, p)
		return nil
	case mode == Shadow:
		_ = b.Shadow.Guards.Observe(ctx, req, p) // a guard has no event to record a refusal in
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	err := b.Enforced.Guards.Admit(ctx, req, p)
	if reason, ok := errors.AsType[Reason](err); ok {
		return fmt.Errorf("%w: %w", admit.ErrBusy, reason)
	}
	return err
}

// dependency says whose call to b this is. q may be nil. It may run on any goroutine, and after the request has ended.
func (q *run) dependency(ctx context.Context, b *Backend) admit.Request {
	req := admit.Request{Caller: client.IdentityKey(ctx)}
	if q != nil {
		req.Route, req.Write = q.route.Name, !q.reads()
	}
	if q != nil && q.errand == nil {
		from := q.client.WithoutRouter()
		if req.Caller == "" {
			req.Caller = from.Address()
		}
		if b.FairBy.Kind != "identity" {
			req.FairKey = from.Key(b.FairBy)
		}
	}
	if b.FairBy.Kind == "identity" {
		req.FairKey = req.Caller
	}
	return req
}

func (p *Guarded) atTimeout(end func(admit.Result)) {
	if !p.deadline.IsZero() {
		p.timer = time.AfterFunc(time.Until(p.deadline), func() { end(admit.Result{TimedOut: true}) })
	}
}

// Done ends the call.
func (p *Guarded) Done(res admit.Result) {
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
