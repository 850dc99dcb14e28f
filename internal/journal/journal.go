// Package journal keeps writes in Redis Streams until some instance of the
// fleet has applied them: at least once, and in order for each key.
//
// Each entry belongs to a lane, which has its own bounds and its own workers,
// and to a key, which may span lanes. A worker leases a key and gets the run of
// entries at the front of its queue. So a key that fails holds up only itself.
// A stream's consumer group could not do that: it hands out entries, not keys.
package journal

import (
	"cmp"
	"context"
	"log/slog"
	"net/url"
	"sync"
	"time"

	"github.com/snowshed/snowshed/redislink"
)

// MaxBatch is the most entries that one call of Apply can be given.
const MaxBatch = 1000

// Config configures a Journal.
type Config struct {
	Link *redislink.Link
	// Name tells this journal from others under the link's prefix.
	Name string
	// Batch is the most entries in one call of Apply. Default 1.
	Batch int
	// Every makes keys wait for its next multiple, to fill batches. Default: no wait.
	Every time.Duration
	// Merged says that a run is applied as one write, and so must never be split.
	Merged bool
	// RunDurability is how far the length of a run must have got before it is
	// applied. A Redis that forgot it would hand out a longer run in its place.
	RunDurability Durability
	// Apply carries out runs of one lane, each of another key. After a failure
	// it is called again with fewer runs, to find the one at fault.
	Apply func(ctx context.Context, lane string, runs []Run) Result
	// Workers is how many calls of Apply a lane may have at once on this instance.
	Workers func(lane string) int
	// Offers lists the lanes that this instance knows, and whatever else a
	// Result may name in Needs. Other lanes are left to instances that offer them.
	Offers func() []string
	// Logger hears of what is set aside, and of a Redis that could lose entries.
	Logger *slog.Logger
}

// A Journal is one instance's end of a journal. It is safe for concurrent use.
type Journal struct {
	cfg  Config
	link *redislink.Link
	log  *slog.Logger
	base string

	// stopping ends the claiming of work, and life the work under way.
	stopping, life context.Context
	stop, abort    context.CancelFunc
	running        sync.WaitGroup
	wake           chan struct{}
	barriers       barriers

	mu       sync.Mutex
	lanes    map[string]*lane
	view     view
	marked   map[int]time.Time // buckets seen to have a backlog, until a later poll
	doubtful []string          // entries that may be stored, though Append failed
	server   serverInfo
	// lastBacklog is when Redis last showed that anything waits.
	lastBacklog time.Time
}

// Open starts to replay whatever the journal holds.
func Open(cfg Config) *Journal {
	cfg.Batch = min(max(cfg.Batch, 1), MaxBatch)
	j := &Journal{
		cfg:    cfg,
		link:   cfg.Link,
		log:    cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)),
		base:   cfg.Link.Key("journal:v1:{" + url.QueryEscape(cfg.Name) + "}:"),
		wake:   make(chan struct{}, 1),
		lanes:  map[string]*lane{},
		marked: map[int]time.Time{},
	}
	j.life, j.abort = context.WithCancel(context.Background())
	j.stopping, j.stop = context.WithCancel(j.life)
	j.running.Go(j.watch)
	return j
}

// Shutdown waits for the calls of Apply under way. If ctx ends first, it
// cancels them, and another instance makes them again.
func (j *Journal) Shutdown(ctx context.Context) error {
	j.mu.Lock()
	j.stop() // under the lock, so that no worker starts after it
	j.mu.Unlock()
	defer j.abort()
	done := make(chan struct{})
	go func() {
		j.running.Wait()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
	}
	j.abort()
	select {
	case <-done:
		return nil
	case <-time.After(time.Second): // Apply ignores its context
		return ctx.Err()
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
