package journal

import (
	"cmp"
	"context"
	"log/slog"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
)

// MaxBatch is the most entries that one call of Apply can be given.
const MaxBatch = 1000

// Config configures a Journal.
type Config struct {
	Link *redisio.Link
	// Name tells this journal from others under the link's prefix.
	Name string
	// Batch is the most entries in one call of Apply. Default 1.
	Batch int
	// Every makes keys wait for its next multiple, to fill batches. Default: no wait.
	Every time.Duration
	// Merged says that a run is applied as one write, and so must never be split.
	Merged bool
	// Once reports whether the entry with this data must not be applied twice.
	// It needs a Batch of 1. Default: every entry can be repeated.
	Once func(data []byte) bool
	// Ready reports whether such an entry of a lane is worth risking now. Default: it is.
	Ready func(lane string) bool
	// Terms are a lane's now, and zero for one that takes no entries.
	Terms func(lane string) Terms
	// Apply carries out runs of one lane, each of another key. After a failure
	// it is called again with fewer runs, to find the one at fault.
	Apply func(ctx context.Context, lane string, runs []Run) Result
	// Workers is the most calls of Apply that a lane may have at once on this instance.
	Workers func(lane string) int
	// Offers lists the lanes that this instance knows, and whatever else a
	// Result may name in Needs. Other lanes are left to instances that offer them.
	Offers func() []string
	// Logger hears of what is set aside or lost, and of why entries are refused.
	Logger *slog.Logger
}

// A Journal is one instance's end of a journal. It is safe for concurrent use.
type Journal struct {
	cfg  Config
	link *redisio.Link
	log  *slog.Logger
	base string

	// stopping ends the claiming of work, and life the work under way.
	stopping, life   context.Context
	stop, abort      context.CancelFunc
	running          sync.WaitGroup
	wake, newVerdict chan struct{}
	// skew is how many microseconds Redis's clock is ahead of ours, with the time that a call takes to get there.
	skew atomic.Int64
	// refusals are why lanes take no entries, as last logged. Only the poll uses them.
	refusals map[string]string

	mu       sync.Mutex
	lanes    map[string]*lane
	view     view
	marked   map[int]time.Time // buckets seen to have a backlog, until a later poll
	verdicts []attempt         // those that Redis has yet to hear
	witness  witness
	barriers map[Durability]*barrier
	// neighbours are the usage keys of the other journals, and nil until they have been asked for.
	neighbours []string
	// unconfirmed is why the last wait for replicas or the disk failed, if it did.
	unconfirmed   error
	unconfirmedAt time.Time
	// lastBacklog is when Redis last showed that anything waits.
	lastBacklog time.Time
}

// Open starts to replay whatever the journal holds.
func Open(cfg Config) *Journal {
	cfg.Batch = min(max(cfg.Batch, 1), MaxBatch)
	j := &Journal{
		cfg:        cfg,
		link:       cfg.Link,
		log:        cmp.Or(cfg.Logger, slog.Default()),
		base:       cfg.Link.Key("journal:v1:{" + url.QueryEscape(cfg.Name) + "}:"),
		wake:       make(chan struct{}, 1),
		newVerdict: make(chan struct{}, 1),
		lanes:      map[string]*lane{},
		marked:     map[int]time.Time{},
		refusals:   map[string]string{},
		barriers:   map[Durability]*barrier{},
	}
	j.life, j.abort = context.WithCancel(context.Background())
	j.stopping, j.stop = context.WithCancel(j.life)
	j.running.Go(j.watch)
	j.running.Go(j.keepSendingVerdicts)
	return j
}

// Shutdown waits for the calls of Apply under way. If ctx ends first, it
// cancels them, and they count as failed.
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
