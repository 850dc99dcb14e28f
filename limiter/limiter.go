package limiter

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/replica"
	"github.com/snowshed/snowshed/redislink"
)

const (
	defaultMaxKeys    = 100_000
	defaultMaxWaiters = 10_000
	maxGlobalBuckets  = 16_384
)

// Config says where buckets are shared and bounds the limiter's memory.
type Config struct {
	// Link is the way to Redis. Default: none, and every bucket is in memory.
	Link *redislink.Link
	// MaxKeys bounds the per-key buckets held in memory, and likewise the quotas'
	// counters, the counts of requests in flight, and the bans. Default 100000.
	MaxKeys int
	// MaxWaiters bounds the callers waiting in all lines together. Default 10000.
	MaxWaiters int
}

// Limiter holds the buckets of any number of rules. It is safe for concurrent use.
type Limiter struct {
	link       *redisio.Link
	maxWaiters int64
	started    time.Time

	ruleSeed, keySeed maphash.Seed

	// Global buckets have a table of their own, so that clients cannot crowd them out.
	buckets, global, counters, slots *table

	familiesMu sync.Mutex
	families   map[familyKey]*family

	bans    *replica.Set
	pardons *replica.Set // lifted bans whose keys have not been back yet
	space   space
	// behind says that some entry holds spending that Redis has not heard of.
	behind atomic.Bool
	// notices counts the broadcasts about clients. They share these counters, which costs only a needless call.
	notices [1024]atomic.Uint32
	resets  chan string // the suffixes of clients that some instance has reset

	waiters  atomic.Int64
	charging atomic.Int32 // the charges that are on their way to Redis
	// active holds the clients that have requests to report.
	active chan *spread
	// balancer is nil until Redis has been reached.
	balancer atomic.Pointer[balancer]
	// rationedUntil is when the link's last refusal for its budget stops counting.
	rationedUntil atomic.Int64

	closed     chan struct{}
	closeOnce  sync.Once
	background sync.WaitGroup
}

// New returns a Limiter. Close it before its Link.
func New(cfg Config) (*Limiter, error) {
	if cfg.MaxKeys < 0 {
		return nil, fmt.Errorf("limiter: MaxKeys must not be negative, got %d", cfg.MaxKeys)
	}
	if cfg.MaxWaiters < 0 {
		return nil, fmt.Errorf("limiter: MaxWaiters must not be negative, got %d", cfg.MaxWaiters)
	}
	link := (*redisio.Link)(cfg.Link)
	maxKeys := cmp.Or(cfg.MaxKeys, defaultMaxKeys)
	l := &Limiter{
		link:       link,
		maxWaiters: int64(cmp.Or(cfg.MaxWaiters, defaultMaxWaiters)),
		started:    time.Now(),
		ruleSeed:   maphash.MakeSeed(),
		keySeed:    maphash.MakeSeed(),
		buckets:    newTable(maxKeys),
		global:     newTable(maxGlobalBuckets),
		counters:   newTable(maxKeys),
		slots:      newTable(maxKeys),
		families:   map[familyKey]*family{},
		bans:       newBans(link, "{bans}", maxKeys),
		pardons:    newBans(link, "{pardons}", maxPardons),
		closed:     make(chan struct{}),
	}
	if l.link != nil {
		l.active, l.resets = make(chan *spread, maxQueued), make(chan string, maxResets)
		l.background.Go(l.followTraffic)
		unsubscribe := l.link.Subscribe(noticeTopic, l.hear)
		l.background.Go(func() {
			defer unsubscribe()
			l.keepRedisCurrent()
		})
	}
	return l, nil
}

// Close refuses those who wait and stops the background work. Rules still
// decide afterwards, but nobody waits in line.
func (l *Limiter) Close() {
	l.closeOnce.Do(func() { close(l.closed) })
	l.background.Wait()
	l.eachEntry((*entry).close)
	l.bans.Close()
	l.pardons.Close()
}

func (l *Limiter) isClosed() bool {
	select {
	case <-l.closed:
		return true
	default:
		return false
	}
}

func (l *Limiter) eachEntry(visit func(*entry)) {
	for _, t := range []*table{l.buckets, l.global, l.counters, l.slots} {
		for _, e := range t.index.All() {
			visit(e)
		}
	}
}

// fleet is the number of instances that share the limits.
func (l *Limiter) fleet() int {
	if l.link == nil {
		return 1
	}
	return max(1, l.link.FleetSize())
}

// now is the package's clock: every instant is a time since the limiter started.
func (l *Limiter) now() time.Duration { return time.Since(l.started) }
