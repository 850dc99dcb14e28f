package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/defaults"
	"github.com/snowshed/snowshed/queue/internal/tuner"
)

var (
	// ErrFull means that no slot was free and there was no room to wait.
	ErrFull = errors.New("queue: full")
	// ErrShed means that the caller waited and lost its place: to a higher priority,
	// to lighter or newer callers under overload, or because Config.Wait passed.
	ErrShed = errors.New("queue: shed while waiting")
)

// Config bounds a Queue.
type Config struct {
	// Slots is how many callers may hold a slot at once. Required, unless Adaptive is set.
	Slots int
	// Size is how many callers may wait, over all priorities. Default 0: nobody does.
	Size int
	// Wait is how long one may wait. Default 500ms.
	Wait time.Duration
	// Adaptive makes the queue find the number of slots, from the results given
	// to Slot.Finish. Slots is then the ceiling, and 0 means none. Default false.
	Adaptive bool
}

// Queue hands out a limited number of slots. It is safe for concurrent use,
// starts no goroutine, and needs no closing.
type Queue struct {
	mu     sync.Mutex
	cfg    Config
	cap    int
	active int

	waiting  int
	served   uint64 // waiters that have been given a slot
	lines    [len(priorityNames)]line
	resuming waiters
	recheck  *time.Timer // see await

	routes routes
	fair   fairness
	tuner  *tuner.Tuner // nil unless cfg.Adaptive
}

// Request describes a call.
type Request struct {
	// Priority beyond Low or Critical counts as that one.
	Priority Priority
	// Caller is who the call is for. An empty one takes no part in fairness.
	Caller string
	// Route is the kind of work, which has a usual cost.
	Route string
	// Cost, if above 0, is what Caller is charged in place of the time it holds the slot.
	Cost time.Duration
}

// Stats is a snapshot of a Queue.
type Stats struct {
	// Active is how many slots are held.
	Active int
	// Waiting is how many callers are in line.
	Waiting int
	// Limit is how many slots there are now, where Cap or an overload found by
	// Config.Adaptive decides that. Otherwise it is 0, and only Config.Slots bounds them.
	Limit int
}

// New returns a queue with every slot free.
func New(cfg Config) (*Queue, error) {
	q := new(Queue)
	if err := q.Resize(cfg); err != nil {
		return nil, err
	}
	return q, nil
}

// Resize changes the bounds. Holders keep their slots, and waiters their places
// and deadlines, so a queue that shrinks reaches its new bounds as they leave.
// What the queue has learned of callers, routes and the backend is kept.
func (q *Queue) Resize(cfg Config) error {
	switch {
	case cfg.Slots < 0, cfg.Slots == 0 && !cfg.Adaptive:
		return fmt.Errorf("queue: Slots is %d, and must be at least 1", cfg.Slots)
	case cfg.Size < 0:
		return fmt.Errorf("queue: Size is %d, and cannot be negative", cfg.Size)
	case cfg.Wait < 0:
		return fmt.Errorf("queue: Wait is %v, and cannot be negative", cfg.Wait)
	}
	cfg.Wait = cmp.Or(cfg.Wait, defaults.QueueWait)

	now := q.lock()
	defer q.mu.Unlock()
	switch {
	case !cfg.Adaptive:
		q.tuner = nil
	case q.tuner == nil:
		q.routes.forgetLatencies()
		now = time.Now()
		q.tuner = tuner.New(now)
		q.fair.advance(now)
	}
	q.cfg = cfg
	q.serve(now)
	return nil
}

// lowCap is so few calls that a limit below it would only keep a cold backend from warming up.
const lowCap = 8

// Cap lowers the limit to n until the next call, as a breaker does while it lets
// traffic back in steps. 0 lifts it. Holders keep their slots. An adaptive queue
// takes a cap for the end of an outage, and sets no limit of its own while a low cap keeps moving.
func (q *Queue) Cap(n int) {
	now := q.lock()
	defer q.mu.Unlock()
	if q.tuner != nil && n > 0 && (q.cap == 0 || n != q.cap && n <= lowCap) {
		q.tuner.Restart()
	}
	q.cap = max(n, 0)
	q.serve(now)
}

// Enter returns a slot, waiting for one if need be. It fails with ErrFull,
// ErrShed or the context's error.
func (q *Queue) Enter(ctx context.Context, r Request) (Slot, error) {
	if err := ctx.Err(); err != nil {
		return Slot{}, err
	}
	now := q.lockFor(r)
	c, fits := q.arrive(ctx, r, now)
	if fits {
		defer q.mu.Unlock()
		return Slot{queue: q, call: q.begin(c, now)}, nil
	}
	w := q.join(c, r.Caller)
	q.mu.Unlock()
	if w == nil {
		return Slot{}, ErrFull
	}

	q.await(ctx, w)
	if w.err != nil {
		return Slot{}, cmp.Or(ctx.Err(), w.err)
	}
	if err := ctx.Err(); err != nil {
		unwanted := Slot{queue: q, call: w.call}
		unwanted.Release()
		return Slot{}, err
	}
	return Slot{queue: q, call: w.call}, nil
}

// TryEnter returns a slot if Enter would return one without waiting.
func (q *Queue) TryEnter(r Request) (Slot, bool) {
	now := q.lockFor(r)
	defer q.mu.Unlock()
	c, fits := q.arrive(context.Background(), r, now)
	if !fits {
		if q.cfg.Size == 0 { // otherwise Enter may follow, and will count it
			q.fair.noteRefused(c.caller, r.Caller)
		}
		return Slot{}, false
	}
	return Slot{queue: q, call: q.begin(c, now)}, true
}

// Observe returns a slot whatever the limit, and reports whether there was room
// to run or to wait. It is for trying a queue out: Stats.Limit then estimates the
// limit that an adaptive queue would choose.
func (q *Queue) Observe(r Request) (s Slot, wouldFit bool) {
	now := q.lockFor(r)
	defer q.mu.Unlock()
	if q.tuner != nil {
		q.tuner.NoteShadow()
	}
	c, fits := q.arrive(context.Background(), r, now)
	if !fits && q.cfg.Size > 0 {
		// In a full line, a light caller would have pushed a heavy one out.
		fits = q.active-q.cfg.Size < q.limit() || q.fair.outweighed(c)
	}
	if !fits {
		q.fair.noteRefused(c.caller, r.Caller)
	}
	return Slot{queue: q, call: q.begin(c, now)}, fits
}

// Favors reports whether r would go ahead in line: it outranks all who wait, or
// none outranks it and its caller is light while another is heavy. A call that
// has an alternative to waiting can use this to wait only when its turn is near.
func (q *Queue) Favors(r Request) bool {
	now := q.lockFor(r)
	defer q.mu.Unlock()
	c := q.describe(r, now)
	return !q.isOutranked(c) && (q.waiting > 0 && q.line(c.priority).length == 0 || q.fair.outweighed(c))
}

// Acquire is Enter for a call that has only a priority.
func (q *Queue) Acquire(ctx context.Context, priority Priority) (Slot, error) {
	return q.Enter(ctx, Request{Priority: priority})
}

// TryAcquire is TryEnter for a call of which nothing is known.
func (q *Queue) TryAcquire() (Slot, bool) { return q.TryEnter(Request{}) }

// Stats returns how busy the queue is now.
func (q *Queue) Stats() Stats {
	q.lock()
	defer q.mu.Unlock()
	stats := Stats{Active: q.active, Waiting: q.waiting}
	if q.isTuned() || q.cap > 0 {
		stats.Limit = q.limit()
	}
	return stats
}

// HeldBack returns up to n heavy callers whose calls were refused or shed
// lately, heaviest first.
func (q *Queue) HeldBack(n int) []CallerStats {
	q.lock()
	defer q.mu.Unlock()
	return q.fair.heldBack(n)
}
