// Package breaker decides whether a backend may be called.
//
// A closed breaker counts how calls end, and opens when too many fail. An open
// one refuses every call, so that the backend can rest. After a while it is
// half-open: it admits a few probes, and closes if they succeed. Its state is
// kept in the process, by sony/gobreaker.
package breaker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"
)

// ErrOpen means that the breaker is open, or half-open with all its probes out.
var ErrOpen = errors.New("breaker: open")

var errFailed = errors.New("failed")

const bucketsPerWindow = 10

// Breaker guards one backend. Use Do, or Allow and Call.Done to judge outcomes
// yourself. It is safe for concurrent use, starts no goroutine, and needs no closing.
type Breaker struct {
	cfg     Config
	created time.Time
	phase   atomic.Pointer[phase] // replaced under mu

	mu sync.Mutex
	// circuit hears of a call only when it has ended. Told at the start, it would
	// forget calls that outlast the window, and wait for ever for a lost probe.
	circuit    *gobreaker.CircuitBreaker[struct{}]
	unheard    []change
	announcing bool
}

type change struct{ from, to State }

// Call is one admitted call. Report on one copy of it only.
type Call struct {
	breaker *Breaker
	phase   *phase
	start   time.Duration
	done    bool // guarded by breaker.mu
}

// New returns a closed breaker.
func New(cfg Config) (*Breaker, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	cfg = cfg.WithDefaults()
	b := &Breaker{cfg: cfg, created: time.Now()}
	b.phase.Store(&phase{state: Closed})
	b.circuit = gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests:  uint32(cfg.Probes),
		Interval:     cfg.Window,
		BucketPeriod: cfg.Window / bucketsPerWindow,
		// gobreaker stays open through the last instant of its timeout.
		Timeout:       max(cfg.OpenFor-1, 1),
		ReadyToTrip:   b.shouldOpen,
		OnStateChange: b.enter,
	})
	return b, nil
}

// Do runs call and returns its error, or returns ErrOpen without running it.
// An error or a panic is a Failure, except that an error is Neutral once ctx has
// been cancelled. A passed deadline is not a cancellation.
func (b *Breaker) Do(ctx context.Context, call func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c, err := b.Allow()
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

// Allow admits one call, which must end with Done, or returns ErrOpen.
func (b *Breaker) Allow() (Call, error) {
	if p := b.phase.Load(); p.state == Closed {
		return Call{breaker: b, phase: p, start: b.now()}, nil
	}
	b.mu.Lock()
	defer b.unlock()
	p, now := b.current(), b.now()
	if b.untilNextCall(p, now) > 0 {
		return Call{}, ErrOpen
	}
	if p.state == HalfOpen {
		p.probes.admit(now, b.cfg)
	}
	return Call{breaker: b, phase: p, start: now}, nil
}

// Done reports how the call ended. If the state has changed since Allow, that is
// old news and is dropped. Further calls, from any goroutine, do nothing; nor does
// a call on the zero Call.
func (c *Call) Done(outcome Outcome) {
	b, p := c.breaker, c.phase
	if b == nil {
		return
	}
	now := b.now()
	if outcome == Success && b.cfg.Slow > 0 && now-c.start > b.cfg.Slow {
		outcome = Failure
	}

	b.mu.Lock()
	defer b.unlock()
	if c.done || p != b.phase.Load() {
		return
	}
	c.done = true
	if p.state == HalfOpen {
		p.probes.finish(c.start, outcome)
	}
	switch outcome {
	case Success:
		p.failures = streak{}
		b.count(nil)
	case Failure:
		p.failures.extend(c.start, now, b.cfg.Window)
		b.count(errFailed)
	case Neutral:
	}
}

// State returns the state now.
func (b *Breaker) State() State {
	if b.phase.Load().state == Closed {
		return Closed
	}
	b.mu.Lock()
	defer b.unlock()
	return b.current().state
}

// RetryAfter returns the time until the next probe, or 0 if a call would be
// admitted now. While all probes are out, it is the time until they are given up.
func (b *Breaker) RetryAfter() time.Duration {
	b.mu.Lock()
	defer b.unlock()
	return b.untilNextCall(b.current(), b.now())
}

func (b *Breaker) now() time.Duration { return time.Since(b.created) }

// The methods below need b.mu.

func (b *Breaker) current() *phase {
	b.circuit.State() // it turns half-open only when asked
	return b.phase.Load()
}

func (b *Breaker) untilNextCall(p *phase, now time.Duration) time.Duration {
	switch p.state {
	case Open:
		return max(b.cfg.OpenFor-(now-p.began), 1)
	case HalfOpen:
		return p.probes.untilNext(now, b.cfg)
	default:
		return 0
	}
}

func (b *Breaker) count(result error) {
	_, _ = b.circuit.Execute(func() (struct{}, error) { return struct{}{}, result })
}

func (b *Breaker) shouldOpen(counts gobreaker.Counts) bool {
	failures := float64(counts.TotalFailures)
	calls := failures + float64(counts.TotalSuccesses)
	if calls >= float64(b.cfg.MinRequests) {
		return failures/calls >= b.cfg.FailureRatio
	}
	return b.phase.Load().failures.length >= b.cfg.MinRequests
}

func (b *Breaker) enter(_ string, from, to gobreaker.State) {
	b.phase.Store(&phase{state: State(to), began: b.now()})
	if b.cfg.OnChange != nil {
		b.unheard = append(b.unheard, change{State(from), State(to)})
	}
}

// unlock first announces the changes of state, unless another caller is doing so.
func (b *Breaker) unlock() {
	defer b.mu.Unlock()
	for len(b.unheard) > 0 && !b.announcing {
		b.announceNext()
	}
}

func (b *Breaker) announceNext() {
	next := b.unheard[0]
	b.unheard = b.unheard[1:]
	b.announcing = true
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		b.announcing = false
	}()
	b.cfg.OnChange(next.from, next.to)
}
