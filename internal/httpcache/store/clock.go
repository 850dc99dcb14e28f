package store

import (
	"sync/atomic"
	"time"
)

// moment is monotonic time since the store started, small enough for an atomic.
type moment int64

func (m moment) add(d time.Duration) moment { return m + moment(d) }
func (m moment) sub(o moment) time.Duration { return time.Duration(m - o) }

type clock struct {
	start time.Time
	last  atomic.Int64
}

func (c *clock) now() moment { return moment(time.Since(c.start)) }

// tick is now, made later than every earlier tick, so that ticks order events.
func (c *clock) tick() moment {
	for {
		last := c.last.Load()
		if next := max(int64(c.now()), last+1); c.last.CompareAndSwap(last, next) {
			return moment(next)
		}
	}
}
