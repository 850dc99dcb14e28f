package httpcache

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

// ErrNotFound is responsecache.ErrNotFound.
var ErrNotFound = errors.New("not found")

// Item has the fields of responsecache.Item.
type Item struct {
	Key  string
	Tags []string
	Lifetime
	Patience time.Duration
	Guard    func(ctx context.Context, mayWait bool, call func(context.Context) error) error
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

// ReadThrough is responsecache.ReadThrough.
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

	result, err := c.store.Fetch(ctx, q)
	switch {
	case result.Load != nil:
		return fillItem(ctx, result.Load, it, load)
	case result.Entry != nil:
		return decodeItem[T](result.Copy)
	}
	return value, err
}

// fillItem runs the source for the caller and for those who wait for its Load.
func fillItem[T any](ctx context.Context, load *store.Load, it Item, source func(context.Context) (T, error)) (T, error) {
	defer load.Fail(ctx, ErrInterrupted) // has an effect only if the source panics
	value, stored, err := produce(ctx, it, !load.HasCopy, source)
	notFound := errors.Is(err, ErrNotFound)
	if err != nil && !notFound {
		load.Fail(ctx, err)
		if stale := load.StandIn(); stale.Entry != nil {
			return decodeItem[T](stale)
		}
		return value, err
	}
	if notFound && load.Previous != nil && len(load.Previous.Body) > 0 {
		load.Withdraw(ctx)
	}
	if stored == nil {
		load.Unshareable(ctx, true)
	} else {
		load.Commit(ctx, stored)
	}
	return value, err
}

func decodeItem[T any](c store.Copy) (value T, err error) {
	if len(c.Body) == 0 {
		return value, ErrNotFound
	}
	err = json.Unmarshal(c.Body, &value)
	return value, err
}

// WriteThrough is responsecache.WriteThrough.
func WriteThrough[T any](ctx context.Context, c *Cache, it Item, write func(context.Context) (T, error)) (value T, err error) {
	q, err := it.query()
	if err != nil {
		return value, err
	}
	load := c.store.BeginWrite(ctx, q)
	var inv store.Invalidation // stays empty if the guard refuses
	var stored *store.Value
	defer func() {
		load.Invalidate(ctx, inv)
		if stored != nil {
			load.Commit(ctx, stored)
		}
	}()
	value, stored, err = produce(ctx, it, true, func(ctx context.Context) (T, error) {
		inv = store.Invalidation{Failed: q.Tags, Again: c.repeats(0)} // a write that fails or panics may have committed
		made, err := write(ctx)
		if err == nil || errors.Is(err, ErrNotFound) {
			inv.Hard, inv.Failed = q.Tags, nil
		}
		return made, err
	})
	if inv.Failed != nil && mayYetCommit(err) {
		inv.Again = c.repeats(q.Patience)
	}
	if inv.Hard == nil {
		stored = nil
	}
	return value, err
}

// mayYetCommit reports whether a write ended without an answer from the database.
func mayYetCommit(err error) bool {
	_, network := errors.AsType[net.Error](err) // context.DeadlineExceeded is one
	return network || errors.Is(err, context.Canceled) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, ErrInterrupted)
}
