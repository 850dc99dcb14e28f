package queue

import (
	"math"
	"time"
)

// A dip lowers the limit for a moment, to see how quick the backend is with less
// to do. That shows only if all instances dip together, so dips begin at
// multiples of dipEvery on the wall clock. For slow calls, dips are 2, 4, 8 or
// more times as long and as far apart.
const (
	dipEvery    = 5 * time.Second
	dipLength   = 500 * time.Millisecond
	maxDipScale = 64
)

type dip struct {
	id      uint32
	next    time.Time // when to see whether one is due
	latency average   // of calls, in seconds, over a long time

	limit    float64 // above 0 while this instance dips
	low      float64 // what limit was
	starved  bool
	tookPart bool
	windows  int      // since the last one
	regular  bool     // it is one that every busy instance makes
	before   estimate // the level

	from, to  time.Time // calls that begin between these run mostly within the dip
	ends, due time.Time // due is when their levels are read, and zero after that
	levels    sample
}

// admit returns the dip's id if a call that begins now measures it.
func (d *dip) admit(now time.Time) uint32 {
	if d.due.IsZero() || now.Before(d.from) || now.After(d.to) {
		return 0
	}
	return d.id
}

func (t *tuner) advanceDip(now time.Time) {
	d := &t.dip
	if d.limit > 0 && !now.Before(d.ends) {
		d.limit = 0
		t.settling = d.ends.Add(duration(1.5 * t.latency))
	}
	if !d.due.IsZero() && !now.Before(d.due) {
		d.due = time.Time{}
		if n := d.levels.n; n > 0 {
			t.learnFromDip(estimate{d.levels.mean(), t.noise / n}, d)
		}
	}
	if now.Before(d.next) {
		return
	}
	wall := time.Duration(now.UnixNano())
	d.next = now.Add(dipEvery/4 - wall%(dipEvery/4))
	if !d.due.IsZero() || d.latency.count == 0 {
		return
	}
	scale, latency := time.Duration(1), duration(d.latency.value*math.Exp(t.baseline.value+0.25))
	for scale < maxDipScale && scale*dipLength < 2*latency {
		scale *= 2
	}
	switch late, length := wall%(scale*dipEvery/4), scale*dipLength; {
	case late >= length, d.windows < 2 && wall%(scale*dipEvery) != late:
	case !t.baseline.checked && t.needsDip():
		t.beginDip(now.Add(-late), length, latency, pDeep, wall%(scale*dipEvery) == late)
	case wall%(scale*dipEvery) == late:
		t.beginDip(now.Add(-late), length, latency, math.Exp(-pDepth*t.margin()-pDepth2/math.Sqrt(max(t.limit, 0.5))), true)
	}
}

func (t *tuner) beginDip(began time.Time, length, latency time.Duration, depth float64, regular bool) {
	d := &t.dip
	d.id++
	d.regular, d.tookPart = regular, t.needsDip()
	d.from, d.ends = began.Add(latency*2/3), began.Add(length)
	d.to, d.due = d.ends.Add(-latency/2), d.ends.Add(min(3*latency, length))
	d.starved = t.starved()
	d.levels, d.before = sample{}, t.level
	if d.tookPart {
		d.limit = max(t.limit*depth, minLimit/2)
		d.low, d.windows = d.limit, 0
	}
}

// needsDip reports whether this instance may be what keeps the backend busy.
func (t *tuner) needsDip() bool {
	atCeiling := t.limit == t.ceiling
	switch {
	case t.pressure < 0.3, t.window.unenforced, t.capped():
		return false
	case t.starting:
		return atCeiling && !t.baseline.checked
	case t.level.value > t.baseline.value+t.margin()/3:
		return true
	}
	// The limit is still growing, or cannot.
	return atCeiling && !t.baseline.checked || !atCeiling && t.baseline.checked
}
