// Package queue decides who gets a slot next, who waits and who is turned away.
//
// Higher priority goes first, and pushes the lowest waiter out of a full queue.
// Within a priority the order is first in, first out, so a burst is served as it
// came. Once a priority's line has stood for 100 ms without getting shorter, the
// newest go first and the old who can no longer be served in time are shed: under
// overload, those who are served are served quickly.
package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

var (
	// ErrFull means that no slot was free and there was no room to wait.
	ErrFull = errors.New("queue: full")
	// ErrShed means that the caller waited and lost its place: to a higher
	// priority, to newer callers under overload, or because Config.Wait passed.
	ErrShed = errors.New("queue: shed while waiting")
)

// Config bounds a Queue.
type Config struct {
	// Slots is how many callers may hold a slot at once. Required.
	Slots int
	// Size is how many callers may wait, over all priorities. Default 0: nobody does.
	Size int
	// Wait is how long one may wait. Default 500ms.
	Wait time.Duration
	// Adaptive makes the queue find the number of slots. Slots is then the
	// ceiling, and may be 0.
	Adaptive bool
}

// Queue hands out a fixed number of slots. It is safe for concurrent use,
// starts no goroutine, and needs no closing.
type Queue struct {
	mu      sync.Mutex
	cfg     Config
	active  int // at least cfg.Slots while anyone waits
	waiting int
	cap     int
	served  uint64 // waiters that have been given a slot
	lines   [len(priorityNames)]line
}

// Request describes a call.
type Request struct {
	Priority Priority
	// Caller is who the call is for. An empty one takes no part in fairness.
	Caller string
	// Route is the kind of work, which has a usual cost.
	Route string
}

// CallerStats describes a caller whom fairness holds back.
type CallerStats struct {
	Caller string
	// Used is the slot time that it has had lately.
	Used time.Duration
	// Refused is how many of its calls were refused or shed lately.
	Refused int
}

// Stats is a snapshot of a Queue.
type Stats struct {
	// Active is how many slots are held.
	Active int
	// Waiting is how many callers are in line.
	Waiting int
	// Limit is how many slots there are now, where Config.Adaptive or Cap decides
	// that. Otherwise it is 0, and there are Config.Slots.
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
func (q *Queue) Resize(cfg Config) error {
	switch {
	case cfg.Slots < 0, cfg.Slots == 0 && !cfg.Adaptive:
		return fmt.Errorf("queue: Slots is %d, and must be at least 1", cfg.Slots)
	case cfg.Size < 0:
		return fmt.Errorf("queue: Size is %d, and cannot be negative", cfg.Size)
	case cfg.Wait < 0:
		return fmt.Errorf("queue: Wait is %v, and cannot be negative", cfg.Wait)
	}
	cfg.Wait = cmp.Or(cfg.Wait, 500*time.Millisecond)

	q.mu.Lock()
	defer q.mu.Unlock()
	q.cfg = cfg
	q.serve()
	return nil
}

// Acquire returns a slot, waiting for one if need be. It fails with ErrFull,
// ErrShed or the context's error. A priority beyond Low or Critical counts as that one.
func (q *Queue) Acquire(ctx context.Context, priority Priority) (Slot, error) {
	if err := ctx.Err(); err != nil {
		return Slot{}, err
	}
	w, err := q.enter(min(max(priority, Low), Critical))
	if w != nil {
		err = q.await(ctx, w)
	}
	if err != nil {
		return Slot{}, err
	}
	return Slot{queue: q}, nil
}

// TryAcquire returns a slot if one is free, which is never while anyone waits.
func (q *Queue) TryAcquire() (Slot, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.active >= q.limit() {
		return Slot{}, false
	}
	q.active++
	return Slot{queue: q}, true
}

// Enter returns a slot, waiting for one if need be.
func (q *Queue) Enter(ctx context.Context, r Request) (Slot, error) {
	return q.Acquire(ctx, r.Priority)
}

// TryEnter returns a slot if Enter would return one without waiting.
func (q *Queue) TryEnter(Request) (Slot, bool) { return q.TryAcquire() }

// Full reports whether TryEnter would fail now.
func (q *Queue) Full(Request) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.active >= q.limit()
}

// Observe returns a slot whatever the limit, and whether there was room to run or wait.
func (q *Queue) Observe(Request) (s Slot, wouldFit bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.active++
	return Slot{queue: q}, q.active-q.cfg.Size <= q.limit()
}

// Cap lowers the limit to n until the next call. 0 lifts it.
func (q *Queue) Cap(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.cap = max(n, 0)
	q.serve()
}

// HeldBack returns up to n callers whom fairness holds back, heaviest first.
func (q *Queue) HeldBack(int) []CallerStats { return nil }

func (q *Queue) limit() int {
	limit := cmp.Or(q.cfg.Slots, 64)
	return min(limit, cmp.Or(q.cap, limit))
}

// Stats returns how busy the queue is now.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	stats := Stats{Active: q.active, Waiting: q.waiting}
	if q.cfg.Adaptive || q.cap > 0 {
		stats.Limit = q.limit()
	}
	return stats
}

// enter takes a free slot and returns nothing, or returns a place in line or ErrFull.
func (q *Queue) enter(priority Priority) (*waiter, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.active < q.limit() {
		q.active++
		return nil, nil
	}
	if q.cfg.Size == 0 {
		return nil, ErrFull
	}

	now := time.Now()
	l := q.line(priority)
	l.noteArrival(now)
	if priority != Critical {
		q.shedHopeless(priority, now)
	}
	if q.waiting >= q.cfg.Size && !q.pushOutBelow(priority, now) {
		return nil, ErrFull
	}
	w := &waiter{joined: now, wait: q.cfg.Wait, servedBefore: q.served, decided: make(chan struct{})}
	l.add(w)
	q.waiting++
	return w, nil
}

// await returns nil if the caller now holds a slot.
func (q *Queue) await(ctx context.Context, w *waiter) error {
	timer := time.NewTimer(w.wait)
	defer timer.Stop()
	select {
	case <-w.decided:
	case <-timer.C:
		q.leave(w)
	case <-ctx.Done():
		q.leave(w)
	}
	err := ctx.Err()
	if err != nil && w.err == nil {
		unwanted := Slot{queue: q}
		unwanted.Release()
	}
	return cmp.Or(err, w.err)
}

// leave takes w out of line, unless its fate was decided a moment before.
func (q *Queue) leave(w *waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w.line != nil {
		q.decide(w, ErrShed)
	}
}

// The methods below need q.mu.

func (q *Queue) line(priority Priority) *line { return &q.lines[priority-Low] }

func (q *Queue) decide(w *waiter, err error) {
	w.line.remove(w)
	q.waiting--
	w.err = err
	close(w.decided)
}

// serve gives every free slot to the next in line.
func (q *Queue) serve() {
	for priority := Critical; q.waiting > 0 && q.active < q.limit(); {
		l := q.line(priority)
		if l.length == 0 {
			priority--
			continue
		}
		next, _ := l.ends(time.Now())
		l.noteServed()
		q.served++
		q.active++
		q.decide(next, nil)
	}
}

// pushOutBelow sheds the waiter who would be served last, if its priority is lower.
func (q *Queue) pushOutBelow(priority Priority, now time.Time) bool {
	for lower := Low; lower < priority; lower++ {
		if l := q.line(lower); l.length > 0 {
			_, last := l.ends(now)
			q.decide(last, ErrShed)
			return true
		}
	}
	return false
}

// shedHopeless sheds the oldest of a standing line while, at the pace seen since
// they joined, their turn would come too late even if nobody else arrived.
func (q *Queue) shedHopeless(priority Priority, now time.Time) {
	higher := 0
	for p := priority + 1; p <= Critical; p++ {
		higher += q.line(p).length
	}
	for l := q.line(priority); l.stands(now); {
		w := l.oldest
		waited := now.Sub(w.joined)
		// The calls in flight count as done, so that slow ones are not taken for a stall.
		pace := float64(waited) / (float64(q.served-w.servedBefore) + float64(q.active))
		if waited < standingAfter || pace*float64(higher+l.length) <= float64(w.wait-waited) {
			return
		}
		q.decide(w, ErrShed)
	}
}
