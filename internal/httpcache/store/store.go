package store

import (
	"context"
	"hash/maphash"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"

	"github.com/snowshed/snowshed/redislink"
)

const (
	upkeepEvery = 50 * time.Millisecond
	// Every entry becomes unverified at once when Redis goes or comes back
	// empty, so only this many are reloaded a second.
	unverifiedReloads = 10
	// So it is when the whole cache is swept, where some entries are likely to be wrong.
	sweptReloads, sweptBurst = 20, 100

	maxSlides = 4096
	// A key whose answer could not be shared is loaded by each caller for this long.
	uncoalescedFor = 10 * time.Second
	maxUncoalesced = 10_000
)

// Store is safe for concurrent use.
type Store struct {
	link *redislink.Link // nil without Redis
	log  *slog.Logger

	clock       clock
	memory      cache[*Entry]
	recent      *recentEntries
	uncoalesced cache[struct{}]
	// notInRedis holds the keys that a refused caller has just looked for in vain.
	notInRedis   cache[struct{}]
	rechecks     *rate.Limiter
	roster       roster
	ledger       ledger
	local        *localInvalidations
	pending      *pendingInvalidations
	repeats      *repeats
	flights      flights
	reloads      *rate.Limiter
	sweptReloads *rate.Limiter
	slides       chan *Entry

	unsubscribe func()
	stopUpkeep  context.CancelFunc
	upkeepDone  sync.WaitGroup
}

// New starts a store of at most maxBytes in memory. link may be nil.
func New(link *redislink.Link, maxBytes int64, log *slog.Logger) (*Store, error) {
	s := &Store{
		link:         link,
		log:          log,
		clock:        clock{start: time.Now()},
		recent:       &recentEntries{seed: maphash.MakeSeed()},
		pending:      &pendingInvalidations{},
		repeats:      &repeats{due: map[moment]map[change]struct{}{}},
		flights:      flights{byKey: map[string]*flight{}},
		reloads:      rate.NewLimiter(unverifiedReloads, unverifiedReloads),
		sweptReloads: rate.NewLimiter(sweptReloads, sweptBurst),
		rechecks:     rate.NewLimiter(refusedRechecks, refusedRechecks),
		slides:       make(chan *Entry, maxSlides),
		unsubscribe:  func() {},
	}
	s.local = newLocalInvalidations(&s.clock)

	var err error
	s.memory, err = otter.New(&otter.Options[string, *Entry]{
		MaximumWeight:    uint64(maxBytes),
		Executor:         inline,
		OnAtomicDeletion: func(gone otter.DeletionEvent[string, *Entry]) { s.recent.remove(gone.Value) },
		Weigher:          func(_ string, e *Entry) uint32 { return uint32(min(e.weight(), math.MaxUint32)) },
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[string, *Entry]) time.Duration {
			return max(e.Value.keptUntil().sub(s.clock.now()), 1) // otter reads 0 as "for ever"
		}),
	})
	if err != nil {
		return nil, err
	}
	s.uncoalesced = newKeySet(maxUncoalesced, uncoalescedFor)
	s.notInRedis = newKeySet(maxRefusedKeys, recheckRefusedAfter)

	ctx, cancel := context.WithCancel(context.Background())
	s.stopUpkeep = cancel
	if link != nil {
		s.unsubscribe = link.Subscribe("tags", s.hear)
		s.roster.id = newID()
		s.roster.unsettled.Store(true)
		s.sign(ctx)
		s.upkeepDone.Go(func() { every(ctx, upkeepEvery, s.sign) })
		s.upkeepDone.Go(func() { every(ctx, reportEvery, s.report) })
	}
	s.upkeepDone.Go(func() { every(ctx, upkeepEvery, s.upkeep) })
	s.upkeepDone.Go(func() { s.forgetInvalidations(ctx) })
	s.upkeepDone.Go(func() { s.shareSlides(ctx) })
	return s, nil
}

// newKeySet returns a set that forgets each key after a time.
func newKeySet(size int, after time.Duration) cache[struct{}] {
	return otter.Must(&otter.Options[string, struct{}]{
		MaximumSize:      size,
		Executor:         inline,
		ExpiryCalculator: otter.ExpiryWriting[string, struct{}](after),
	})
}

// inline does otter's upkeep on the caller. Waking a goroutine for it, once in
// a few reads, costs more than the upkeep.
func inline(work func()) { work() }

// Shutdown stops the store after sending the pending
// invalidations. Its error counts those that could not be sent.
func (s *Store) Shutdown(ctx context.Context) error {
	s.awaitRepeats(ctx)
	s.stopUpkeep()
	s.upkeepDone.Wait()
	err := s.flush(ctx)
	if err == nil && s.link != nil {
		s.leaveRoster(ctx)
		s.report(ctx)
	}
	s.unsubscribe()
	s.memory.StopAllGoroutines()
	s.uncoalesced.StopAllGoroutines()
	s.notInRedis.StopAllGoroutines()
	return err
}

// Stats sizes the store at one moment.
type Stats struct {
	Entries, Pending int
	Bytes            int64
}

// Stats does not call Redis.
func (s *Store) Stats() Stats {
	return Stats{Entries: s.memory.EstimatedSize(), Bytes: int64(s.memory.WeightedSize()), Pending: s.pending.count()}
}

func (s *Store) upkeep(ctx context.Context) {
	s.invalidate(ctx, s.repeats.take(s.clock.now()))
	s.replay(ctx)
}

func every(ctx context.Context, interval time.Duration, work func(context.Context)) {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			work(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// forgetInvalidations applies old invalidations to every entry, so that they can be dropped.
func (s *Store) forgetInvalidations(ctx context.Context) {
	for {
		select {
		case <-s.local.full:
			s.local.rotateAfter(func() {
				for e := range s.memory.Values() {
					if !s.local.apply(e) {
						s.drop(e)
					}
				}
			})
		case <-ctx.Done():
			return
		}
	}
}
