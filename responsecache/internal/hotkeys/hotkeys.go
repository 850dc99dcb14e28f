// Package hotkeys finds the most requested keys in constant memory.
package hotkeys

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

const (
	counters = 64
	halfLife = 10 * time.Second
	// The clock is read once in this many requests.
	ageEvery = 64
)

// Sketch is a Misra-Gries summary whose counts halve every ten seconds. It
// holds every key that has more than 1/64 of the recent requests, and never
// counts too high. The zero Sketch is ready, and safe for concurrent use.
type Sketch struct {
	mu     sync.Mutex
	counts map[string]*int
	seen   uint
	aged   time.Time
}

// Key is one key and its recent requests.
type Key struct {
	Key   string
	Count int
}

// Add counts one request. It skips the count sooner than wait for the lock.
func (s *Sketch) Add(key string) {
	if !s.mu.TryLock() {
		return
	}
	defer s.mu.Unlock()
	if s.counts == nil {
		s.counts, s.aged = map[string]*int{}, time.Now()
	}
	if s.seen++; s.seen%ageEvery == 0 {
		s.age()
	}
	switch count := s.counts[key]; {
	case count != nil:
		*count++
	case len(s.counts) < counters:
		s.counts[key] = new(1)
	default:
		s.lower(func(n int) int { return n - 1 })
	}
}

// Top returns the n hottest keys, hottest first.
func (s *Sketch) Top(n int) []Key {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.age()
	var keys []Key
	for key, count := range s.counts {
		keys = append(keys, Key{key, *count})
	}
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Key, b.Key)) })
	return keys[:min(max(n, 0), len(keys))]
}

func (s *Sketch) age() {
	if halvings := time.Since(s.aged) / halfLife; halvings > 0 {
		s.aged = time.Now()
		s.lower(func(n int) int { return n >> halvings })
	}
}

func (s *Sketch) lower(by func(int) int) {
	for key, count := range s.counts {
		if *count = by(*count); *count == 0 {
			delete(s.counts, key)
		}
	}
}
