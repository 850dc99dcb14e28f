package breaker

import (
	"fmt"
	"hash/maphash"
	"time"
)

// ErrResting means that the request's route alone is refused. It matches ErrOpen too.
var ErrResting = fmt.Errorf("%w for this route", ErrOpen)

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

// Admit admits one call, which must end with Done, or returns ErrOpen or ErrResting.
//
// If a few routes or callers caused the failures and no other call has shown
// whether the backend works, the breaker opens but still admits the others.
// Their success closes it, and their failure makes it refuse everyone.
func (b *Breaker) Admit(r Request) (Call, error) {
	c := Call{breaker: b, route: r.Route, source: b.sourceOf(r), generation: b.generation.Load(), start: b.now()}
	if b.calm.Load() {
		return c, nil
	}
	b.mu.Lock()
	defer b.unlock()
	if _, err := b.refusal(c.source, r.Write); err != nil {
		return Call{}, err
	}
	c.generation, c.start = b.generation.Load(), b.now()
	rt := b.routes.byID[c.source.route]
	c.atBackend = b.backend.admit(c.source, rt.wasSound(), c.start)
	if rt != nil {
		c.atRoute = rt.admit(c.source, true, c.start)
	}
	if c.ramp = b.ramp; c.ramp != nil {
		c.ramp.admit(c.start, b.usualOf(rt).mean)
	}
	return c, nil
}

// Refuses reports whether Admit would fail now. It takes no probe.
func (b *Breaker) Refuses(r Request) bool { return b.RetryAfterFor(r) > 0 }

// RetryAfterFor returns the time until r could be admitted, or 0 if it would be now.
func (b *Breaker) RetryAfterFor(r Request) time.Duration {
	if b.calm.Load() {
		return 0
	}
	from := b.sourceOf(r)
	b.mu.Lock()
	defer b.unlock()
	wait, _ := b.refusal(from, r.Write)
	return wait
}

// refusal returns how long a call must wait and why, or 0 and nil. It needs b.mu.
func (b *Breaker) refusal(from source, write bool) (wait time.Duration, err error) {
	now := b.now()
	b.sweepRoutes(now)
	b.advanceRamp(now)
	rt := b.routes.byID[from.route]
	if rt != nil {
		rt.lastUsed = now
		if wait = rt.wait(from, b.preference.rank(rt.circuit, from, write, true), true, now); wait > 0 {
			err = ErrResting
		}
	}
	rank := b.preference.rank(b.backend, from, write, from.route == 0 || rt.wasSound() && rt.phase.state == Closed)
	if forAll := b.backend.wait(from, rank, rt.wasSound(), now); forAll > 0 {
		return max(wait, forAll), ErrOpen
	}
	return wait, err
}
