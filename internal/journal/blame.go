package journal

import (
	"fmt"
	"time"
)

// A failure does not say whether the write is bad or the backend is down. It is
// held against the write only as far as other calls show the backend to work.
// With no such sign, a write is tried until it is too old. A part of a backend
// can be down too, such as one shard of ten, so "unavailable" is believed for a while.
const (
	strongBlame = 3 // other writes of its lane succeeded in the meantime
	weakBlame   = 1 // it is the only key that waits, and something else succeeded
	blameLimit  = 15

	// unavailableFor is that while.
	unavailableFor = 10 * time.Minute

	minRetry = 250 * time.Millisecond
	maxRetry = 30 * time.Second
)

// evidence is how a lane's latest writes went. A write's repeated failures count once.
type evidence struct {
	outcomes    [32]outcome
	next        int
	lastSuccess time.Time
}

type outcome struct {
	at        time.Time
	succeeded bool
}

func (e *evidence) record(succeeded bool) {
	now := time.Now()
	e.outcomes[e.next], e.next = outcome{now, succeeded}, (e.next+1)%len(e.outcomes)
	if succeeded {
		e.lastSuccess = now
	}
}

// sound reports whether three in four of the writes of the last period succeeded.
func (e *evidence) sound(period time.Duration) bool {
	var good, bad int
	for _, o := range e.outcomes {
		switch {
		case time.Since(o.at) >= period:
		case o.succeeded:
			good++
		default:
			bad++
		}
	}
	return good > 0 && good >= 3*bad
}

// failures is a run's record, which Redis keeps with its key. Its times are by Redis's clock.
type failures struct {
	blame       int
	first, last time.Time
}

func parseFailures(memo string) (f failures) {
	var first, last int64
	if _, err := fmt.Sscan(memo, &f.blame, &first, &last); err != nil {
		return failures{}
	}
	f.first, f.last = time.UnixMilli(first), time.UnixMilli(last)
	return f
}

func (f failures) String() string {
	if f.first.IsZero() {
		return ""
	}
	return fmt.Sprint(f.blame, f.first.UnixMilli(), f.last.UnixMilli())
}

// add counts a failure at now. only says that no other key waits in the lane.
func (f failures) add(now time.Time, result Result, e *evidence, only bool) failures {
	switch {
	case f.first.IsZero():
		e.record(false)
		f.first = now
	case result.Unavailable && now.Sub(f.first) < unavailableFor:
	case e.sound(now.Sub(f.last)):
		f.blame += strongBlame
	case only && !result.Unavailable && !result.Unexplained && (result.OthersSucceed || time.Since(e.lastSuccess) < now.Sub(f.first)):
		f.blame += weakBlame
	}
	f.last = now
	return f
}

// retryAfter grows with the blame, and with how long the run has been failing.
func (f failures) retryAfter() time.Duration {
	return min(max(minRetry<<(f.blame/strongBlame), f.last.Sub(f.first)/4), maxRetry)
}
