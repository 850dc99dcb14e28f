package httpcache

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache/bodies"
	"github.com/snowshed/snowshed/internal/httpcache/store"
	"github.com/snowshed/snowshed/internal/redisio"
)

// Config has the fields of responsecache.Config.
type Config struct {
	Link     *redisio.Link
	MaxBytes int64
	Logger   *slog.Logger
}

// A Cache holds the entries of any number of routes and typed items. It is safe for concurrent use.
type Cache struct {
	store      *store.Store
	bodies     *bodies.Budget
	replicaLag atomic.Int64
}

// New starts a cache, which Shutdown stops.
func New(cfg Config) (*Cache, error) {
	if cfg.MaxBytes < 0 {
		return nil, errors.New("responsecache: MaxBytes is negative")
	}
	maxBytes := cmp.Or(cfg.MaxBytes, DefaultMaxBytes)
	return &Cache{store: store.New(cfg.Link, maxBytes, cmp.Or(cfg.Logger, slog.Default())), bodies: bodies.NewBudget(maxBytes)}, nil
}

// Shutdown sends the invalidations that are still pending, and stops the
// cache. Its error counts those that could not be sent.
func (c *Cache) Shutdown(ctx context.Context) error { return c.store.Shutdown(ctx) }

// Store is for other things that are kept beside the copies, and share their tags.
func (c *Cache) Store() *store.Store { return c.store }

// SetReplicaLag makes every later invalidation fire a second time after lag,
// to undo fills from a replica that had not seen the write yet.
func (c *Cache) SetReplicaLag(lag time.Duration) { c.replicaLag.Store(int64(lag)) }

// Change has the fields of responsecache.Change.
type Change struct {
	Tags, StaleTags         []string
	Paths, Routes           []string
	AgainAfter              time.Duration
	FailedTags, FailedPaths []string
}

// Invalidate applies change to this process at once. It reports whether the
// fleet has been told too; if not, it is told when Redis is back.
func (c *Cache) Invalidate(ctx context.Context, change Change) (shared bool) {
	inv := store.Invalidation{
		Hard: change.hardTags(), Soft: namedTags(change.StaleTags), Failed: namedTags(change.FailedTags),
		Again: c.repeats(change.AgainAfter),
	}
	for _, path := range change.FailedPaths {
		inv.Failed = append(inv.Failed, pathTag(path))
	}
	return c.store.Invalidate(ctx, inv)
}

func (c Change) hardTags() []store.Tag {
	tags := namedTags(c.Tags)
	for _, path := range c.Paths {
		tags = append(tags, pathTag(path))
	}
	for _, name := range c.Routes {
		tags = append(tags, store.NewTag(store.Route, name).Everywhere()...)
	}
	return tags
}

// PathOf returns the path in a URL or a path as people paste it, for Change.Paths.
func PathOf(text string) (path string, ok bool) {
	text, _, _ = strings.Cut(text, "#")
	u, err := url.ParseRequestURI(text)
	if err != nil || u.Opaque != "" {
		return "", false
	}
	return cmp.Or(u.EscapedPath(), "/"), true
}

const firstRepeat = 250 * time.Millisecond

func (c *Cache) repeats(againAfter time.Duration) []time.Duration {
	lag := time.Duration(c.replicaLag.Load())
	delays := []time.Duration{lag}
	if againAfter > 0 {
		delays = append(delays, againAfter, againAfter+lag)
	}
	// When the write commits is unknown, and most often soon.
	for delay := firstRepeat; delay < againAfter; delay *= 2 {
		delays = append(delays, delay)
	}
	return delays
}

// Copies counts those in this process's memory that change would remove. It
// looks at every copy, so keep it off the path of a request.
func (c *Cache) Copies(change Change) int { return c.store.Count(change.hardTags()) }

// Stats sizes a Cache at one moment.
type Stats = store.Stats

// Stats does not call Redis.
func (c *Cache) Stats() Stats { return c.store.Stats() }

func namedTags(names []string) []store.Tag {
	tags := make([]store.Tag, len(names))
	for i, name := range names {
		tags[i] = store.NewTag(store.Named, name)
	}
	return tags
}

// pathTag is one tag for all spellings of a path.
func pathTag(escaped string) store.Tag {
	if path, err := url.PathUnescape(escaped); err == nil {
		return store.NewTag(store.Path, path)
	}
	return store.NewTag(store.Path, escaped)
}
