package tuner

import (
	"math"
	"slices"
)

const (
	historySize = 1024  // how many calls the history holds
	recordEvery = 0.004 // the least time between two of them; the others cost almost nothing
	offsetCalls = 256   // about so many of a route's calls give its offset
	noiseCalls  = 64    // and so many give the noise
	leastNoise  = 0.02  // keeps a run of equal latencies from making one call look like proof
)

// Route is what the tuner knows of one kind of work. The zero Route is ready.
type Route struct {
	offset         float64
	calls, running int32 // calls is how many the offset rests on
}

func (r *Route) level(latency float64) float64 { return math.Log(latency) - r.offset }

// mean is the mean of n values.
type mean struct{ value, n float64 }

// add takes in x as if it came n times.
func (m *mean) add(x, n float64) {
	m.n += n
	m.value += (x - m.value) * n / m.n
}

// levels learns the routes' offsets, and the noise: the variance of one call's level.
// It compares each call with the one that ended before it, as those met about the same load.
type levels struct {
	last, usual float64 // usual is a fading mean
	lastRoute   *Route
	noise       mean
}

// learn returns the level of a call that has completed.
func (l *levels) learn(r *Route, latency float64) float64 {
	gap := r.level(latency) - l.last
	r.calls = min(r.calls+1, offsetCalls)
	if l.lastRoute != nil && l.lastRoute != r {
		r.offset += gap / float64(r.calls)
	}
	if r.calls > 1 {
		l.noise.n = min(l.noise.n, noiseCalls)
		l.noise.add(max(gap*gap/2, leastNoise), 1)
	}
	l.last, l.lastRoute = r.level(latency), r
	l.usual += (l.last - l.usual) / float64(min(r.calls, noiseCalls))
	return l.last
}

// stdErr is the standard error of the mean level of n calls.
func (l *levels) stdErr(n float64) float64 { return math.Sqrt(max(l.noise.value, leastNoise) / n) }

// record is a call in the history.
type record struct {
	route        *Route
	began, crowd float64 // see slots.crowd
	took         float64 // +Inf while it runs, and 0 if its time tells nothing
	lasted       float64 // the latency that it had reached when it was picked
	caller       uint64
}

func took(r *record) float64  { return r.took }
func crowd(r *record) float64 { return r.crowd }
func level(r *record) float64 { return r.route.level(r.took) }

// levelSoFar does not wait for a running call to end, and so understates it.
func levelSoFar(r *record) float64 { return r.route.level(r.lasted) }

// history is a ring of calls in the order of their starts. In the order of their
// ends, any wide spread of latencies would look like a climb.
type history struct {
	ring   [historySize]record
	last   int64                // the number of the newest; the first is 1
	since  float64              // calls that began earlier are forgotten
	picked [historySize]*record // room to work in, so that nothing is allocated
	values [historySize]float64
}

// add returns the call's number, or 0 if it is left out.
func (h *history) add(r *Route, caller uint64, now float64, running int) int64 {
	if h.last > 0 && now-h.ring[h.last%historySize].began < recordEvery {
		return 0
	}
	h.last++
	h.ring[h.last%historySize] = record{route: r, caller: caller, began: now, took: math.Inf(1), crowd: math.Sqrt(float64(running))}
	return h.last
}

func (h *history) end(number int64, took float64) {
	if number > max(h.last-historySize, 0) {
		h.ring[number%historySize].took = took
	}
}

// pick returns the calls that have outlasted floor and that keep accepts. They are valid until the next pick.
func (h *history) pick(now, floor float64, keep func(*record) bool) []*record {
	picked := h.picked[:0]
	for number := max(h.last-historySize, 0) + 1; number <= h.last; number++ {
		r := &h.ring[number%historySize]
		r.lasted = min(r.took, now-r.began+slack)
		if r.lasted > floor && r.began >= h.since && keep(r) {
			picked = append(picked, r)
		}
	}
	return picked
}

// median needs at least one call.
func (h *history) median(calls []*record, of func(*record) float64) float64 {
	for i, r := range calls {
		h.values[i] = of(r)
	}
	slices.Sort(h.values[:len(calls)])
	return h.values[len(calls)/2]
}

func (h *history) levelOf(calls []*record, of func(*record) float64) mean {
	return mean{h.median(calls, of), float64(len(calls))}
}
