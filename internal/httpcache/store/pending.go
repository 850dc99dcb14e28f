package store

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/wait"
)

const (
	maxPending = 65_536
	// flushFor is how long a shutdown waits for Redis to take the pending invalidations.
	flushFor = 2 * time.Second
)

// pendingInvalidations is the log of invalidations that Redis has not confirmed. While a tag
// is in it, what Redis holds under that tag is not believed.
type pendingInvalidations struct {
	clock *clock

	mu sync.Mutex
	// Each effect has its own limit, so that a flood of failed writes removes no copy.
	byEffect [effects]map[Tag]pendingEntry
}

type pendingEntry struct {
	logged  moment // of the tag's latest invalidation
	overdue bool   // its writer has given up sending it
}

// add logs changes. A full log is replaced by one invalidation of everything.
func (d *pendingInvalidations) add(changes []change) (logged moment, overflowed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	logged = d.clock.tick()
	for _, c := range changes {
		log := d.byEffect[c.effect]
		if log == nil {
			log = map[Tag]pendingEntry{}
			d.byEffect[c.effect] = log
		}
		if len(log) >= maxPending {
			clear(log)
			overflowed = true
			for _, t := range everything.Everywhere() {
				log[t] = pendingEntry{logged, true}
			}
		}
		log[c.tag] = pendingEntry{logged, log[c.tag].overdue}
	}
	return logged, overflowed
}

func (d *pendingInvalidations) confirm(changes []change, logged moment) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range changes {
		if log := d.byEffect[c.effect]; log[c.tag].logged <= logged {
			delete(log, c.tag)
		}
	}
}

func (d *pendingInvalidations) postpone(changes []change) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range changes {
		if found, ok := d.byEffect[c.effect][c.tag]; ok {
			d.byEffect[c.effect][c.tag] = pendingEntry{found.logged, true}
		}
	}
}

// overdue lists what to send again in the partitions that can be reached.
func (d *pendingInvalidations) overdue(reachable *[partitions]bool) (changes []change, now moment) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now = d.clock.tick()
	for e := range effects {
		for t, found := range d.byEffect[e] {
			if found.overdue && reachable[t.Partition()] {
				changes = append(changes, change{t, e, now.sub(found.logged)})
			}
		}
	}
	return changes, now
}

// against reports which effects are pending for any of tags.
func (d *pendingInvalidations) against(tags []Tag) (pending [effects]bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for e, log := range d.byEffect {
		for _, t := range tags {
			pending[e] = pending[e] || log[t].logged != 0
		}
	}
	return pending
}

func (d *pendingInvalidations) count() (n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, log := range d.byEffect {
		n += len(log)
	}
	return n
}

func (s *Store) replay(ctx context.Context) {
	if s.pending.count() == 0 {
		return
	}
	var reachable [partitions]bool
	for p := range reachable {
		reachable[p] = s.link.Healthy(s.redisKey("v", Tag{byte(p)}))
	}
	if reachable == [partitions]bool{} {
		return
	}
	changes, now := s.pending.overdue(&reachable)
	s.send(ctx, changes, now)
}

// flush sends every repeat, due or not, and every pending invalidation.
func (s *Store) flush(ctx context.Context) error {
	s.invalidate(ctx, s.repeats.take(never))
	ctx, cancel := context.WithTimeout(ctx, flushFor)
	defer cancel()
	for s.replay(ctx); s.pending.count() > 0; s.replay(ctx) {
		if !wait.Sleep(ctx, upkeepEvery) {
			return fmt.Errorf("%d invalidations never reached Redis; other instances may serve the old values for some seconds after it is back", s.pending.count())
		}
	}
	return nil
}
