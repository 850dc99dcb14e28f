package store

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/maypok86/otter/v2"
)

// cache is the part of otter that is used. With otter's own type in Store,
// every package that imports the gateway would compile its generic code again.
type cache[V any] interface {
	GetIfPresent(key string) (V, bool)
	Set(key string, value V) (V, bool)
	SetExpiresAfter(key string, after time.Duration)
	ComputeIfPresent(key string, change func(V) (V, otter.ComputeOp)) (V, bool)
	Invalidate(key string) (V, bool)
	Values() iter.Seq[V]
	EstimatedSize() int
	WeightedSize() uint64
	CleanUp()
}

// newCache returns a cache that does its upkeep as it is used. Waking a
// goroutine for that, once in a few reads, would cost more than the upkeep.
func newCache[V any](options *otter.Options[string, V]) cache[V] {
	options.Executor = func(work func()) { work() }
	c := otter.Must(options)
	c.StopAllGoroutines()
	return c
}

// newKeySet returns a set that forgets each key after a time.
func newKeySet(after time.Duration) cache[struct{}] {
	return newCache(&otter.Options[string, struct{}]{MaximumSize: maxKeysInSet, ExpiryCalculator: otter.ExpiryWriting[string, struct{}](after)})
}

// Peek returns key's copy in memory, fresh or not, unless it was invalidated.
// It calls Redis only for a copy from before a gap in the broadcasts.
func (s *Store) Peek(ctx context.Context, key string) Copy {
	now := s.clock.now()
	e := s.find(key, now)
	if e == nil {
		return Copy{}
	}
	valid := s.local.apply(e)
	if valid && s.link != nil && e.epoch.Load() != s.link.EpochAt(s.clock.start.Add(time.Duration(now))) {
		valid = s.recheck(ctx, e)
		now = s.clock.now()
	}
	if !valid {
		s.drop(e)
		return Copy{}
	}
	c := e.at(now)
	if s.local.lastAt() > now { // it may have ended e's freshness after the clock was read
		c = e.at(s.clock.now())
	}
	return c
}

// Count returns how many valid entries in memory carry one of tags. It looks at every entry.
func (s *Store) Count(tags []Tag) (n int) {
	wanted := map[Tag]bool{}
	for _, t := range tags {
		wanted[t] = true
	}
	for e := range s.memory.Values() {
		if slices.ContainsFunc(e.tags, func(t Tag) bool { return wanted[t] }) && s.local.apply(e) {
			n++
		}
	}
	return n
}

// peekAny returns the entry in memory under q's key, or else under one of its
// fallbacks. One that fits is put under q's key too, where the next Peek finds it.
func (s *Store) peekAny(ctx context.Context, q *Query) *Entry {
	if e := s.Peek(ctx, q.Key).Entry; e != nil {
		return e
	}
	for _, key := range q.Fallbacks {
		if e := s.Peek(ctx, key).Entry; e != nil {
			if q.fit(e) == Fits {
				e = e.cloneFor(q.Key)
				s.keep(e)
			}
			return e
		}
	}
	return nil
}

func (s *Store) epoch() uint64 {
	if s.link == nil {
		return 0
	}
	return s.link.Epoch()
}

// recheck asks Redis about invalidations that were not heard, and reports
// whether e is valid. If Redis cannot say, e is unverified.
func (s *Store) recheck(ctx context.Context, e *Entry) bool {
	epoch, current := s.epoch(), versions{}
	if _, err := s.readVersions(ctx, current, e.tags, e.Life.longest()); err != nil {
		e.unverified.Store(true)
		// The end of an outage starts a new epoch. After any other failure the next reader asks again.
		if slices.ContainsFunc(s.versionKeys(e.tags), func(key string) bool { return !s.link.Healthy(key) }) {
			e.epoch.Store(epoch)
		}
		return true
	}
	valid, unverified := current.check(e, s.clock.now())
	if !valid {
		e.appliedUntil.Store(invalid)
		return false
	}
	e.unverified.Store(unverified)
	e.epoch.Store(epoch)
	return true
}

// keep puts e in memory, and reports whether it is valid.
func (s *Store) keep(e *Entry) bool {
	if !s.local.apply(e) {
		return false
	}
	if e.keptUntil() > s.clock.now() {
		s.memory.Set(e.key, e)
	}
	return true
}

// drop removes e, but not an entry that has replaced it.
func (s *Store) drop(e *Entry) {
	s.memory.ComputeIfPresent(e.key, func(current *Entry) (*Entry, otter.ComputeOp) {
		if current == e {
			return nil, otter.InvalidateOp
		}
		return current, otter.CancelOp
	})
}
