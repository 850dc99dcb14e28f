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

// follows reports whether e began after earlier had ended.
func (e event) follows(earlier event) bool { return e.order > earlier.order && e.start >= earlier.end }

// history is a sample of a circuit's recent calls, from which blame is worked out.
type history struct {
	failures [keptFailures]event // a ring
	failed   int
	// successes has each source's latest, by hash, so a busy source cannot push out a quiet one.
	successes [keptSuccesses]success
}

type success struct {
	event
	stands bool // its source has not failed since
}

func (h *history) slot(s source) *success {
	return &h.successes[(s.route+s.caller>>8)%keptSuccesses]
}

func (h *history) addSuccess(e event) { *h.slot(e.source) = success{event: e, stands: true} }

// withdrawSuccess notes that s has failed, and reports whether it has been seen to succeed.
func (h *history) withdrawSuccess(s source) bool {
	latest := h.slot(s)
	if latest.order == 0 || latest.source != s {
		return false
	}
	latest.stands = false
	return true
}

func (h *history) withdrawAll() {
	for i := range h.successes {
		h.successes[i].stands = false
	}
}

func (h *history) succeedsOn(route id) bool {
	return slices.ContainsFunc(h.successes[:], func(s success) bool { return s.stands && s.route == route })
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
