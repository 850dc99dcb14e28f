package breaker

import (
	"fmt"
	"hash/maphash"
	"time"
)

var errResting = fmt.Errorf("%w for this route", ErrOpen)

// Request describes a call, so that its failure is blamed on the right party.
// An empty Route or Caller takes no part in that.
type Request struct {
	// Route names the kind of call, such as a route's template.
	Route string
	// Caller names who asked. It may be any text: only a hash of it is kept.
	Caller string
	// Write marks a call that changes something. Reads are preferred as probes.
	Write bool
}

// id is the hash of a route or a caller, or 0 for none.
type id uint64

// source is where a call came from.
type source struct{ route, caller id }

func (b *Breaker) sourceOf(r Request) source { return source{b.idOf(r.Route), b.idOf(r.Caller)} }

func (b *Breaker) idOf(name string) id {
	if name == "" {
		return 0
	}
	return id(maphash.String(b.seed, name) | 1<<63)
}

// Admit admits one call, which must end with Done, or returns an error that matches ErrOpen.
//
// If a few routes or callers caused the failures and no other call has shown
// whether the backend works, the breaker opens but still admits the others.
// Their success closes it, and their failure makes it refuse everyone.
func (b *Breaker) Admit(r Request) (Call, error) {
	c := Call{breaker: b, source: b.sourceOf(r)}
	b.mu.Lock()
	defer b.unlock()
	c.admitted = b.now()
	c.route = b.routeFor(r.Route, c.source.route, c.admitted)
	if _, err := b.refusal(c.source, r.Write, c.route, c.admitted); err != nil {
		return Call{}, err
	}
	c.atBackend = b.backend.admit(b.atBackend(c.source, r.Write, c.route), c.admitted)
	if c.route != nil {
		c.atRoute = c.route.admit(c.route.applicant(c.source, r.Write), c.admitted)
	}
	c.start, c.ramp = c.admitted, b.ramp
	if c.ramp != nil {
		c.ramp.admit(c.admitted, b.usualOf(c.route).mean)
	}
	return c, nil
}

// RetryAfter returns the time until r could be admitted, or 0 if Admit would
// take it now. It takes no probe. While all probes are out, it is the time until one is replaced.
func (b *Breaker) RetryAfter(r Request) time.Duration {
	if b.calm.Load() {
		return 0
	}
	from := b.sourceOf(r)
	b.mu.Lock()
	defer b.unlock()
	wait, _ := b.refusal(from, r.Write, b.routes.byID[from.route], b.now())
	return wait
}

// The methods below need b.mu. Their route may be nil.

// refusal returns how long a call must wait and why, or 0 and nil.
func (b *Breaker) refusal(from source, write bool, rt *route, now time.Duration) (wait time.Duration, err error) {
	if b.calm.Load() {
		return 0, nil
	}
	b.advanceRamp(now)
	if rt != nil {
		rt.lastUsed = now
		if wait = rt.wait(rt.applicant(from, write), now); wait > 0 {
			err = errResting
		}
	}
	b.sweepRoutes(now)
	if forAll := b.backend.wait(b.atBackend(from, write, rt), now); forAll > 0 {
		return max(wait, forAll), ErrOpen
	}
	return wait, err
}

func (b *Breaker) atBackend(from source, write bool, rt *route) applicant {
	sound := from.route == 0 || rt.worked() && rt.phase.state == Closed
	return applicant{source: from, routeWorked: rt.worked(), rank: b.backend.rank(from, write, sound)}
}
