// Package controls keeps operators' decisions, such as "this route is off",
// the same on every instance of a fleet.
//
// There are few of them, so Redis holds them as one JSON document, the ledger,
// which an instance reads and replaces whole. Package replica decides when.
package controls

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/snowshed/snowshed/internal/replica"
	"github.com/snowshed/snowshed/redislink"
)

const (
	maxEntries = 256
	maxText    = 512 // bytes in a key or a value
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
	// Logger hears of a copy in Redis that cannot be read. Default slog.Default().
	Logger *slog.Logger
	// OnChange gets every entry in force whenever they change, one call at a
	// time. It may call Entries but not Put, Delete or Close. Default: none.
	OnChange func([]Entry)
}

// Set is this instance's copy of the decisions. It is safe for concurrent use.
type Set struct {
	cfg     Config
	inForce atomic.Pointer[[]Entry]
	syncer  *replica.Syncer
	remote  remoteCopy // only round uses it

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
		cfg.Logger = slog.Default()
	}
	s := &Set{cfg: cfg, ledger: newLedger(), clock: localClock()}
	s.inForce.Store(new([]Entry))
	s.syncer = replica.New(replica.Config{Link: cfg.Link, Round: s.round, Concerns: isVersion})
	s.syncer.Start()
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
	s.syncer.Close()
}

func (s *Set) decide(ctx context.Context, key string, r record, ttl time.Duration) (shared bool, err error) {
	if key == "" {
		return false, errors.New("controls: key is empty")
	}
	if err := checkText("key", key); err != nil {
		return false, err
	}
	return s.syncer.Change(ctx, func() error { return s.applyHere(key, r, ttl) })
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
