package admit

import (
	"cmp"
	"context"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/queue"
)

// RouteConfig describes one kind of call to a backend.
type RouteConfig struct {
	// Name is the one that switches go by.
	Name string
	// Backend may be nil.
	Backend *Backend
	// Concurrency bounds the route's own calls in flight, if it is not 0.
	Concurrency int
	// A call that takes longer than Timeout or Slow has failed. 0 is no bound.
	Timeout, Slow time.Duration
	// Longest, if it is not 0, is how far the caller may extend Timeout.
	Longest time.Duration
	// Dependency says that its calls are made by a handler that has a backend
	// of its own, which is not to be blamed for them.
	Dependency bool
	// Switches returns those in force.
	Switches func() *Switches
}

// Route admits one kind of call. It is safe for concurrent use.
type Route struct {
	cfg   RouteConfig
	slots line
	usual *usualTime
}

// NewRoute takes over the waiters of old, which may be nil, and what it has
// learned. old keeps its bounds until Commit is called.
func NewRoute(cfg RouteConfig, old *Route) (*Route, error) {
	cfg.Backend, old = cmp.Or(cfg.Backend, noBackend), cmp.Or(old, &Route{usual: &usualTime{}})
	slots, err := newLine(cfg.Backend.lineOf(cfg.Concurrency), old.slots)
	return &Route{cfg: cfg, slots: slots, usual: old.usual}, err
}

// Commit gives the queue that r took over its new bounds.
func (r *Route) Commit() { r.slots.commit() }

// Waiting returns how many calls wait for the route's own slots.
func (r *Route) Waiting() int {
	if r.slots.Queue == nil {
		return 0
	}
	return r.slots.Stats().Waiting
}

// Request holds what admission needs to know of a call.
type Request struct {
	// Route names the work, for blame and for its usual cost.
	Route    string
	Priority queue.Priority
	// Caller is who is blamed, and FairKey who is charged. Either may be empty.
	Caller, FairKey string
	Write           bool
	// Probe marks a request to a health path. Its failure says less than the errors that led to it, and does not replace them.
	Probe bool
	// MayWait lets it stand in line.
	MayWait bool
	// Within is the permit of the call that makes this one, or nil.
	Within *Permit
	// Guarded is zero for a route's call.
	Guarded Guarded
}

func (req *Request) forBreaker() breaker.Request {
	return breaker.Request{Route: req.Route, Caller: req.Caller, Write: req.Write}
}

func (req *Request) forQueue() queue.Request {
	return queue.Request{Priority: req.Priority, Caller: req.FairKey, Route: req.Route}
}

// Admit fills p, whose Done must then be called, or returns a Reason or ctx's
// error. A call made within one that holds a slot of the same backend passes
// that backend's gates at once.
func (r *Route) Admit(ctx context.Context, req Request, p *Permit) error {
	p.prepare(r, req, true)
	a := attempt{Permit: p, ctx: ctx, mayWait: req.MayWait && !req.Guarded.InSession && p.route.cfg.Backend.Wait() > 0}
	reason := a.pass()
	if a.stopWaiting != nil {
		a.stopWaiting()
		p.Waited = time.Since(a.waitingSince)
	}
	if reason == "" || req.Guarded.InSession {
		p.start()
		return nil
	}
	p.refuse(reason)
	if ctx.Err() == context.Canceled {
		return context.Canceled
	}
	return reason
}

// Observe always fills p, at once, and returns the Reason that Admit would have given.
func (r *Route) Observe(ctx context.Context, req Request, p *Permit) error {
	p.prepare(r, req, false)
	if b := p.backend; b != noBackend && !b.observed.Load() {
		b.observed.Store(true)
	}
	a := attempt{Permit: p, ctx: ctx, observes: true}
	reason := a.pass()
	if reason != "" {
		p.trial.Done(breaker.Neutral)
		if slots := p.backend.slots; slots.Queue != nil && !a.sawSlots { // the tuner must see every call that runs
			p.slot, _ = slots.Observe(req.forQueue())
		}
	}
	p.start()
	if reason != "" {
		return reason
	}
	return nil
}

// Count fills p for a call that passes no gate, so that it is only counted.
func (r *Route) Count(req Request, p *Permit) {
	p.prepare(r, req, false)
	p.start()
}

// Refusal returns the Reason that Admit would give without looking at any
// line, or nil. It takes nothing, not even a breaker's probe.
func (r *Route) Refusal(req Request) error {
	b := r.backendFor(req.Within, true)
	if reason := r.switchedOff(b, req.Priority); reason != "" {
		return reason
	}
	if b.breakers != nil && b.breakers.of(req.Guarded.Host).RetryAfter(req.forBreaker()) > 0 {
		return BreakerOpen
	}
	return nil
}

// RetryAfter returns the time until a breaker lets such a call through again.
func (r *Route) RetryAfter(req Request) time.Duration {
	if b := r.cfg.Backend; b.breakers != nil {
		return b.breakers.of(req.Guarded.Host).RetryAfter(req.forBreaker())
	}
	return 0
}

func (r *Route) switchedOff(b *Backend, priority queue.Priority) Reason {
	switches := r.cfg.Switches()
	if reason := switches.RouteRefusal(r.cfg.Name, priority); reason != "" {
		return reason
	}
	if switches.holdsOpen(b.cfg.Name) {
		return BreakerOpen
	}
	return ""
}

// backendFor returns the route's backend, unless an enclosing call answers for it.
func (r *Route) backendFor(within *Permit, enforced bool) *Backend {
	if within.holder(r.cfg.Backend, enforced) != nil {
		return noBackend
	}
	return r.cfg.Backend
}

// OnTrial is that of the route's backend.
func (r *Route) OnTrial() bool { return r.cfg.Backend.OnTrial() }
