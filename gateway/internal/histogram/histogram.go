// Package histogram counts durations in fixed buckets, without a lock.
package histogram

import (
	"sync/atomic"
	"time"
)

// bounds are the upper ends of the buckets.
var bounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond,
	50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second,
}

// Histogram is ready to use as its zero value.
type Histogram struct {
	buckets [len(bounds) + 1]atomic.Uint64
	Sum     Sum
}

// Add counts one duration.
func (h *Histogram) Add(d time.Duration) {
	bucket := 0
	for bucket < len(bounds) && d > bounds[bucket] {
		bucket++
	}
	h.buckets[bucket].Add(1)
	h.Sum.Add(d)
}

// Read returns how many durations there are, and how many are no longer than each bound.
func (h *Histogram) Read() (count uint64, within map[time.Duration]uint64) {
	within = make(map[time.Duration]uint64, len(bounds))
	for i := range h.buckets {
		if count += h.buckets[i].Load(); i < len(bounds) {
			within[bounds[i]] = count
		}
	}
	return count, within
}

// Sum adds up microseconds: nanoseconds would overflow within months on a busy route.
type Sum struct{ micros atomic.Int64 }

// Add rounds d to a microsecond.
func (s *Sum) Add(d time.Duration) {
	if d > 0 {
		s.micros.Add((d + time.Microsecond/2).Microseconds())
	}
}

// Seconds returns the sum.
func (s *Sum) Seconds() float64 { return float64(s.micros.Load()) / 1e6 }

// Duration returns the sum, which wraps around after 292 years.
func (s *Sum) Duration() time.Duration { return time.Duration(s.micros.Load()) * time.Microsecond }
