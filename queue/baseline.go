package queue

import (
	"math"
	"time"
)

// baseline is the level of a backend that is not overloaded. Any lower level
// lowers it. But a higher one may be an overload or calls that have become
// slower, so it rises only on evidence: fewer calls at once were no quicker.
// Weak evidence will not do, or instances would raise it in turn without end.
type baseline struct {
	estimate
	proven  float64  // its value after the last such evidence
	checked bool     // it is more than a guess
	relief  estimate // how much dips have lowered the level lately
	// safeLimit is a limit at which dips were seen to help. Above it they may
	// fail only because other instances do not join them.
	safeLimit float64
}

func (b *baseline) sureRelief() float64 { return b.relief.value - b.relief.doubt() }

func (t *tuner) learnFromWindow(seen estimate) {
	b := &t.baseline
	if t.starting && t.pressure > 0.2 {
		b.variance = max(b.variance, t.noise.value/min(t.noise.count+4, t.firstCalls()))
	}
	if noiseIsKnown := t.noise.count >= 32 || !t.isYoung(); noiseIsKnown && t.level.value+2.5*t.level.doubt() < b.value-0.1 {
		b.estimate = estimate{t.level.value + t.level.doubt(), max(b.variance, t.level.variance)}
	}
	if t.limit < 0.25 && t.isStarved() && t.now.Sub(t.cuts.began) > dipEvery {
		// With so few calls it measures few dips. It comes to accept the level that the others keep.
		b.value += max(t.level.value-0.8*t.margin()-b.value, 0) * t.pace / 8
	}
	// While all are served, calls are likely to be unloaded. The bound keeps the
	// baseline from following an overload that builds up slowly.
	allServed := t.window.full == 0 && t.pressure < 0.2
	if allServed && t.level.value < b.proven+t.margin()+t.noise.value/4 && b.sureRelief() < t.margin()/3 {
		b.blend(seen)
		b.safeLimit = t.limit
		b.checked = b.checked || !t.isYoung() && t.pressure < 0.05
	}
	b.proven = min(b.proven, b.value+0.1)
}

// learnFromQuietCall stands in for dips while the limit is not enforced.
func (t *tuner) learnFromQuietCall(level float64) {
	b := &t.baseline
	b.variance += 1e-4
	b.blend(estimate{level, t.noise.value})
	b.proven = b.value
}

func (t *tuner) learnFromDip(d *dip) {
	b, margin := &t.baseline, t.margin()
	seen := t.levelOf(&d.levels)
	relief := d.before.minus(seen)
	seen.variance += 0.001 // the backend itself varies
	if d.regular {
		b.relief.variance = min(b.relief.variance+0.01, 0.1)
		if relief.variance += 0.005; d.tookPart {
			b.relief.blend(relief)
		} else {
			b.relief.blend(estimate{relief.value, relief.variance + 0.05}) // perhaps nobody dipped
		}
		if b.relief.value > margin*2/3 || b.safeLimit == 0 {
			b.safeLimit = t.limit
		}
		b.safeLimit += min(t.limit-b.safeLimit, 0) / 4
	}
	far := seen.value < b.value-0.1-1.5*seen.doubt()
	if d.tookPart {
		b.checked = !far
		b.variance += 0.0005
	}

	switch {
	case far:
		b.variance = max(b.variance, 4*seen.variance)
		if b.blend(seen); d.tookPart {
			t.setLimit(t.limit * min(max(math.Exp(t.target()-d.before.value), d.depth), 1))
		}
	case seen.value < b.value:
		b.blend(seen)
	case d.regular && d.tookPart:
		t.raiseBaseline(d, seen, relief)
	}
}

func (t *tuner) raiseBaseline(d *dip, seen, relief estimate) {
	b, margin := &t.baseline, t.margin()
	switch {
	case d.starved:
		// The other instances go by this dip's level, so it is no excess to do the same.
		part := 0.2
		if relief.value < (margin+relief.doubt())/2 && (b.relief.value < margin/2 || relief.doubt() < 0.2) {
			part = 0.9
		}
		b.value += part * max(min(seen.value, d.before.value-0.9*min(margin, 0.5))-b.value, 0)
		b.variance = max(b.variance, 0.01)
	case d.before.value > t.target()+0.15+2*d.before.doubt():
		return // the dip began in an overload, and need not have ended it
	case t.limit > 1.3*b.safeLimit:
		return
	default:
		seen.value = min(seen.value, t.target()+seen.doubt())
		if d.before.value > t.target() {
			b.expect(seen)
		}
		b.blend(seen)
	}
	b.proven = b.value
}

// cuts follows a run of cuts of the limit.
type cuts struct {
	began   time.Time
	from    float64 // the slots in use before the first
	checked bool    // the baseline was, then

	helped bool // some have lowered the level

	// When the level was last seen to move.
	at      time.Time
	level   estimate
	usage   float64
	windows int    // since then
	calls   sample // the levels since then, of calls that ran among half as many or fewer
}

// cutsDoNotHelp comes before each cut. It reports whether the level has stayed
// up though far fewer calls run. That is known sooner than the next dip.
func (t *tuner) cutsDoNotHelp() bool {
	c := &t.cuts
	if c.began.IsZero() {
		*c = cuts{began: t.now, from: min(t.limit, float64(t.window.peak)), checked: t.baseline.checked}
	}
	quicker, fewer := c.level.minus(t.level), math.Log(c.usage/max(t.usage, minLimit))
	helped := c.windows > 0 && quicker.value > max(0.35*fewer, 0.5)+quicker.doubt()
	// With few slots a window has few calls, and a rise is likely to be noise.
	if c.windows == 0 || helped || quicker.value < -quicker.doubt() && t.usage >= min(3, c.usage/2) {
		c.at, c.level, c.usage, c.windows, c.calls = t.now, t.level, max(t.usage, min(t.limit, 1)), 0, sample{}
		c.helped = c.helped || helped
	} else if fewer >= math.Ln2 {
		c.calls.merge(t.window.levels)
	}
	c.windows++
	excess := t.level.value - t.target() - quicker.doubt()
	switch {
	case c.from < 1.5:
		return false // it may be one of many, whose own cuts cannot help
	case !c.checked && (fewer < 2*math.Ln2 || c.from < 4 || excess < 1):
		return false // against a baseline that is a guess, only a plain case counts
	case c.windows < 4, t.now.Sub(c.at).Seconds() < max(0.5, 5*t.holding.value):
		return false // other instances need time to make their cuts too
	case excess < 0.1, c.helped && excess < 0.3:
		return false
	}
	return fewer >= math.Ln2 && quicker.value+quicker.doubt() <= 0.35*fewer
}

// acceptSlowerCalls takes the cuts back. It leaves little room to grow until a dip agrees.
func (t *tuner) acceptSlowerCalls() {
	b := &t.baseline
	b.variance = max(b.variance, 0.01)
	t.setLimit(max(t.limit, t.cuts.from))
	if t.cuts.calls.n > 0 {
		t.level = t.levelOf(&t.cuts.calls) // the last window alone may have had one call
		t.level.blend(t.cuts.level)
	}
	b.value = t.level.value - 0.7*t.margin()
	b.proven, b.checked, t.cuts = b.value, false, cuts{}
}

// isStarved reports whether cuts have gone on for long, and deep.
func (t *tuner) isStarved() bool {
	c := &t.cuts
	return !c.began.IsZero() && t.now.Sub(c.began) > 3*time.Second && t.limit < max(c.from/2, 2*minLimit)
}
