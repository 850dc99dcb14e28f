package breaker

import "time"

const (
	firstLimit = 4
	lastLimit  = 4096 // past this there is none
	rampStep   = 125 * time.Millisecond
	// maxRamp ends the limit of a backend that stays slower than it was.
	maxRamp = time.Minute
	// A backend is cold while its calls take this many times their usual time.
	coldSlowdown = 2
	// Differences in time below this are noise.
	timeNoise = 5 * time.Millisecond
	maxCuts   = 3
)

// Limit returns how many calls should be in flight while the backend comes back
// after a good probe, or 0 for no limit. The breaker does not enforce it: apply
// it to a queue, and see Call.Start.
//
// It starts at 4, and doubles eight times a second while calls are about as quick
// as before the outage. While they are slower it grows only as calls succeed. It
// is gone after a minute at most.
func (b *Breaker) Limit() int {
	if !b.limited.Load() {
		return 0
	}
	b.mu.Lock()
	defer b.unlock()
	b.advanceRamp(b.now())
	if b.ramp == nil {
		return 0
	}
	return int(b.ramp.limit)
}

// advanceRamp needs b.mu.
func (b *Breaker) advanceRamp(now time.Duration) {
	if r := b.ramp; r != nil {
		r.advance(now)
		if r.limit > lastLimit || now-r.began >= maxRamp {
			b.ramp = nil
		}
	}
}

// ramp raises the limit after an outage. Breaker.mu guards it.
type ramp struct {
	limit          float64
	began, stepped time.Duration

	slowdown  float64 // a moving average of calls' times over their usual times
	tolerated float64 // the slowdown up to which a cold backend gets more calls

	out, peak  int           // calls admitted and not ended: now, and at most since the last step
	progressed time.Duration // when a call last ended, or the first was admitted
	longest    time.Duration // the longest usual time among the calls admitted

	cuts  int
	cutAt time.Duration
	// regrowTo is half of the calls that led to the last cut. Up to it any success
	// counts, or a backend could be held at one call, and hardly warm up.
	regrowTo float64
}

func newRamp(probe result, usual time.Duration) *ramp {
	s := slowdown(probe, usual)
	return &ramp{limit: firstLimit, began: probe.end, stepped: probe.end, slowdown: s, tolerated: 1.5 * max(s, 1)}
}

// slowdown is 1 for a route whose usual time is not known.
func slowdown(r result, usual time.Duration) float64 {
	if usual == 0 {
		return 1
	}
	return float64(r.took()+timeNoise) / float64(usual+timeNoise)
}

func (r *ramp) admit(now, usual time.Duration) {
	if r.out == 0 {
		r.progressed = now
	}
	r.out++
	r.peak, r.longest = max(r.peak, r.out), max(r.longest, usual)
}

// advance takes the steps that are due. They go by the clock, since a slow
// route's calls end too seldom to drive them.
func (r *ramp) advance(now time.Duration) {
	for now-r.stepped >= rampStep && r.limit <= lastLimit && r.stepped-r.began < maxRamp {
		r.stepped += rampStep
		overdue := r.stepped-r.progressed > coldSlowdown*r.longest+rampStep
		warm := r.slowdown <= coldSlowdown && !overdue
		if unused := r.peak < int(r.limit); warm || unused && r.cuts == 0 || r.peak == 0 {
			r.limit *= 2
		}
		r.peak = r.out
	}
}

// finish notes a call's end. It reports a failure that is put down to the limit
// having been too high, and not to the backend.
func (r *ramp) finish(call result, usual time.Duration) (overshot bool) {
	r.advance(call.end)
	r.out--
	if call.outcome == Neutral {
		return false
	}
	r.progressed = call.end
	s := slowdown(call, usual)
	if call.outcome == Failure && s <= coldSlowdown {
		return false // a quick failure says nothing of the load
	}
	// One stray call must not make a warm backend look cold.
	r.slowdown += (min(s, 4*r.slowdown) - r.slowdown) / 8
	if call.outcome == Failure {
		return r.cut(call)
	}
	if s <= r.tolerated || r.limit < r.regrowTo {
		r.limit += 0.5
	}
	return false
}

// cut lowers the limit, once for all the calls that were in flight together.
func (r *ramp) cut(call result) bool {
	if call.start < r.cutAt {
		return true
	}
	if r.cuts == maxCuts || r.limit < 2 {
		return false
	}
	r.cuts++
	r.regrowTo = min(r.limit, float64(r.peak)) / 2
	r.limit, r.cutAt = max(r.regrowTo/2, 1), call.end
	r.tolerated *= 0.75
	return true
}
