package topclients

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

const (
	// A Sampler keeps at least one event in each sampleGap, on average.
	sampleGap = 500 * time.Microsecond
	// span is how often it measures the rate of events.
	span = 100 * time.Millisecond
	// maxStride bounds how many events go unseen when a rush ends.
	maxStride = 32
)

// Sampler picks the events that are worth adding to a Table: all of them up to
// 4,000 a second, and beyond that a random 2,000 a second or more. The zero
// value is ready, and it is safe for concurrent use.
type Sampler struct {
	skipped atomic.Uint32 // for each event that is kept; one less than a power of two
	since   atomic.Int64
	events  atomic.Int64
}

// Skip reports whether to leave an event out. If not, call Weight.
func (s *Sampler) Skip() bool {
	skipped := s.skipped.Load()
	return skipped != 0 && rand.Uint32()&skipped != 0 //nolint:gosec // only a sample
}

// Weight returns how many events one that was not skipped stands for.
func (s *Sampler) Weight(now time.Duration) int64 {
	weight, since := int64(s.skipped.Load())+1, s.since.Load()
	events, elapsed := s.events.Add(weight), now-time.Duration(since)
	if elapsed < span || !s.since.CompareAndSwap(since, int64(now)) {
		return weight
	}
	s.events.Store(0)
	stride := uint32(1)
	for stride < maxStride && events >= 2*int64(stride)*int64(elapsed/sampleGap) {
		stride *= 2
	}
	if elapsed > 2*span { // the rush is over, and this client was no part of it
		stride, weight = 1, 1
	}
	s.skipped.Store(stride - 1)
	return weight
}
