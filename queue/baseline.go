package queue

import "math"

// baseline is the level of a backend that is not overloaded. Latency alone
// cannot tell an overload from queries that have become slower, so the baseline
// rises only on evidence: fewer calls at once were no quicker.
type baseline struct {
	estimate
	relief float64 // how much dips have lowered the level lately
	dips   int     // how many in a row have left the baseline about where it was
	cut    cut
}

// cut follows a run of cuts of the limit.
type cut struct {
	windows      int
	from         float64 // the limit before the first
	usage        float64 // and the level, at the last comparison
	level        estimate
	helpedBefore bool
}

// learnUnloaded refines the baseline from a window in which the limit held nobody back.
func (t *tuner) learnUnloaded(seen estimate) {
	b := &t.baseline
	if t.pressure > 0.2 || t.window.unenforced && t.pressure > 0 {
		return
	}
	if seen.value < b.value {
		b.expect(seen)
	}
	if seen.value < b.value+t.margin()+2*math.Sqrt(seen.variance) {
		b.blend(seen)
	}
}

// cutsDoNotHelp reports whether the level has stayed up though far fewer calls
// run. It then raises the baseline, and takes the cuts back.
func (t *tuner) cutsDoNotHelp() bool {
	b, c := &t.baseline, &t.baseline.cut
	usage := min(t.usage, t.limit)
	c.windows++
	if c.windows == 1 {
		c.from = min(t.limit, float64(t.window.peak))
	}
	if c.windows <= 2 { // the first window has calls from before the change too
		c.usage, c.level = usage, t.level
		return false
	}
	fewer := math.Log(c.usage / usage)
	quicker := c.level.value - t.level.value
	doubt := math.Sqrt(c.level.variance + t.level.variance)
	if t.limit > minLimit && !(fewer >= max(0.6, 4*doubt)) {
		return false
	}
	if quicker > 0.3*fewer || quicker < -0.2-2*doubt {
		c.usage, c.level = usage, t.level
		return false
	}
	// Other instances may be what keeps the level up. Leave the rest to the next dip.
	b.variance = max(b.variance, 0.02)
	t.setLimit(max(t.limit, c.from))
	b.value = max(b.value, t.level.value-t.margin()*0.7)
	b.dips, b.cut = 0, cut{}
	return true
}

// learnFromDip takes in the level seen during a dip, and the one before it.
func (t *tuner) learnFromDip(seen, before estimate, tookPart bool) {
	b := &t.baseline
	margin := t.margin()
	relief := before.value - seen.value
	b.relief += (relief - b.relief) * 0.5 * 0.01 / (0.01 + seen.variance + before.variance)
	b.dips++

	switch {
	case seen.value < b.value:
		variance := b.variance
		if b.expect(seen); b.variance > variance {
			b.dips = 0
		}
	case !tookPart:
		return
	default:
		seen.value = min(seen.value, b.value+margin+2*math.Sqrt(seen.variance))
	}
	b.variance += pDrift
	seen.variance += 0.001
	b.blend(seen)
}
