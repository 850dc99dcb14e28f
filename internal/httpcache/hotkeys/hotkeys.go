// Package hotkeys finds the most requested keys in constant memory.
package hotkeys

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

const (
	counters = 128
	halfLife = 10 * time.Second
	// The clock is read once in this many requests.
	ageEvery = 64
)

// Sketch is a Misra-Gries summary whose counts halve every ten seconds. It
// holds every key that has more than 1/128 of the recent requests, and never
// counts too high. The zero Sketch is ready, and safe for concurrent use.
type Sketch struct {
	mu     sync.Mutex
	counts map[string]*counter
	seen   uint
	aged   time.Time
}

// counter keeps its place while it has credit, which requests for other keys
// use up. Its hits are not lowered by those, so a long tail does not hide them.
type counter struct{ credit, hits int }

// Key is one key and its recent requests.
type Key struct {
	Key   string
	Count int
}

// Add counts one request. It skips the count instead of waiting for the lock.
func (s *Sketch) Add(key string) {
	if !s.mu.TryLock() {
		return
	}
	defer s.mu.Unlock()
	if s.counts == nil {
		s.counts, s.aged = map[string]*counter{}, time.Now()
	}
	if s.seen++; s.seen%ageEvery == 0 {
		s.age()
	}
	switch c := s.counts[key]; {
	case c != nil:
		c.credit++
		c.hits++
	case len(s.counts) < counters:
		s.counts[key] = &counter{credit: 1, hits: 1}
	default:
		s.lower(func(c *counter) { c.credit-- })
	}
}

// Top returns the n hottest keys, hottest first.
func (s *Sketch) Top(n int) []Key {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.age()
	var keys []Key
	for key, c := range s.counts {
		keys = append(keys, Key{key, c.hits})
	}
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Key, b.Key)) })
	return keys[:min(max(n, 0), len(keys))]
}

func (s *Sketch) age() {
	if halvings := time.Since(s.aged) / halfLife; halvings > 0 {
		s.aged = time.Now()
		s.lower(func(c *counter) { c.credit, c.hits = c.credit>>halvings, c.hits>>halvings })
	}
}

func (s *Sketch) lower(by func(*counter)) {
	for key, c := range s.counts {
		if by(c); c.credit == 0 {
			delete(s.counts, key)
		}
	}
}
