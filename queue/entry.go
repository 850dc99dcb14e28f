package queue

import (
	"cmp"
	"math"
	"time"
)

// lock takes q.mu, and brings all that depends on time up to now. Reading the
// clock is the dearest part of a plain queue's work, so if nothing depends on
// time it returns the zero time.
func (q *Queue) lock() (now time.Time) {
	q.mu.Lock()
	if q.tuner == nil && !q.fair.inUse() && q.waiting == 0 {
		return now
	}
	if last := q.fair.now; q.tuner == nil && !last.IsZero() {
		now = last.Add(time.Since(last)) // only the tuner needs the wall clock, which costs as much again
	} else {
		now = time.Now()
	}
	q.fair.advance(now)
	if q.tuner != nil {
		q.tuner.setCap(q.cap)
		q.tuner.advance(now, q.active)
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

func (q *Queue) limit() int {
	if q.tuner == nil {
		return q.ceiling()
	}
	return min(int(math.Ceil(q.tuner.limit)), q.ceiling())
}

func (q *Queue) hasFreeSlot() bool {
	return q.active < q.limit() && (q.tuner == nil || q.tuner.allows(q.active))
}

func (q *Queue) fits(c call) bool {
	if c.caller == nil {
		return q.hasFreeSlot()
	}
	limit := q.limit()
	if q.tuner != nil {
		if q.tuner.limit >= 0.5 && q.active < q.ceiling() && !q.isOutranked(c) && q.fair.isOwed(c, q.active, limit, q.cfg.Size > 0) {
			return true // it is for the heavy caller to bear a cut or a dip
		}
		limit = min(limit, int(math.Ceil(q.tuner.inForce())))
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
func (q *Queue) arrive(r Request, now time.Time) (c call, fits bool) {
	q.serve(now)
	c = q.describe(r, now)
	fits = q.fits(c)
	q.noteDemand(c, fits, now)
	return c, fits
}

func (q *Queue) noteDemand(c call, fits bool, now time.Time) {
	q.fair.noteArrival(c, now)
	if q.tuner != nil {
		q.tuner.noteArrival(!fits)
	}
}

// begin gives c a slot.
func (q *Queue) begin(c call, now time.Time) call {
	c.began = now
	q.fair.charge(c)
	q.occupy(&c)
	if q.tuner != nil && c.route != nil {
		c.ticket = q.tuner.begin(c.route, q.active)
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
