// Package replica keeps a set that every instance holds in memory in step with
// the rest of the fleet. Operators' controls, bans and blocks are such sets.
//
// Redis holds one more copy, and each instance merges with that copy in both
// directions: after a change of its own, when it hears of another's, and every
// 700 ms in case it missed the broadcast. The later decision about a key wins
// and removals are remembered, so any copy, Redis's included, can be lost and
// written back from the others.
//
// This package decides when to merge. A set brings its stored format, as Config.Round.
package replica

import (
	"context"
	"sync"
	"time"

	"github.com/snowshed/snowshed/redislink"
)

// Topic is where a set's script broadcasts a notice of each change.
const Topic = "controls"

const (
	checkEvery = 700 * time.Millisecond
	// An idle set that hears broadcasts makes one check in idleChecks.
	idleChecks = 10
	// gather is the pause between merges, in which a flood's changes make up a batch.
	gather = 20 * time.Millisecond
	// maxRounds bounds a merge that a caller waits for. The rest follows in the background.
	maxRounds = 16
)

// Config describes a set.
type Config struct {
	// Link reaches the fleet. Default: none, and the set stays in this process.
	Link *redislink.Link
	// Round makes one call to Redis and takes in the reply. It reports whether
	// the two copies still differ. Rounds never overlap.
	Round func(context.Context) (more bool, err error)
	// Concerns reports whether a notice on Topic is about this set.
	Concerns func(notice string) bool
	// Idle reports whether the set is empty, and can be checked less often. Default: never.
	Idle func() bool
}

// A Syncer merges one set with Redis. It is safe for concurrent use.
type Syncer struct {
	cfg     Config
	merging sync.Mutex // held across calls to Redis
	wake    chan struct{}
	start   sync.Once
	stop    func()
}

// New does not call Redis.
func New(cfg Config) *Syncer {
	return &Syncer{cfg: cfg, wake: make(chan struct{}, 1), stop: func() {}}
}

// Start reads the fleet's set, if Redis is healthy, and keeps up with it until
// Close. Further calls do nothing.
func (s *Syncer) Start() {
	if s.cfg.Link == nil {
		return
	}
	s.start.Do(func() {
		ctx, cancel := context.WithCancel(context.Background())
		unsubscribe := s.cfg.Link.Subscribe(Topic, func(notice string) {
			if s.cfg.Concerns(notice) {
				s.MergeSoon()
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

// Close stops keeping up, and tries once more to share what Redis lacks.
func (s *Syncer) Close() {
	s.start.Do(func() {})
	s.stop()
}

// MergeSoon asks for a merge in the background. It never waits.
func (s *Syncer) MergeSoon() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Change runs change between two merges. The first orders it after all that
// the fleet has decided, whatever the clocks say. Change reports whether Redis
// has the result; if not, it spreads when Redis returns.
func (s *Syncer) Change(ctx context.Context, change func() error) (shared bool, err error) {
	reachable := s.merge(ctx)
	if err := change(); err != nil {
		return false, err
	}
	return reachable && s.merge(ctx), nil
}

func (s *Syncer) keepUp(ctx context.Context, inStep bool) {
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
			idle := s.cfg.Idle != nil && s.cfg.Idle()
			if idle && inStep && skipped < idleChecks && epoch == s.cfg.Link.Epoch() {
				continue
			}
		}
		skipped, epoch = 0, s.cfg.Link.Epoch()
		inStep = s.merge(ctx)
		select {
		case <-ctx.Done():
		case <-time.After(gather):
		}
	}
}

// merge reports whether this instance and Redis now hold the same.
func (s *Syncer) merge(ctx context.Context) bool {
	if s.cfg.Link == nil {
		return false
	}
	s.merging.Lock()
	defer s.merging.Unlock()
	for range maxRounds {
		if more, err := s.cfg.Round(ctx); err != nil || !more {
			return err == nil
		}
	}
	s.MergeSoon()
	return false
}
