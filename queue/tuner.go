package queue

import (
	"cmp"
	"math"
	"time"
)

const (
	// minLimit is below 1 because there may be more instances than the backend
	// has use for. A part of a slot is a slot that rests between calls.
	minLimit = 1.0 / 16
	maxLimit = 1 << 16
	maxRest  = 2 * time.Second
	// minWindow and the mean latency are the least time between two changes of the limit.
	minWindow = 25 * time.Millisecond
)

// tuner finds the limit at which calls are a little slower than on an idle
// backend: there the backend does nearly its most, and is still quick.
//
// It works with logarithms of latencies, so that a few very slow calls cannot
// outweigh the rest. A call's logarithm is taken to be
//
//	its route's offset + a level that all routes share + noise
//
// The level rises with the load, and does not move with the mix of routes. The
// tuner keeps it at baseline + margin: after each window of calls, adjust moves
// the limit toward that. Dips keep the baseline true.
//
// It has no lock and no clock: Queue calls advance before anything else. Its
// figures were chosen on the scenarios of tuner_test.go; after changing one,
// run those with -seeds 20, and compare the worst runs too.
type tuner struct {
	limit, firstLimit float64
	ceiling, cap      float64 // Config.Slots and Queue.Cap
	credit            float64 // slot seconds; below 0, the part of a slot rests

	born, now    time.Time
	settling     time.Time     // calls that end before this ran under another limit
	lastQuick    time.Time     // when a call last ended without being slowed
	lastMove     time.Time     // when a call last began or ended
	lastObserved time.Time     // when a call last ran whatever the limit
	timeout      time.Duration // of the last call that timed out

	window window
	recent
	growth
	baseline baseline
	cuts     cuts
	dip      dip
	warming  warming
}

// ticket is what the tuner notes when a call begins.
type ticket struct {
	tuner       *tuner
	window, dip uint32 // their ids, if the call counts in them
	offset      float64
	first       bool // it is among its route's first calls
	quiet       bool // it began while few ran, and the limit was not enforced
}

// newTuner starts low, because the first calls give the first baseline.
func newTuner(now time.Time, active int, cfg Config) *tuner {
	limit := 2
	if cfg.Size == 0 {
		limit = 8 // what does not fit is refused, not delayed
	}
	t := &tuner{born: now, now: now, lastMove: now, recent: newRecent(), growth: growth{starting: true, mayRestart: true}}
	t.limit = float64(max(limit, active))
	t.firstLimit = t.limit
	t.baseline.variance = t.noise.value / minFirstCalls
	t.baseline.relief.variance = 0.04
	t.window.reopen(now)
	t.setCeiling(cfg.Slots)
	return t
}

func (t *tuner) setCeiling(slots int) {
	t.ceiling = float64(cmp.Or(slots, maxLimit))
	t.setLimit(t.limit)
}

// setCap takes a new cap for the end of an outage, since that is when a breaker sets one.
func (t *tuner) setCap(limit int) {
	t.warming.due = t.warming.due || limit > 0 && t.cap == 0
	t.cap = float64(limit)
}

func (t *tuner) setLimit(limit float64) { t.limit = min(max(limit, minLimit), t.ceiling) }

func (t *tuner) isYoung() bool    { return t.now.Sub(t.born) < dipEvery }
func (t *tuner) isCapped() bool   { return t.cap > 0 && t.cap < t.limit }
func (t *tuner) isEnforced() bool { return t.now.Sub(t.lastObserved) > dipEvery }

// inForce is the limit, or less during a dip.
func (t *tuner) inForce() float64 { return min(t.limit, cmp.Or(t.dip.limit, t.limit)) }

func (t *tuner) allows(active int) bool {
	whole, part := math.Modf(t.inForce())
	return active < int(whole) || active == int(whole) && part > 0 && t.credit >= 0
}

// advance accounts for the time since the last call, in which active slots were held.
func (t *tuner) advance(now time.Time, active int) {
	elapsed := now.Sub(t.now).Seconds()
	t.now = now
	w := &t.window
	w.slotSeconds += elapsed * float64(active)
	w.peak = max(w.peak, active)

	whole, part := math.Modf(t.inForce())
	t.credit += elapsed * part
	if active > int(whole) {
		t.credit -= elapsed
	}
	t.credit = min(max(t.credit, -part*maxRest.Seconds()), part*2*recheckEvery.Seconds())

	t.advanceDip()
	switch {
	case t.dip.limit > 0, now.Before(t.settling):
	case w.opened.Before(t.settling):
		w.reopen(now)
	case t.windowIsOver():
		t.adjust()
		t.addPace(w, now)
		w.reopen(now)
	case t.isBlocked(active):
		// One more call will tell whether the backend is to blame.
		t.setLimit(float64(active + 1))
		t.lastMove = now
	}
}

func (t *tuner) windowIsOver() bool {
	w := &t.window
	elapsed, ended := t.now.Sub(w.opened).Seconds(), w.levels.n+w.timeouts
	switch {
	case elapsed < max(minWindow.Seconds(), t.latency.value):
		return false
	case t.starting && (elapsed*w.levels.n < w.seconds || ended < 10*t.noise.value && elapsed < 1):
		// Doubling the limit needs calls that ran under it, and enough of them.
	case ended >= min(max(t.limit, 2), 4), ended > 0 && elapsed > max(0.25, 2*t.latency.value):
		return true
	}
	return t.isStalled()
}

// isStalled reports whether the running calls are far older than their routes' calls usually get.
func (t *tuner) isStalled() bool {
	w, noise := &t.window, t.noise.value
	return w.running.n >= 2 && t.now.Sub(w.opened) > 10*minWindow &&
		w.runningLevel(t.now) > t.level.value+math.Ln2+noise+3*math.Sqrt(noise/w.running.n)
}

// isBlocked reports whether calls that do not end hold every slot.
func (t *tuner) isBlocked(active int) bool {
	return t.window.full > 0 && float64(active) >= t.limit && !t.isCapped() &&
		t.now.Sub(t.lastMove).Seconds() > max(1, 4*t.latency.value, 2*t.timeout.Seconds())
}

func (t *tuner) noteArrival(full bool) {
	t.window.arrivals++
	if full {
		t.window.full++
	}
}

// noteObserved records that a call runs whatever the limit is.
func (t *tuner) noteObserved() { t.lastObserved = t.now }

// begin records that a call has taken a slot, which makes active in all.
func (t *tuner) begin(r *route, active int) ticket {
	t.lastMove = t.now
	tk := ticket{
		tuner: t, dip: t.dip.measuredBy(t.now), first: t.beginFirstCall(r),
		quiet: !t.isEnforced() && float64(active) <= max(1, min(t.usage, t.limit)/2),
	}
	if r.calls > 0 {
		tk.window, tk.offset = t.window.id, r.offset
		t.window.countRunning(1, t.now, tk.offset)
	}
	return tk
}

// leave records that a call holds its slot no longer.
func (t *tuner) leave(tk *ticket, began time.Time) {
	t.lastMove = t.now
	if tk.window == t.window.id {
		t.window.countRunning(-1, began, tk.offset)
	}
	tk.window = 0
}

// end comes after leave.
func (t *tuner) end(tk ticket, r *route, took time.Duration, outcome Outcome) {
	level, known := logLatency(took)-r.offset, r.calls > 0
	if tk.first {
		t.endFirstCall(r, took, outcome)
	}
	switch {
	case outcome == TimedOut && t.now.Sub(t.lastQuick) > took/4:
		t.window.timeouts++
		t.timeout = took
		t.credit /= 2 // a shorter rest, to notice a recovery soon
		return
	case !known, outcome != Completed && outcome != TimedOut:
		return
	case outcome == TimedOut:
		// Other calls are quick, so this one may be slow for reasons of its own.
		level = min(level+math.Ln2, t.level.value+1)
	case level < t.target():
		t.lastQuick = t.now
	}
	if tk.dip != 0 && tk.dip == t.dip.id {
		t.dip.levels.add(level)
	}
	if tk.quiet {
		t.learnFromQuietCall(level)
	}
	t.window.add(r, level, took)
}
