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

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/wait"
)

const (
	// upkeepEvery is how often repeats and pending invalidations are looked at, while there are any.
	upkeepEvery = 50 * time.Millisecond
	// Every entry becomes unverified at once when Redis goes or comes back
	// empty, so only this many are reloaded a second.
	unverifiedReloads = 10
	// So it is when the whole cache is swept, where some entries are likely to be wrong.
	sweptReloads, sweptBurst = 20, 100

	maxSlides = 4096
	// A key whose answer could not be shared is loaded by each caller for this long.
	uncoalescedFor = 10 * time.Second
	maxKeysInSet   = 10_000
)

// Store is safe for concurrent use.
type Store struct {
	link *redisio.Link // nil without Redis
	log  *slog.Logger

	clock        clock
	memory       cache[*Entry]
	recent       *recentEntries
	uncoalesced  cache[struct{}]
	notInRedis   cache[struct{}] // see fetch.askedRedis
	nothingNewer cache[struct{}]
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
	// invalidated wakes upkeep.
	invalidated chan struct{}

	unsubscribe func()
	stopUpkeep  context.CancelFunc
	upkeepDone  sync.WaitGroup
}

// New starts a store of at most maxBytes in memory. link may be nil.
func New(link *redisio.Link, maxBytes int64, log *slog.Logger) *Store {
	s := &Store{
		link:         link,
		log:          log,
		clock:        clock{start: time.Now()},
		recent:       &recentEntries{seed: maphash.MakeSeed()},
		uncoalesced:  newKeySet(uncoalescedFor),
		notInRedis:   newKeySet(recheckRefusedAfter),
		nothingNewer: newKeySet(recheckRefusedAfter),
		repeats:      &repeats{due: map[moment]map[change]struct{}{}},
		flights:      flights{byKey: map[string]*flight{}},
		reloads:      rate.NewLimiter(unverifiedReloads, unverifiedReloads),
		sweptReloads: rate.NewLimiter(sweptReloads, sweptBurst),
		rechecks:     rate.NewLimiter(refusedRechecks, refusedRechecks),
		slides:       make(chan *Entry, maxSlides),
		invalidated:  make(chan struct{}, 1),
		unsubscribe:  func() {},
	}
	s.local, s.pending = newLocalInvalidations(&s.clock), &pendingInvalidations{clock: &s.clock}
	s.memory = newCache(&otter.Options[string, *Entry]{
		MaximumWeight:    uint64(maxBytes),
		OnAtomicDeletion: func(gone otter.DeletionEvent[string, *Entry]) { s.recent.remove(gone.Value) },
		Weigher:          func(_ string, e *Entry) uint32 { return uint32(min(e.weight(), math.MaxUint32)) },
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[string, *Entry]) time.Duration {
			return max(e.Value.keptUntil().sub(s.clock.now()), 1) // otter reads 0 as "for ever"
		}),
	})

	ctx, cancel := context.WithCancel(context.Background())
	s.stopUpkeep = cancel
	if link != nil {
		s.unsubscribe = link.Subscribe("tags", s.hear)
		s.roster.id = newID()
		s.roster.unsettled.Store(true)
		s.sign(ctx)
		s.upkeepDone.Go(func() { // apart, or a long report would make this instance look dead
			for wait.Sleep(ctx, reportEvery) {
				s.sign(ctx)
			}
		})
		s.upkeepDone.Go(func() {
			for wait.Sleep(ctx, reportEvery) {
				s.shareSlides(ctx)
				s.report(ctx)
			}
		})
	}
	s.upkeepDone.Go(func() { s.upkeep(ctx) })
	s.upkeepDone.Go(func() { s.forgetInvalidations(ctx) })
	return s
}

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
	return err
}

// Stats sizes a store at one moment.
type Stats struct {
	// Entries and Bytes are what memory holds.
	Entries int   `json:"entries"`
	Bytes   int64 `json:"bytes"`
	// Owed counts the invalidations that Redis has not confirmed.
	Owed int `json:"owed"`
}

// Stats does not call Redis.
func (s *Store) Stats() Stats {
	s.memory.CleanUp()
	return Stats{Entries: s.memory.EstimatedSize(), Bytes: int64(s.memory.WeightedSize()), Owed: s.pending.count()}
}

// upkeep sends the repeats that fall due, and the invalidations that Redis has
// missed. It sleeps while there are none.
func (s *Store) upkeep(ctx context.Context) {
	for wait.For(ctx, s.invalidated) && wait.Sleep(ctx, upkeepEvery) {
		s.invalidate(ctx, s.repeats.take(s.clock.now()))
		s.replay(ctx)
		if s.pending.count() > 0 || s.repeats.lastBefore(never) != 0 {
			wait.Wake(s.invalidated)
		}
	}
}

// forgetInvalidations applies old invalidations to every entry, so that they can be dropped.
func (s *Store) forgetInvalidations(ctx context.Context) {
	for wait.For(ctx, s.local.full) {
		s.local.rotateAfter(func() {
			for e := range s.memory.Values() {
				if !s.local.apply(e) {
					s.drop(e)
				}
			}
		})
	}
}
