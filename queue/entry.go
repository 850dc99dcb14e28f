package queue

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/snowshed/snowshed/queue/internal/tuner"
)

const (
	// maxLimit bounds an adaptive queue that has no ceiling.
	maxLimit = 1 << 16
	// While the tuner starts, it delays a call by startDelay at most, and leaves it startReserve of its wait.
	startDelay, startReserve = 400 * time.Millisecond, 100 * time.Millisecond
)

// lock takes q.mu, and brings all that depends on time up to now. Reading the
// clock is the dearest part of a plain queue's work, so if nothing depends on
// time it returns the zero time.
func (q *Queue) lock() (now time.Time) {
	q.mu.Lock()
	if q.tuner == nil && !q.fair.inUse() && q.waiting == 0 {
		return now
	}
	if last := q.fair.now; !last.IsZero() && q.tunerState() != tuner.Limited {
		now = last.Add(time.Since(last)) // only dips need the wall clock, which costs as much again
	} else {
		now = time.Now()
	}
	q.fair.advance(now)
	if q.tuner != nil {
		q.tuner.Advance(now)
	}
	return now
}

// lockFor is lock for a request, which may be the first to need fairness.
func (q *Queue) lockFor(r Request) (now time.Time) {
	if now = q.lock(); r.Caller != "" && !q.fair.inUse() {
		now = time.Now()
		q.fair.advance(now)
	}
	return now
}

// The methods below need q.mu.

// ceiling is the bound that holds whatever the tuner finds.
func (q *Queue) ceiling() int { return min(cmp.Or(q.cfg.Slots, maxLimit), cmp.Or(q.cap, math.MaxInt)) }

// tunerState is Open if there is no tuner.
func (q *Queue) tunerState() tuner.State {
	if q.tuner == nil {
		return tuner.Open
	}
	return q.tuner.State()
}

// isTuned reports whether the tuner has set a limit.
func (q *Queue) isTuned() bool { return q.tunerState() >= tuner.OnTrial }

func (q *Queue) isStarting() bool { return q.tunerState() == tuner.Starting }

func (q *Queue) limit() int {
	if !q.isTuned() {
		return q.ceiling()
	}
	limit, _ := q.tuner.Limit()
	return int(min(math.Ceil(limit), float64(q.ceiling())))
}

func (q *Queue) hasFreeSlot() bool { return q.active < q.limit() && (!q.isTuned() || q.tuner.Allows()) }

// isDelayed reports whether c should wait for the tuner's start, which it does only while it safely can.
func (q *Queue) isDelayed(c call) bool {
	if !q.isStarting() || q.waiting >= q.cfg.Size || !q.fair.now.Before(c.due) {
		return false
	}
	if hog := q.fair.newHog(); hog != 0 { // the others' calls are to show what it does to the backend
		return c.caller.id() == hog
	}
	return !q.tuner.Allows()
}

func (q *Queue) fits(c call) bool {
	if q.isDelayed(c) {
		return false
	}
	if c.caller == nil {
		return q.hasFreeSlot()
	}
	limit := q.limit()
	if q.isTuned() {
		if q.active < q.ceiling() && !q.isOutranked(c) && q.tuner.Spares(c.caller.hash) {
			return true
		}
		tuned, inForce := q.tuner.Limit()
		if tuned >= 0.5 && q.active < q.ceiling() && !q.isOutranked(c) && q.fair.isOwed(c, q.active, limit, q.cfg.Size > 0) {
			return true // it is for the heavy caller to bear a cut or a dip
		}
		limit = min(limit, int(math.Ceil(inForce)))
	}
	return q.hasFreeSlot() && q.fair.allows(c, limit, q.cfg.Size > 0)
}

// isOutranked reports whether a call of a higher priority waits.
func (q *Queue) isOutranked(c call) bool {
	for p := c.priority + 1; p <= Critical; p++ {
		if q.line(p).length > 0 {
			return true
		}
	}
	return false
}

func (q *Queue) describe(r Request, now time.Time) call {
	c := call{priority: min(max(r.Priority, Low), Critical), charge: r.Cost.Seconds(), fixed: r.Cost > 0}
	if r.Caller != "" || q.tuner != nil {
		c.route = q.routes.find(r.Route)
	}
	if r.Caller != "" {
		if !c.fixed {
			c.charge = cmp.Or(c.route.cost.value, q.fair.unit())
		}
		c.caller = q.fair.find(r.Caller, now)
	}
	return c
}

// arrive reports whether r can have a slot at once. Those who wait choose first.
func (q *Queue) arrive(ctx context.Context, r Request, now time.Time) (c call, fits bool) {
	q.serve(now)
	c = q.describe(r, now)
	if q.isStarting() {
		due := now.Add(min(startDelay, q.cfg.Wait-startReserve))
		if deadline, ok := ctx.Deadline(); !ok || deadline.Sub(due) > startReserve/2 {
			c.due = due
		}
	}
	fits = q.fits(c)
	q.noteDemand(c, fits, now)
	return c, fits
}

func (q *Queue) noteDemand(c call, fits bool, now time.Time) {
	q.fair.noteArrival(c, now)
	if q.tuner == nil {
		return
	}
	q.fair.noteShare(c, q.active+q.waiting)
	q.tuner.NoteHog(q.fair.newHog())
	if !fits {
		q.tuner.NoteFull()
	}
}

// begin gives c a slot.
func (q *Queue) begin(c call, now time.Time) call {
	c.began = now
	q.fair.charge(c)
	q.occupy(&c)
	if q.tuner != nil && c.route != nil {
		c.tuner, c.ticket = q.tuner, q.tuner.Begin(&c.route.latency, c.caller.id())
	}
	return c
}

func (q *Queue) occupy(c *call) {
	q.active++
	q.fair.occupy(c)
}

func (q *Queue) vacate(c *call) {
	q.active--
	q.fair.vacate(c)
}
