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
	tookPart bool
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
			t.learnFromDip(estimate{d.levels.mean(), t.noise / n}, d.before, d.tookPart)
		}
	}
	if now.Before(d.next) {
		return
	}
	wall := time.Duration(now.UnixNano())
	d.next = now.Add(dipEvery - wall%dipEvery)

	scale, latency := time.Duration(1), duration(d.latency.value)
	for scale < maxDipScale && scale*dipLength < 3*latency {
		scale *= 2
	}
	late, length := wall%(scale*dipEvery), scale*dipLength
	if late >= length || !d.due.IsZero() || d.latency.count == 0 {
		return
	}
	began := now.Add(-late)
	d.id++
	d.from, d.ends = began.Add(latency*2/3), began.Add(length)
	d.to, d.due = d.ends.Add(-latency*2/3), d.ends.Add(min(4*latency, length))
	d.levels, d.before = sample{}, t.level
	if d.tookPart = t.needsDip(); d.tookPart {
		d.limit = t.limit * math.Exp(-pDepth*t.margin())
	}
}

// needsDip reports whether this instance may be what keeps the backend busy.
func (t *tuner) needsDip() bool {
	if t.pressure < 0.3 || t.window.unenforced {
		return false
	}
	belowCapacity := t.baseline.dips >= 2 && t.level.value < t.baseline.value+t.margin()/3
	return t.limit < t.ceiling || !belowCapacity
}
