package breaker

import (
	"slices"
	"time"
)

const (
	keptFailures  = 32
	keptSuccesses = 64
)

// event is one call's source and times.
type event struct {
	source
	order      uint64 // its place among the calls that have ended, from 1
	start, end time.Duration
}

func (e event) took() time.Duration { return e.end - e.start }

// history is a sample of a circuit's recent calls, from which blame is worked out.
type history struct {
	failures [keptFailures]event // a ring
	failed   int
	// successes has each source's latest, by hash, so a busy source cannot push out a quiet one.
	successes   [keptSuccesses]success
	trustedFrom uint64 // successes of a lower order prove nothing
}

type success struct {
	event
	withdrawn bool // its source has failed since
}

func (h *history) slot(s source) *success {
	return &h.successes[(s.route+s.caller>>8)%keptSuccesses]
}

func (h *history) addSuccess(e event) { *h.slot(e.source) = success{event: e} }

// withdrawSuccess notes that s has failed, and reports whether it has ever been seen to succeed.
func (h *history) withdrawSuccess(s source) bool {
	latest := h.slot(s)
	if latest.order == 0 || latest.source != s {
		return false
	}
	latest.withdrawn = true
	return true
}

func (h *history) addFailure(e event) {
	h.failures[h.failed%keptFailures] = e
	h.failed++
}

// failuresSince returns the failures that ended at or after t, oldest first.
func (h *history) failuresSince(t time.Duration) []event {
	failures := make([]event, 0, keptFailures)
	for i := max(h.failed-keptFailures, 0); i < h.failed; i++ {
		if e := h.failures[i%keptFailures]; e.end >= t {
			failures = append(failures, e)
		}
	}
	return failures
}

// witness returns the latest success that shows the suspects to be failing alone.
//
// A success among the failures shows that. So does one from before them, if it
// is newer than any of the suspects' own and nobody else has failed since.
func (h *history) witness(suspects group, failures []event, notBefore time.Duration) (latest event, found bool) {
	if len(failures) == 0 {
		return event{}, false
	}
	var theirs event
	for _, s := range h.successes {
		switch {
		case suspects.has(s.source):
			if s.order > theirs.order {
				theirs = s.event
			}
		case s.order > max(latest.order, h.trustedFrom) && !s.withdrawn && s.end >= notBefore && suspects.canTell(s.source):
			latest = s.event
		}
	}
	switch {
	case latest.order == 0:
		return event{}, false
	case latest.follows(failures[len(failures)/2]):
		return latest, true
	case !slices.ContainsFunc(failures, func(f event) bool { return f.caller != latest.caller }):
		// One caller, such as a load balancer, is all the traffic. Its past says little of the present.
		return event{}, false
	}
	othersFailed := slices.ContainsFunc(h.failures[:], func(f event) bool { return f.order > latest.order && !suspects.has(f.source) })
	return latest, latest.follows(theirs) && !othersFailed
}

// follows reports whether e began after earlier had ended.
func (e event) follows(earlier event) bool { return e.order > earlier.order && e.start >= earlier.end }
