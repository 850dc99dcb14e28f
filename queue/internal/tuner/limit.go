package tuner

import (
	"cmp"
	"math"
)

const (
	minLimit  = 1.0 / 8 // below 1, since there may be more instances than the backend has use for
	openAfter = 5.0     // how long nobody must have waited for the limit to be dropped
	shadowFor = 30.0    // how long a limit that is not enforced is believed

	leastMargin, fairMargin, mostMargin = 0.07, 0.75, 0.52 // see margin

	gain        = 0.5  // the part of the load's error that one window corrects
	windowErr   = 0.17 // the standard error up to which a window is trusted in full
	idleWindows = 4    // so many in a row with little load make the limit double
	deepCut     = 4    // what timeouts divide the limit by, and where other cuts pause
	timeoutLoad = 1.2  // the least load at which most calls can time out
	outlier     = 2.0  // a call this far above the level is slow for reasons of its own
	latencySpan = 32   // about so many calls in a slot give the typical latency
)

// control is the state of a limited tuner.
type control struct {
	began, level         float64 // level is that of the last window
	baseline             mean
	idle, outliers       int     // windows in a row with little load, and outliers in a row
	lastCut, regrowTo    float64 // after a cut for timeouts, the first quick calls bring the limit back up
	latencies, squares   float64 // fading sums, whose ratio is the idle latency of the call in a typical slot
	lastQuick, lastUsual float64 // when a call last ended within the margin, and as no outlier
	blind                bool    // it began without having seen the backend idle
	window               window
	hold                 hold
	dip                  dip
}

// window is what the tuner has seen since it last set the limit.
type window struct {
	opened, timeouts float64
	levels, limits   mean // limits has the logarithms of those that its calls began under
}

func (t *Tuner) beginLimit() {
	baseline := mean{t.trial.calm.value, min(t.trial.calm.n, few)}
	t.state, t.control = Limited, control{
		began: t.now, level: baseline.value, baseline: baseline, idle: idleWindows, lastCut: t.trial.began,
		latencies: slack, squares: slack * slack, lastQuick: t.now, window: window{opened: t.now},
		hold: hold{least: t.limit / deepCut},
		dip:  dip{length: longCall, sure: t.levels.stdErr(baseline.n) < roundErr, provenLimit: t.limit, provenBaseline: baseline.value},
	}
	if t.hangs() {
		t.cutForTimeouts()
		t.control.regrowTo = t.limit               // the trial's limit was only a guess
		if t.isSilentSinceStart() && t.limit < 1 { // so small an instance is one of many, which all began at once
			t.limit, t.control.regrowTo, t.control.blind = minLimit, 0, true
		}
	}
}

// margin is the load to aim for. It is wider for a small limit, so that instances
// which share a backend tend to equal limits. It is wider for an unsure baseline,
// as too low a limit costs more than too high a one.
func (t *Tuner) margin(limit float64) float64 {
	return min(leastMargin+fairMargin/limit, mostMargin) + min(t.levels.stdErr(t.control.baseline.n), levelMove)
}

func (t *Tuner) measure(tk Ticket, r *Route, latency float64, timedOut bool) {
	c, w := &t.control, &t.control.window
	if tk.began < c.lastCut || tk.limit == 0 {
		return
	}
	c.hold.timedOut = c.hold.timedOut || timedOut
	inReach := !timedOut && latency < longCall+c.dip.length
	if inReach {
		idle := latency * math.Exp(min(c.baseline.value-max(c.level, t.levels.last), 0))
		keep := math.Exp(-idle / (latencySpan * max(c.squares/c.latencies, idle)))
		c.latencies, c.squares = c.latencies*keep+idle, c.squares*keep+idle*idle
	}
	// Outliers count only once no other calls come: then the whole backend is slow.
	c.outliers++
	if inReach && (r.calls == 0 || r.level(latency) < max(c.baseline.value, c.level)+outlier) {
		c.outliers, c.lastUsual = 0, t.now
	} else if c.lastUsual > 0 && (c.outliers < few || c.outliers < many && !timedOut || t.now-c.lastUsual < c.dip.length) {
		return
	}
	if timedOut {
		w.timeouts++
		c.baseline.value = min(c.baseline.value, r.level(latency)-timeoutLoad)
		return
	}
	level := t.levels.learn(r, latency)
	if level < c.baseline.value+t.margin(t.limit) {
		c.lastQuick = t.now
	}
	if tk.limit <= holdNear*max(c.hold.least, minLimit) {
		c.hold.levels.add(level, 1)
		c.hold.since = cmp.Or(c.hold.since, t.now)
	}
	if early := c.dip.ends - tk.began; early <= 0 || early > c.dip.length {
		w.levels.add(level, 1)
		w.limits.add(math.Log(tk.limit), 1)
	} else if early > dipEdge*c.dip.length && early < (1-dipEdge)*c.dip.length {
		c.dip.levels.add(level, 1)
	}
}

// steer is a limited tuner's work at each tick. wall is the time on the wall clock.
func (t *Tuner) steer(wall float64) {
	c, w := &t.control, &t.control.window
	if t.now-t.lastFull > openAfter+c.dip.length || t.isShadow() && t.now-c.began > shadowFor {
		t.reopen(t.now - longSpan)
		return
	}
	if !t.isShadow() {
		t.judgeHold()
		t.advanceDip(wall)
	}
	age, latency := t.now-w.opened, min(c.squares/c.latencies*math.Exp(max(c.level-c.baseline.value, 0)), minDip)
	switch {
	case w.timeouts > w.levels.n:
		t.cutForTimeouts()
	case t.now < c.dip.ends+latency: // its calls ran partly within the dip
	case w.levels.n > 0 && age > max(latency, 2*tick) && (t.levels.stdErr(w.levels.n) < windowErr || age > minDip):
		t.adjust()
	default:
		return
	}
	*w = window{opened: t.now}
}

func (t *Tuner) cutForTimeouts() {
	c := &t.control
	c.regrowTo, c.lastCut, c.idle = max(c.regrowTo, t.limit/2), t.now, 0
	t.limit = max(t.limit/deepCut, minLimit)
	c.hold = hold{least: t.limit / deepCut, peak: math.Inf(1)}
}

// adjust sets the limit from a window. It starts from the limit that the window's
// calls began under, so that it does not repeat a change that has yet to show.
func (t *Tuner) adjust() {
	c, w := &t.control, &t.control.window
	stdErr, margin := t.levels.stdErr(w.levels.n), t.margin(t.limit)
	c.level = w.levels.value
	if c.level+2*stdErrs*stdErr < c.baseline.value-levelMove/2 {
		c.baseline, c.dip.sure = mean{c.level + stdErr, w.levels.n}, false
	}
	if c.blind && c.baseline.n <= 2*many { // any quicker window is a better guess
		c.baseline.value = min(c.baseline.value, c.level+min(stdErr, levelMove/2))
	}
	room := c.baseline.value + margin - c.level
	c.idle++
	if room < margin/2 {
		c.idle = 0
	}
	// Trust a small window in part, but wholly in what is too large to be noise.
	step := gain * math.Copysign(max(math.Abs(room)*min(windowErr/stdErr, 1), math.Abs(room)-stdErr), room)
	if c.idle >= idleWindows {
		step = math.Ln2
	}
	switch wanted := float64(t.slots.counted + 1); {
	case t.isShadow(): // the load comes from the calls that run, not from the limit
		t.limit = wanted * math.Exp(room)
	case room < 0:
		t.limit = min(t.limit, max(math.Exp(w.limits.value+step), c.hold.least, minLimit))
		c.hold.peak = max(c.hold.peak, c.level-c.baseline.value-stdErr)
	default:
		t.limit, c.regrowTo = max(t.limit, c.regrowTo, min(math.Exp(w.limits.value+step), 2*(wanted+1))), 0
		t.noteGoodLimit(min(t.limit, wanted))
	}
}
