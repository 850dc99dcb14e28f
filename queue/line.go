package queue

import (
	"iter"
	"math/bits"
	"time"
)

// standingAfter is both the wait that counts as long, and how long a line
// remembers that it was slow or that it grew.
const standingAfter = 100 * time.Millisecond

// A waiter's fate is decided exactly once, under Queue.mu.
type waiter struct {
	list         *waiters // nil once decided
	older, newer *waiter

	call    call
	name    string // its caller's
	class   int
	resumes *Slot // set if it waits in Slot.Resume, and then it is in no line

	joined       time.Time
	wait         time.Duration
	servedBefore uint64 // Queue.served when it joined

	recheck <-chan time.Time
	decided chan struct{}
	err     error // nil: it holds a slot
}

// waiters is a list in order of arrival.
type waiters struct {
	oldest, newest *waiter
	length         int
}

func (l *waiters) add(w *waiter) {
	w.list, w.older = l, l.newest
	if l.length == 0 {
		l.oldest = w
	} else {
		l.newest.newer = w
	}
	l.newest = w
	l.length++
}

func (l *waiters) remove(w *waiter) {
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
	w.list, w.older, w.newer = nil, nil, nil
	l.length--
}

// line holds the waiters of one priority, by how heavy their callers are, and
// tells a burst from an overload. It forgets everything when it empties.
type line struct {
	classes  [weightClasses]waiters
	occupied uint32 // a bit for each class that has waiters
	length   int

	// excess is arrivals less those served. It keeps returning to its peak
	// unless the line is draining, whatever is refused or shed meanwhile.
	excess, peak int64
	formed       time.Time
	atPeak       time.Time // when excess was last seen at its peak
	slow         time.Time // when the oldest was last seen to have waited long
}

func (l *line) add(w *waiter) {
	if l.length == 0 {
		*l = line{formed: w.joined}
	}
	l.classes[w.class].add(w)
	l.occupied |= 1 << w.class
	l.length++
}

func (l *line) remove(w *waiter) {
	l.classes[w.class].remove(w)
	if l.classes[w.class].length == 0 {
		l.occupied &^= 1 << w.class
	}
	l.length--
}

// lightestFirst yields the classes that have waiters.
func (l *line) lightestFirst() iter.Seq[*waiters] {
	return func(yield func(*waiters) bool) {
		for left := l.occupied; left != 0 && yield(&l.classes[bits.TrailingZeros32(left)]); {
			left &= left - 1
		}
	}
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
	var oldest *waiter
	for class := range l.lightestFirst() {
		if oldest == nil || class.oldest.joined.Before(oldest.joined) {
			oldest = class.oldest
		}
	}
	if now.Sub(oldest.joined) >= standingAfter {
		l.slow = now
	}
	if l.excess == l.peak {
		l.atPeak = now
	}
	recent := func(t time.Time) bool { return now.Sub(t) < standingAfter }
	return recent(l.slow) && (recent(l.atPeak) || now.Sub(l.formed) > oldest.wait)
}

// first returns the next waiter that may have a slot, if any. It looks at a few
// of each class only: those whom fairness holds back gather in the heavy ones.
func (l *line) first(newestFirst bool, allowed func(call) bool) *waiter {
	for class := range l.lightestFirst() {
		w := class.oldest
		if newestFirst {
			w = class.newest
		}
		for range min(class.length, 4) {
			switch {
			case allowed(w.call):
				return w
			case newestFirst:
				w = w.older
			default:
				w = w.newer
			}
		}
	}
	return nil
}

// last returns the waiter who would be served last. The line must not be empty.
func (l *line) last(now time.Time) *waiter {
	heaviest := &l.classes[bits.Len32(l.occupied)-1]
	if l.stands(now) {
		return heaviest.oldest
	}
	return heaviest.newest
}
