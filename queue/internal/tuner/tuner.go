package tuner

import (
	"math"
	"time"
)

// Inside the package, times and latencies are seconds in a float64.
const (
	tick          = 1.0 / 32 // how often the tuner does the work that no single call needs
	slack         = 0.001    // added to each latency, so that scheduling delays do not look like overload
	startFor      = 1.9      // how long the start lasts
	startAlone    = 0.4      // for how long of that a quiet instance, which may be one of many, runs one call at a time
	startDoubling = 0.2      // how often its limit doubles after that
	restartFor    = 1.0      // see Restart
	longestRest   = 2.0      // of a partial slot
	coldRest      = 10.0     // the same after a stall at the start, which a fleet's probes could keep from draining
)

// State is what a tuner is doing. The package doc describes each.
type State uint8

// The states. While Starting, a call that cannot wait should run whatever Allows says.
const (
	Starting State = iota
	Open
	OnTrial
	Limited
)

// Ticket is what the tuner notes about a running call.
type Ticket struct {
	record, tick int64   // its number in the history or 0, and when it took its slot
	began, limit float64 // limit is the one that it began under
}

// Tuner decides how many calls may run at once. It has no lock and no clock:
// its owner calls Advance before any other method.
type Tuner struct {
	state                        State
	born                         time.Time
	now, lastTick, firstCall     float64
	calmUntil                    float64 // see Restart
	fulls, lastFull, shadowUntil float64 // see NoteFull and NoteShadow
	limit, floor                 float64 // on trial or limited
	credit                       float64 // slot seconds; a partial slot rests until this is above 0

	slots   slots
	levels  levels
	history history
	watch   watch
	trial   trial
	control control
}

// New returns a tuner that has seen no call.
func New(now time.Time) *Tuner { return &Tuner{born: now} }

// State returns the tuner's state. Only when Limited does it need the wall clock.
func (t *Tuner) State() State { return t.state }

// Restart drops the limit, and suspects nothing for a moment. A backend that returns
// from an outage is slow because it is cold, and fewer calls would keep it so.
func (t *Tuner) Restart() {
	t.reopen(t.history.since)
	t.calmUntil = t.now + restartFor
}

// Limit returns, on trial or limited, the number of slots and how many of those
// a dip leaves. Both include one for each call that no longer counts.
func (t *Tuner) Limit() (limit, inForce float64) {
	excused := float64(t.slots.running - t.slots.counted)
	return t.limit + excused, t.dipped() + excused
}

// Allows reports whether one more call may begin.
func (t *Tuner) Allows() bool {
	if t.state == Starting {
		age := t.now - t.firstCall
		if t.fulls <= many { // a busy instance must not spend this time on one long poll
			age = max(age-startAlone, 0)
		}
		return float64(t.slots.running+1) <= math.Exp2(age/startDoubling)
	}
	whole := int(t.dipped())
	return t.state == Open || t.slots.counted < whole || t.slots.counted == whole && t.credit > 0
}

// NoteFull records that an arrival found no slot.
func (t *Tuner) NoteFull() {
	t.fulls++
	if t.now >= t.control.dip.ends {
		t.lastFull = t.now
	}
}

// NoteHog names the caller that has lately begun to make most of the calls, or 0.
func (t *Tuner) NoteHog(caller uint64) { t.watch.hog = caller }

// Spares reports whether the limit is for a hog to bear, and not for this caller.
func (t *Tuner) Spares(caller uint64) bool {
	return t.trial.hog != 0 && t.trial.hog == t.watch.hog && caller != t.trial.hog && t.slots.running < t.trial.running
}

// NoteShadow records that a call will run whatever the limit is, so that nothing can be tried.
func (t *Tuner) NoteShadow() { t.state, t.shadowUntil = max(t.state, Open), t.now+openAfter }

func (t *Tuner) isShadow() bool { return t.now < t.shadowUntil }

// Advance brings the tuner up to now.
func (t *Tuner) Advance(now time.Time) {
	last := t.now
	t.now = max(float64(now.Sub(t.born))/float64(time.Second), last)
	switch {
	case t.state >= OnTrial:
		t.rest(t.now - last)
	case t.history.last == 0:
		t.firstCall = t.now
	case t.now >= t.firstCall+startFor:
		t.state = Open
	}
	if t.now-t.lastTick < tick {
		return
	}
	t.slots.expire(t.now - t.countsFor())
	t.watch.fade(t.now-t.lastTick, t.slots.running)
	t.lastTick = t.now
	switch t.state {
	case Starting, Open:
		if t.now >= t.calmUntil {
			t.look()
		}
	case OnTrial:
		t.judgeTrial()
	case Limited:
		t.steer(float64(now.UnixNano()) / float64(time.Second))
	}
}

// rest makes a limit of 2.25 two slots, and a third that is in use a quarter of the time.
func (t *Tuner) rest(elapsed float64) {
	whole, part := math.Modf(t.dipped())
	t.credit += elapsed * part
	if t.slots.counted > int(whole) {
		t.credit -= elapsed
	}
	longest := longestRest
	if t.isSilentSinceStart() {
		longest = coldRest
	}
	t.credit = min(max(t.credit, -part*longest), part*tick)
}

// Begin records that a call has taken a slot. It need not have been allowed. An unknown caller is 0.
func (t *Tuner) Begin(r *Route, caller uint64) Ticket {
	t.watch.begun++
	tk := Ticket{began: t.now, limit: t.limit}
	t.Resume(&tk, r)
	tk.record = t.history.add(r, caller, t.now, t.slots.running)
	return tk
}

// Leave records that a call has given up its slot. If no End follows, its time tells nothing.
func (t *Tuner) Leave(tk Ticket, r *Route) {
	r.running--
	t.slots.remove(tk.tick)
	t.history.end(tk.record, 0)
}

// Resume records that a call has a slot again after Leave.
func (t *Tuner) Resume(tk *Ticket, r *Route) {
	r.running++
	tk.tick = t.slots.add(t.now)
}

// End records, after Leave, how long the backend worked on a call that completed or timed out.
func (t *Tuner) End(tk Ticket, r *Route, took time.Duration, timedOut bool) {
	latency := float64(took)/float64(time.Second) + slack
	if w := &t.watch; timedOut {
		w.timeouts, w.timeoutsInARow = w.timeouts+1, w.timeoutsInARow+1
	} else {
		w.timeoutsInARow, w.lastCompleted = 0, t.now
	}
	t.history.end(tk.record, latency)
	switch {
	case latency <= t.floor:
	case t.state == Limited:
		t.measure(tk, r, latency, timedOut)
	case tk.record != 0 && !timedOut:
		t.levels.learn(r, latency)
	}
}

// reopen drops the limit, and the calls that began before a time.
func (t *Tuner) reopen(since float64) {
	t.state, t.limit, t.floor, t.history.since = Open, 0, 0, since
	t.control, t.watch.timeoutsInARow = control{}, 0
}
