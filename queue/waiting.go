package queue

import (
	"context"
	"time"

	"github.com/snowshed/snowshed/queue/internal/tuner"
)

// recheckEvery is how often a line is looked at though no call starts or ends.
// The tuner and fairness can both free a slot as time passes.
const recheckEvery = 10 * time.Millisecond

// await returns once w's fate is decided. The waiters share one timer, so that
// one of them, and no goroutine of the queue's, does each recheck.
func (q *Queue) await(ctx context.Context, w *waiter) {
	var deadline <-chan time.Time
	if w.wait > 0 {
		timer := time.NewTimer(w.wait)
		defer timer.Stop()
		deadline = timer.C
	}
	for {
		select {
		case <-w.decided:
			return
		case <-w.recheck:
			now := q.lock()
			q.serve(now)
			if q.recheck != nil {
				q.recheck.Reset(recheckEvery)
			}
			q.mu.Unlock()
			continue
		case <-deadline:
		case <-ctx.Done():
		}
		q.leave(w)
		return
	}
}

// leave takes w out of line, unless its fate was decided a moment before.
func (q *Queue) leave(w *waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w.list != nil {
		q.decide(w, ErrShed)
	}
}

// The methods below need q.mu.

func (q *Queue) line(priority Priority) *line { return &q.lines[priority-Low] }

// rechecks returns the channel of the timer that runs while anyone waits.
func (q *Queue) rechecks() <-chan time.Time {
	if q.tuner == nil && !q.fair.inUse() {
		return nil
	}
	if q.recheck == nil {
		q.recheck = time.NewTimer(recheckEvery)
	}
	return q.recheck.C
}

// join returns a place in line, or nil if there is no room.
func (q *Queue) join(c call, name string) *waiter {
	if q.cfg.Size == 0 {
		q.fair.noteRefused(c.caller, name)
		return nil
	}
	now, class := time.Now(), q.fair.class(c.caller)
	q.line(c.priority).noteArrival(now)
	// At the tuner's start or on trial, the limit may be lifted at any moment.
	if c.priority != Critical && !q.isStarting() && q.tunerState() != tuner.OnTrial {
		q.shedHopeless(c.priority, now)
	}
	if q.waiting >= q.cfg.Size && !q.pushOut(c.priority, class, now) {
		q.fair.noteRefused(c.caller, name)
		return nil
	}
	w := &waiter{
		call: c, name: name, class: class,
		joined: now, wait: q.cfg.Wait, servedBefore: q.served,
		recheck: q.rechecks(), decided: make(chan struct{}),
	}
	q.line(c.priority).add(w)
	q.waiting++
	q.fair.charge(c)
	return w
}

func (q *Queue) decide(w *waiter, err error) {
	if w.resumes != nil {
		q.resuming.remove(w)
		w.resumes.resuming = nil
	} else {
		q.line(w.call.priority).remove(w)
		q.waiting--
		q.fair.refund(w.call)
		if err != nil {
			q.fair.noteRefused(w.call.caller, w.name)
		}
	}
	if q.recheck != nil && q.waiting+q.resuming.length == 0 {
		q.recheck.Stop()
		q.recheck = nil
	}
	w.err = err
	close(w.decided)
}

// serve gives every free slot to the next in line.
func (q *Queue) serve(now time.Time) {
	for q.resuming.length > 0 && q.hasFreeSlot() {
		w := q.resuming.oldest
		w.resumes.takeBack(now)
		q.decide(w, nil)
	}
	for priority := Critical; priority >= Low && q.waiting > 0 && q.active < q.ceiling(); {
		l := q.line(priority)
		next := l.first(!q.isStarting() && l.stands(now), q.fits)
		if next == nil {
			priority--
			continue
		}
		l.noteServed()
		q.served++
		next.call = q.begin(next.call, now)
		q.decide(next, nil)
	}
}

// pushOut sheds the waiter who would be served last, if its priority is lower,
// or the same and its caller heavier.
func (q *Queue) pushOut(priority Priority, class int, now time.Time) bool {
	for p := Low; p <= priority; p++ {
		if l := q.line(p); l.length > 0 {
			last := l.last(now)
			if p == priority && last.class <= class {
				return false
			}
			q.decide(last, ErrShed)
			return true
		}
	}
	return false
}

// shedHopeless sheds the oldest of a standing line while, at the pace seen since
// they joined, their turn would come too late even if nobody else arrived.
func (q *Queue) shedHopeless(priority Priority, now time.Time) {
	l := q.line(priority)
	if !l.stands(now) {
		return
	}
	ahead := 0
	for p := priority + 1; p <= Critical; p++ {
		ahead += q.line(p).length
	}
	for class := range l.lightestFirst() {
		for w := class.oldest; w != nil; w = class.oldest {
			waited := now.Sub(w.joined)
			// The calls in flight count as done, so that slow ones are not taken for a stall.
			pace := float64(waited) / float64(q.served-w.servedBefore+uint64(max(q.active, 1)))
			if waited < standingAfter || pace*float64(ahead+class.length) <= float64(w.wait-waited) {
				break
			}
			q.decide(w, ErrShed)
		}
		ahead += class.length
	}
}
