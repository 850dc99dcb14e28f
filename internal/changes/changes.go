// Package changes consumes a Redis Stream that reports writes made behind the
// API's back. The fleet shares one consumer group, so each entry is applied by
// one instance, at least once.
//
// Entries are applied in no fixed order. If an instance dies, another takes its entries after 2 to
// 3 s. An unknown field is logged and skipped. Applied entries are trimmed within about a second,
// unless another group needs them.
package changes

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/wait"
)

const (
	pollEvery    = 100 * time.Millisecond
	upkeepEvery  = time.Second
	reclaimAfter = 2 * time.Second // an entry unacknowledged for this long is applied again
	keyLifetime  = 7 * 24 * time.Hour
	maxBatch     = 128
)

// Config configures a Consumer. Every field is required.
type Config struct {
	Link *redisio.Link
	// Stream is the stream's key after the link's prefix, and Group the consumer group that the fleet shares.
	Stream, Group string
	// Apply carries out a batch of entries, one call at a time, and reports
	// whether the effect has reached Redis. If not, the entries come again.
	Apply func(context.Context, Change) (shared bool)
	// Logger hears of malformed entries and of a stream that cannot be read.
	Logger *slog.Logger
}

// Consumer is one instance's reader of the stream.
type Consumer struct {
	cfg  Config
	key  string
	stop context.CancelFunc
	done chan struct{}

	// How many new and abandoned entries to ask for. Both shrink after a failure, in case the entries
	// are too big to read in time. Each grows only when a full batch of its own has arrived.
	newBatch, oldBatch int

	refusals int // polls in a row that Redis answered with an error
}

// Start begins to consume in the background.
func Start(cfg Config) *Consumer {
	ctx, stop := context.WithCancel(context.Background())
	c := &Consumer{cfg: cfg, key: cfg.Link.Key(cfg.Stream), stop: stop, done: make(chan struct{}), newBatch: maxBatch, oldBatch: maxBatch}
	go c.run(ctx)
	return c
}

// Close stops the consumer and waits for an Apply under way, whose context it
// cancels. Other instances reclaim what is left unacknowledged.
func (c *Consumer) Close() {
	c.stop()
	<-c.done
}

func (c *Consumer) run(ctx context.Context) {
	defer close(c.done)
	for nextUpkeep := time.Now(); ctx.Err() == nil; {
		moreNew, err := c.consume(ctx, readScript, &c.newBatch)
		moreOld := false
		if err == nil && time.Now().After(nextUpkeep) {
			moreOld, err = c.consume(ctx, upkeepScript, &c.oldBatch)
			if err == nil && !moreOld {
				nextUpkeep = time.Now().Add(upkeepEvery)
			}
		}
		c.note(err)
		if !moreNew && !moreOld {
			wait.Sleep(ctx, pollEvery)
		}
	}
}

// consume applies the entries that script returns, and reports whether more
// are waiting. Its calls carry invalidations, so they are exempt from the budget.
func (c *Consumer) consume(ctx context.Context, script *redisio.Script, batch *int) (more bool, err error) {
	read := script.Command([]string{c.key}, c.cfg.Group, *batch, keyLifetime.Milliseconds(), reclaimAfter.Milliseconds())
	read.Exempt, read.Bulk = true, true
	entries, err := c.cfg.Link.Do(ctx, read).Slice()
	full := len(entries) == *batch
	if full {
		*batch = min(2*len(entries), maxBatch)
	}
	change, ids, malformed := parse(entries)
	if len(ids) == 0 || !c.cfg.Apply(ctx, change) {
		return false, err
	}
	if len(malformed) > 0 {
		c.cfg.Logger.Warn("skipped malformed fields in the change stream",
			"stream", c.key, "count", len(malformed), "entry", malformed[0].entry, "field", malformed[0].field,
			"hint", "fields are tag, expire and created:FILTER, and each needs a value")
	}
	err = c.cfg.Link.Do(ctx, redisio.Command{Key: c.key, Args: append([]any{"XACK", c.key, c.cfg.Group}, ids...), Exempt: true}).Err()
	return err == nil && full, err
}

// note adapts to the outcome of a poll. Outages are the link's to report.
func (c *Consumer) note(err error) {
	if err == nil {
		c.refusals = 0
		return
	}
	c.newBatch, c.oldBatch = max(c.newBatch/4, 1), max(c.oldBatch/4, 1)
	if errors.Is(err, redisio.ErrUnavailable) {
		return
	}
	// A single refusal is a stream that vanished in the middle of a poll.
	c.refusals++
	if c.refusals == 2 {
		c.cfg.Logger.Error("cannot read the change stream", "stream", c.key, "error", err)
	}
}
