package admit

import (
	"cmp"
	"log/slog"
	"math"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
)

// Config describes a backend's gates. Each one that is left out is open.
type Config struct {
	Name string
	// Slots bounds the calls in flight, and the line for them and for tokens.
	Slots queue.Config
	// Tokens returns the backend's rate, or an operator's in its place if that is not zero.
	Tokens func(override limiter.Rate) (rule *limiter.Rule, burst int)
	// Breaker must have no Slow and no callbacks.
	Breaker *breaker.Config
	// Failed reports whether an answer counts against the backend. Default: a 5xx does.
	Failed func(status int, err error) bool
	// Load counts the calls. Backends that stand for the same real one share it.
	Load *Load
	Log  *slog.Logger
}

// Backend is one backend's gates under one config. It is safe for concurrent use.
type Backend struct {
	cfg      Config
	breakers *breakers // nil if it has none
	slots    line
	// Those who wait for a token line up at a queue of one slot, whose holder
	// takes the next token. That gives the rate the same order as the slots.
	tokenQueue line
	*lasting
}

// lasting is the part of a Backend that outlives a reload.
type lasting struct {
	waitingForToken atomic.Int32
	shed            atomic.Uint64 // calls that found no slot or token
	observed        atomic.Bool
	tokenShare      queue.Share
	abandoned       abandoned
	transfers       transfers

	capMu sync.Mutex
	cap   atomic.Int64 // the breaker's limit, as the queue last heard it
}

// noBackend is that of a route which names none.
var noBackend = &Backend{lasting: &lasting{}}

// NewBackend takes over the waiters and the breaker of old, which may be nil.
// old keeps its bounds until Commit is called.
func NewBackend(cfg Config, old *Backend) (b *Backend, err error) {
	old = cmp.Or(old, &Backend{lasting: &lasting{}})
	b = &Backend{cfg: cfg, breakers: old.breakers, lasting: old.lasting}
	slots := cfg.Slots
	if !b.hasSlots() && cfg.Breaker != nil { // a breaker reopens in steps through the queue
		slots.Slots = math.MaxInt32
	}
	b.slots, err = newLine(slots, old.slots)
	if err != nil {
		return nil, err
	}
	if cfg.Tokens != nil && cfg.Slots.Size > 0 {
		b.tokenQueue, err = newLine(b.lineOf(1), old.tokenQueue)
		if err != nil {
			return nil, err
		}
	}
	if !reflect.DeepEqual(cfg.Breaker, old.cfg.Breaker) {
		b.breakers, err = newBreakers(cfg)
	}
	return b, err
}

// Commit gives the queues that b took over their new bounds.
func (b *Backend) Commit() {
	b.slots.commit()
	b.tokenQueue.commit()
	b.applyBreakerLimit()
}

func (b *Backend) hasSlots() bool { return b.cfg.Slots.Slots > 0 || b.cfg.Slots.Adaptive }

// lineOf describes a queue of a fixed number of slots with the backend's line in front.
func (b *Backend) lineOf(slots int) queue.Config {
	return queue.Config{Slots: slots, Size: b.cfg.Slots.Size, Wait: b.cfg.Slots.Wait}
}

// followBreaker keeps the slots within the limit of a breaker that is reopening.
func (b *Backend) followBreaker() {
	if b.breakers != nil && int64(b.breakers.of("").Limit()) != b.cap.Load() {
		b.applyBreakerLimit()
	}
}

func (b *Backend) applyBreakerLimit() {
	b.capMu.Lock()
	defer b.capMu.Unlock()
	limit := 0
	if b.breakers != nil {
		limit = b.breakers.of("").Limit()
	}
	b.cap.Store(int64(limit))
	if b.slots.Queue != nil {
		b.slots.Cap(limit)
	}
}

// Wait is the longest that a call waits, in all lines together.
func (b *Backend) Wait() time.Duration { return b.cfg.Slots.Wait }

// IsOpen reports whether the breaker refuses every call.
func (b *Backend) IsOpen(switches *Switches) bool {
	return switches.holdsOpen(b.cfg.Name) || b.breakers != nil && b.breakers.of("").State() == breaker.Open
}

// OnTrial reports whether the breaker is not closed, so that any call under way is a probe or a straggler.
func (b *Backend) OnTrial() bool {
	return b.breakers != nil && b.breakers.of("").State() != breaker.Closed
}

// Calls counts those that have ended, under any config.
func (b *Backend) Calls() (succeeded, failed uint64, lastFailure time.Time) {
	s := b.cfg.Load.Status()
	return s.Calls - min(s.Failures, s.Calls), s.Failures, s.LastErrorAt // a timeout is counted as a failure before it is counted as a call
}

// Status is a Backend at one moment.
type Status struct {
	Shed uint64
	// Breaker is its state's name, or empty if there is none.
	Breaker string
	Waiting int
	// Observed says that Route.Observe has been called.
	Observed bool
	// Limit is the bound on calls in flight, or 0 if there is none.
	Limit    int
	Resting  []string
	HeldBack []queue.CallerStats
}

const maxHeldBack = 10

// Status reports on the gates under the given switches.
func (b *Backend) Status(switches *Switches) Status {
	s := Status{Shed: b.shed.Load(), Waiting: int(b.waitingForToken.Load()), Observed: b.observed.Load()}
	if b.slots.Queue != nil {
		stats := b.slots.Stats()
		s.Waiting, s.Limit, s.HeldBack = s.Waiting+stats.Waiting, cmp.Or(stats.Limit, b.cfg.Slots.Slots), b.slots.HeldBack(maxHeldBack)
	}
	if b.tokenQueue.Queue != nil {
		s.HeldBack = append(s.HeldBack, b.tokenQueue.HeldBack(maxHeldBack)...)
	}
	s.HeldBack = append(s.HeldBack, b.tokenShare.HeldBack(maxHeldBack)...)
	if b.breakers != nil {
		state, resting := b.breakers.status()
		s.Breaker, s.Resting = state.String(), resting
	}
	if switches.holdsOpen(b.cfg.Name) {
		s.Breaker = breaker.Open.String()
	}
	return s
}

// line is a queue that keeps its waiters through a reload. Without slots it has no Queue.
type line struct {
	*queue.Queue
	cfg queue.Config
}

func newLine(cfg queue.Config, old line) (line, error) {
	if cfg.Slots == 0 && !cfg.Adaptive {
		return line{}, nil
	}
	fresh, err := queue.New(cfg)
	return line{cmp.Or(old.Queue, fresh), cfg}, err
}

func (l line) commit() {
	if l.Queue != nil {
		_ = l.Resize(l.cfg) // queue.New has accepted it
	}
}
