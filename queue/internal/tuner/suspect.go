package tuner

import "math"

const (
	shortSpan, longSpan = 0.5, 5.0 // what "lately" and "usually" mean

	surgeRatio  = 2     // so many times the usual traffic is a surge
	many, few   = 10, 5 // so many calls that agree are not chance; fewer will do where other signs are strong
	exceptEvery = 16    // a run of slow calls may have one quick call among so many
	runPerNoise = 8     // a short run needs so many more calls for each unit of noise
	rise        = 1.5   // the ratio of latencies that is one step up
	steepRise   = 4     // a single step that is suspect even in steady traffic
	crowdStep   = 0.75  // the rise of the crowd that goes with one step
	barStep     = 1.15  // the ratio between the latencies that outlasted tries
	hangAfter   = 1.0   // timeouts, and no completed call for this long, are a hang
	retryEvery  = 120   // how often timeouts beside quick calls start a trial; a hung third party is the likelier cause
)

// watch holds the counts that tell an open tuner when to search its history.
type watch struct {
	begun, lately, usually float64 // calls since the last tick, and calls a second
	usualRunning           float64
	timeouts               float64 // in about the last longSpan
	timeoutsInARow         int
	lastCompleted, retryAt float64
	hog                    uint64 // see NoteHog
}

func (w *watch) fade(elapsed float64, running int) {
	short, long := math.Exp(-elapsed/shortSpan), math.Exp(-elapsed/longSpan)
	w.lately = (w.lately + w.begun/shortSpan) * short
	w.usually = (w.usually + w.begun/longSpan) * long
	w.usualRunning += (float64(running) - w.usualRunning) * (1 - long)
	w.begun, w.timeouts = 0, w.timeouts*long
}

func (t *Tuner) hangs() bool {
	return t.watch.timeoutsInARow >= few && t.now-t.watch.lastCompleted > hangAfter
}

// isSilentSinceStart reports whether no call has completed lately, nor any but the first ones.
func (t *Tuner) isSilentSinceStart() bool {
	return t.watch.lastCompleted < min(t.firstCall+longSpan, t.now-hangAfter)
}

// look begins a trial if the history suggests an overload.
func (t *Tuner) look() {
	w, h := &t.watch, &t.history
	surge, timingOut := w.lately > surgeRatio*w.usually, w.timeouts > many
	switch {
	case t.hangs():
		t.beginTrial(mean{t.levels.usual, 1}, t.now, 0, false, 0)
		return
	case timingOut && t.trial.failed > 0 && t.now < t.trial.failed+retryEvery: // that trial was wrong
		t.beginTrial(t.trial.calm, t.now-shortSpan, 0, false, 0)
		return
	case !timingOut:
		w.retryAt = t.now + retryEvery
		if !t.isWary() && t.slots.crowd() < math.Sqrt(w.usualRunning)+1 {
			return
		}
	}
	hog := w.hog
	if hog != 0 && (timingOut || len(h.pick(t.now, 0, func(r *record) bool { return r.caller != hog && r.began > t.now-longSpan })) <= few) {
		hog = 0 // the others' calls cannot tell what it does
	}
	// Polls among the first calls would outnumber the calm ones. Only a large crowd justifies the bias,
	// and only after a second: until then the first calls are all that shows an overload.
	isFirstPoll := func(r *record) bool {
		return r.began < t.firstCall+startAlone && r.took > longCall && r.lasted > hangAfter && t.slots.crowd() > many
	}
	t.lookForStep(hog)
	for floor := 0.0; t.state != OnTrial && (floor == 0 || hog == 0); { // above a floor, a hog's slow calls would look like a climb
		// A surge on a slow route must not be compared with calls to a quick one.
		calls := h.pick(t.now, floor, func(r *record) bool { return (!surge || r.route.running > 0) && (floor > 0 || !isFirstPoll(r)) })
		if len(calls) <= many {
			return
		}
		bar := outlasted(calls, many)
		calm := t.beforeClimb(calls, bar, surge, floor == 0, timingOut && (floor == 0 || t.now > w.retryAt))
		if calm != nil && h.median(calm, took) > 2*floor {
			t.beginTrial(h.levelOf(calm, level), calls[max(len(calls)-3*many, len(calm))].began, floor, surge, hog)
			return
		}
		floor = 2 * max(bar, floor, slack)
	}
}

// lookForStep makes do with a short run of slow calls, after a hog's arrival or a stall at the start.
func (t *Tuner) lookForStep(hog uint64) {
	run, leastLead := min(roundCalls+int(runPerNoise*t.levels.noise.value), many), roundCalls
	keep := func(r *record) bool { return r.caller != hog && r.route.running > 0 }
	if t.isSilentSinceStart() {
		run, leastLead, keep = roundCalls, 1, func(r *record) bool { return r.route.running > few }
	} else if hog == 0 {
		return
	}
	calls := t.history.pick(t.now, 0, keep)
	calm, lead := beforeStep(calls, outlasted(calls, run)/(rise*rise))
	if lead >= leastLead {
		t.beginTrial(t.history.levelOf(calm, level), calls[max(len(calls)-3*many, len(calm))].began, 0, true, hog)
	}
}

// outlasted returns the highest latency that a run of the latest n calls has
// outlasted. It goes back from the newest, past calls that are too young to tell.
func outlasted(calls []*record, n int) float64 {
	for bar := slack; ; bar *= barStep {
		quick, slow, seen := 0, 0, 0
		for ; seen < len(calls) && slow < n; seen++ {
			if r := calls[len(calls)-1-seen]; r.took < bar {
				quick++
			} else if r.lasted >= bar {
				slow++
			}
		}
		if slow < n || quick*exceptEvery > seen {
			return bar / barStep
		}
	}
}

// beforeClimb returns the calm calls from before latency rose to bar along with the
// crowd, or nil if it did not. A backend that has merely become slower makes one step and
// stays there, so one step is suspect only with another sign. all says that there is no floor.
func (t *Tuner) beforeClimb(calls []*record, bar float64, surge, all, timingOut bool) []*record {
	h, crowdNow := &t.history, t.slots.crowd()
	grown := func(calm []*record) bool { return crowdNow > h.median(calm, crowd)+2*crowdStep }

	calm, lead := beforeStep(calls, bar/(rise*rise))
	leastLead := min(2+int(2*t.levels.noise.value), few) // the more calls vary, the more are quick by chance
	if ((surge || t.isWary()) && lead >= leastLead || timingOut && lead >= many) && grown(calm) {
		return calm
	}
	// A flood that meets the start leaves only a few calm calls, and a steady one is no surge for long.
	calm, lead = beforeStep(calls, outlasted(calls, 2*many)/(rise*rise))
	if all && len(calls) < 6*many && lead >= leastLead && calm[len(calm)-1].began < t.firstCall+startFor && grown(calm) {
		return calm
	}
	run := 3 * many
	if surge {
		run = few // one of many instances sees few calls before it is too late
	}
	calm, lead = beforeStep(calls, outlasted(calls, run)/steepRise)
	if (surge || all) && lead >= many && grown(calm) {
		return calm
	}

	// Two steps: from 80 ms among 8 calls to 130 ms among 14, say, and then to 200 ms among 22.
	calls, _ = beforeStep(calls, bar/rise)
	if len(calls) < 2*many {
		return nil
	}
	calm, middle := calls[:min(len(calls)/2, 3*many)], calls[len(calls)-(few+many)/2:]
	midTook, midCrowd := h.median(middle, took), h.median(middle, crowd)
	if h.median(calm, took)*rise < midTook && midTook*rise < bar &&
		h.median(calm, crowd)+crowdStep < midCrowd && midCrowd+crowdStep < crowdNow {
		return calm
	}
	return nil
}

// beforeStep returns the calls up to where those quicker than bar lead the others
// by most, and that lead. It returns none unless quick calls are rare after that.
func beforeStep(calls []*record, bar float64) (calm []*record, lead int) {
	quick, quickBefore := 0, 0
	for i, r := range calls {
		if r.took < bar {
			quick++
		}
		if ahead := 2*quick - (i + 1); ahead >= lead {
			calm, lead, quickBefore = calls[:i+1], ahead, quick
		}
	}
	if (quick-quickBefore)*exceptEvery/2 > len(calls)-len(calm) {
		return nil, 0
	}
	return calm, lead
}
