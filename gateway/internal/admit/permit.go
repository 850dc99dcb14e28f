package admit

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/queue"
)

// Permit is what an admitted call holds. It serves one call, and must not be
// copied. Its methods may be called from any goroutine.
type Permit struct {
	// Waited is the time spent in line.
	Waited time.Duration

	route   *Route
	backend *Backend // noBackend if an enclosing call holds the route's
	req     Request
	// enforced says that the gates could have refused it.
	enforced bool
	began    time.Time

	trial     breaker.Call
	slot      queue.Slot
	routeSlot *queue.Slot // noSlot unless the route has a concurrency
	done      atomic.Bool

	judged sync.Once
	// These two are set when it is judged.
	timing queue.Result
	hold   time.Duration // for how long the backend's slot outlasts it

	mu           sync.Mutex
	dependencies *dependencies // nil until it calls one
	rejection    error         // of its latest guarded call, if that was the call's fault and not its backend's
	transferring bool          // it has one of the backend's places for slow clients
}

// noSlot is only read: the methods of the zero Slot do nothing.
var noSlot queue.Slot

func (p *Permit) prepare(r *Route, req Request, enforced bool) {
	p.route, p.backend, p.req, p.enforced = r, r.backendFor(req.Within, enforced), req, enforced
	p.routeSlot = &noSlot
	if r.slots.Queue != nil {
		p.routeSlot = new(queue.Slot)
	}
	if caller := p.dependent(); caller != nil {
		caller.dependencyBegan()
	}
}

func (p *Permit) start() {
	p.began = time.Now()
	p.trial.Start()
	if load := p.backend.cfg.Load; load != nil {
		load.inFlight.Add(1)
	}
}

func (p *Permit) refuse(reason Reason) {
	p.done.Store(true)
	p.trial.Done(breaker.Neutral)
	p.backend.followBreaker()
	p.slot.Release()
	p.routeSlot.Release()
	if caller := p.dependent(); caller != nil {
		caller.dependencyEnded(reason, ErrBusy)
	}
}

// holder returns the permit, p or one that encloses it, that has a slot of b now.
// One that was only observed does not stand in for an enforced one.
func (p *Permit) holder(b *Backend, enforced bool) *Permit {
	for ; p != nil && b != noBackend; p = p.req.Within {
		if p.backend.cfg.Load == b.cfg.Load && (p.enforced || !enforced) && !p.done.Load() {
			return p
		}
	}
	return nil
}

// Borrowed reports whether the call runs in the slot of an enclosing one.
func (p *Permit) Borrowed() bool { return p.backend != p.route.cfg.Backend }

// Report tells the breaker how the call ended, and keeps its slots: the call
// has missed its deadline, and may still be at work. Only the first Report or Done is judged.
func (p *Permit) Report(res Result) { p.judged.Do(func() { p.report(res, time.Since(p.began)) }) }

func (p *Permit) report(res Result, took time.Duration) {
	if p.route.cfg.Dependency {
		res = res.ofGuardedCall(p.req.Guarded)
		p.req.Within.guardedCallEnded(res)
	}
	v := p.judge(res, took, p.dependenciesSoFar())
	p.timing = v.timing
	if v.outcome == breaker.Success {
		p.backend.abandoned.succeeded()
	} else if res.Left != nil && !res.TimedOut && !res.ClientFault && (res.Status == 0 || res.Status >= serverError) {
		p.hold = p.holdFor(v)
	}
	p.trial.Done(v.outcome)
	p.backend.followBreaker()
	if load := p.backend.cfg.Load; load != nil && v.outcome == breaker.Success {
		load.succeededAt.Store(p.began.Add(took).UnixNano())
	} else if load != nil && v.outcome == breaker.Failure {
		if v.reason == TimedOut {
			load.timeouts.Add(1)
		}
		kind, detail := v.describe(res)
		load.fail(kind, detail, p.req.Probe)
	}
	if caller := p.dependent(); caller != nil {
		caller.dependencyEnded(v.reason, res.Err)
	}
}

// Done is Report, and gives the slots back. Further calls do nothing.
func (p *Permit) Done(res Result) {
	took := time.Since(p.began)
	defer p.release(took) // even if the application's Failed panics
	p.judged.Do(func() { p.report(res, took) })
}

func (p *Permit) release(took time.Duration) {
	if p.done.Swap(true) {
		return
	}
	p.mu.Lock()
	transferring := p.transferring
	p.mu.Unlock()
	if transferring {
		p.backend.transfers.leave(p.req.FairKey)
		p.timing = queue.Result{} // its time was mostly the client's
	}
	if load := p.backend.cfg.Load; load != nil {
		load.inFlight.Add(-1)
		load.latency.Add(took)
	}
	p.routeSlot.Finish(p.timing)
	if p.hold > 0 {
		time.AfterFunc(p.hold, func() { p.slot.Finish(p.timing) })
	} else {
		p.slot.Finish(p.timing)
	}
}

// Pause gives the slots up while the call waits for a slow client. It reports
// false, and keeps them, if the backend has too many such calls already.
func (p *Permit) Pause() bool {
	if !p.backend.hasSlots() && p.route.slots.Queue == nil {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.done.Load() {
		return true
	}
	if !p.transferring && !p.backend.transfers.enter(p.req.FairKey, p.backend.cfg.Slots.Slots) {
		return false
	}
	p.transferring = true
	p.slot.Pause()
	p.routeSlot.Pause()
	return true
}

// Resume takes the slots again, ahead of those who wait. It fails only if ctx ends.
func (p *Permit) Resume(ctx context.Context) error {
	if err := p.routeSlot.Resume(ctx); err != nil {
		return err
	}
	return p.slot.Resume(ctx)
}
