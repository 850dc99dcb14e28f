package tuner

import "math"

const (
	holdFor  = 2.5  // how long other instances get to make their cuts too; three times that after a timeout
	holdNear = 1.5  // a limit up to this many times the least one counts as held
	holdFade = 0.95 // what a window within the margin leaves of the least limit
	farOver  = 0.55 // a load this far beyond the margin is more than the instances' differences explain

	minDip, maxDip = 0.5, 8.0 // the bounds of a dip's length, which is a power of two
	dipLatencies   = 2        // so many typical calls, one after the other, must fit into a dip
	dipSlack       = 2.5      // a dip is shortened once it is this many times longer than that
	dipEvery       = 10       // lengths from one dip to the next; half as many while the baseline is unsure
	dipMargins     = 1.45     // a dip lowers the load by so many margins, so that it ends below the baseline
	unsureDepth    = 0.4      // the most of the limit that it leaves while the baseline is unsure
	dipEdge        = 0.22     // calls that begin in this part at either end do not measure it
	baselineErr    = 0.04     // the standard error down to which dips are averaged
	reliefSpan     = 4        // about so many dips give the relief
	provenGain     = 0.02     // how much of a higher limit one window proves
	creep          = 0.1      // how far a dip moves the baseline beyond what it has shown
)

// hold keeps cuts from going on when calls have become slower whatever the load.
// If the load falls from its peak under the least limit, they go on. If not, the baseline rises.
type hold struct {
	least, peak float64
	levels      mean    // of the calls that began under about the least limit
	since       float64 // when the first of them ended
	timedOut    bool
}

// noteGoodLimit takes the slots in use in a window that was within the margin.
func (t *Tuner) noteGoodLimit(used float64) {
	c := &t.control
	if t.limit > 2*c.hold.least { // nearer to it, one good window may be chance
		c.hold = hold{least: max(holdFade*c.hold.least, used/deepCut)}
	}
	if c.baseline.value < c.dip.provenBaseline+creep {
		c.dip.provenLimit += max(used-c.dip.provenLimit, 0) * provenGain
	}
}

func (t *Tuner) judgeHold() {
	c, h := &t.control, &t.control.hold
	load, stdErr := h.levels.value-c.baseline.value, t.levels.stdErr(h.levels.n)
	formerMargin := t.margin(max(h.least*deepCut, c.dip.provenLimit))
	switch {
	case h.levels.n < few:
	case h.peak-load > levelMove+stdErrs*stdErr:
		*h = hold{least: t.limit / deepCut, peak: load}
	case t.now-h.since < holdFor, h.timedOut && t.now-h.since < 3*holdFor:
	case load > formerMargin+farOver+stdErr:
		c.baseline, c.dip.provenBaseline, c.dip.sure, c.idle = mean{h.levels.value, few}, h.levels.value, false, idleWindows
		t.limit = max(t.limit, h.least*deepCut/2)
		*h = hold{least: t.limit / deepCut}
	default: // other instances may keep this level, so accept it and do not push it higher
		c.baseline = mean{max(c.baseline.value, h.levels.value-formerMargin), min(c.baseline.n, many)}
		*h = hold{least: h.least / holdNear}
	}
}

// dip lowers the limit for a moment, to measure the baseline again.
//
// If clocks are not set, each instance dips alone and sees the others' load. Were it
// to take that for the baseline, they would outbid each other without end. So a
// baseline is proven only while dips bring relief. An unproven one may rise until the
// limit is back where it was, and is taken back if the limit grows beyond that.
type dip struct {
	length, ends, depth         float64 // depth is the part of the limit that is left
	before, relief              float64 // the level before it, and how far dips have lowered that lately
	levels                      mean
	sure                        bool // nothing suggests that the baseline is too high
	provenLimit, provenBaseline float64
}

// dipped is the limit, or less during a dip.
func (t *Tuner) dipped() float64 {
	if t.now < t.control.dip.ends {
		return t.limit * t.control.dip.depth
	}
	return t.limit
}

func (t *Tuner) advanceDip(wall float64) {
	c, d := &t.control, &t.control.dip
	if t.now < max(d.ends+d.length, c.began+longCall) {
		return // the last dip's calls may still run, or the typical latency is not yet known
	}
	if d.levels.n > 0 {
		t.learnFromDip()
		d.levels = mean{}
	}
	// Powers of two, so that instances which disagree still share the longer dips.
	if need := dipLatencies * c.squares / c.latencies; d.length < need || d.length > need*dipSlack {
		d.length = min(max(math.Exp2(math.Ceil(math.Log2(need))), minDip), maxDip)
	}
	period, depth := dipEvery*d.length, math.Exp(-dipMargins*t.margin(t.limit))
	if !d.sure {
		period, depth = period/2, min(depth, unsureDepth)
	}
	if late := math.Mod(wall, period); late < dipEdge*d.length && c.idle < idleWindows && c.level < c.baseline.value+outlier {
		d.ends, d.depth, d.before = t.now-late+d.length, depth, c.level
	}
}

func (t *Tuner) learnFromDip() {
	d, b := &t.control.dip, &t.control.baseline
	margin, stdErr, seen := t.margin(t.limit), t.levels.stdErr(d.levels.n), d.levels.value
	b.n = min(b.n, max(t.levels.noise.value, leastNoise)/(baselineErr*baselineErr))
	differs := math.Abs(seen-b.value) > 2*math.Hypot(stdErr, t.levels.stdErr(b.n))
	d.sure = !differs || seen > b.value
	d.relief += (min(d.before-seen, 2*margin) - d.relief) / reliefSpan
	if d.relief > margin*2/3 && (t.limit <= d.provenLimit || b.value < d.provenBaseline+creep) {
		d.provenLimit, d.provenBaseline = t.limit, b.value
	}
	high := b.value + margin + stdErr
	if seen > b.value && (max(d.before, seen) > high+farOver || d.before > high+levelMove/2 && d.before-seen > margin/2+stdErr) {
		return // the dip met an overload, and need not have ended it
	}
	most := max(b.value, d.before-t.margin(d.provenLimit)) + creep
	if t.limit > d.provenLimit {
		most = max(d.provenBaseline+creep, b.value-creep)
	}
	if differs {
		b.n = min(b.n, d.levels.n/reliefSpan)
	}
	b.add(seen, d.levels.n)
	b.value = min(b.value, most)
}
