package queue

import (
	"math"
	"time"
)

const (
	// minFirstCalls is the least number of calls that set a route's first offset.
	minFirstCalls = 8
	// offsetSpan is about how many of a route's calls its offset follows after that.
	offsetSpan = 200
)

// routeLatency is the tuner's part of a route.
type routeLatency struct {
	offset       float64
	calls        float64 // that the offset rests on
	firstRunning float64 // first calls that have not ended
	mature       bool    // its first calls are over

	inWindow     sample
	nextInWindow *route
}

// followOthers moves the offset by how the route's calls differed from all of
// the window's. So a change that all routes share stays in the level.
func (r *routeLatency) followOthers(level float64) {
	if n := r.inWindow.n; r.mature {
		r.calls = min(r.calls+n, offsetSpan)
		r.offset += (r.inWindow.mean() - level) * min(n/r.calls, 0.5)
	}
	r.inWindow = sample{}
}

// firstCalls is how many calls set a route's first offset: more, the more they vary.
func (t *tuner) firstCalls() float64 { return min(max(32*t.noise.value, minFirstCalls), 64) }

// beginFirstCall reports whether a call that begins now is one of r's first.
// They are the first to begin: the first to end would be the quickest.
func (t *tuner) beginFirstCall(r *route) bool {
	if r.mature || r.firstRunning > 0 && r.calls+r.firstRunning >= t.firstCalls() {
		return false
	}
	r.firstRunning++
	return true
}

func (t *tuner) endFirstCall(r *route, took time.Duration, outcome Outcome) {
	r.firstRunning--
	if outcome != Completed {
		return
	}
	above := t.level.minus(t.baseline.estimate)
	load := max(above.value-above.doubt(), 0)
	if t.isYoung() {
		// The load cannot have grown much more than the limit has.
		load = min(load, 1.3*math.Log(max(t.limit/t.firstLimit, 1)))
	}
	r.calls++
	r.offset += (logLatency(took) - t.baseline.value - load - r.offset) / r.calls
	r.mature = r.mature || r.calls >= t.firstCalls()
}
