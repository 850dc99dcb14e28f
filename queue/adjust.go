package queue

import "math"

// gain is the part of the level's error that one window corrects. A window's
// calls began under the last limit, so a whole correction would swing.
const gain = 0.4

// growth is what adjust remembers from one window to the next.
type growth struct {
	starting   bool // it has seen no overload yet, and doubles the limit
	mayRestart bool
	regrowTo   float64 // after timeouts, it doubles the limit up to this
	streak     float64 // how many windows in a row have shown no load
	wasSlow    bool    // the last window was above the target
}

// margin is how far the level may rise above the baseline. It is wider for a
// small limit, so that instances which share a backend tend to equal limits.
// It is wider for an unsure baseline, as too low a limit costs more than too high a one.
func (t *tuner) margin() float64 {
	starving := max(1-t.limit/0.2, 0) / 2
	return min(0.1+0.42/math.Sqrt(t.limit), 0.5) + starving + min(t.baseline.doubt(), 0.45)
}

func (t *tuner) target() float64 { return t.baseline.value + t.margin() }

// tolerance is a further margin while nobody is turned away and no dip has
// helped: a cut would then cost requests, and only perhaps gain speed.
func (t *tuner) tolerance() float64 {
	return 0.4 * max(1-2*max(t.pressure, t.baseline.sureRelief()/t.margin()), 0)
}

// adjust sets the limit from a window that is over.
func (t *tuner) adjust() {
	w := &t.window
	t.dip.windowsSince++
	t.addLoad(w, t.now)
	if w.timeouts >= w.levels.n { // or a stall, which has neither
		t.halve()
		return
	}
	seen := t.addLevels(w)
	t.learnFromWindow(seen)
	t.learnFromReopening(seen)
	if above := func(e estimate) bool { return e.value > t.target()+e.doubt()/2 }; t.starting && (above(seen) || above(t.level)) {
		t.starting, t.baseline.safeLimit = false, t.limit
	}

	t.restartIfMisled()

	// Trust a small sample in part, but wholly in what is too large to be noise.
	excess := seen.value - t.target() - t.tolerance()
	sure := math.Copysign(max(math.Abs(excess)-2.5*seen.doubt(), 0), excess)
	drift := max(0.05, t.pace/4)
	trust := drift / (drift + seen.variance)
	step := gain * (trust*excess + (1-trust)*sure)

	switch {
	case t.isCapped() && (sure <= 0 || t.starting):
		// That the backend is quick under a cap says nothing about the limit.
	case !t.isEnforced() && t.level.value > t.target():
		// The level comes from the slots in use, not from the limit.
		want := max(t.usage, 1) * math.Exp(t.target()-t.level.value)
		t.setLimit(t.limit + (want-t.limit)*trust/2)
	case t.limit < t.regrowTo && seen.value < t.target():
		t.regrow()
	case t.starting:
		t.raise(2)
	case excess < 0:
		t.grow(-step, trust)
	case t.pressure < 0.1 && (sure == 0 || w.peak < 4 || sure < 0.5 && !t.wasSlow):
		// One slow window is no reason to give up the headroom.
	case t.cutsDoNotHelp():
		t.acceptSlowerCalls()
	default:
		t.cut(step, sure)
	}
	t.wasSlow = excess > 0
}

// restartIfMisled starts again, once, if the limit stopped growing at once and
// calls have since proved to vary much: the first were likely quick by chance.
func (t *tuner) restartIfMisled() {
	t.mayRestart = t.mayRestart && t.isYoung() && t.limit < 4*t.firstLimit
	if t.mayRestart && !t.starting && t.pressure > 0.2 && t.noise.count >= 32 && t.noise.value > 0.5 {
		t.starting, t.mayRestart, t.cuts = true, false, cuts{}
		t.baseline.value = max(t.baseline.value, t.level.value)
		t.baseline.proven = t.baseline.value
	}
}

// raise multiplies the limit, up to some headroom above the slots in use.
func (t *tuner) raise(factor float64) {
	t.setLimit(max(t.limit, min(t.limit*factor, 3*float64(t.window.peak)+8, t.coldCeiling())))
}

// grow raises the limit by step, and faster while the backend shows no load.
func (t *tuner) grow(step, trust float64) {
	if t.level.value < t.target() {
		t.cuts = cuts{}
	}
	if t.streak += trust; t.level.value > t.baseline.value+t.margin()/2 || t.limit >= t.coldCeiling() {
		t.streak = 0
	}
	step /= math.Sqrt(min(2*t.limit, 1)) // a small part of a slot has few windows
	t.raise(min(math.Exp(max(step, (t.streak-1)/10)), 2))
}

func (t *tuner) regrow() {
	if t.setLimit(min(max(2*t.limit, 1), t.regrowTo)); t.limit >= min(t.regrowTo, t.ceiling) {
		t.regrowTo = 0
	}
}

func (t *tuner) cut(step, sure float64) {
	t.streak = 0
	t.regrowTo *= 0.8
	if sure > 0.3 || sure > 0 && t.pressure > 0.1 || t.pressure > 0.5 {
		t.dropHeadroom()
	}
	size := min(step+sure/4, 1.2)
	t.setLimit(t.limit * math.Exp(-size))
	t.level.variance += size * size / 2 // the level is meant to change
	if w := &t.window; step > 0.15 {
		t.settling = t.now.Add(duration(min(w.seconds/w.levels.n, 4*t.latency.value)))
	}
}

func (t *tuner) halve() {
	good := t.baseline.safeLimit
	if good == 0 {
		good = t.limit / 4
	}
	t.growth, t.cuts = growth{regrowTo: max(t.regrowTo, min(t.limit, good)/2)}, cuts{}
	t.dropHeadroom()
	t.setLimit(t.limit / 2)
}

func (t *tuner) dropHeadroom() { t.setLimit(min(t.limit, float64(max(t.window.peak, 1)))) }
