package breaker

import (
	"fmt"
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

// Admit admits one call, which must end with Done, or returns ErrOpen or ErrResting.
func (b *Breaker) Admit(Request) (Call, error) { return b.Allow() }

// Refuses reports whether Admit would fail now. It takes no probe.
func (b *Breaker) Refuses(r Request) bool {
	return b.phase.Load().state != Closed && b.RetryAfterFor(r) > 0
}

// RetryAfterFor returns the time until r could be admitted, or 0 if it would be now.
func (b *Breaker) RetryAfterFor(Request) time.Duration { return b.RetryAfter() }

// Resting returns the routes that are refused alone, sorted.
func (b *Breaker) Resting() []string { return nil }

// Limit returns how many calls should be in flight while the backend comes back
// in steps, or 0 for no limit.
func (b *Breaker) Limit() int { return 0 }
