package queue

import (
	"math"
	"time"
)

const (
	// weightClasses is how many degrees of heaviness a line tells apart. Callers
	// in one class count as equals, so that their order can keep waits short.
	weightClasses = 32
	// activeFor is how long a caller counts as active after it has asked for a slot.
	activeFor = 5 * time.Second
	// hogCalls is the least number of calls under way that makes a caller a hog.
	hogCalls = 3
)

// fairness orders callers by what they have used, and keeps slots free for the
// light ones. The order alone is not enough: there may be no line, and a slot
// that a slow call holds cannot be taken back.
type fairness struct {
	callers
	now       time.Time
	anyone    activity
	hog       hog
	heavyHeld int // slots held by heavy callers
	light     [len(priorityNames)]struct {
		activity
		used float64 // times callers.scale
	}
}

// hog is the last caller that had most of the calls under way, while light ones of its priority or above called too.
type hog struct {
	hash        uint64
	since, seen time.Time
}

// activity remembers the last two different callers, which is enough to tell
// any caller whether it is alone.
type activity [2]struct {
	hash uint64
	at   time.Time
}

func (a *activity) note(c *caller, now time.Time) {
	if a[0].hash != c.hash {
		a[1] = a[0]
	}
	a[0].hash, a[0].at = c.hash, now
}

func (a *activity) forget(c *caller) {
	if a[0].hash == c.hash {
		*a = activity{a[1]}
	} else if a[1].hash == c.hash {
		*a = activity{a[0]}
	}
}

func (a *activity) besides(c *caller, now time.Time) bool {
	other := a[0]
	if other.hash == c.hash {
		other = a[1]
	}
	return !other.at.IsZero() && now.Sub(other.at) < activeFor
}

func (f *fairness) advance(now time.Time) {
	f.now = now
	if shrunk := f.fade(now); shrunk != 1 {
		for i := range f.light {
			f.light[i].used *= shrunk
		}
	}
}

func (f *fairness) noteArrival(c call, now time.Time) {
	if c.caller == nil {
		return
	}
	f.anyone.note(c.caller, now)
	if !f.isHeavy(c.caller) {
		f.light[c.priority-Low].note(c.caller, now)
	} else {
		f.light[c.priority-Low].forget(c.caller)
	}
}

// noteShare takes the number of calls that wait or run as c arrives.
func (f *fairness) noteShare(c call, calls int) {
	if c.caller == nil || c.caller.calls < hogCalls || 2*int(c.caller.calls+1) <= calls || f.reserve(c, calls, true) == 0 {
		return
	}
	if c.caller.hash != f.hog.hash || f.now.Sub(f.hog.seen) > activeFor {
		f.hog = hog{hash: c.caller.hash, since: f.now}
	}
	f.hog.seen = f.now
}

// newHog returns the hog's hash while it is new enough to be the likely cause of a slowdown, or else 0.
func (f *fairness) newHog() uint64 {
	if f.hog.hash == 0 || f.now.Sub(f.hog.since) > 2*activeFor || f.now.Sub(f.hog.seen) > activeFor {
		return 0
	}
	return f.hog.hash
}

// class is 0 for up to two average calls lately, and grows by two as the weight doubles.
func (f *fairness) class(c *caller) int {
	if c == nil {
		return 0
	}
	calls := max(f.weight(c.account)/f.unit(), 1.5)
	return min(int(2*math.Log2(calls))-1, weightClasses-1)
}

// allows reports whether c may take one of limit slots, given that one is free.
func (f *fairness) allows(c call, limit int, canWait bool) bool {
	switch {
	case c.caller == nil, limit == 1, !f.anyone.besides(c.caller, f.now):
		return true
	case int(c.caller.held) >= limit-1:
		return false
	}
	return !f.isHeavy(c.caller) || f.heavyHeld < limit-f.reserve(c, limit, canWait)
}

// reserve is how many slots heavy callers must leave to the light ones of c's
// priority and above: what those use on average, and some more for their bursts.
func (f *fairness) reserve(c call, limit int, canWait bool) int {
	active, used := false, 0.0
	for i := int(c.priority - Low); i < len(f.light); i++ {
		active = active || f.light[i].besides(c.caller, f.now)
		used += f.light[i].used
	}
	if !active {
		return 0
	}
	slots := used / f.scale / fadeTime.Seconds()
	if canWait {
		return min(max(int(math.Ceil(slots+math.Sqrt(slots)/2)), 1), limit/2)
	}
	return min(int(math.Ceil(slots+3*math.Sqrt(slots)+min(float64(limit)/16, 1))), limit*3/4)
}

// isOwed reports whether c's caller is light, and light ones hold fewer slots than
// they need. That may be one more than half of the limit, since a small limit leaves too few.
func (f *fairness) isOwed(c call, active, limit int, canWait bool) bool {
	return f.outweighed(c) && active-f.heavyHeld < f.reserve(c, limit+2, canWait)
}

// outweighed reports whether c's caller is light while another is heavy.
func (f *fairness) outweighed(c call) bool {
	return c.caller != nil && !f.isHeavy(c.caller) && f.isHeavy(f.heaviest)
}

// charge counts a call against its caller from when it waits or runs.
func (f *fairness) charge(c call) {
	if c.caller == nil {
		return
	}
	c.caller.calls++
	c.caller.pending += c.charge
	f.total.pending += c.charge
	f.noteWeight(c.caller)
}

func (f *fairness) refund(c call) {
	if c.caller == nil {
		return
	}
	c.caller.calls--
	c.caller.pending = max(c.caller.pending-c.charge, 0)
	f.total.pending = max(f.total.pending-c.charge, 0)
}

// settle replaces the charge by the time for which the call held its slot.
func (f *fairness) settle(c call, held float64) {
	if c.caller == nil {
		return
	}
	f.refund(c)
	if c.fixed {
		f.spend(c.caller, c.charge)
	} else {
		f.spend(c.caller, held)
	}
	// A caller's first calls are light ones, even if it proves heavy.
	if !c.heavy && !f.isHeavy(c.caller) {
		f.light[c.priority-Low].used += min(held, fadeTime.Seconds()) * f.scale
	}
}

func (f *fairness) occupy(c *call) {
	if c.caller == nil {
		return
	}
	c.caller.held++
	c.heavy = f.isHeavy(c.caller)
	if c.heavy {
		f.heavyHeld++
	}
}

func (f *fairness) vacate(c *call) {
	if c.caller == nil {
		return
	}
	c.caller.held--
	if c.heavy {
		f.heavyHeld--
	}
}
