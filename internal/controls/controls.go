// Package controls keeps operators' decisions, such as "this route is off",
// the same on every instance of a fleet, and reports each change.
package controls

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/replica"
)

const (
	maxEntries = 256
	// maxRecords bounds decisions in force and remembered deletions together.
	maxRecords = 4 * maxEntries
)

var errFull = fmt.Errorf("controls: %d are in force already", maxEntries)

// Entry is one decision in force.
type Entry struct {
	Key, Value string
	// Until is when it ends, by this machine's clock. Zero: never.
	Until time.Time
}

// Config configures a Set.
type Config struct {
	// Link reaches the fleet. Default: none, and decisions stay in this process.
	Link *redisio.Link
	// Logger hears of a copy in Redis that cannot be read.
	Logger *slog.Logger
	// OnChange gets the entries in force, sorted by key, whenever they change. Calls
	// never overlap. It must not change the entries, or call the Set.
	OnChange func([]Entry)
}

// Set is this instance's copy of the decisions. It is safe for concurrent use.
type Set struct {
	records *replica.Set

	mu       sync.Mutex
	onChange func([]Entry) // nil after Close
	inForce  []Entry
	expiry   *time.Timer
}

// New returns a Set that, if Redis is healthy, already holds the fleet's
// decisions and has reported them to OnChange.
func New(cfg Config) *Set {
	s := &Set{onChange: cfg.OnChange}
	format := &replica.Document{Key: "controls", Log: cfg.Logger}
	s.records = replica.New(replica.Config{Link: cfg.Link, Format: format, Size: maxRecords, Changed: s.announce})
	s.records.Follow()
	return s
}

// Put sets key to value for ttl, or for good if ttl is 0. It applies here
// before Put returns. shared is as for replica.Set.Change.
func (s *Set) Put(ctx context.Context, key, value string, ttl time.Duration) (shared bool, err error) {
	if !utf8.ValidString(key) { // JSON would change it
		return false, fmt.Errorf("controls: %q is not valid UTF-8", key)
	}
	until := replica.Never
	if ttl > 0 {
		until = time.Now().Add(ttl)
	}
	return s.records.Change(ctx, func() error {
		if len(s.entries()) >= maxEntries && s.records.Left(key) == 0 {
			return errFull
		}
		return s.records.Put(key, value, until)
	})
}

// Delete ends the decision about key, in the way that Put began it.
func (s *Set) Delete(ctx context.Context, key string) (shared bool, err error) {
	return s.records.Change(ctx, func() error { return s.records.Remove(key) })
}

// Close stops the calls to OnChange and tries once more to share what is unshared.
func (s *Set) Close() {
	s.mu.Lock()
	s.onChange = nil
	s.mu.Unlock()
	s.announce() // which stops the timer
	s.records.Close()
}

func (s *Set) entries() (live []Entry) {
	for key, r := range s.records.All() {
		if r.Until.Equal(replica.Never) {
			r.Until = time.Time{}
		}
		live = append(live, Entry{Key: key, Value: r.Text, Until: r.Until})
	}
	slices.SortFunc(live, func(a, b Entry) int { return cmp.Compare(a.Key, b.Key) })
	return live
}

// announce reports a change, if there is one, and arranges to look again at the next expiry.
func (s *Set) announce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.expiry != nil {
		s.expiry.Stop()
	}
	if s.onChange == nil {
		return
	}
	live, next := s.entries(), replica.Never
	for _, e := range live {
		if !e.Until.IsZero() && e.Until.Before(next) {
			next = e.Until
		}
	}
	if next.Before(replica.Never) {
		s.expiry = time.AfterFunc(time.Until(next), s.announce)
	}
	if !slices.Equal(live, s.inForce) {
		s.inForce = live
		s.onChange(live)
	}
}
