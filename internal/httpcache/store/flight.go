package store

import (
	"errors"
	"sync"
)

// flight is one rebuild of a key, which other callers in the process wait for.
type flight struct {
	key   string
	since moment
	tags  []Tag
	// foundCopy is closed when the leader has put a stale copy in memory. Only the leader uses announced.
	foundCopy chan struct{}
	announced bool

	done     chan struct{}
	doneOnce sync.Once
	flightResult
}

// flightResult is how a flight ended. With no entry and no error, the leader's
// answer could not be shared.
type flightResult struct {
	entry  *Entry
	source Source // Joined, or Stored if the leader found the entry in Redis
	err    error
	// refused is the leader's rank, if err kept it from the source.
	refused *Rank
}

// lookAgain tells a waiter nothing, so it starts over.
var lookAgain = flightResult{err: errors.New("the rebuild's caller left")}

type flights struct {
	mu    sync.Mutex
	byKey map[string]*flight
}

// joinFlight returns the flight to wait for, or a new one to lead. A flight from
// before an invalidation is retired, and so is one that is overdue.
func (s *Store) joinFlight(q *Query) (f *flight, leads bool) {
	s.flights.mu.Lock()
	defer s.flights.mu.Unlock()
	f = s.flights.byKey[q.Key]
	if f != nil && s.clock.now().sub(f.since) < q.Patience && !s.local.invalidatedSince(f.tags, f.since) {
		return f, false
	}
	f = &flight{key: q.Key, since: s.clock.tick(), tags: q.tags, foundCopy: make(chan struct{}), done: make(chan struct{})}
	s.flights.byKey[q.Key] = f
	return f, true
}

// endFlight wakes f's waiters. Only its first call counts, and f may be nil.
func (s *Store) endFlight(f *flight, end flightResult) {
	if f == nil {
		return
	}
	f.doneOnce.Do(func() {
		s.flights.mu.Lock()
		if s.flights.byKey[f.key] == f {
			delete(s.flights.byKey, f.key)
		}
		s.flights.mu.Unlock()
		f.flightResult = end
		close(f.done)
	})
}
