package queue

import (
	"math"
	"time"
)

// The tuner works with logarithms of latencies, so that a few very slow calls
// cannot outweigh the rest. A call's logarithm is taken to be its route's offset,
// plus a level that all routes share, plus noise. The level rises with the load
// on the backend, and does not move when the mix of routes changes.

const (
	// latencySlack is added to every latency, so that scheduling delays do not
	// count as an overload of a very quick backend.
	latencySlack = time.Millisecond
	// newRouteCalls is how many calls set a route's first offset.
	newRouteCalls = 8
	// offsetSpan is about how many of a route's calls its offset follows after that.
	offsetSpan = 200
)

func logLatency(d time.Duration) float64 { return math.Log((d + latencySlack).Seconds()) }

// routeLatency is the tuner's part of a route.
type routeLatency struct {
	offset, calls float64
	firstRunning  float64 // calls that will set the first offset, and have not ended
	mature        bool
	inWindow      sample
	nextInWindow  *route
}

// sample sums up the levels of some calls.
type sample struct{ n, sum, squares float64 }

func (s *sample) add(level float64) {
	s.n++
	s.sum += level
	s.squares += level * level
}

func (s *sample) mean() float64 { return s.sum / s.n }

// estimate is a value and the variance of its error.
type estimate struct{ value, variance float64 }

// blend takes in a measurement, as a Kalman filter does.
func (e *estimate) blend(m estimate) {
	gain := e.variance / (e.variance + m.variance)
	e.value += gain * (m.value - e.value)
	e.variance *= 1 - gain
}

// expect widens e if m is too far from it to be noise, so that blend follows m.
func (e *estimate) expect(m estimate) {
	gap := m.value - e.value
	e.variance += max(gap*gap-9*(e.variance+m.variance), 0)
}

// window is what the tuner has seen since it last set the limit.
type window struct {
	id     uint32
	opened time.Time

	levels   sample
	routes   *route  // those that have a part in levels
	seconds  float64 // the sum of their latencies
	timeouts float64 // while no call was quick

	slotSeconds    float64
	peak           int
	arrivals, full float64
	unenforced     bool

	// The calls that began in this window and still run.
	running struct{ n, began, offsets float64 }
}

func (w *window) add(r *route, level float64, took time.Duration) {
	if r.inWindow.n == 0 {
		r.nextInWindow, w.routes = w.routes, r
	}
	r.inWindow.add(level)
	w.levels.add(level)
	w.seconds += took.Seconds()
}

// runningLevel is the level that the running calls have reached so far.
func (w *window) runningLevel(now time.Time) float64 {
	age := now.Sub(w.opened).Seconds() - w.running.began/w.running.n
	return logLatency(duration(max(age, 0))) - w.running.offsets/w.running.n
}

// reopen starts the next window. Each route's offset moves by how its calls
// differed from the rest, so a change that all routes share stays in the level.
func (w *window) reopen(now time.Time) {
	for r := w.routes; r != nil; r = r.nextInWindow {
		if n := r.inWindow.n; r.mature {
			r.calls = min(r.calls+n, offsetSpan)
			r.offset += (r.inWindow.mean() - w.levels.mean()) * min(n/r.calls, 0.5)
		}
		r.inWindow = sample{}
	}
	*w = window{id: w.id + 1, opened: now}
}
