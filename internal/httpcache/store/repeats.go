package store

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/wait"
)

const (
	maxRepeats = 65_536
	// awaitRepeatsFor is how long a shutdown waits for repeats to fall due.
	awaitRepeatsFor = 3 * time.Second
	never           = moment(math.MaxInt64)
)

// repeats holds the invalidations that must fire a second time.
type repeats struct {
	mu    sync.Mutex
	due   map[moment]map[change]struct{}
	count int
	sweep moment // when the first pending invalidation of everything is due
}

// add schedules changes. When it is full, all that is scheduled is replaced
// by one invalidation of everything, at the latest of their times. It leaves
// the stale copies: those that had to go went with the first invalidation. The
// first such sweep keeps its time, or a lasting flood would put it off for ever.
func (r *repeats) add(changes []change, at moment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	at += moment(upkeepEvery) - at%moment(upkeepEvery)
	if r.count+len(changes) > maxRepeats {
		for due := range r.due {
			at = max(at, due)
		}
		if r.due[r.sweep] == nil {
			r.sweep = at
		}
		clear(r.due)
		r.count, changes = 0, changesOf(everything.Everywhere(), failed)
		r.put(changes, r.sweep)
	}
	r.put(changes, at)
}

func (r *repeats) put(changes []change, at moment) {
	if r.due[at] == nil {
		r.due[at] = map[change]struct{}{}
	}
	r.count -= len(r.due[at])
	for _, c := range changes {
		r.due[at][c] = struct{}{}
	}
	r.count += len(r.due[at])
}

func (r *repeats) take(now moment) (changes []change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for at, due := range r.due {
		if at <= now {
			for c := range due {
				changes = append(changes, c)
			}
			r.count -= len(due)
			delete(r.due, at)
		}
	}
	return changes
}

// lastBefore is the latest time before limit at which something is due, or 0.
func (r *repeats) lastBefore(limit moment) (last moment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for at := range r.due {
		if at < limit {
			last = max(last, at)
		}
	}
	return last
}

// awaitRepeats waits for the repeats that are due soon, since one sent early
// does not cover a replica's whole lag.
func (s *Store) awaitRepeats(ctx context.Context) {
	if s.link == nil {
		return
	}
	limit := awaitRepeatsFor
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	now := s.clock.now()
	wait.Sleep(ctx, s.repeats.lastBefore(now.add(limit)).sub(now))
}
