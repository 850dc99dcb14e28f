package bloom

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"log/slog"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
)

// Config configures a Filter. Package gateway checks it, and fills in the defaults of its own fields.
type Config struct {
	// Link reaches the fleet, and must be closed after the Filter. If it is nil, the filter is this process's alone.
	Link *redisio.Link
	// Name is what instances share the filter by.
	Name string
	// Capacity is how many ids it is sized for, and FalsePositives the share of missing ids that it then lets through.
	Capacity       int
	FalsePositives float64
	// RebuildEvery is how often it is built anew, which drops deleted ids.
	RebuildEvery time.Duration
	// IDs lists every id committed before the call, and stops when its context ends. An error discards the listing.
	IDs    func(context.Context) iter.Seq2[string, error]
	Logger *slog.Logger

	// forgetAfter is how long a silent instance is taken to be cut off, and
	// perhaps creating ids, before it is taken for dead. Default 5m.
	forgetAfter time.Duration
}

// Status describes a Filter as this instance last saw it.
type Status struct {
	// Complete is false while everything is let through.
	Complete bool
	// Building is true while some instance builds the next generation.
	Building bool
	// IDs is how many ids the current generation was built from.
	IDs int64
	// Bytes is the current generation's size.
	Bytes int
	// BuiltAt is when the current generation was finished. Zero: there is none.
	BuiltAt time.Time
	// Silent counts the instances whose leases have lapsed.
	Silent int
}

// store is where generations live: in memory, or in Redis.
type store interface {
	absent(context.Context, digest) bool
	add(context.Context, []digest)
	distrust(context.Context)
	status() Status
	// begin opens the next generation to additions, or returns errBusy.
	begin(context.Context, *build) error
	// finish merges the listed ids into it and makes it current.
	finish(ctx context.Context, listed *bitmap, count int64) error
	// end follows every begin, whatever came of it.
	end(context.Context)
	close()
}

// Filter answers whether an id is certain not to exist. It is safe for concurrent use.
type Filter struct {
	cfg   Config
	size  layout
	store store

	closed   context.Context
	close    context.CancelFunc
	stopped  chan struct{}
	building sync.Mutex

	mu         sync.Mutex
	distrustAt time.Time
}

// New returns a Filter and, unless the fleet has one already, starts to build it.
func New(cfg Config) (*Filter, error) {
	cfg.forgetAfter, cfg.Logger = cmp.Or(cfg.forgetAfter, 5*time.Minute), cfg.Logger.With("filter", cfg.Name)
	size, err := sized(cfg.Capacity, cfg.FalsePositives)
	if err != nil {
		return nil, fmt.Errorf("bloom: %w", err)
	}
	f := &Filter{cfg: cfg, size: size, store: &memoryStore{}, stopped: make(chan struct{})}
	if cfg.Link != nil {
		f.store = join(cfg)
	}
	f.closed, f.close = context.WithCancel(context.Background())
	go f.keepBuilt()
	return f, nil
}

// buildLimit ends a listing that hangs.
func (cfg Config) buildLimit() time.Duration { return max(cfg.RebuildEvery, time.Hour) }

// Absent reports whether id is certain not to exist in any spelling. It costs
// one call to Redis for each of its Keys, and up to three more for a word.
func (f *Filter) Absent(ctx context.Context, id string) bool {
	for _, key := range Keys(id) {
		if f.closed.Err() != nil || !f.store.absent(ctx, digestOf(key)) {
			return false
		}
	}
	return !f.mayBeAlias(ctx, id)
}

// Add records ids. Call it after they are committed and before their creation
// is acknowledged: once it returns, no instance calls them absent. If Redis
// cannot be reached that takes up to a second, once, even if ctx has ended.
func (f *Filter) Add(ctx context.Context, ids ...string) {
	if len(ids) == 0 {
		return
	}
	digests := make([]digest, len(ids))
	for i, id := range ids {
		digests[i] = digestOf(Key(id))
	}
	f.store.add(ctx, digests)
}

// Distrust is Add for an id that cannot be named: the whole fleet lets
// everything through until the filter has been rebuilt.
func (f *Filter) Distrust(ctx context.Context) { f.store.distrust(ctx) }

// DistrustAgain repeats Distrust after d, for a create that may commit that late.
func (f *Filter) DistrustAgain(d time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if at := time.Now().Add(d); at.After(f.distrustAt) {
		f.distrustAt = at
	}
}

// distrustIfDue does not wait for the time once the filter is closing.
func (f *Filter) distrustIfDue() {
	f.mu.Lock()
	due := !f.distrustAt.IsZero() && (time.Now().After(f.distrustAt) || f.closed.Err() != nil)
	if due {
		f.distrustAt = time.Time{}
	}
	f.mu.Unlock()
	if due {
		f.Distrust(context.Background())
	}
}

// Status makes no call to Redis.
func (f *Filter) Status() Status {
	status := f.store.status()
	status.Complete = status.Complete && f.closed.Err() == nil
	return status
}

// Close ends a build under way and leaves the fleet. An Add for a request that
// outlives it still reaches a healthy Redis.
func (f *Filter) Close() {
	f.close()
	<-f.stopped
	f.distrustIfDue()
	f.building.Lock()
	defer f.building.Unlock()
	f.store.close()
}
