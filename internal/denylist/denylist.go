// Package denylist keeps a list of clients to turn away, each for a time, the
// same on every instance of a fleet.
//
// Each instance holds the whole list, so a lookup needs no Redis. The list can
// be long, so Redis holds it with a log of its changes, which an instance reads
// and writes a page at a time. Package replica decides when.
package denylist

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/snowshed/snowshed/internal/replica"
	"github.com/snowshed/snowshed/redislink"
)

// removalLife is the least time for which a removal is remembered.
const removalLife = 24 * time.Hour

// ErrFull refuses an entry for a list that is full and does not evict.
var ErrFull = errors.New("the list is full")

// ID stands for a client. It does not reveal the key that it was made from.
type ID [16]byte

// IDOf returns the ID of a key within a scope. It allocates only for long keys.
func IDOf(scope, key string) ID {
	var room [256]byte
	sum := sha256.Sum256(append(append(append(room[:0], scope...), 0), key...))
	return ID(sum[:])
}

// Config configures a List.
type Config struct {
	// Link reaches the fleet. Default: none, and the list stays in this process.
	Link *redislink.Link
	// Key starts the list's Redis keys, after the link's prefix. It must hold a hash tag.
	Key string
	// Size bounds the entries, remembered removals included.
	Size int
	// Evict makes a full list drop the entries that end soonest. Default: it refuses new ones.
	Evict bool
}

// Entry is a client that is on the list.
type Entry struct {
	ID    ID
	Label string
	Left  time.Duration
}

// record is the latest decision about one client.
type record struct {
	version int64         // microseconds since 1970, or more, to follow the last version
	until   time.Duration // on the list's clock
	label   string
	removed bool
}

// List is this instance's copy. It is safe for concurrent use.
type List struct {
	cfg     Config
	started time.Time
	records *xsync.Map[ID, record]
	// lastEnd is when the last entry ends. After it a lookup needs no ID.
	lastEnd atomic.Int64

	mu       sync.Mutex // guards unshared and every change to records
	unshared map[ID]struct{}

	syncer   *replica.Syncer
	position position // only round uses it
}

// New returns an empty list. It hears from the fleet once Follow is called.
func New(cfg Config) *List {
	l := &List{cfg: cfg, started: time.Now(), records: xsync.NewMap[ID, record](), unshared: map[ID]struct{}{}}
	l.syncer = replica.New(replica.Config{
		Link: cfg.Link, Round: l.round, Idle: l.Empty,
		Concerns: func(notice string) bool { return notice == cfg.Key },
	})
	return l
}

// Follow reads the fleet's list, if Redis is healthy, and keeps up with it until Close.
func (l *List) Follow() { l.syncer.Start() }

// Close stops following, and tries once more to share what is unshared.
func (l *List) Close() { l.syncer.Close() }

func (l *List) now() time.Duration { return time.Since(l.started) }

// Empty reports that nobody is on the list. It may say false when nobody is.
func (l *List) Empty() bool {
	end := l.lastEnd.Load()
	if end != 0 && int64(l.now()) >= end {
		return l.lastEnd.CompareAndSwap(end, 0)
	}
	return end == 0
}

// Left returns how much longer id is on the list, or 0.
func (l *List) Left(id ID) time.Duration {
	if r, ok := l.records.Load(id); ok && !r.removed {
		return max(0, r.until-l.now())
	}
	return 0
}

// Add lists id for d, on this instance at once and on the others soon after.
func (l *List) Add(id ID, label string, d time.Duration) error {
	return l.decide(id, record{until: l.now() + d, label: label})
}

// Remove takes id off the list, even if this instance has not heard of it yet.
func (l *List) Remove(id ID) error {
	return l.decide(id, record{until: l.now() + removalLife, removed: true})
}

// Change runs an Add or a Remove between two exchanges with Redis, which orders
// it after all that the fleet has decided. It reports whether Redis has it.
func (l *List) Change(ctx context.Context, change func() error) (shared bool, err error) {
	return l.syncer.Change(ctx, change)
}

// Entries returns the clients on the list, sorted by label.
func (l *List) Entries() []Entry {
	var entries []Entry
	now := l.now()
	for id, r := range l.records.All() {
		if !r.removed && r.until > now {
			entries = append(entries, Entry{ID: id, Label: r.label, Left: r.until - now})
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Label, b.Label) })
	return entries
}

// Longest returns the n entries that have most time left, longest first, and how many there are in all.
func (l *List) Longest(n int) (entries []Entry, total int) {
	now := l.now()
	for id, r := range l.records.All() {
		if r.removed || r.until <= now {
			continue
		}
		total++
		left := r.until - now
		if at, _ := slices.BinarySearchFunc(entries, left, func(e Entry, left time.Duration) int { return cmp.Compare(left, e.Left) }); at < n {
			entries = slices.Insert(entries[:min(len(entries), n-1)], at, Entry{ID: id, Label: r.label, Left: left})
		}
	}
	return entries, total
}

func (l *List) decide(id ID, r record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	old, known := l.records.Load(id)
	if !known && !l.makeRoom() {
		return ErrFull
	}
	r.version = max(time.Now().UnixMicro(), old.version+1)
	if r.removed {
		r.until = max(r.until, old.until) // to outlast every copy of the entry
	}
	l.store(id, r)
	if l.cfg.Link != nil {
		l.unshared[id] = struct{}{}
		l.syncer.MergeSoon()
	}
	return nil
}

// store expects mu to be held.
func (l *List) store(id ID, r record) {
	l.records.Store(id, r)
	for end := l.lastEnd.Load(); !r.removed && end < int64(r.until); end = l.lastEnd.Load() {
		l.lastEnd.CompareAndSwap(end, int64(r.until))
	}
}

// makeRoom reports whether one more record fits. It frees up to an eighth of a
// full list at a time, so that a flood pays for one pass in many additions.
// It expects mu to be held.
func (l *List) makeRoom() bool {
	if l.records.Size() < l.cfg.Size {
		return true
	}
	type candidate struct {
		id    ID
		until time.Duration
	}
	var candidates []candidate
	now := l.now()
	for id, r := range l.records.All() {
		switch {
		case r.until <= now:
			candidates = append(candidates, candidate{id, 0})
		case r.removed:
			candidates = append(candidates, candidate{id, 1})
		case l.cfg.Evict:
			candidates = append(candidates, candidate{id, r.until})
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.until, b.until) })
	for _, c := range candidates[:min(len(candidates), l.cfg.Size/8+1)] {
		l.records.Delete(c.id)
		delete(l.unshared, c.id)
	}
	return len(candidates) > 0
}
