package breaker

import "time"

// Call is one admitted call. Report on one copy of it only.
type Call struct {
	breaker            *Breaker
	source             source
	route              *route // may be nil
	atBackend, atRoute pass
	ramp               *ramp // nil unless it was admitted under a Limit
	admitted, start    time.Duration
	started            bool
	done               bool // guarded by breaker.mu
}

// Start marks the end of a wait that followed Admit, such as for a slot, so that
// the wait is not taken for the backend's slowness. If you apply Limit, call it
// once for every call, before Done. On the zero Call it does nothing.
func (c *Call) Start() {
	if c.breaker != nil {
		c.start, c.started = c.breaker.now(), true
	}
}

// Revoked reports whether the breaker, or the route's, has opened against the call
// since it was admitted. Ask after a wait, and end a revoked call as Neutral.
func (c *Call) Revoked() bool {
	b := c.breaker
	if b == nil || b.calm.Load() {
		return false
	}
	b.mu.Lock()
	defer b.unlock()
	return c.atBackend.revoked(applicant{source: c.source, routeWorked: c.route.worked()}) ||
		c.atRoute.revoked(applicant{source: c.source, routeWorked: true})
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
		event:   event{source: c.source, order: b.ended, start: c.start, end: now},
		outcome: outcome, admitted: c.admitted,
	}
	if outcome == Success && b.cfg.Slow > 0 && r.took() > b.cfg.Slow {
		r.outcome = Failure
	}
	b.record(c, r)
}

// result is a call that has ended.
type result struct {
	event
	outcome  Outcome
	admitted time.Duration
}

// record tells the route's circuit of r, and then the backend's. It needs b.mu.
func (b *Breaker) record(c *Call, r result) {
	usual := b.usualOf(c.route)
	if c.ramp != nil && c.ramp.finish(r, usual.mean) && c.started {
		r.outcome = Neutral // the limit was too high, and has been cut
	}
	if r.outcome == Success {
		b.callers.add(r.caller)
	}
	c.atRoute.record(r)
	if r.outcome == Failure && c.route != nil && !c.atRoute.isOrdinary() && c.atBackend.isOrdinary() {
		r.outcome = Neutral // the route is known to fail
	}
	wasRested := b.backend.phase.state == HalfOpen || b.backend.outage.probed
	c.atBackend.record(r)
	if wasRested && b.backend.phase.state == Closed {
		b.ramp = newRamp(r, usual.mean)
	}
	if r.outcome == Success && (b.ramp == nil || !usual.known) {
		usual.add(r.took())
	}
}
