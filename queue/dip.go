package queue

import (
	"math"
	"time"
)

// A dip lowers the limit for a moment, to see how quick the backend is with less
// to do. That shows only if all instances dip together, so regular dips begin at
// multiples of dipEvery on the wall clock. While the baseline is a guess, dips
// are deeper, and come at multiples of checkEvery. For slow calls all these
// times are 2, 4, 8 or more times as long.
const (
	dipLength   = 500 * time.Millisecond
	dipEvery    = 5 * time.Second
	checkEvery  = dipEvery / 4
	maxDipScale = 64

	checkDepth = 0.3
	// A regular dip takes the load down by this many margins, so that it ends below the baseline.
	dipMargins = 1.6
)

type dip struct {
	id           uint32
	next         time.Time // when to see whether one is due
	windowsSince int       // this instance last dipped

	regular  bool
	tookPart bool // otherwise it only measures the other instances' dip
	depth    float64
	limit    float64 // above 0 while this instance dips

	before  estimate // the level
	starved bool     // before it

	from, to  time.Time // calls that begin between these run mostly within the dip
	ends, due time.Time // due is when their levels are read, and zero after that
	levels    sample
}

// measuredBy returns the dip's id if a call that begins now measures it.
func (d *dip) measuredBy(now time.Time) uint32 {
	if d.due.IsZero() || now.Before(d.from) || now.After(d.to) {
		return 0
	}
	return d.id
}

func (t *tuner) advanceDip() {
	d, now := &t.dip, t.now
	switch {
	case d.limit == 0:
	case t.window.timeouts >= max(t.window.levels.n, 2):
		d.limit, d.due = 0, time.Time{} // a cut is more urgent
	case !now.Before(d.ends):
		d.limit, t.settling = 0, d.ends.Add(duration(1.5*t.latency.value))
	}
	if !d.due.IsZero() && !now.Before(d.due) {
		if d.due = (time.Time{}); d.levels.n > 0 {
			t.learnFromDip(d)
		}
	}
	if !now.Before(d.next) {
		wall := time.Duration(now.UnixNano())
		if d.next = now.Add(checkEvery - wall%checkEvery); d.due.IsZero() && t.cost.count > 0 {
			t.beginDipIfDue(wall)
		}
	}
}

func (t *tuner) beginDipIfDue(wall time.Duration) {
	// The latency at the target, not the one now: instances must agree on the scale.
	scale, latency := 1, duration(t.cost.value*math.Exp(t.baseline.value+0.25))
	for scale < maxDipScale && time.Duration(scale)*dipLength < 2*latency {
		scale *= 2
	}
	late, length := wall%(time.Duration(scale)*checkEvery), time.Duration(scale)*dipLength
	regular, needed := wall%(time.Duration(scale)*dipEvery) == late, t.needsDip()
	check := needed && !t.baseline.checked
	d := &t.dip
	if late >= length || !regular && (!check || d.windowsSince < 2) {
		return
	}

	began := t.now.Add(-late)
	d.id++
	d.regular, d.tookPart, d.before, d.starved, d.levels = regular, needed, t.level, t.isStarved(), sample{}
	d.from, d.ends = began.Add(latency*2/3), began.Add(length)
	d.to, d.due = d.ends.Add(-latency/2), d.ends.Add(min(3*latency, length))
	if d.depth = math.Exp(-dipMargins * t.margin()); check {
		d.depth = checkDepth
	}
	if needed {
		d.limit, d.windowsSince = max(t.limit*d.depth, minLimit/2), 0
	}
}

// needsDip reports whether this instance may be what keeps the backend busy.
func (t *tuner) needsDip() bool {
	switch {
	case t.pressure < 0.3, !t.isEnforced(), t.isCapped():
		return false
	case !t.starting && t.level.value > t.baseline.value+t.margin()/3:
		return true
	case t.limit == t.ceiling:
		return !t.baseline.checked // the ceiling is below the capacity, if the baseline is right
	}
	return !t.starting && t.baseline.checked // otherwise it is still finding the capacity
}
