// Package controls keeps operators' decisions, such as "this route is off",
// the same on every instance of a fleet.
//
// Each instance holds the whole set and Redis holds one more copy, through
// which they merge. The later decision about a key wins, and deletions are
// remembered, so any copy can be lost and written back from the others.
package controls

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/snowshed/snowshed/redislink"
)

const (
	maxEntries = 256
	maxText    = 512 // bytes in a key or a value
	checkEvery = 700 * time.Millisecond
	topic      = "controls"
)

var (
	errFull = fmt.Errorf("controls: %d are in force already", maxEntries)
	// ErrClosed refuses a change after Close.
	ErrClosed = errors.New("controls: closed")
)

// Entry is one decision in force.
type Entry struct {
	Key, Value string
	// Until is when it ends, by this machine's clock. Zero: never.
	Until time.Time
}

// Config configures a Set.
type Config struct {
	// Link reaches the fleet. Default: none, and decisions stay in this process.
	Link *redislink.Link
	// Logger hears of a copy in Redis that cannot be read. Default: silent.
	Logger *slog.Logger
	// OnChange gets every entry in force whenever they change, one call at a
	// time. It may call Entries but not Put, Delete or Close. Default: none.
	OnChange func([]Entry)
}

// Set is this instance's copy of the decisions. It is safe for concurrent use.
type Set struct {
	cfg     Config
	inForce atomic.Pointer[[]Entry]
	wake    chan struct{}
	stop    func()

	// exchanging is held across calls to Redis, and is taken before mu.
	exchanging sync.Mutex
	remote     remoteCopy

	mu     sync.Mutex
	ledger ledger
	clock  fleetClock
	expiry *time.Timer
	closed bool
}

// New returns a Set that, if Redis is healthy, already holds the fleet's
// decisions and has reported them to OnChange.
func New(cfg Config) *Set {
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	s := &Set{cfg: cfg, ledger: newLedger(), clock: localClock(), wake: make(chan struct{}, 1), stop: func() {}}
	s.inForce.Store(new([]Entry))
	if cfg.Link == nil {
		return s
	}
	ctx, cancel := context.WithCancel(context.Background())
	unsubscribe := cfg.Link.Subscribe(topic, func(notice string) {
		// The limiter shares the topic. Its notices hold a colon, and versions do not.
		if !strings.Contains(notice, ":") {
			s.checkSoon()
		}
	})
	s.exchange(ctx)
	var running sync.WaitGroup
	running.Go(func() { s.follow(ctx) })
	s.stop = sync.OnceFunc(func() {
		unsubscribe()
		cancel()
		running.Wait()
		s.exchange(context.Background())
	})
	return s
}

// Put sets key to value for ttl, or for good if ttl is 0. It applies here
// before Put returns. Shared reports whether Redis has it too; if not, it
// spreads when Redis returns. Without a Link, shared is always false.
func (s *Set) Put(ctx context.Context, key, value string, ttl time.Duration) (shared bool, err error) {
	if ttl < 0 {
		return false, fmt.Errorf("controls: ttl %v is negative", ttl)
	}
	if err := checkText("value", value); err != nil {
		return false, err
	}
	return s.decide(ctx, key, record{Value: value}, ttl)
}

// Delete ends the decision about key, even one that this instance has not
// heard of yet. Shared is as for Put.
func (s *Set) Delete(ctx context.Context, key string) (shared bool, err error) {
	return s.decide(ctx, key, record{Deleted: true}, 0)
}

// Entries returns the decisions in force, sorted by key.
func (s *Set) Entries() []Entry {
	return slices.Clone(*s.inForce.Load())
}

// Close stops the calls to OnChange and tries once more to share what is unshared.
func (s *Set) Close() {
	s.mu.Lock()
	s.closed = true
	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.mu.Unlock()
	s.stop()
}

func (s *Set) decide(ctx context.Context, key string, r record, ttl time.Duration) (shared bool, err error) {
	if key == "" {
		return false, errors.New("controls: key is empty")
	}
	if err := checkText("key", key); err != nil {
		return false, err
	}
	// Reading first orders this decision after all that Redis holds, whatever the clocks say.
	reachable := s.cfg.Link != nil && s.exchange(ctx)
	if err := s.applyHere(key, r, ttl); err != nil {
		return false, err
	}
	return reachable && s.exchange(ctx), nil
}

func (s *Set) applyHere(key string, r record, ttl time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	live := s.ledger.entries()
	replaces := slices.ContainsFunc(live, func(e Entry) bool { return e.Key == key })
	if !r.Deleted && !replaces && len(live) >= maxEntries {
		return errFull
	}
	r.Stamp = s.clock.now()
	if ttl > 0 {
		r.Until, r.deadline = r.Stamp+ttl.Microseconds(), time.Now().Add(ttl)
	}
	s.ledger.write(key, r)
	s.announce()
	return nil
}

// announce reports a change, if there is one, and arranges to look again at
// the next expiry. The caller holds mu.
func (s *Set) announce() {
	if s.closed {
		return
	}
	live := s.ledger.entries()
	if s.expiry != nil {
		s.expiry.Stop()
	}
	if next := firstExpiry(live); !next.IsZero() {
		s.expiry = time.AfterFunc(time.Until(next), func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.announce()
		})
	}
	if slices.Equal(live, *s.inForce.Load()) {
		return
	}
	s.inForce.Store(&live)
	if s.cfg.OnChange != nil {
		s.cfg.OnChange(slices.Clone(live))
	}
}

func firstExpiry(entries []Entry) (first time.Time) {
	for _, e := range entries {
		if !e.Until.IsZero() && (first.IsZero() || e.Until.Before(first)) {
			first = e.Until
		}
	}
	return first
}

func checkText(field, text string) error {
	if len(text) > maxText {
		return fmt.Errorf("controls: %s has %d bytes, and the limit is %d", field, len(text), maxText)
	}
	if !utf8.ValidString(text) {
		return fmt.Errorf("controls: %s is not valid UTF-8", field)
	}
	return nil
}
