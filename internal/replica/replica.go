// Package replica keeps a set of decisions the same on every instance of a
// fleet. Operators' controls, bans and blocks are such sets.
//
// Each instance holds the whole set, so a lookup needs no Redis. Redis holds one
// more copy, and each instance merges with that copy in both directions: after a
// change of its own, when it hears of another's, and every 700 ms in case it
// missed the broadcast. The later decision about a key wins and removals are
// remembered, so any copy, Redis's included, can be lost and written back from the others.
//
// A [Format] is how Redis holds its copy: as a [Log] or as a [Document].
package replica

import (
	"cmp"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/wait"
)

// removalLife is the least time for which a removal is remembered.
const removalLife = 24 * time.Hour

var (
	// ErrFull refuses a new key in a set that is full and does not evict.
	ErrFull = errors.New("the set is full")
	// Never is the Until of a decision that lasts for good. Only a Document can hold it.
	Never = time.Unix(1<<40, 0)
)

// Record is the latest decision about one key.
type Record struct {
	Text string
	// Until is when it ends, by this machine's clock.
	Until time.Time

	// version orders the decisions about a key. It is microseconds since 1970 on Redis's clock,
	// the one that all instances share, or more if that is needed to follow the last version.
	version int64
	// removed makes it the memory of a removal, which is kept until Until.
	removed bool
	// outlasts is when those that it replaced would have ended, as a time since the set
	// started. It is zero unless the record was decided here.
	outlasts time.Duration
}

// Config describes a set.
type Config struct {
	// Link reaches the fleet. Default: none, and the set stays in this process.
	Link   *redisio.Link
	Format Format
	// Size bounds the records, remembered removals included.
	Size int
	// Evict makes a full set drop the records that end soonest. Default: it refuses new ones.
	Evict bool
	// Changed is called after records may have changed, but not when one ends. Without
	// it, an empty set is checked less often.
	Changed func()
}

// Set is this instance's copy. It is safe for concurrent use.
type Set struct {
	cfg     Config
	started time.Time
	records *xsync.Map[string, Record]
	// lastEnd is when the last record ends, as a time since started.
	lastEnd atomic.Int64

	mu       sync.Mutex          // guards the next three fields, and every change to records
	unshared map[string]struct{} // the keys of the records that Redis may lack
	// skew is how many microseconds Redis's clock is ahead of ours, once knowsSkew.
	skew      int64
	knowsSkew bool

	merging sync.Mutex // held across calls to Redis
	wake    chan struct{}
	follow  sync.Once
	stop    func()
}

// New returns an empty set. It hears from the fleet once Follow is called.
func New(cfg Config) *Set {
	return &Set{
		cfg: cfg, started: time.Now(), records: xsync.NewMap[string, Record](), unshared: map[string]struct{}{},
		wake: make(chan struct{}, 1), stop: func() {},
	}
}

// Empty reports that no decision is in force, which spares a caller the work of
// finding a key. It may say false when none is.
func (s *Set) Empty() bool {
	end := s.lastEnd.Load()
	if end != 0 && int64(time.Since(s.started)) >= end {
		return s.lastEnd.CompareAndSwap(end, 0)
	}
	return end == 0
}

// Left returns how much longer the decision about key is in force, or 0.
func (s *Set) Left(key string) time.Duration {
	if r, ok := s.records.Load(key); ok && !r.removed {
		return max(0, time.Until(r.Until))
	}
	return 0
}

// All yields the decisions in force, in any order.
func (s *Set) All() iter.Seq2[string, Record] {
	return func(yield func(string, Record) bool) {
		now := time.Now()
		for key, r := range s.records.All() {
			if !r.removed && r.Until.After(now) && !yield(key, r) {
				return
			}
		}
	}
}

// Put decides on this instance at once, and on the others soon after.
func (s *Set) Put(key string, text string, until time.Time) error {
	return s.decide(key, Record{Text: text, Until: until})
}

// Remove ends the decision about key, even one that this instance has not heard of yet.
func (s *Set) Remove(key string) error {
	return s.decide(key, Record{Until: time.Now().Add(removalLife), removed: true})
}

func (s *Set) decide(key string, r Record) error {
	defer s.changed()
	s.mu.Lock()
	defer s.mu.Unlock()
	old, known := s.records.Load(key)
	if !known && !s.makeRoom() {
		return ErrFull
	}
	r.version = max(time.Now().UnixMicro()+s.skew, old.version+1)
	r.outlasts = max(old.outlasts, old.Until.Sub(s.started))
	if end := s.started.Add(r.outlasts); r.removed && end.After(r.Until) {
		r.Until = end // to outlast every copy of the decision
	}
	s.store(key, r)
	if s.cfg.Link != nil {
		s.unshared[key] = struct{}{}
		wait.Wake(s.wake)
	}
	return nil
}

func (s *Set) changed() {
	if s.cfg.Changed != nil {
		s.cfg.Changed()
	}
}

// store expects mu to be held.
func (s *Set) store(key string, r Record) {
	s.records.Store(key, r)
	until := int64(r.Until.Sub(s.started))
	for end := s.lastEnd.Load(); !r.removed && end < until; end = s.lastEnd.Load() {
		s.lastEnd.CompareAndSwap(end, until)
	}
}

// makeRoom reports whether one more record fits. It frees up to an eighth of a
// full set at a time, so that a flood pays for one pass in many additions.
//
// What has ended goes first. Removals follow, oldest first, and those made here last,
// since nobody else may know of them yet. It expects mu to be held.
func (s *Set) makeRoom() bool {
	if s.records.Size() < s.cfg.Size {
		return true
	}
	type candidate struct {
		key     string
		left    time.Duration
		version int64
	}
	var candidates []candidate
	now := time.Now()
	for key, r := range s.records.All() {
		switch left := r.Until.Sub(now); {
		case left > 0 && r.removed && r.outlasts == 0:
			candidates = append(candidates, candidate{key, 1, r.version})
		case left > 0 && r.removed:
			candidates = append(candidates, candidate{key, 2, r.version})
		case left <= 0 || s.cfg.Evict:
			candidates = append(candidates, candidate{key, left, r.version})
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.left, b.left), cmp.Compare(a.version, b.version))
	})
	for _, c := range candidates[:min(len(candidates), s.cfg.Size/8+1)] {
		s.records.Delete(c.key)
		delete(s.unshared, c.key)
	}
	return len(candidates) > 0
}
