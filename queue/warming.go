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
	limit float64 // at which calls first slowed down, or 0
}

// learnFromReopening takes slow first calls for the baseline. They are few, so
// cuts would not help, and would only keep the backend from warming up.
func (t *tuner) learnFromReopening(seen estimate) {
	if !t.warming.due {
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
	if w := &t.warming; w.limit > 0 && t.now.Before(w.until) && t.baseline.value > w.warm+math.Ln2 {
		return w.limit
	}
	return maxLimit
}
