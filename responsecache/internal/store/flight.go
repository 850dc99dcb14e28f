package store

import "sync"

// flight is one rebuild of a key, which other callers in the process wait for.
type flight struct {
	key   string
	since moment
	tags  []Tag
	// sighted is closed when the leader has put a stale copy in memory.
	sighted     chan struct{}
	sightedOnce sync.Once

	landed   chan struct{}
	landOnce sync.Once
	landing
}

// landing is how a flight ended. With neither field set, its answer was for
// the leader alone.
type landing struct {
	entry *Entry
	err   error
}

type flights struct {
	mu    sync.Mutex
	byKey map[string]*flight
}

// board returns the flight to wait for, or a new one to lead. A flight from
// before an invalidation is retired, and so is one that is overdue.
func (s *Store) board(q *Query) (f *flight, leads bool) {
	s.flights.mu.Lock()
	defer s.flights.mu.Unlock()
	f = s.flights.byKey[q.Key]
	if f != nil && s.clock.now().sub(f.since) < q.Patience && !s.marks.invalidatedSince(f.tags, f.since) {
		return f, false
	}
	f = &flight{key: q.Key, since: s.clock.tick(), tags: q.tags, sighted: make(chan struct{}), landed: make(chan struct{})}
	s.flights.byKey[q.Key] = f
	return f, true
}

// land wakes f's waiters. Only its first call counts, and f may be nil.
func (s *Store) land(f *flight, l landing) {
	if f == nil {
		return
	}
	f.landOnce.Do(func() {
		s.flights.mu.Lock()
		if s.flights.byKey[f.key] == f {
			delete(s.flights.byKey, f.key)
		}
		s.flights.mu.Unlock()
		f.landing = l
		close(f.landed)
	})
}

func (f *flight) announceCopy() {
	if f != nil {
		f.sightedOnce.Do(func() { close(f.sighted) })
	}
}
