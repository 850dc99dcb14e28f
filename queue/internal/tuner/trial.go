package tuner

import "math"

const (
	trialShare = 0.8  // times the crowd is a trial's limit
	leastRound = 0.25 // the least time of a round, which the queue absorbs
	roundCalls = 3    // its least number of calls
	roundErr   = 0.25 // noisy calls must be more, until this is their standard error
	mostTrial  = 10.0 // the longest time of a trial
	levelMove  = 0.3  // a change of level that matters
	stdErrs    = 1.5  // so many standard errors beyond that make it certain enough
)

// trial finds out whether fewer calls at once are quicker. It may need more than
// one round, as other instances use the room that it makes until they notice too.
type trial struct {
	from, to                float64 // the calls that began between these are the ones to beat
	calm                    mean    // the level before the climb
	began, round, failed    float64 // when it began, this round did, and it found nothing (or 0)
	hog                     uint64  // if not 0, only other callers' calls are judged
	rounds, played, running int     // running is the number of calls when it began
}

// isWary reports whether a trial has found nothing a moment ago.
func (t *Tuner) isWary() bool { return t.trial.failed > 0 && t.now < t.trial.failed+longSpan }

func (t *Tuner) beginTrial(calm mean, from, floor float64, surge bool, hog uint64) {
	rounds := 1
	if t.isWary() {
		rounds, calm.value = min(2*t.trial.rounds+1, many), min(calm.value, t.trial.calm.value)
	} else if hog != 0 {
		rounds = many // its calls may be long, and load the backend until they end
	} else if surge {
		rounds = 2
	}
	t.trial = trial{from: from, to: t.now, hog: hog, running: t.slots.running, began: t.now, calm: calm, round: t.now, rounds: rounds}
	t.state, t.floor, t.lastFull, t.watch.retryAt = OnTrial, floor, t.now, t.now+retryEvery
	t.limit = max(trialShare*t.slots.crowd(), 1)
}

func (t *Tuner) judgeTrial() {
	tr, tooLong := &t.trial, t.now-t.trial.began > mostTrial
	if t.hangs() || t.isShadow() || tooLong && t.watch.lastCompleted < tr.began {
		t.beginLimit()
		return
	}
	before, _ := t.levelBetween(tr.from, tr.to, levelSoFar)
	after, known := t.levelBetween(tr.round, math.Inf(1), level)
	known = known && after.n >= roundCalls && (after.n >= many || t.levels.stdErr(after.n) < roundErr)
	if !tooLong && (!known || t.now-tr.round < leastRound) {
		return
	}
	relief, stdErr := before.value-after.value, math.Hypot(t.levels.stdErr(before.n), t.levels.stdErr(after.n))
	stillSlow := after.value > tr.calm.value+2*levelMove+t.levels.stdErr(tr.calm.n)
	switch {
	case relief > levelMove+stdErrs*stdErr:
		// The calm calls may have been quick by chance, and these may still have met some load.
		tr.calm.add(min(after.value, tr.calm.value+2*levelMove), roundCalls)
		t.beginLimit()
	case t.floor == 0 && t.watch.timeouts > few:
		t.beginLimit() // calls that timed out may still be at work, and hide the relief
	case !tooLong && relief > levelMove && t.now-tr.round < hangAfter: // more calls may settle it
	case !tooLong && tr.played+1 < tr.rounds && (tr.hog == 0 || stillSlow):
		if tr.hog != 0 && (relief < 0 || before.n < roundCalls) { // the load had yet to peak
			tr.from, tr.to = tr.round, t.now
		}
		tr.round, tr.played = t.now, tr.played+1
	default:
		tr.failed = t.now
		t.reopen(tr.began)
	}
}

// levelBetween returns the level of the calls that began in a span. It is
// known once half have ended, and half of the first few: the first to end are the quickest.
func (t *Tuner) levelBetween(from, to float64, of func(*record) float64) (m mean, known bool) {
	h := &t.history
	calls := h.pick(t.now, t.floor, func(r *record) bool {
		return (t.trial.hog == 0 || r.caller != t.trial.hog) && r.began >= from && r.began < to
	})
	if len(calls) == 0 {
		return m, false
	}
	first := calls[:min(len(calls), few)]
	firstAreKnown := !math.IsInf(h.median(first, took), 1) || first[0].began < t.now-longCall
	return h.levelOf(calls, of), firstAreKnown && !math.IsInf(h.median(calls, took), 1)
}
