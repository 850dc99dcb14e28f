package queue

import "time"

// standingAfter is both the wait that counts as long, and how long a line
// remembers that it was slow or that it grew.
const standingAfter = 100 * time.Millisecond

// A waiter's fate is decided exactly once, under Queue.mu.
type waiter struct {
	line         *line // nil once decided
	older, newer *waiter

	joined       time.Time
	wait         time.Duration
	servedBefore uint64 // Queue.served when it joined

	decided chan struct{}
	err     error // nil: it holds a slot
}

// line holds the waiters of one priority in order of arrival, and tells a
// burst from an overload. It forgets everything when it empties.
type line struct {
	oldest, newest *waiter
	length         int

	// excess is arrivals less those served. It keeps returning to its peak
	// unless the line is draining, whatever is refused or shed meanwhile.
	excess, peak int64
	formed       time.Time
	atPeak       time.Time // when excess was last seen at its peak
	slow         time.Time // when the oldest was last seen to have waited long
}

func (l *line) add(w *waiter) {
	w.line, w.older = l, l.newest
	if l.length == 0 {
		*l = line{oldest: w, formed: w.joined}
	} else {
		l.newest.newer = w
	}
	l.newest = w
	l.length++
}

func (l *line) remove(w *waiter) {
	if w.older == nil {
		l.oldest = w.newer
	} else {
		w.older.newer = w.newer
	}
	if w.newer == nil {
		l.newest = w.older
	} else {
		w.newer.older = w.older
	}
	w.line, w.older, w.newer = nil, nil, nil
	l.length--
}

func (l *line) noteArrival(now time.Time) {
	l.excess++
	if l.excess >= l.peak {
		l.peak, l.atPeak = l.excess, now
	}
}

func (l *line) noteServed() { l.excess-- }

// stands reports whether waits are long and the line is not draining. A line
// that has outlasted a whole wait is not draining fast enough to matter.
func (l *line) stands(now time.Time) bool {
	if l.length == 0 {
		return false
	}
	if now.Sub(l.oldest.joined) >= standingAfter {
		l.slow = now
	}
	if l.excess == l.peak {
		l.atPeak = now
	}
	recent := func(t time.Time) bool { return now.Sub(t) < standingAfter }
	return recent(l.slow) && (recent(l.atPeak) || now.Sub(l.formed) > l.oldest.wait)
}

// ends returns the waiters who would be served first and last.
func (l *line) ends(now time.Time) (first, last *waiter) {
	if l.stands(now) {
		return l.newest, l.oldest
	}
	return l.oldest, l.newest
}
