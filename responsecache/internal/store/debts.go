package store

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	maxDebts = 65_536
	// flushFor is how long a shutdown waits for Redis to take what is owed.
	flushFor = 2 * time.Second
)

// debts is the log of invalidations that Redis has not confirmed. While a tag
// is in it, what Redis holds under that tag is not believed.
type debts struct {
	mu     sync.Mutex
	owed   map[change]debt
	serial uint64
}

type debt struct {
	serial  uint64 // of the latest invalidation
	overdue bool   // its writer has given up sending it
}

// incur logs changes. A full log is replaced by one debt for everything.
func (d *debts) incur(changes []change) (serial uint64, overflowed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.serial++
	for _, c := range changes {
		if len(d.owed) >= maxDebts {
			d.owed, overflowed = map[change]debt{}, true
			for _, t := range everything.Everywhere() {
				d.owed[change{tag: t}] = debt{serial: d.serial, overdue: true}
			}
		}
		d.owed[c] = debt{serial: d.serial, overdue: d.owed[c].overdue}
	}
	return d.serial, overflowed
}

func (d *debts) settle(b batch, serial uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range changesOf(b.tags, b.soft) {
		if d.owed[c].serial <= serial {
			delete(d.owed, c)
		}
	}
}

func (d *debts) postpone(b batch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range changesOf(b.tags, b.soft) {
		if owed, ok := d.owed[c]; ok {
			d.owed[c] = debt{serial: owed.serial, overdue: true}
		}
	}
}

// overdue lists the debts to replay in the partitions that can be reached.
func (d *debts) overdue(reachable *[partitions]bool) (changes []change, serial uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for c, owed := range d.owed {
		if owed.overdue && reachable[c.tag.Partition()] {
			changes = append(changes, c)
		}
	}
	return changes, d.serial
}

// against reports which kinds of debt stand against tags.
func (d *debts) against(tags []Tag) (hard, soft bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, t := range tags {
		hard = hard || d.owed[change{tag: t}].serial != 0
		soft = soft || d.owed[change{tag: t, soft: true}].serial != 0
	}
	return hard, soft
}

func (d *debts) count() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.owed)
}

func (s *Store) replay(ctx context.Context) {
	if s.debts.count() == 0 {
		return
	}
	var reachable [partitions]bool
	for p := range reachable {
		reachable[p] = s.link.Healthy(s.redisKey("v", Tag{byte(p)}))
	}
	if reachable == [partitions]bool{} {
		return
	}
	changes, serial := s.debts.overdue(&reachable)
	s.send(ctx, changes, serial, map[Tag]bump{})
}

// flush sends every repeat, due or not, and every debt.
func (s *Store) flush(ctx context.Context) error {
	s.invalidate(ctx, s.repeats.take(never))
	ctx, cancel := context.WithTimeout(ctx, flushFor)
	defer cancel()
	for s.replay(ctx); s.debts.count() > 0; s.replay(ctx) {
		select {
		case <-time.After(upkeepEvery):
		case <-ctx.Done():
			return fmt.Errorf("%d invalidations never reached Redis; other instances may serve the old values until they expire", s.debts.count())
		}
	}
	return nil
}
