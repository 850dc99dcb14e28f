package breaker

import (
	"context"
	"errors"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"
)

// ErrOpen means that the breaker is open, or half-open with all its probes out.
var ErrOpen = errors.New("breaker: open")

// Breaker guards one backend. Use Do, or Admit and Call.Done to judge outcomes
// yourself. It is safe for concurrent use, starts no goroutine, and needs no closing.
type Breaker struct {
	cfg     Config
	created time.Time
	seed    maphash.Seed

	// These are written under mu, so that a healthy backend's state can be read without it.
	calm    atomic.Bool // closed, with no route resting and no limit
	limited atomic.Bool // ramp is not nil

	mu         sync.Mutex
	backend    *circuit
	routes     routes
	callers    knownCallers
	ramp       *ramp
	usual      usualTime // of calls that have no route
	ended      uint64    // counts the calls that have ended
	unheard    []func()
	announcing bool
}

// New returns a closed breaker.
func New(cfg Config) (*Breaker, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	b := &Breaker{cfg: cfg.WithDefaults(), created: time.Now(), seed: maphash.MakeSeed()}
	b.routes.byID = map[id]*route{}
	b.backend = newCircuit(b, b.backendChanged)
	b.calm.Store(true)
	return b, nil
}

// Do runs call and returns its error, or returns ErrOpen without running it.
// An error or a panic is a Failure, except that an error is Neutral once ctx has
// been cancelled. A passed deadline is not a cancellation.
func (b *Breaker) Do(ctx context.Context, call func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c, err := b.Admit(Request{})
	if err != nil {
		return err
	}
	outcome := Failure
	defer func() { c.Done(outcome) }()
	if err = call(ctx); err == nil {
		outcome = Success
	} else if errors.Is(ctx.Err(), context.Canceled) {
		outcome = Neutral
	}
	return err
}

// State returns the backend's state now. Routes may rest while it is Closed.
func (b *Breaker) State() State {
	if b.calm.Load() {
		return Closed
	}
	b.mu.Lock()
	defer b.unlock()
	return b.backend.state()
}

func (b *Breaker) now() time.Duration { return time.Since(b.created) }

// The methods below need b.mu.

func (b *Breaker) backendChanged(from, to State) {
	if to == Closed {
		b.routes.forgetFailures()
	} else {
		b.ramp = nil
	}
	if b.cfg.OnChange != nil {
		b.unheard = append(b.unheard, func() { b.cfg.OnChange(from, to) })
	}
}

// publish brings the fields that are read without the lock up to date.
func (b *Breaker) publish() {
	calm := b.backend.phase.state == Closed && b.routes.resting == 0 && b.ramp == nil
	if b.calm.Load() != calm {
		b.calm.Store(calm)
	}
	if limited := b.ramp != nil; b.limited.Load() != limited {
		b.limited.Store(limited)
	}
}

// unlock first announces the changes of state, unless another caller is doing so.
func (b *Breaker) unlock() {
	defer b.mu.Unlock()
	b.publish()
	for len(b.unheard) > 0 && !b.announcing {
		b.announceNext()
	}
}

func (b *Breaker) announceNext() {
	announce := b.unheard[0]
	b.unheard = b.unheard[1:]
	b.announcing = true
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		b.announcing = false
	}()
	announce()
}
