package queue

import (
	"math"
	"time"
)

// latencySlack is added to every latency, so that scheduling delays do not
// count as an overload of a very quick backend.
const latencySlack = time.Millisecond

func logLatency(d time.Duration) float64 { return math.Log((d + latencySlack).Seconds()) }

// window is what the tuner has seen since it last set the limit.
type window struct {
	id     uint32
	opened time.Time

	levels   sample  // of the calls that ended
	seconds  float64 // the sum of their latencies
	squares  float64 // and of their squares
	routes   *route  // their routes, as a list
	timeouts float64 // that came while no call was quick

	slotSeconds    float64
	peak           int     // the most slots in use
	arrivals, full float64 // full: those that found no slot

	// Sums over the calls that began in this window and still run.
	running struct{ n, began, offsets float64 }
}

func (w *window) add(r *route, level float64, took time.Duration) {
	if r.inWindow.n == 0 {
		r.nextInWindow, w.routes = w.routes, r
	}
	r.inWindow.add(level)
	w.levels.add(level)
	w.seconds += took.Seconds()
	w.squares += took.Seconds() * took.Seconds()
}

// countRunning adds a call to the running ones, or with n = -1 removes it.
func (w *window) countRunning(n float64, began time.Time, offset float64) {
	w.running.n += n
	w.running.began += n * began.Sub(w.opened).Seconds()
	w.running.offsets += n * offset
}

// runningLevel is the level that the running calls have reached so far.
func (w *window) runningLevel(now time.Time) float64 {
	age := now.Sub(w.opened).Seconds() - w.running.began/w.running.n
	return logLatency(duration(max(age, 0))) - w.running.offsets/w.running.n
}

// reopen starts the next window.
func (w *window) reopen(now time.Time) {
	for r := w.routes; r != nil; r = r.nextInWindow {
		r.followOthers(w.levels.mean())
	}
	*w = window{id: w.id + 1, opened: now}
}

// recent is what the last windows have shown.
type recent struct {
	level    estimate
	noise    average // the variance of one call's level
	latency  average // in seconds
	holding  average // the latency of the call that holds a typical slot
	cost     average // the latency at a level of 0, over a longer time
	pace     float64 // seconds that a window takes
	usage    float64 // the mean number of slots in use, in the last window
	pressure float64 // the part of the arrivals that found no slot
}

func newRecent() recent {
	return recent{level: estimate{0, 1}, noise: average{0.25, 4}}
}

func (r *recent) addLoad(w *window, now time.Time) {
	elapsed := now.Sub(w.opened).Seconds()
	r.usage = w.slotSeconds / elapsed
	if w.arrivals > 0 {
		r.pressure += (w.full/w.arrivals - r.pressure) * min(elapsed/0.5, w.arrivals/16, 1)
	}
}

// addLevels returns the window's own level.
func (r *recent) addLevels(w *window) (seen estimate) {
	s := &w.levels
	if s.n > 1 {
		// A change of level within the window must not pass for noise.
		r.noise.addMany(min(max(s.variance(), 0.003), 8*r.noise.value+0.1), min(s.n-1, 32), 128)
	}
	latency := w.seconds / s.n
	r.latency.addMany(latency, min(s.n, 8), 16)
	if w.seconds > 0 {
		r.holding.addMany(w.squares/w.seconds, w.seconds, 16*r.holding.value)
	}
	r.cost.addMany(latency/math.Exp(s.mean()), min(s.n, 16), 128)

	seen = r.levelOf(s)
	r.level.variance += 0.002 * max(1, 10*r.pace)
	r.level.expect(seen)
	r.level.blend(seen)
	return seen
}

// addPace comes after the window has been judged: slow calls make a long
// window, and must not count for more because of that.
func (r *recent) addPace(w *window, now time.Time) {
	r.pace += (min(now.Sub(w.opened).Seconds(), 2) - r.pace) / 4
}

func (r *recent) levelOf(s *sample) estimate { return estimate{s.mean(), r.noise.value / s.n} }
