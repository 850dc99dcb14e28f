package breaker

import "time"

// successes counts a closed circuit's successes, in the same buckets of time as
// gobreaker counts its failures. Telling gobreaker of each one would cost a
// healthy call two locks and two readings of the clock.
type successes struct {
	since  time.Duration
	newest int64 // the number of the latest bucket
	counts [bucketsPerWindow]int
}

// advance empties the buckets that have left the window, and returns the latest.
func (s *successes) advance(now, window time.Duration) *int {
	due := int64((now - s.since) / max(window/bucketsPerWindow, 1))
	for s.newest = max(s.newest, due-bucketsPerWindow); s.newest < due; {
		s.newest++
		s.counts[s.newest%bucketsPerWindow] = 0
	}
	return &s.counts[s.newest%bucketsPerWindow]
}

func (s *successes) add(now, window time.Duration) { *s.advance(now, window)++ }

func (s *successes) total(now, window time.Duration) (n int) {
	s.advance(now, window)
	for _, count := range s.counts {
		n += count
	}
	return n
}
