package room

import (
	"math"
	"time"
)

const (
	// The head runs twice as fast for each step of visitors that the room owes. A step
	// is stepTime at the room's rate. It must outlast a called waiter's delay in asking
	// again, or the speed would swing, and be several visitors, or each would jolt it.
	stepTime     = 1500 * time.Millisecond
	leastStep    = 4 // for each instance
	maxDoublings = 3
	maxSpeedup   = 1 << maxDoublings
	// underWay is the debt, in steps, that is only of waiters who have been called and have yet to ask again.
	underWay = 0.5

	// paceSteps is how many steps' time the speed is averaged over, for estimates.
	paceSteps = 10
	// maxLeap is the most time that counts between two readings, as after a suspended process.
	maxLeap = 5 * time.Second
	// rounding is less than any place, and more than the error of a float64.
	rounding = 1e-3
)

// marks are the numbers that the fleet shares. The package's doc explains them. They only grow.
type marks struct{ head, tail, due, entered, pauses float64 }

func (m *marks) merge(other marks) {
	*m = marks{max(m.head, other.head), max(m.tail, other.tail), max(m.due, other.due), max(m.entered, other.entered), max(m.pauses, other.pauses)}
}

// terms are what a clock runs under. Their Rate is always set.
type terms struct {
	Control
	burst, perAddress, fleet float64
}

func (t terms) step() float64 { return max(t.Rate*stepTime.Seconds(), leastStep*t.fleet) }

// clock is one instance's copy of the marks, and what moves them. It does no locking and no I/O.
type clock struct {
	marks
	terms terms
	at    time.Time // up to which it has run
	// claims are the entries here that marks.entered does not hold yet.
	claims float64
	// cutOff says that the last merge with Redis failed.
	cutOff bool
	// lastWaiter is when a waiter was last seen here, and lastPause when another instance was last seen to be paused.
	lastWaiter, lastPause time.Time

	// pace is the head's recent speed in multiples of the rate, and pacedHead where it was at pacedAt.
	pace, pacedHead float64
	pacedAt         time.Time
}

// ahead is how far the head has yet to go to call a place. It is 0 for one that has been called.
func (c *clock) ahead(place float64) float64 {
	if place-c.head < rounding {
		return 0
	}
	return place - c.head
}

func (c *clock) hasLine() bool { return c.ahead(c.tail) > 0 }

func (c *clock) standsStill() bool { return c.terms.Stopped || c.terms.Paused && c.hasLine() }

// followsPause reports whether this instance should take another's word that the backend is down.
// One that gets no waiters makes no calls that could fail, and would move the line for all.
func (c *clock) followsPause() bool {
	return c.at.Sub(c.lastPause) < 4*tickEvery && c.at.Sub(c.lastWaiter) > 2*stoppedPoll && c.hasLine()
}

// weight is how many of the fleet's visitors one that is seen here stands for.
func (c *clock) weight() float64 {
	if c.cutOff {
		return c.terms.fleet
	}
	return 1
}

// owed is how many more visitors should have entered by now, in steps.
func (c *clock) owed() float64 { return (c.due - c.entered - c.claims*c.weight()) / c.terms.step() }

// advance runs the clock up to now.
func (c *clock) advance(now time.Time, t terms) {
	c.terms = t
	elapsed := min(max(now.Sub(c.at), 0), maxLeap)
	c.at = c.at.Add(max(now.Sub(c.at), 0))
	if c.standsStill() || c.followsPause() {
		return
	}
	visitors := t.Rate * elapsed.Seconds()
	c.head += visitors * c.speed()
	c.due += visitors

	// Time in which nobody wanted to enter is owed to nobody, and a debt from a higher rate is forgiven.
	mostOwed := 0.0
	if c.hasLine() {
		mostOwed = (underWay + maxDoublings) * t.step()
	}
	c.entered = max(c.entered, c.due-mostOwed)
	c.due = max(c.due, c.entered-(1+t.fleet)*t.step())
	c.tail = max(c.tail, c.head-t.burst)
}

// speed is the head's, in multiples of the rate.
func (c *clock) speed() float64 {
	owed := c.owed()
	if owed < 0 {
		return max(1+owed, 0)
	}
	// An instance that sees neither waiters nor Redis would take them all for gone, and race through their places.
	quietFor := 2 * longestPoll
	if c.cutOff && c.terms.fleet > 1 {
		quietFor = toDuration(c.terms.step() / c.terms.Rate)
	}
	if c.at.Sub(c.lastWaiter) > quietFor {
		return 1
	}
	return math.Exp2(min(max(owed-underWay, 0), maxDoublings))
}

// measurePace follows how the head has really moved, since other instances push it too.
func (c *clock) measurePace() {
	due, moved := c.terms.Rate*c.at.Sub(c.pacedAt).Seconds(), c.head-c.pacedHead
	c.pacedAt, c.pacedHead = c.at, c.head
	if due > 0 && !c.standsStill() {
		c.pace += (min(moved/due, maxSpeedup) - c.pace) * min(due/(paceSteps*c.terms.step()), 1)
	}
}

// wait estimates how long the head takes to go so far. It is 0 if that is unknown.
func (c *clock) wait(ahead float64) time.Duration {
	if c.standsStill() {
		return 0
	}
	return toDuration(ahead / (c.terms.Rate * max(c.pace, 1)))
}

func toDuration(seconds float64) time.Duration {
	return time.Duration(min(seconds, maxLife.Seconds()) * float64(time.Second))
}
