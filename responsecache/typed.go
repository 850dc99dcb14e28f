package responsecache

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// ErrNotFound is what a loader returns, wrapped or not, for a thing that does
// not exist. It is remembered for NegativeTTL.
var ErrNotFound = errors.New("not found")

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

func (it Item) query() (*store.Query, error) {
	if it.Key == "" {
		return nil, errors.New("responsecache: Item.Key is empty")
	}
	if it.TTL == 0 || it.Patience < 0 {
		return nil, errors.New("responsecache: an Item needs a TTL, and no negative Patience")
	}
	others := slices.Compact(slices.Sorted(slices.Values(it.Tags)))
	others = slices.DeleteFunc(others, func(tag string) bool { return tag == it.Key })
	tags := namedTags(append([]string{it.Key}, others...)) // a tag named twice would look like a second writer
	return &store.Query{
		Key:        "i" + string(tags[0][:]),
		Partition:  tags[0].Partition(),
		Tags:       tags,
		NoDegraded: true,
		Patience:   cmp.Or(it.Patience, DefaultPatience),
	}, it.check()
}

// produce runs source under the item's guard. The Value is nil if there is nothing to store.
func produce[T any](ctx context.Context, it Item, mayWait bool, source func(context.Context) (T, error)) (made T, v *store.Value, err error) {
	var notFound error
	call := func(ctx context.Context) (err error) {
		if made, err = source(ctx); errors.Is(err, ErrNotFound) {
			notFound, err = err, nil // the backend did well
		}
		return err
	}
	if it.Guard == nil {
		err = call(ctx)
	} else {
		err = it.Guard(ctx, mayWait, call)
	}
	switch {
	case err != nil:
		return made, nil, err
	case notFound != nil && it.NegativeTTL > 0:
		return made, &store.Value{Life: it.life(routeNegativeTTL)}, notFound
	case notFound != nil:
		return made, nil, notFound
	}
	body, err := json.Marshal(made)
	if err != nil {
		return made, nil, fmt.Errorf("responsecache: encoding a %T: %w", made, err)
	}
	if len(body) > store.MaxBody {
		return made, nil, nil
	}
	return made, &store.Value{Body: body, Life: it.life(routeTTL)}, nil
}

// ReadThrough returns the item's value, calling load once for the whole fleet
// when there is no fresh copy. If load fails or is refused, a copy inside a
// stale window is returned instead of the error.
func ReadThrough[T any](ctx context.Context, c *Cache, it Item, load func(context.Context) (T, error)) (T, error) {
	var value T
	q, err := it.query()
	if err != nil {
		return value, err
	}
	q.Fits = func(e *store.Entry) store.Fit {
		if len(e.Body) > 0 && json.Unmarshal(e.Body, new(T)) != nil { // stored as another type
			return store.Replace
		}
		return store.Fits
	}
	if found := c.store.Peek(ctx, q.Key); found.Fresh() {
		if value, err := decodeItem[T](found); err == nil || errors.Is(err, ErrNotFound) {
			c.store.Slide(found)
			return value, err
		}
	}

	var notFound error
	q.Load = func(ctx context.Context, attempt *store.Attempt) (v *store.Value, err error) {
		value, v, err = produce(ctx, it, !attempt.HasCopy, load)
		if errors.Is(err, ErrNotFound) {
			notFound, err = err, nil
			if attempt.Previous != nil && len(attempt.Previous.Body) > 0 {
				attempt.Withdraw(ctx)
			}
		}
		if v == nil && err == nil {
			attempt.Unshareable(ctx, true)
		}
		return v, err
	}
	result, err := c.store.Fetch(ctx, q)
	if err != nil || result.Source == store.Loaded {
		return value, cmp.Or(err, notFound)
	}
	return decodeItem[T](result.Copy)
}

func decodeItem[T any](c store.Copy) (value T, err error) {
	if len(c.Body) == 0 {
		return value, ErrNotFound
	}
	err = json.Unmarshal(c.Body, &value)
	return value, err
}

// WriteThrough calls write, which commits to the database and returns the new
// value, or ErrNotFound after a delete. It invalidates the item's key and tags,
// and stores the value unless another writer ran at the same time, in which
// case the next read loads it.
//
// A write that fails may have committed, so the old copies then only stand in
// for a load that fails. One that the Guard refuses changes nothing.
func WriteThrough[T any](ctx context.Context, c *Cache, it Item, write func(context.Context) (T, error)) (value T, err error) {
	q, err := it.query()
	if err != nil {
		return value, err
	}
	var began, committed bool
	watched := func(ctx context.Context) (T, error) {
		began = true
		made, err := write(ctx)
		committed = err == nil || errors.Is(err, ErrNotFound)
		return made, err
	}
	c.store.Write(ctx, q, func() (v *store.Value, inv store.Invalidation) {
		value, v, err = produce(ctx, it, true, watched)
		switch {
		case committed:
			inv = store.Invalidation{Hard: q.Tags, Again: c.repeats(0)}
		case began && mayYetCommit(err):
			inv = store.Invalidation{Failed: q.Tags, Again: c.repeats(q.Patience)}
		case began:
			inv = store.Invalidation{Failed: q.Tags, Again: c.repeats(0)}
		}
		if !committed {
			v = nil
		}
		return v, inv
	})
	return value, err
}

// mayYetCommit reports whether a write ended without an answer from the database.
func mayYetCommit(err error) bool {
	_, network := errors.AsType[net.Error](err) // context.DeadlineExceeded is one
	return network || errors.Is(err, context.Canceled) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, ErrInterrupted)
}
