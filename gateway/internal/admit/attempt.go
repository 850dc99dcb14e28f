package admit

import (
	"context"
	"time"

	"github.com/snowshed/snowshed/internal/wait"
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
)

// briefWait bounds the wait of a call that should not wait, but whose turn is near.
const briefWait = 100 * time.Millisecond

// attempt is one call's way through the gates. It starts a timer only if it has to wait.
type attempt struct {
	*Permit
	ctx     context.Context
	mayWait bool
	// observes takes a slot even if none is free, and counts room in the line as a free one.
	observes bool
	sawSlots bool

	waitingSince time.Time
	stopWaiting  context.CancelFunc
}

// pass returns why the call is refused, or "".
func (a *attempt) pass() Reason {
	b := a.backend
	if a.route.cfg.Dependency && a.Borrowed() {
		return ""
	}
	if reason := a.route.switchedOff(b, a.req.Priority); reason != "" {
		return reason
	}
	if b.breakers != nil {
		trial, err := b.breakers.of(a.req.Guarded.Host).Admit(a.req.forBreaker())
		if err != nil {
			return BreakerOpen
		}
		a.trial = trial
		b.followBreaker()
	}
	if !a.takeSlot(a.route.slots, a.routeSlot) {
		return QueueFull
	}
	var tokens *limiter.Rule
	if b.cfg.Tokens != nil {
		var burst int
		if tokens, burst = b.cfg.Tokens(a.route.cfg.Switches().rateOf(b.cfg.Name)); !a.takeToken(tokens, burst) {
			b.shed.Add(1)
			return OverRate
		}
	}
	reason := QueueFull
	a.sawSlots = true
	if a.takeBackendSlot() {
		reason = a.closedMeanwhile()
	} else {
		b.shed.Add(1)
	}
	if reason != "" && tokens != nil {
		tokens.Return("")
	}
	return reason
}

// closedMeanwhile returns the reason of a gate that closed while the call waited, or "".
func (a *attempt) closedMeanwhile() Reason {
	switch {
	case a.stopWaiting == nil:
		return ""
	case a.trial.Revoked():
		return BreakerOpen
	}
	return a.route.switchedOff(a.backend, a.req.Priority)
}

// waiting returns the context that bounds all of the call's waits together.
func (a *attempt) waiting() context.Context {
	if a.stopWaiting == nil {
		a.waitingSince = time.Now()
		longest := a.route.cfg.Backend.Wait()
		if !a.mayWait {
			longest = min(longest, briefWait)
		}
		a.ctx, a.stopWaiting = context.WithTimeout(a.ctx, longest)
	}
	return a.ctx
}

// waitsIn reports whether the call joins l. Without the brief wait, one heavy
// caller who keeps the line full would stop every refresh of a stale copy.
func (a *attempt) waitsIn(l line, r queue.Request) bool {
	return a.mayWait || !a.observes && a.route.cfg.Backend.Wait() > 0 && l.Favors(r)
}

func (a *attempt) takeSlot(l line, slot *queue.Slot) (ok bool) {
	switch {
	case l.Queue == nil:
		return true
	case a.observes:
		*slot, ok = l.Observe(a.req.forQueue())
		return ok
	}
	*slot, ok = l.TryEnter(a.req.forQueue())
	if ok || !a.waitsIn(l, a.req.forQueue()) {
		return ok
	}
	var err error
	*slot, err = l.Enter(a.waiting(), a.req.forQueue())
	return err == nil
}

// takeSharedToken keeps a heavy caller from emptying a bucket that has no line to do that.
func (a *attempt) takeSharedToken(tokens *limiter.Rule, burst int) bool {
	share := &a.backend.tokenShare
	d := tokens.Allow(a.ctx, "")
	if !d.Allowed {
		share.Refused(a.req.FairKey)
		return false
	}
	if !share.Keep(a.req.FairKey, d.Remaining, burst) {
		tokens.Return("")
		return false
	}
	return true
}

func (a *attempt) takeToken(tokens *limiter.Rule, burst int) bool {
	b := a.backend
	if b.tokenQueue.Queue == nil {
		return a.takeSharedToken(tokens, burst)
	}
	if b.waitingForToken.Load() == 0 && tokens.Allow(a.ctx, "").Allowed {
		return true
	}
	req := queue.Request{Priority: a.req.Priority, Caller: a.req.FairKey, Cost: time.Second} // every token costs the same
	if !a.waitsIn(b.tokenQueue, req) {
		return false
	}
	b.waitingForToken.Add(1)
	defer b.waitingForToken.Add(-1)
	ctx := a.waiting()
	turn, err := b.tokenQueue.Enter(ctx, req)
	if err != nil {
		return false
	}
	defer turn.Release()
	for {
		d := tokens.Allow(ctx, "")
		if deadline, _ := ctx.Deadline(); d.Allowed || d.RetryAfter > time.Until(deadline) {
			return d.Allowed
		}
		if !wait.Sleep(ctx, d.RetryAfter) {
			return false
		}
	}
}
