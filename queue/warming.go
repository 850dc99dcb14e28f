package queue

import (
	"math"
	"time"
)

// maxWarming is how long a backend is expected to get quicker after an outage.
const maxWarming = 30 * time.Second

// warming follows a backend that has come back from an outage with empty caches.
type warming struct {
	due   bool // the next calls are the first after an outage
	until time.Time
	warm  float64 // the baseline from before
	limit float64 // the most calls at once that were not slowed
	found bool    // more calls than that have been
}

// learnFromReopening takes slow first calls for the baseline. They are few, so
// cuts would not help, and would only keep the backend from warming up.
func (t *tuner) learnFromReopening(seen estimate) {
	if w := &t.warming; !w.due {
		if w.found = w.found || seen.value > t.target(); !w.found {
			w.limit = max(w.limit, float64(t.window.peak))
		}
		return
	}
	if t.warming.due = false; seen.value > t.target()+math.Ln2 {
		b := &t.baseline
		t.warming = warming{until: t.now.Add(maxWarming), warm: b.value}
		b.estimate = estimate{seen.value, max(b.variance, 0.01)}
		b.proven, t.cuts = b.value, cuts{}
	}
}

// coldCeiling bounds growth while the backend gets quicker by itself, which would pass for room.
func (t *tuner) coldCeiling() float64 {
	if w := &t.warming; w.found && t.now.Before(w.until) && t.baseline.value > w.warm+math.Ln2 {
		return max(w.limit, 2)
	}
	return maxLimit
}
