package replica

import (
	"context"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/wait"
)

const (
	// topic is where a Format broadcasts a notice of each change.
	topic      = "controls"
	checkEvery = 700 * time.Millisecond
	// An idle set that hears broadcasts makes one check in idleChecks.
	idleChecks = 10
	// gather is the pause between merges, in which a flood's changes make up a batch.
	gather = 20 * time.Millisecond
	// maxRounds bounds a merge that a caller waits for. The rest follows in the background.
	maxRounds = 16
	// page bounds the records that one call offers, and so its time in Redis.
	page = 128
)

// A Format is how Redis holds one set.
type Format interface {
	// exchange makes one call to Redis, which takes those of the offered records
	// that are newer than its own. Calls never overlap.
	exchange(ctx context.Context, cfg *Config, offer map[string]Record) (news, error)
	// concerns reports whether a broadcast is about this set.
	concerns(notice string) bool
}

// news is what Redis holds that an instance has not read yet.
type news struct {
	records map[string]Record
	// fromStart says that the reading has begun anew, so Redis may lack any record.
	fromStart bool
	more      bool  // another exchange is needed, whatever the set has to offer
	now       int64 // Redis's clock, in microseconds
}

// Follow reads the fleet's set, if Redis is healthy, and keeps up with it until
// Close. Further calls do nothing.
func (s *Set) Follow() {
	if s.cfg.Link == nil {
		return
	}
	s.follow.Do(func() {
		ctx, cancel := context.WithCancel(context.Background())
		unsubscribe := s.cfg.Link.Subscribe(topic, func(notice string) {
			if s.cfg.Format.concerns(notice) {
				wait.Wake(s.wake)
			}
		})
		inStep := s.merge(ctx)
		var running sync.WaitGroup
		running.Go(func() { s.keepUp(ctx, inStep) })
		s.stop = sync.OnceFunc(func() {
			unsubscribe()
			cancel()
			running.Wait()
			s.merge(context.Background())
		})
	})
}

// Close stops following, and tries once more to share what Redis lacks.
func (s *Set) Close() {
	s.follow.Do(func() {})
	s.stop()
}

// Change runs a Put or a Remove between two merges. The first orders it after
// all that the fleet has decided. Change reports whether Redis has the result;
// if not, it spreads when Redis returns. Without a Link, shared is always false.
func (s *Set) Change(ctx context.Context, change func() error) (shared bool, err error) {
	reachable := s.merge(ctx)
	if err := change(); err != nil {
		return false, err
	}
	return reachable && s.merge(ctx), nil
}

func (s *Set) keepUp(ctx context.Context, inStep bool) {
	tick := time.NewTicker(checkEvery)
	defer tick.Stop()
	var epoch uint64 // the link's, which changes when broadcasts may have been missed
	for skipped := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-tick.C:
			skipped++
			if idle := s.cfg.Changed == nil && s.Empty(); idle && inStep && skipped < idleChecks && epoch == s.cfg.Link.Epoch() {
				continue
			}
		}
		skipped, epoch = 0, s.cfg.Link.Epoch()
		inStep = s.merge(ctx)
		wait.Sleep(ctx, gather)
	}
}

// merge reports whether this instance and Redis now hold the same.
func (s *Set) merge(ctx context.Context) bool {
	if s.cfg.Link == nil {
		return false
	}
	s.merging.Lock()
	defer s.merging.Unlock()
	defer s.changed()
	for range maxRounds {
		offer := s.nextOffer()
		got, err := s.cfg.Format.exchange(ctx, &s.cfg, offer)
		if err != nil || !s.absorb(offer, got) {
			return err == nil
		}
	}
	wait.Wake(s.wake)
	return false
}

// nextOffer returns a page of the records that Redis may lack. Their versions mean nothing before the skew is known.
func (s *Set) nextOffer() map[string]Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	offer, now := map[string]Record{}, time.Now()
	for key := range s.unshared {
		switch r, _ := s.records.Load(key); {
		case !s.knowsSkew || len(offer) == page:
			return offer
		case r.Until.After(now):
			offer[key] = r
		case r.outlasts > now.Sub(s.started): // it has ended, and so must the one that it replaced
			r.Text, r.Until, r.removed = "", s.started.Add(r.outlasts), true
			offer[key] = r
			s.store(key, r)
		default:
			delete(s.unshared, key)
		}
	}
	return offer
}

// absorb takes in Redis's answer to an offer, and reports whether the two copies may still differ.
func (s *Set) absorb(offer map[string]Record, got news) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setSkew(got.now - time.Now().UnixMicro())
	for key, offered := range offer {
		if r, _ := s.records.Load(key); r.version == offered.version {
			delete(s.unshared, key)
		}
	}
	if got.fromStart {
		for key := range s.records.All() {
			s.unshared[key] = struct{}{}
		}
	}
	for key, theirs := range got.records {
		s.absorbRecord(key, theirs)
	}
	return got.more || len(s.unshared) > 0
}

// setSkew moves what was decided before Redis was first reached to Redis's clock. It expects mu to be held.
func (s *Set) setSkew(skew int64) {
	if !s.knowsSkew {
		for key, r := range s.records.All() {
			r.version += skew - s.skew
			s.records.Store(key, r)
		}
	}
	s.skew, s.knowsSkew = skew, true
}

// absorbRecord keeps the later of two decisions. If their versions are equal, Redis's
// wins, so that all instances pick the same. It expects mu to be held.
func (s *Set) absorbRecord(key string, theirs Record) {
	mine, known := s.records.Load(key)
	switch now := time.Now(); {
	case known && mine.version > theirs.version:
		s.unshared[key] = struct{}{}
		if !mine.Until.After(now) { // it has ended, and so must the older one
			s.store(key, Record{version: mine.version, Until: theirs.Until, removed: true})
		}
	case known && mine.version == theirs.version && mine.Text == theirs.Text && mine.removed == theirs.removed:
		delete(s.unshared, key)
	case known || theirs.Until.After(now) && s.makeRoom():
		delete(s.unshared, key)
		s.store(key, theirs)
	}
}
