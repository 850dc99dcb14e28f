package breaker

import "time"

// Call is one admitted call. Report on one copy of it only.
type Call struct {
	breaker            *Breaker
	route              string
	source             source
	generation         uint64
	atBackend, atRoute role
	ramp               *ramp // nil unless it was admitted under a Limit
	start              time.Duration
	waited             time.Duration // between Admit and Start
	started            bool
	done               bool // guarded by breaker.mu
}

// Start marks the end of a wait that followed Admit, such as for a slot, so that
// the wait is not taken for the backend's slowness. If you apply Limit, call it
// once for every call, before Done. On the zero Call it does nothing.
func (c *Call) Start() {
	if c.breaker != nil {
		c.waited, c.started = c.breaker.now()-c.start, true
	}
}

// Revoked reports whether the breaker, or the route's, has opened against the call
// since it was admitted. Ask after a wait, and end a revoked call as Neutral.
func (c *Call) Revoked() bool {
	b := c.breaker
	if b == nil || b.generation.Load() == c.generation {
		return false
	}
	b.mu.Lock()
	defer b.unlock()
	rt := b.routes.byID[c.source.route]
	return b.backend.revokes(c, rt.wasSound()) || rt != nil && rt.revokes(c, true)
}

// Done reports how the call ended. If the state has changed since it was admitted,
// that is old news and is dropped. Further calls, from any goroutine, do nothing;
// nor does a call on the zero Call.
func (c *Call) Done(outcome Outcome) {
	b := c.breaker
	if b == nil {
		return
	}
	now := b.now()
	b.mu.Lock()
	defer b.unlock()
	if c.done {
		return
	}
	c.done = true
	b.ended++
	r := result{
		event:   event{source: c.source, order: b.ended, start: c.start + c.waited, end: now},
		outcome: outcome, admitted: c.start, generation: c.generation,
	}
	if outcome == Success && b.cfg.Slow > 0 && r.took() > b.cfg.Slow {
		r.outcome = Failure
	}
	b.record(c, r)
}

// result is a call that has ended.
type result struct {
	event
	outcome    Outcome
	admitted   time.Duration
	generation uint64
}

// record tells the route's circuit of r, and then the backend's. It needs b.mu.
func (b *Breaker) record(c *Call, r result) {
	rt := b.routeFor(c.route, r.route, r.end)
	usual := b.usualOf(rt)
	if c.ramp != nil && c.ramp.finish(r, usual.mean) && c.started {
		return // the limit was too high, and has been cut
	}
	if r.outcome == Success {
		b.preference.succeeded(r.caller)
	}
	if rt != nil {
		rt.record(r, c.atRoute)
		if r.outcome == Failure && c.atRoute != ordinary && c.atBackend == ordinary {
			return // the route is known to fail
		}
	}
	wasRested := b.backend.phase.state == HalfOpen || b.backend.opening.probed
	b.backend.record(r, c.atBackend)
	if wasRested && b.backend.phase.state == Closed {
		b.ramp = newRamp(r, usual.mean)
	}
	if r.outcome == Success && (b.ramp == nil || !usual.known) {
		usual.add(r.took())
	}
}
