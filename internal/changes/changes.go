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
	"crypto/rand"
	"errors"
	"log/slog"
	"time"

	"github.com/snowshed/snowshed/redislink"
)

const (
	pollEvery    = 100 * time.Millisecond
	upkeepEvery  = time.Second
	reclaimAfter = 2 * time.Second  // an entry unacknowledged for this long is applied again
	removeAfter  = 30 * time.Second // a consumer idle for this long, with nothing pending, is removed
	keyLifetime  = 7 * 24 * time.Hour
	maxBatch     = 128
)

// Config configures a Consumer.
type Config struct {
	// Link reaches Redis. Without one there is nothing to consume.
	Link *redislink.Link
	// Stream is the stream's key, after the link's prefix. Default "changes".
	Stream string
	// Group is the consumer group that the fleet shares. Default "snowshed".
	Group string
	// Apply carries out a batch of entries, one call at a time, and reports
	// whether the effect has reached Redis. If not, the entries come again. Required.
	Apply func(context.Context, Change) (shared bool)
	// Logger hears of malformed entries and of a stream that cannot be read. Default slog.Default().
	Logger *slog.Logger
}

// Consumer is one instance's reader of the stream.
type Consumer struct {
	cfg    Config
	stream stream
	stop   context.CancelFunc
	done   chan struct{}

	batch      int    // shrinks after a failure, in case the entries are too big to read in time
	replyLost  bool   // entries may have been handed to us unseen
	reclaimAt  string // where the search for abandoned entries goes on
	nextUpkeep time.Time
	refusals   int // polls in a row that Redis answered with an error
}

// Start begins to consume in the background.
func Start(cfg Config) *Consumer {
	if cfg.Stream == "" {
		cfg.Stream = "changes"
	}
	if cfg.Group == "" {
		cfg.Group = "snowshed"
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.Default()
	}
	ctx, stop := context.WithCancel(context.Background())
	c := &Consumer{cfg: cfg, stop: stop, done: make(chan struct{}), batch: maxBatch, reclaimAt: streamStart}
	if cfg.Link == nil {
		close(c.done)
		return c
	}
	c.stream = stream{link: cfg.Link, key: cfg.Link.Key(cfg.Stream), group: cfg.Group, consumer: rand.Text()}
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
	for ctx.Err() == nil {
		backlog, err := c.poll(ctx)
		c.note(err)
		if backlog {
			continue
		}
		select {
		case <-ctx.Done():
		case <-time.After(pollEvery):
		}
	}
	_ = c.stream.leave(context.WithoutCancel(ctx)) // failing that, the others remove this consumer
}

// poll applies one batch of new entries and, when it is time, one of abandoned entries.
func (c *Consumer) poll(ctx context.Context) (backlog bool, err error) {
	from := newEntries
	if c.replyLost {
		from = streamStart
	}
	entries, err := c.stream.read(ctx, from, c.batch)
	c.replyLost = err != nil
	if err != nil {
		return false, err
	}
	shared, err := c.apply(ctx, entries)
	if err != nil {
		return false, err
	}
	backlog = shared && (from != newEntries || len(entries) == c.batch)
	if time.Now().Before(c.nextUpkeep) {
		return backlog, nil
	}

	entries, c.reclaimAt, err = c.stream.reclaim(ctx, c.reclaimAt, c.batch)
	if err != nil {
		return false, err
	}
	if shared, err = c.apply(ctx, entries); err != nil {
		return false, err
	}
	if shared && c.reclaimAt != streamStart {
		return backlog || len(entries) > 0, nil
	}
	c.nextUpkeep = time.Now().Add(upkeepEvery)
	return backlog, c.stream.tidy(ctx)
}

func (c *Consumer) apply(ctx context.Context, entries []entry) (shared bool, err error) {
	if len(entries) == 0 {
		return true, nil
	}
	change, faults := combine(entries)
	if !change.empty() && !c.cfg.Apply(ctx, change) {
		return false, nil
	}
	if len(faults) > 0 {
		c.cfg.Logger.Warn("skipped malformed fields in the change stream",
			"stream", c.stream.key, "count", len(faults), "entry", faults[0].entry, "field", faults[0].field,
			"hint", "fields are tag, expire and created:FILTER, and each needs a value")
	}
	return true, c.stream.acknowledge(context.WithoutCancel(ctx), entries)
}

// note adapts to the outcome of a poll. Outages are the link's to report.
func (c *Consumer) note(err error) {
	if err == nil {
		c.batch, c.refusals = min(2*c.batch, maxBatch), 0
		return
	}
	c.batch = max(c.batch/2, 1)
	if errors.Is(err, redislink.ErrUnavailable) {
		return
	}
	// A single refusal is a stream that vanished in the middle of a poll.
	c.refusals++
	if c.refusals == 2 {
		c.cfg.Logger.Error("cannot read the change stream", "stream", c.stream.key, "error", err)
	}
}
