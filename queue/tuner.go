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
// backend: there the backend does nearly its most, and is still quick. It has
// no lock and no clock. Queue calls advance before anything else.
type tuner struct {
	limit, ceiling float64
	cap            float64 // Queue.cap
	credit         float64 // slot seconds; below 0, the part of a slot rests
	born, now      time.Time

	window                                  window
	settling                                time.Time // calls that end before this ran under another limit
	level                                   estimate
	noise                                   float64 // the variance of one call's level
	noiseCalls                              float64
	regrowTo, recentLimit, firstLimit, pace float64
	slow                                    bool
	starting                                bool          // it has seen no overload yet
	timeout                                 time.Duration // of the last call that timed out
	latency                                 float64       // the mean, in seconds
	usage                                   float64       // the mean number of slots in use
	pressure                                float64       // the part of recent arrivals that found no slot
	streak                                  float64       // how many windows in a row have shown room to grow

	lastQuick time.Time // when a call last ended without being slowed
	lastMove  time.Time // when a call last began or ended

	baseline baseline
	dip      dip
}

// ticket is what the tuner notes when a call begins.
type ticket struct {
	window, dip uint32 // their ids, if the call counts in them
	offset      float32
	first       bool // it is among its route's first calls
	quiet       bool // it began while an unenforced limit had few calls
}

func newTuner(now time.Time, active int, cfg Config) *tuner {
	t := &tuner{limit: pStart, born: now, now: now, lastMove: now, noise: 0.25, noiseCalls: 4, starting: true}
	if cfg.Size == 0 {
		t.limit = 8 // what does not fit is refused, not delayed
	}
	t.limit = max(t.limit, float64(active))
	t.level.variance = 1
	t.baseline.relief.variance = 0.04
	t.firstLimit = t.limit
	t.baseline.variance = t.noise / newRouteCalls
	t.window.reopen(now)
	t.setCeiling(cfg.Slots)
	return t
}

func (t *tuner) setCeiling(slots int) {
	t.ceiling = float64(cmp.Or(slots, maxLimit))
	t.setLimit(t.limit)
}

func (t *tuner) setLimit(limit float64) { t.limit = min(max(limit, minLimit), t.ceiling) }

// capped reports whether a cap is in force. That the backend is quick then says nothing about the limit.
func (t *tuner) capped() bool { return t.cap > 0 && t.cap < t.limit }

// slots returns the whole slots and the part of a slot that are in force.
func (t *tuner) slots() (whole int, part float64) {
	limit := t.limit
	if t.dip.limit > 0 {
		limit = min(limit, t.dip.limit)
	}
	return int(limit), limit - float64(int(limit))
}

func (t *tuner) allows(active int) bool {
	whole, part := t.slots()
	return active < whole || active == whole && part > 0 && t.credit >= 0
}

// advance accounts for the time since the last call, in which active slots were held.
func (t *tuner) advance(now time.Time, active int) {
	elapsed := now.Sub(t.now).Seconds()
	t.now = now
	t.window.slotSeconds += elapsed * float64(active)
	t.window.peak = max(t.window.peak, active)

	whole, part := t.slots()
	t.credit += elapsed * part
	if active > whole {
		t.credit -= elapsed
	}
	t.credit = min(max(t.credit, -part*maxRest.Seconds()), part*2*recheckEvery.Seconds())

	t.advanceDip(now)
	if t.window.timeouts >= max(t.window.levels.n, 2) && t.dip.limit > 0 {
		t.dip.limit, t.dip.due = 0, time.Time{}
	}
	if t.dip.limit > 0 || now.Before(t.settling) {
		return
	}
	if t.window.opened.Before(t.settling) {
		t.window.reopen(now)
	}
	if t.windowIsOver(now) {
		t.adjust(now)
		t.window.reopen(now)
	} else if t.window.full > 0 && !t.capped() && float64(active) >= t.limit && now.Sub(t.lastMove).Seconds() > max(1, 4*t.latency, 2*t.timeout.Seconds()) {
		// Calls that never end hold every slot. One more will tell whether the backend is to blame.
		t.setLimit(max(t.limit, float64(active+1)))
		t.lastMove = now
	}
}

func (t *tuner) noteArrival(full bool) {
	t.window.arrivals++
	if full {
		t.window.full++
	}
}

// noteUnenforced records that calls run whatever the limit is.
func (t *tuner) noteUnenforced() { t.window.unenforced = true }

func (t *tuner) begin(r *route, now time.Time, active int) (tk ticket) {
	t.lastMove = now
	if r == nil {
		return tk
	}
	if w := &t.window; r.calls > 0 {
		tk.window, tk.offset = w.id, float32(r.offset)
		w.running.n++
		w.running.began += now.Sub(w.opened).Seconds()
		w.running.offsets += float64(tk.offset)
	}
	// The first to begin, not to end: those would be the quickest.
	if !r.mature && (r.calls+r.firstRunning < t.firstCalls() || r.firstRunning == 0) {
		tk.first = true
		r.firstRunning++
	}
	tk.dip = t.dip.admit(now)
	tk.quiet = t.window.unenforced && float64(active) <= max(1, min(t.usage, t.limit)/2)
	return tk
}

// leave records that a call holds its slot no longer.
func (t *tuner) leave(tk *ticket, began time.Time) {
	t.lastMove = t.now
	if w := &t.window; tk.window == w.id {
		w.running.n--
		w.running.began -= began.Sub(w.opened).Seconds()
		w.running.offsets -= float64(tk.offset)
	}
	tk.window = 0
}

func (t *tuner) end(tk ticket, r *route, took time.Duration, outcome Outcome, now time.Time) {
	known := r.calls > 0
	level := logLatency(took) - r.offset
	if tk.first {
		t.endFirstCall(r, took, outcome)
		if pPre == 0 {
			level = logLatency(took) - r.offset
		}
	}
	switch {
	case outcome == TimedOut && now.Sub(t.lastQuick) > took/4:
		t.window.timeouts++
		t.timeout = took
		t.credit /= 2
		return
	case !known, outcome != Completed && outcome != TimedOut:
		return
	case outcome == TimedOut:
		// Other calls are quick, so this one may be slow for reasons of its own.
		level = min(level+math.Ln2, t.level.value+1)
	}
	if outcome == Completed && level < t.baseline.value+t.margin() {
		t.lastQuick = now
	}
	if tk.dip != 0 && tk.dip == t.dip.id {
		t.dip.levels.add(level)
	}
	if tk.quiet {
		t.baseline.variance += 1e-4
		t.baseline.blend(estimate{level, t.noise})
	}
	t.window.add(r, level, took)
}

// firstCalls is how many calls set a route's first offset.
func (t *tuner) firstCalls() float64 {
	if t.noise > 0.5 && t.limit < pYoung*t.firstLimit && t.pressure > 0.2 && t.now.Sub(t.born) < dipEvery {
		return min(max(128*t.noise, newRouteCalls), offsetSpan)
	}
	return min(max(32*t.noise, newRouteCalls), 64)
}

func (t *tuner) endFirstCall(r *route, took time.Duration, outcome Outcome) {
	r.firstRunning--
	if outcome != Completed {
		return
	}
	load := max(t.level.value-t.baseline.value-math.Sqrt(t.level.variance+t.baseline.variance), 0)
	if t.now.Sub(t.born) < dipEvery {
		// The first calls may have been quick by chance. No more load can have come than more slots made.
		load = min(load, 1.3*math.Log(max(t.limit/t.firstLimit, 1)))
	}
	r.calls++
	r.offset += (logLatency(took) - t.baseline.value - load - r.offset) / r.calls
	r.mature = r.mature || r.calls >= t.firstCalls()
}

// margin is how far the level may rise above the baseline. It is wider for a
// small limit, so that instances which share a backend tend to equal limits.
func (t *tuner) margin() float64 {
	return marginFor(t.limit) + min(pSD*math.Sqrt(t.baseline.variance), 0.45)
}

func marginFor(limit float64) float64 { return min(pM0+pM1/math.Sqrt(limit), pMmax) }

func (t *tuner) windowIsOver(now time.Time) bool {
	w := &t.window
	elapsed := now.Sub(w.opened).Seconds()
	if elapsed < max(minWindow.Seconds(), t.latency) || t.starting && elapsed*w.levels.n < w.seconds {
		return false
	}
	ended := w.levels.n + w.timeouts
	if t.starting && ended < t.noise/pStartN && elapsed < 1 {
		return t.stalled(now)
	}
	return ended >= min(4, max(2, t.limit)) || ended > 0 && elapsed > max(0.25, 2*t.latency) || t.stalled(now)
}

// stalled reports whether the running calls are far older than their routes' calls usually get.
func (t *tuner) stalled(now time.Time) bool {
	w := &t.window
	return w.running.n >= 2 && now.Sub(w.opened) > 10*minWindow &&
		w.runningLevel(now) > t.level.value+0.7+t.noise+3*math.Sqrt(t.noise/w.running.n)
}

// adjust sets the limit from a window that is over.
func (t *tuner) adjust(now time.Time) {
	w := &t.window
	elapsed := now.Sub(w.opened).Seconds()
	defer func() { t.pace += (min(elapsed, 2) - t.pace) / 4 }()
	t.dip.windows++
	t.recentLimit = max(min(t.limit, float64(w.peak)), t.recentLimit*math.Exp(-elapsed/15))
	t.usage = w.slotSeconds / elapsed
	if w.arrivals > 0 {
		t.pressure += (w.full/w.arrivals - t.pressure) * min(elapsed/0.5, w.arrivals/16, 1)
	}
	if w.timeouts >= w.levels.n { // or a stall, which has neither
		t.starting, t.streak, t.baseline.cuts = false, 0, cuts{}
		t.regrowTo = max(t.regrowTo, min(t.limit, t.baseline.safeLimit)/2)
		t.setLimit(min(t.limit, float64(max(w.peak, 1))) / 2)
		return
	}

	seen := t.measure(elapsed)
	if t.starting && t.pressure > 0.2 {
		t.baseline.variance = max(t.baseline.variance, t.noise/min(t.noiseCalls+4, t.firstCalls()))
	}
	t.learnUnloaded(seen)
	excess := seen.value - t.baseline.value - t.margin() - t.tolerance()
	// Trust a small sample in part, but wholly in what is too large to be noise.
	drift := pTrust * max(1, t.pace/pSlow)
	trust := drift / (drift + seen.variance)
	sure := math.Copysign(max(math.Abs(excess)-2.5*math.Sqrt(seen.variance), 0), excess)
	wasSlow := t.slow
	t.slow = excess > 0
	step := pGain * (trust*excess + (1-trust)*sure)

	if t.starting && (seen.value > t.baseline.value+t.margin()+pExit*math.Sqrt(seen.variance) || t.level.value > t.baseline.value+t.margin()+pExit*math.Sqrt(t.level.variance)) {
		t.starting, t.baseline.safeLimit = false, t.limit
	}
	switch {
	case t.capped() && (sure <= 0 || t.starting):
	case t.limit < t.regrowTo && seen.value < t.baseline.value+t.margin():
		t.setLimit(min(max(2*t.limit, 1), t.regrowTo))
		if t.limit == t.regrowTo {
			t.regrowTo = 0
		}
	case t.starting && !w.unenforced:
		factor := 2.0
		if t.limit >= 4*t.firstLimit && max(seen.value, t.level.value) < t.baseline.value+t.margin()/2 {
			factor = pFast
		}
		t.setLimit(max(t.limit, min(factor*t.limit, 3*float64(w.peak)+8)))
	case w.unenforced && t.level.value > t.baseline.value+t.margin():
		// The level comes from the slots in use, not from the limit.
		want := max(t.usage, 1) * math.Exp(t.baseline.value+t.margin()-t.level.value)
		t.setLimit(t.limit + (want-t.limit)*trust/2)
	case excess < 0:
		t.grow(-step, trust)
	case t.pressure < 0.1 && (sure == 0 || w.peak < 4 || sure < 0.5 && !wasSlow):
		// One slow window is no reason to give up the headroom.
	case !t.queriesGotSlower():
		t.streak = 0
		t.regrowTo *= 0.8
		from := t.limit
		if sure > 0 || t.pressure > 0.5 {
			from = min(from, float64(max(w.peak, 1)))
		}
		t.setLimit(from * math.Exp(-min(step+sure/4, 1.2)))
		if step > 0.15 {
			t.settling = now.Add(duration(min(w.seconds/w.levels.n, 4*t.latency)))
		}
	}
}

// measure returns the window's level, and updates what follows from it.
func (t *tuner) measure(elapsed float64) estimate {
	s := &t.window.levels
	if s.n > 1 {
		spread := (s.squares - s.sum*s.mean()) / (s.n - 1)
		n := min(s.n-1, 32)
		t.noiseCalls = min(t.noiseCalls+n, 128)
		t.noise = max(t.noise+(min(spread, 8*t.noise+0.1)-t.noise)*n/t.noiseCalls, 0.003)
	}
	latency := t.window.seconds / s.n
	t.latency += (latency - t.latency) * max(min(s.n/16, 0.5), s.n/(t.noiseCalls-3+s.n))
	t.dip.latency.add(latency/math.Exp(s.mean()), max(8, 128/s.n))

	seen := estimate{s.mean(), t.noise / s.n}
	t.level.variance += pLevel * max(1, 10*t.pace)
	t.level.expect(seen)
	t.level.blend(seen)
	return seen
}

// tolerance is a further margin for an instance that turns nobody away: a cut
// would then cost requests, and only perhaps gain speed.
func (t *tuner) tolerance() float64 {
	return 0.5 * max(1-max(2*t.pressure, 2*t.baseline.sureRelief()/t.margin()), 0)
}

// grow raises the limit by step, and faster while the backend shows no sign of load.
func (t *tuner) grow(step, trust float64) {
	if t.level.value < t.baseline.value+t.margin() {
		t.baseline.cuts = cuts{}
	}
	if t.level.value < t.baseline.value+t.margin()/2 {
		t.streak += trust
	} else {
		t.streak = 0
	}
	step *= max(1, math.Pow(2*t.limit, -pSmall))
	step = max(step, pStreak*(t.streak-pStreak0))
	headroom := 3*float64(t.window.peak) + 8
	t.setLimit(max(t.limit, min(t.limit*math.Exp(min(step, math.Ln2)), headroom)))
}

var (
	pM0, pM1, pMmax, pSD                                             = 0.1, 0.42, 0.5, 1.0
	pTrust, pGain                                                    = 0.05, 0.4
	pStreak, pStreak0                                                = 0.1, 1.0
	pFewer, pOver, pExcess, pBack, pRoom, pFar, pSafe, pLevel, pDeep = 0.35, 0.7, 0.1, 1.0, 0.7, 1.5, 1.3, 0.002, 0.3
	pFlatT, pFlatN, pStart, pExit, pLow                              = 0.5, 5.0, 2.0, 0.5, 2.5
	pStarve, pYield, pSlow                                           = 0.5, 1.0, 0.2
	pYieldAfter, pYieldM, pSteady, pStartN                           = 3.0, 0.9, 0.15, 0.1
	pPre, pFast, pYoung                                              = 1.0, 3.0, 2.5
	pDepth2, pFlatU                                                  = 0.0, 1.5
	pPool, pOwe                                                      = 1.0, 1.0
	pHelped, pSmall                                                  = 0.2, 0.5
	pDepth, pDrift                                                   = 1.6, 0.0005
)
