package responsecache

import (
	"context"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
)

// ErrNotFound is what a loader returns, wrapped or not, for a thing that does
// not exist. It is remembered for NegativeTTL.
var ErrNotFound = httpcache.ErrNotFound

// Guard runs call under a backend's protection, or refuses to. With mayWait
// false it fails instead of waiting. Gateway.Guard makes one.
type Guard func(ctx context.Context, mayWait bool, call func(context.Context) error) error

// Item describes one value that is not an HTTP response. It is stored as JSON,
// so every caller gets a value of its own.
type Item struct {
	// Key names the value. Invalidating the tag of the same name removes it too.
	Key string
	// Tags name what else it was made from.
	Tags []string
	Lifetime
	// Patience bounds the wait for another caller's load. Default 10s.
	Patience time.Duration
	// Guard runs the loader or writer. Default: it is called directly.
	Guard Guard
}

func (it Item) inner() httpcache.Item {
	return httpcache.Item{Key: it.Key, Tags: it.Tags, Lifetime: httpcache.Lifetime(it.Lifetime), Patience: it.Patience, Guard: it.Guard}
}

// ReadThrough returns the item's value, calling load once for the whole fleet
// when there is no fresh copy. If load fails or is refused, a copy inside a
// stale window is returned instead of the error.
func ReadThrough[T any](ctx context.Context, c *Cache, it Item, load func(context.Context) (T, error)) (T, error) {
	return httpcache.ReadThrough(ctx, c.inner(), it.inner(), load)
}

// WriteThrough calls write, which commits to the database and returns the new
// value, or ErrNotFound after a delete. It invalidates the item's key and tags,
// and stores the value unless another writer ran at the same time, in which
// case the next read loads it.
//
// A write that fails may have committed, so the old copies then only stand in
// for a load that fails. One that the Guard refuses changes nothing.
func WriteThrough[T any](ctx context.Context, c *Cache, it Item, write func(context.Context) (T, error)) (T, error) {
	return httpcache.WriteThrough(ctx, c.inner(), it.inner(), write)
}
