package queue

import (
	"math"
	"time"
)

// baseline is the level of a backend that is not overloaded. Latency alone
// cannot tell an overload from queries that have become slower, so the baseline
// rises only on evidence: fewer calls at once were no quicker.
type baseline struct {
	estimate
	checked bool     // a dip has failed to lower it much since it was last guessed
	relief  estimate // how much dips have lowered the level lately
	// safeLimit is a limit at which dips were seen to help. Dips that other
	// instances do not join never help, and must not raise the baseline without end.
	safeLimit float64
	proven    float64 // its value after the last experiment
	cuts      cuts
}

func (b *baseline) sureRelief() float64 { return b.relief.value - math.Sqrt(b.relief.variance) }

// cuts follows a run of cuts of the limit.
type cuts struct {
	began     time.Time
	from      float64 // the limit before the first
	trusted   bool    // the baseline was, then
	windows   int
	peak      estimate // the highest level since
	peakAt    time.Time
	peakUsage float64
}

// learnUnloaded refines the baseline from a window in which the limit held nobody back.
func (t *tuner) learnUnloaded(seen estimate) {
	b := &t.baseline
	if bound := t.level.value + pLow*math.Sqrt(t.level.variance); bound < b.value-0.1 {
		b.estimate = estimate{t.level.value + math.Sqrt(t.level.variance), max(b.variance, t.level.variance)}
	}
	// The bound keeps the baseline from following an overload that builds up slowly.
	if t.window.full == 0 && t.pressure < 0.2 && t.level.value < b.proven+t.margin()+t.noise/4 && b.sureRelief() < t.margin()/3 {
		b.blend(seen)
		b.safeLimit = t.limit
		b.checked = b.checked || t.now.Sub(t.born) > dipEvery && t.pressure < 0.05
	}
	b.proven = min(b.proven, b.value+0.1)
}

// queriesGotSlower reports whether the level has jumped and then stayed where it
// was, though the limit has been cut by more than any overload would need. It
// then raises the baseline and takes the cuts back.
func (t *tuner) queriesGotSlower() bool {
	b, c := &t.baseline, &t.baseline.cuts
	margin := t.margin()
	excess := t.level.value - b.value - margin
	if c.from == 0 {
		*c = cuts{began: t.now, from: min(t.limit, float64(t.window.peak)), trusted: b.checked}
	}
	doubt := math.Sqrt(c.peak.variance + t.level.variance)
	if c.windows == 0 || t.level.value > c.peak.value+doubt {
		c.peak, c.peakAt, c.peakUsage, c.windows = t.level, t.now, max(t.usage, min(t.limit, 1)), 0
	}
	c.windows++
	quicker, fewer := c.peak.value-t.level.value, math.Log(c.peakUsage/max(t.usage, minLimit))
	switch {
	case !c.trusted, c.from < pFlatU, excess < pExcess+doubt, fewer < pOver, quicker+doubt > pFewer*fewer:
		return false
	case c.windows < 4, t.now.Sub(c.peakAt).Seconds() < max(pFlatT, pFlatN*t.latency):
		return false // other instances need time to make their cuts too
	}
	b.variance = max(b.variance, 0.01)
	t.setLimit(max(t.limit, c.from*pBack))
	b.value = t.level.value - t.margin()*pRoom
	b.proven, b.checked, b.cuts = b.value, false, cuts{}
	return true
}

// starved reports whether cuts have gone on for long without bringing the level down.
func (t *tuner) starved() bool {
	c := &t.baseline.cuts
	return c.from > 0 && t.now.Sub(c.began).Seconds() > pYieldAfter && t.limit < max(c.from*pStarve, 2*minLimit)
}

// learnFromDip takes in the level seen during a dip.
func (t *tuner) learnFromDip(seen estimate, d *dip) {
	b := &t.baseline
	margin := t.margin()
	relief, doubt := d.before.value-seen.value, seen.variance+d.before.variance
	seen.variance += 0.001
	if d.regular {
		b.relief.variance = min(b.relief.variance+0.01, 0.1)
		b.relief.blend(estimate{relief, doubt + 0.005})
		if d.tookPart {
			b.variance += pDrift
		}
		if b.relief.value > margin*2/3 || b.safeLimit == 0 {
			b.safeLimit = t.limit
		}
		b.safeLimit += min(t.limit-b.safeLimit, 0) / 4
	}

	if seen.value < b.value {
		far := b.value-seen.value > 0.1+pFar*math.Sqrt(seen.variance)
		if far {
			b.variance = max(b.variance, 4*seen.variance)
		}
		if d.tookPart {
			b.checked = !far
		}
		b.blend(seen)
		if far && d.tookPart {
			t.setLimit(max(d.low, t.limit*math.Exp(min(b.value+margin-d.before.value, 0))))
		}
		return
	}
	b.checked = b.checked || d.tookPart
	// A dip that begins while the level is far from its target shows little.
	steady := d.before.value < b.value+margin+pSteady+2*math.Sqrt(d.before.variance)
	switch {
	case !d.regular, !d.tookPart:
		return
	case d.starved:
		// The dip's level is what the other instances go by.
		gain := pHelped
		if relief < margin/2+math.Sqrt(doubt)/2 && (pPool == 0 || b.relief.value < margin/2) {
			gain = 0.9
		}
		b.value += gain * max(min(seen.value, d.before.value-margin*pYieldM)-b.value, 0)
		b.variance = max(b.variance, 0.01)
	case steady && t.limit <= pSafe*b.safeLimit:
		seen.value = min(seen.value, b.value+margin+math.Sqrt(seen.variance))
		if pYield > 0 && d.before.value > b.value+margin {
			b.expect(seen)
		}
		b.blend(seen)
	}
	b.proven = b.value
}
