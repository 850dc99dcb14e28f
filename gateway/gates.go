package gateway

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/queue"
)

// gates stand between a request and its backend. A nil one is open.
type gates struct {
	name       string
	breakerCfg *Breaker
	breaker    *breaker.Breaker
	rate       *limit
	// Those who wait for a token line up at a queue of one slot, whose holder
	// takes the next. That gives the rate the same priorities as the slots.
	turnstile *queue.Queue
	lined     *atomic.Int32
	slots     *queue.Queue
	wait      time.Duration // for all lines together
}

var noGates gates

// demand is a request's wish to pass.
type demand struct {
	priority   queue.Priority
	mayWait    bool
	routeSlots *queue.Queue
	switches   *switches
	client     *exchange // nil for a call that is no request
}

// permit is what an admitted request holds.
type permit struct {
	trial           breaker.Call
	routeSlot, slot queue.Slot
}

// release may be called again, and after the trial has been reported.
func (p *permit) release() {
	p.trial.Done(breaker.Neutral)
	p.slot.Release()
	p.routeSlot.Release()
}

// admit fills p, or returns the refusal or ctx's error and leaves p empty.
func (g *gates) admit(ctx context.Context, p *permit, want demand) (waited time.Duration, err error) {
	if want.switches.has(ControlBreakerOpen, g.name) {
		return 0, refused(ReasonBreaker)
	}
	if g.breaker != nil {
		if p.trial, err = g.breaker.Allow(); err != nil {
			return 0, refused(ReasonBreaker)
		}
	}

	a := admission{gates: g, demand: want, ctx: ctx}
	a.mayWait = a.mayWait && g.wait > 0
	reason := a.pass(p)
	if a.stopWaiting != nil {
		a.stopWaiting()
		waited = time.Since(a.began)
	}
	if reason == "" {
		return waited, nil
	}
	p.release()
	if ctx.Err() == context.Canceled {
		return waited, context.Canceled
	}
	return waited, refused(reason)
}

// admission is one request's way through the lines. It starts a clock only if it has to wait.
type admission struct {
	*gates
	demand
	ctx         context.Context
	began       time.Time
	stopWaiting context.CancelFunc
}

func (a *admission) pass(p *permit) Reason {
	if !a.takeSlot(a.routeSlots, &p.routeSlot) {
		return ReasonQueue
	}
	var tokens *tier
	if a.rate != nil {
		if tokens = a.rate.tierFor("", a.switches.rateOf(ControlBackendRate, a.name)); !a.takeToken(tokens) {
			return ReasonRate
		}
	}
	var reason Reason
	if !a.takeSlot(a.slots, &p.slot) {
		reason = ReasonQueue
	} else if a.stopWaiting != nil && a.breaker != nil && a.breaker.State() == breaker.Open { // it opened meanwhile
		reason = ReasonBreaker
	}
	if reason != "" && tokens != nil {
		tokens.Return("")
	}
	return reason
}

func (a *admission) waiting() context.Context {
	if a.stopWaiting == nil {
		if a.client != nil {
			a.client.watchForHangUp()
		}
		a.began = time.Now()
		a.ctx, a.stopWaiting = context.WithTimeout(a.ctx, a.wait)
	}
	return a.ctx
}

func (a *admission) takeSlot(q *queue.Queue, slot *queue.Slot) (ok bool) {
	if q == nil {
		return true
	}
	if *slot, ok = q.TryAcquire(); ok || !a.mayWait {
		return ok
	}
	var err error
	*slot, err = q.Acquire(a.waiting(), a.priority)
	return err == nil
}

func (a *admission) takeToken(tokens *tier) bool {
	if a.lined.Load() == 0 && tokens.Allow(a.ctx, "").Allowed {
		return true
	}
	if !a.mayWait {
		return false
	}
	a.lined.Add(1)
	defer a.lined.Add(-1)
	ctx := a.waiting()
	turn, err := a.turnstile.Acquire(ctx, a.priority)
	if err != nil {
		return false
	}
	defer turn.Release()
	for {
		d := tokens.Allow(ctx, "")
		if deadline, _ := ctx.Deadline(); d.Allowed || d.RetryAfter > time.Until(deadline) {
			return d.Allowed
		}
		select {
		case <-time.After(d.RetryAfter):
		case <-ctx.Done():
			return false
		}
	}
}
