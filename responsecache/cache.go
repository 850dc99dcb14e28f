// Package responsecache is a two-level cache, in memory and in Redis, for HTTP
// responses and for typed values. Each key is rebuilt once for a whole fleet,
// an invalidation wins over any reader that it races with, and a stale copy
// stands in when the source fails. Without Redis it works in memory alone.
package responsecache

import (
	"context"
	"log/slog"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/redislink"
)

// Config sizes a Cache.
type Config struct {
	// Link reaches Redis. Default: none, so the cache is this process's alone.
	Link *redislink.Link
	// MaxBytes bounds the level in memory. Default 64 MiB. Responses that are being
	// buffered, or sent to slow clients, hold as much again, or 32 MiB if that is more.
	MaxBytes int64
	// Logger is told when the log of pending invalidations overflows. Default slog.Default().
	Logger *slog.Logger
}

// A Cache holds the entries of any number of routes and typed items. Use Route
// for HTTP, and ReadThrough and WriteThrough for other code. It is safe for
// concurrent use.
type Cache httpcache.Cache

func (c *Cache) inner() *httpcache.Cache { return (*httpcache.Cache)(c) }

// New starts a cache, which Shutdown stops.
func New(cfg Config) (*Cache, error) {
	c, err := httpcache.New(httpcache.Config{Link: (*redisio.Link)(cfg.Link), MaxBytes: cfg.MaxBytes, Logger: cfg.Logger})
	return (*Cache)(c), err
}

// Shutdown sends the invalidations that are still pending, and stops the
// cache. Its error counts those that could not be sent.
func (c *Cache) Shutdown(ctx context.Context) error { return c.inner().Shutdown(ctx) }

// SetReplicaLag makes every later invalidation fire a second time after lag,
// to undo fills from a replica that had not seen the write yet.
func (c *Cache) SetReplicaLag(lag time.Duration) { c.inner().SetReplicaLag(lag) }

// Change names the copies that a write has outdated.
type Change struct {
	// Tags are the tags whose copies are never served again, even as stale.
	Tags []string
	// StaleTags are the tags whose copies stay usable as stale ones.
	StaleTags []string
	// Paths are URL paths, escaped as in a request, with every host and query.
	Paths []string
	// Routes are names given to Cache.Route.
	Routes []string
	// AgainAfter repeats the change at doubling intervals for this long, for a write that may yet commit.
	AgainAfter time.Duration
	// FailedTags and FailedPaths name the copies of a write that failed, and so
	// may or may not have committed. They are served only as degraded answers,
	// inside StaleIfError.
	FailedTags, FailedPaths []string
}

// Invalidate applies change to this process at once. It reports whether the
// fleet has been told too; if not, it is told when Redis is back.
func (c *Cache) Invalidate(ctx context.Context, change Change) (shared bool) {
	return c.inner().Invalidate(ctx, httpcache.Change(change))
}

// AddTags tags the response that is being made under ctx, as a listing names
// the products on it. It does nothing if that response is not being cached. A
// response with more than 1,024 tags is not stored.
func AddTags(ctx context.Context, tags ...string) { httpcache.AddTags(ctx, tags...) }

// Stats sizes a Cache at one moment: the Entries and Bytes in memory, and the
// invalidations that are Owed, since Redis has not confirmed them.
type Stats = httpcache.Stats

// Stats does not call Redis.
func (c *Cache) Stats() Stats { return c.inner().Stats() }

// HotKey is a much requested URL, with an estimate of its Requests in the last 30 to 60 seconds.
type HotKey = httpcache.HotKey
